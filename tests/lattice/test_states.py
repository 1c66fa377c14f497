import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cifjax import Terms, lattice
from tests import oracle


def test_states_and_their_features():
    terms = Terms.up_to(4, order=3)
    assert_array_equal(lattice.all_states(4), oracle.states(4))
    assert_array_equal(lattice.states_from_indices(jnp.arange(16), 4), oracle.states(4))
    assert_array_equal(lattice.feature_matrix(terms), oracle.features(oracle.states(4), terms))


@pytest.mark.parametrize("subsets", [[(1,), (0, 2), (2, 3)], [(0,), (1, 3), (0, 1, 2)]])
def test_sums_and_energies_of_rows(subsets):
    rng, terms = np.random.default_rng(0), Terms(4, subsets)
    x, weights, theta = rng.integers(0, 2, (30, 4)) * 1.0, rng.random(30), rng.normal(size=3)
    features = oracle.features(x, subsets)
    assert_allclose(lattice.feature_sums(terms, *map(jnp.array, (x, weights))), weights @ features)
    assert_allclose(lattice.energies(terms, theta, x), features @ theta, atol=1e-14)


@pytest.mark.parametrize("n", [1, 3, 4, 5, 9])
def test_zeta_transforms(n):
    values, index = np.random.default_rng(n).normal(size=2**n), np.arange(2**n)
    contains = (index[:, None] & index) == index
    assert_allclose(lattice.subset_sums(jnp.array(values)), contains @ values, atol=1e-12)
    assert_allclose(lattice.superset_sums(jnp.array(values)), contains.T @ values, atol=1e-12)
