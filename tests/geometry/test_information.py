import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import cifjax as cj
from cifjax import geometry
from tests import oracle

FORMS = ["covariance", "hessian", "kl"]
MODEL = cj.BoltzmannMachine.zeros(3).with_theta([0.3, -0.6, 0.1, 1.0, -0.5, 0.4])
FISHER = oracle.Enumerated(3, MODEL.terms, MODEL.theta).fisher


def normal(params, x):
    return jax.scipy.stats.norm.logpdf(x, params["mean"], params["scale"])


@pytest.mark.parametrize("form", FORMS)
def test_exactly_on_a_finite_space(form):
    def fisher(model):
        return geometry.fisher_information(
            cj.LogLinear.log_prob, model, support=oracle.states(3), form=form
        )

    assert_allclose(jax.jit(fisher)(MODEL), FISHER, atol=1e-12)


@pytest.mark.parametrize("form", FORMS)
def test_by_monte_carlo(form):
    draws = np.random.default_rng(0).normal(1, 2, 400_000)
    fisher = geometry.fisher_information(
        normal, {"mean": 1.0, "scale": 2.0}, draws=draws, form=form
    )
    assert_allclose(fisher, np.diag([1 / 4, 2 / 4]), atol=0.012)


def test_any_equinox_module():
    network = eqx.nn.MLP(2, 3, 4, 1, jax.nn.tanh, key=jax.random.key(0))

    def log_density(network, label):
        return jax.nn.log_softmax(network(jnp.array([0.5, -1.0])))[label]

    matrix = geometry.fisher_information(log_density, network, support=range(3))
    assert matrix.shape == (27, 27)
    probs = np.exp(log_density(network, np.arange(3)))
    assert_allclose(matrix[-3:, -3:], np.diag(probs) - np.outer(probs, probs))
    gradient = eqx.filter_grad(log_density)(network, 0)
    product = geometry.fisher_product(log_density, network, support=range(3))(gradient)
    flat = np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(gradient)])
    assert_allclose(product.layers[-1].bias, (matrix @ flat)[-3:])


def test_a_product_forms_no_matrix():
    def product(model, draws, vector):
        return geometry.fisher_product(cj.LogLinear.log_prob, model, draws=draws)(vector)

    arguments = cj.BoltzmannMachine.zeros(14), np.zeros((8, 14)), np.ones(105)
    text = jax.jit(product).lower(*arguments).as_text()
    assert "tensor<105x" in text
    assert "105x105" not in text


def test_the_empirical_fisher_is_of_the_data():
    data = oracle.bits("000 011 111")
    scores = oracle.features(data, MODEL.terms) - oracle.Enumerated(3, MODEL.terms, MODEL.theta).eta
    fisher = geometry.empirical_fisher(cj.LogLinear.log_prob, MODEL, data)
    assert_allclose(fisher, scores.T @ scores / 3)


def test_impossible_outcomes_and_incomplete_supports():
    def coin(p, x):
        return jnp.log(jnp.array([1 - p, p, 0 * p])[x])

    assert_allclose(geometry.fisher_information(coin, 0.2, support=[0, 1, 2]), [[6.25]])
    with pytest.raises(ValueError, match=r"sum to 0\.8"):
        geometry.fisher_information(coin, 0.2, support=[0])
    with pytest.raises(ValueError, match="exactly one"):
        geometry.fisher_information(coin, 0.2)


def test_cramer_rao():
    assert_allclose(geometry.cramer_rao_bound(FISHER, 10), np.linalg.inv(FISHER) / 10)
    coin = cj.Bernoulli(0.2)
    bound = geometry.cramer_rao_bound(
        coin.fisher(), 4, function=lambda c: c.probability, params=coin
    )
    assert_allclose(bound, 0.2 * 0.8 / 4)
    with pytest.raises(ValueError, match="singular"):
        geometry.cramer_rao_bound(np.full((2, 2), 0.3))
