import jax
import jax.numpy as jnp
import numpy as np
import pytest

import cifjax as cj
from tests import oracle


def model_and_probs(order):
    terms = cj.Terms.up_to(4, order)
    theta = np.random.default_rng(order).normal(size=len(terms))
    return cj.LogLinear(terms, theta), oracle.Enumerated(4, terms, theta).probs


@pytest.mark.parametrize("order", [2, 3])
def test_one_sweep_is_sequential(order):
    model, probs = model_and_probs(order)
    x = cj.gibbs(jax.random.key(0), model, np.tile([1, 0, 1, 0], (40_000, 1)))
    assert oracle.fit_p_value(x, oracle.sweep_matrix(probs)[0b1010]) > 1e-3
    assert oracle.fit_p_value(x, probs) < 1e-6


@pytest.mark.parametrize("order", [2, 3])
def test_many_sweeps_reach_the_model(order, float32):
    model, probs = model_and_probs(order)
    x = cj.gibbs(jax.random.PRNGKey(1), model, np.zeros((40_000, 4), np.int8), sweeps=30)
    assert x.dtype == np.int8
    assert oracle.fit_p_value(x, probs) > 1e-3


def test_lanes_have_their_own_models_and_noise():
    biases = jnp.array([[-200.0] * 3, [200.0] * 3, [0.0] * 3, [0.0] * 3, [jnp.nan] * 3])

    def run(key, biases):
        return cj.gibbs(key, cj.BoltzmannMachine(np.zeros((3, 3)), biases), jnp.zeros((50, 3)))

    off, on, fair, other, bad = jax.vmap(run)(jax.random.split(jax.random.key(0), 5), biases)
    assert (off == 0).all()
    assert (on == 1).all()
    assert 0.3 < (fair != other).mean() < 0.7
    assert np.isnan(bad).all()
