"""Zeta transforms on the lattice of subsets, in O(n·2^n) time.

Each multiplies by the n-fold Kronecker power of a 2×2 matrix, a few bits at a time.
"""

import functools

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cifjax._kernel import matmul

_BITS = 4
_ZETA = np.array([[1, 0], [1, 1]])


def subset_sums(values: Float[Array, " states"]) -> Float[Array, " states"]:
    """Return `out[S] = Σ_{T ⊆ S} values[T]`: from θ, the energy of every state."""
    return _kronecker_power(_ZETA, values)


def superset_sums(values: Float[Array, " states"]) -> Float[Array, " states"]:
    """Return `out[S] = Σ_{T ⊇ S} values[T]`: from p, every η."""
    return _kronecker_power(_ZETA.T, values)


def _kronecker_power(matrix: np.ndarray, values: Array) -> Array:
    n = values.size.bit_length() - 1
    for done in range(0, n, _BITS):
        factor = functools.reduce(np.kron, [matrix] * min(_BITS, n - done))
        # The product moves the leading bits to the end, so all are back in place at last.
        leading = values.reshape(len(factor), -1).T
        values = matmul(leading, jnp.asarray(factor.T, values.dtype)).reshape(-1)
    return values
