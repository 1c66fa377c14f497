"""Between the two orders of all subsets: as states, and as terms (by size, then lexicographic)."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

# A gather is several times faster than a scatter, but its indices are copied into each program.
_GATHER_UP_TO = 21


def term_count(n: int, order: int) -> int:
    """Return the number of terms of 1 to `order` variables."""
    return sum(math.comb(n, size) for size in range(1, order + 1))


@functools.lru_cache(maxsize=8)
def all_subsets(n: int) -> Int[np.ndarray, " d"]:
    """Return `Terms.up_to(n, n).bitmasks`, without listing the terms."""
    # Within one size, term order is descending state order.
    descending = np.arange(2**n - 1, 0, -1, dtype=np.int32)
    sizes = np.bitwise_count(descending)
    subsets = np.concatenate([descending[sizes == size] for size in range(1, n + 1)])
    subsets.setflags(write=False)
    return subsets


def to_term_order(values: Float[Array, " states"]) -> Float[Array, " d"]:
    """Return values indexed by state, in term order and without the empty set's."""
    n = values.size.bit_length() - 1
    if n <= _GATHER_UP_TO:
        return _take(values, all_subsets(n))
    slots = jnp.zeros_like(values[1:]).at[_positions(n) - 1]
    return slots.set(values, unique_indices=True, mode="drop", wrap_negative_indices=False)


def to_state_order(values: Float[Array, " d"], empty: float) -> Float[Array, " states"]:
    """Return values in term order, indexed by state, with `empty` for the empty set."""
    positions = _positions(values.size.bit_length())
    return jnp.where(positions == 0, empty, _take(values, jnp.maximum(positions - 1, 0)))


def _take(values: Array, indices: Array | np.ndarray) -> Array:
    return values.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _positions(n: int) -> Int[Array, " states"]:
    """Return each state's place among all subsets, from tables of only about 2^(n/2) entries."""
    high, low = (np.bitwise_count(np.arange(2**k)).astype(np.int32) for k in (n - n // 2, n // 2))
    # A run is the subsets with one high half and one size. They are adjacent in term order.
    runs = high[:, None] + np.arange(n // 2 + 1), np.arange(len(high))[::-1, None]
    lengths = np.zeros((n + 1, len(high)), np.int32)
    lengths[runs] = np.bincount(low)
    starts = (np.cumsum(lengths).reshape(lengths.shape) - lengths)[runs]
    rank = np.argsort(np.argsort(low[::-1], kind="stable"))[::-1]
    within = (rank - np.searchsorted(np.sort(low), low)).astype(np.int32)
    # Without the barrier, XLA would spend seconds folding all 2^n into a constant.
    starts, within = jax.lax.optimization_barrier((starts.astype(np.int32), within))
    return (starts[:, low] + within[None, :]).ravel()
