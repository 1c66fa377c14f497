import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import cifjax as cj
from cifjax.objectives import Centring
from tests import oracle


@pytest.mark.parametrize("library", [np, jnp])
@pytest.mark.parametrize("order", [1, 2, 4])
def test_centred_features_give_the_same_energies(order, library):
    rng, terms, states = np.random.default_rng(0), cj.Terms.up_to(5, order), oracle.states(5)
    means, phi, gradient = rng.random(5), *rng.normal(size=(2, len(terms)))
    centring = Centring.on(terms, library.asarray(means))
    theta = np.asarray(centring.to_theta(phi))
    centred = oracle.features(states - means, terms) @ phi
    assert_allclose(oracle.features(states, terms) @ theta, centred - centred[0], atol=1e-12)
    assert_allclose(centring.matrix(len(terms)) @ phi, theta)
    assert_allclose(centring.slope(gradient) @ phi, gradient @ theta)
    assert_allclose(Centring.on(terms, -means).to_theta(theta), phi)
