import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from cifjax import lattice


@pytest.mark.parametrize("n", [1, 5, 18, 19])
def test_sums_and_their_inverses(n):
    values = np.random.default_rng(n).integers(-9, 9, 2**n).astype(float)
    below = values.reshape((2,) * n)
    above = np.flip(below)
    for axis in range(n):
        below, above = below.cumsum(axis), above.cumsum(axis)
    below, above = below.ravel(), np.flip(above).ravel()
    assert_array_equal(jax.jit(lattice.subset_sums)(values), below)
    assert_array_equal(jax.jit(lattice.superset_sums)(values), above)
    assert_array_equal(jax.jit(lattice.subset_differences)(below), values)
    assert_array_equal(jax.jit(lattice.superset_differences)(above), values)


@pytest.mark.parametrize("n", [1, 2, 7, 22])
def test_term_order_is_by_size_and_then_lexicographic(n):
    states = np.arange(2**n)
    expected = np.lexsort((-states, np.bitwise_count(states)))[1:].astype(float)
    assert_array_equal(jax.jit(lattice.to_term_order)(states.astype(float)), expected)
    assert_array_equal(jax.jit(lattice.to_state_order)(expected, 0), states)
