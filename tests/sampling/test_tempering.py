import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import cifjax as cj
from cifjax.sampling import anneal, tempering
from tests import oracle

KEY = jax.random.key(0)


@pytest.mark.slow
def test_annealing_agrees_with_the_exact_engine_at_thirty_variables():
    start = cj.BoltzmannMachine.zeros(30)
    model = start.with_theta(np.random.default_rng(0).normal(0, 0.5, len(start.terms)))
    result = anneal(KEY, model)
    assert abs(result.psi - model.psi()) < 4 * result.stderr < 0.05
    assert result.effective_size > 400


def test_annealing_weighs_two_modes():
    weights, biases, psi, law = oracle.magnet(30, 0.3, 0.03)
    assert law[15] < 1e-4 < 0.2 < law[:15].sum()
    model = cj.BoltzmannMachine(weights, biases)
    assert_allclose(model.psi(), psi)
    result = anneal(KEY, model)
    assert abs(result.psi - psi) < 4 * result.stderr < 0.1


@pytest.mark.slow
@pytest.mark.busy
def test_the_standard_error_is_the_spread_between_runs():
    truth = oracle.Islands(6)
    model, keys = cj.BoltzmannMachine(truth.weights, truth.biases), jax.random.split(KEY, 60)
    runs = jax.vmap(lambda key: anneal(key, model, chains=64, steps=30))(keys)
    z = (runs.psi - truth.psi) / runs.stderr
    assert abs(z.mean()) < 0.5
    assert 0.7 < z.std() < 1.4


@pytest.mark.slow
@pytest.mark.parametrize("groups", [2, 30])
def test_held_sites_give_the_probability_of_their_values(groups):
    truth = oracle.Islands(groups)
    given = np.where(np.arange(truth.n) % 3, np.nan, truth.sample(1))
    bridge = tempering.bridge_to(KEY, cj.BoltzmannMachine(truth.weights, truth.biases))
    result = tempering.forward(KEY, bridge, given.repeat(256, axis=0), 200)
    assert abs(result.psi - truth.psi - truth.log_prob(given)[0]) < 4 * result.stderr < 0.2
    assert (result.states[:, ::3] == given[:, ::3]).all()


def test_ladders_cross_between_modes_where_plain_chains_do_not():
    weights, biases, _, law = oracle.magnet(30, 0.4, 0.03)
    bridge = tempering.bridge_to(KEY, cj.BoltzmannMachine(weights, biases))

    def share_high(levels):
        draws = tempering.temper(KEY, bridge, np.zeros((levels, 128, 30)), 40, 10)[1]
        return (draws[20:].sum(axis=2) > 15).mean()

    assert share_high(1) < 0.01
    assert_allclose(share_high(10), law[16:].sum(), atol=0.04)


@pytest.mark.slow
def test_derivatives_of_an_annealed_psi_estimate_the_moments():
    terms = cj.Terms.up_to(3, 3)
    theta = np.random.default_rng(0).normal(size=7)
    truth = oracle.Enumerated(3, terms, theta)

    def psi(theta):
        return anneal(KEY, cj.LogLinear(terms, theta), chains=20_000, steps=10).psi

    for derivative in (jax.grad, jax.jacfwd):
        assert_allclose(derivative(psi)(theta), truth.eta, atol=0.015)
    assert_allclose(jax.hessian(psi)(theta), truth.fisher, atol=0.01)
