"""Saving on Fisher matrices changes no answer."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import cifjax as cj
from cifjax.exact import Status
from cifjax.objectives import Likelihood
from tests import oracle

TERMS = cj.Terms.up_to(4)
PAIRS = oracle.subsets(4, 2)
CHAIN = [(i, i + 1) for i in range(25)]


class Dear(Likelihood):
    dear = True


class Sketched(Dear):
    sketches = True


def moments(probs):
    return probs @ oracle.features(oracle.states(4), PAIRS)


def chain_rows(size):
    flips = np.random.default_rng(0).random((size, 26)) < 0.2
    return np.cumsum(flips, axis=1) % 2


def tables(x):
    return np.array([np.bincount(2 * x[:, i] + x[:, j], minlength=4) for i, j in CHAIN])


@pytest.mark.parametrize("kind", [Dear, Sketched])
def test_each_lane_ends_as_it_would_with_every_hessian(kind):
    regular = oracle.random_probs(4)
    x = oracle.states(4)
    exclusive = regular * (x[:, 0] * x[:, 1] == 0)
    impossible = moments(regular)
    impossible[4] = impossible[0] + 0.1
    etas = np.stack([moments(regular), moments(exclusive / exclusive.sum()), impossible])
    solution = jax.jit(jax.vmap(lambda eta: kind(TERMS, eta).minimum(jnp.zeros(10))))(etas)

    assert solution.status.tolist() == [Status.CONVERGED, Status.BOUNDARY, Status.INFEASIBLE]
    theta = oracle.match_moments(4, PAIRS, etas[0])
    np.testing.assert_allclose(solution.theta[0], theta, atol=1e-7)
    fisher = oracle.Enumerated(4, PAIRS, theta).fisher
    np.testing.assert_allclose(solution.hessian[0], fisher, atol=1e-5)
    assert np.isnan(solution.hessian[1]).all()


def test_the_minimum_has_its_derivative_and_the_kept_hessian_has_none():
    eta = moments(oracle.random_probs(4))
    slopes = jax.jit(jax.jacfwd(lambda eta: Dear(TERMS, eta).minimum(jnp.zeros(10))))(eta)
    fisher = oracle.Enumerated(4, PAIRS, oracle.match_moments(4, PAIRS, eta)).fisher
    np.testing.assert_allclose(slopes.theta, np.linalg.inv(fisher), atol=1e-5)
    assert np.isnan(slopes.hessian).all()


def test_a_long_chain_has_the_log_odds_ratios_of_its_tables_and_woolfs_errors():
    x = chain_rows(2000)
    result = cj.fit(x, "ml", terms=CHAIN)
    np.testing.assert_allclose(result.estimate[26:], np.log(tables(x)) @ [1, -1, -1, 1], atol=1e-8)
    np.testing.assert_allclose(result.stderr[26:], np.sqrt((1 / tables(x)).sum(axis=1)), rtol=1e-5)


def test_an_empty_cell_in_a_long_chain_is_the_boundary():
    x = chain_rows(2000)
    x[:, 0] *= x[:, 1]
    result = cj.fit(x, "ml", terms=CHAIN)
    assert result.status == "boundary"
    np.testing.assert_allclose(result.estimate[27:], np.log(tables(x)[1:]) @ [1, -1, -1, 1])


@pytest.mark.slow
def test_gaps_at_the_end_of_a_long_chain_leave_the_tables_of_what_was_seen():
    x = chain_rows(2000)
    gappy = x.astype(float)
    gappy[:500, 0] = np.nan
    seen = np.vstack([tables(x[500:])[:1], tables(x)[1:]])
    result = cj.fit(gappy, "ml", terms=CHAIN)
    np.testing.assert_allclose(result.estimate[26:], np.log(seen) @ [1, -1, -1, 1], atol=1e-7)
    np.testing.assert_allclose(result.stderr[26:], np.sqrt((1 / seen).sum(axis=1)), rtol=1e-5)


@pytest.mark.slow
def test_auto_on_a_long_chain_is_within_a_hundredth_of_its_errors_of_the_plain_search():
    x = chain_rows(300)
    result = cj.fit(x, terms=CHAIN)
    terms = result.model.terms
    plain = type("Plain", (Likelihood,), {"dear": False})
    eta = jnp.asarray(oracle.features(x, list(terms)).mean(axis=0))
    expected = cj.learning.confident.posterior(plain(terms, eta), eta[:26], 300.0)
    assert (abs(result.estimate - expected.theta) < 0.01 * expected.stderr).all()
    np.testing.assert_allclose(result.stderr, expected.stderr, rtol=0.01)
