"""Zeta and Möbius transforms on the lattice of subsets, in O(n·2^n) time.

Each multiplies by the n-fold Kronecker power of a 2×2 matrix, a few bits at a time.
"""

import functools

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cifjax._kernel import matmul

ZETA = np.array([[1, 0], [1, 1]])
MOBIUS = np.array([[1, 0], [-1, 1]])

# Products of 16 × 16 matrices are twice as fast as one bit at a time.
_BITS = 4
# From this size, additions outrun products by enough to repay their longer compilation.
_ADDITIONS_FROM = 18


def subset_sums(values: Float[Array, " states"]) -> Float[Array, " states"]:
    """Return `out[S] = Σ_{T ⊆ S} values[T]`: from θ, the energy of every state."""
    return kronecker_power(ZETA, values)


def superset_sums(values: Float[Array, " states"]) -> Float[Array, " states"]:
    """Return `out[S] = Σ_{T ⊇ S} values[T]`: from p, every η."""
    return kronecker_power(ZETA.T, values)


def subset_differences(values: Float[Array, " states"]) -> Float[Array, " states"]:
    """Return the inverse of `subset_sums`: from log p, every θ."""
    return kronecker_power(MOBIUS, values)


def superset_differences(values: Float[Array, " states"]) -> Float[Array, " states"]:
    """Return the inverse of `superset_sums`: from η, p."""
    return kronecker_power(MOBIUS.T, values)


def kronecker_power(matrix: np.ndarray, values: Array) -> Array:
    """Return `(matrix ⊗ … ⊗ matrix) @ values`, for a 2×2 matrix of 0 and ±1."""
    n = values.size.bit_length() - 1
    if n < _ADDITIONS_FROM:
        for done in range(0, n, _BITS):
            factor = _power(matrix, min(_BITS, n - done), values)
            # The product moves the trailing bits to the front, so all are back in place at last.
            values = matmul(factor, values.reshape(-1, len(factor)).T).reshape(-1)
        return values
    # The last few bits are too close together for vector additions. Their product comes first,
    # or XLA would fuse whatever made the values into the additions, and compute it four times.
    last = _BITS + n % 2
    values = matmul(values.reshape(-1, 2**last), _power(matrix, last, values).T)
    for done in range(0, n - last, 2):
        quarters = values.reshape(2**done, 4, -1)
        rows = [_signed_sum(row, quarters) for row in np.kron(matrix, matrix)]
        values = jnp.stack(rows, axis=1)
    return values.reshape(-1)


def _signed_sum(signs: np.ndarray, quarters: Array) -> Array:
    parts = (quarters[:, j] if signs[j] > 0 else -quarters[:, j] for j in np.flatnonzero(signs))
    return functools.reduce(jnp.add, parts)


def _power(matrix: np.ndarray, bits: int, like: Array) -> Array:
    return jnp.asarray(functools.reduce(np.kron, [matrix] * bits), like.dtype)
