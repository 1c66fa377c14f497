import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import cifjax as cj
from cifjax import Distribution
from tests import oracle

WITH_ZEROS = np.array([0.2, 0, 0.1, 0.3, 0, 0.15, 0.25, 0])


def test_worked_example():
    p = Distribution.from_probs(oracle.EXAMPLE)
    theta = np.log([4, 2, 3, 1 / 8, 1 / 6, 1 / 6, 72])
    assert_allclose(p.eta(), [0.65, 0.5, 0.6, 0.35, 0.4, 0.35, 0.3])
    assert_allclose(p.theta, theta)
    assert_allclose(p.mixed(order=1), [0.65, 0.5, 0.6, *theta[3:]])
    assert_allclose([p.psi(), p.phi()], [np.log(20), -stats.entropy(oracle.EXAMPLE)])


@pytest.mark.parametrize("n", [1, 3, 5])
def test_round_trips(n):
    tables = np.stack([oracle.random_probs(n, seed) for seed in range(10)])

    def trips(probs):
        p = Distribution.from_probs(probs)
        points = [Distribution.from_eta(p.eta()), Distribution.from_theta(p.theta)]
        points += [Distribution.from_mixed(p.mixed(order), order) for order in range(1, n + 1)]
        return p.eta(), p.theta, [point.probs() for point in points]

    eta, theta, returned = jax.jit(jax.vmap(trips))(tables)
    assert_allclose(eta, [*map(oracle.eta, tables)])
    assert_allclose(theta, [*map(oracle.theta, tables)])
    for probs in returned:
        assert_allclose(probs, tables, rtol=1e-9)


def test_from_mixed_has_two_derivatives():
    mixed = Distribution.from_probs(oracle.EXAMPLE).mixed(2)
    u = np.random.default_rng(0).normal(size=7) / 10
    entropy = jax.jit(lambda mixed: Distribution.from_mixed(mixed, 2).entropy())
    gradient = jax.jit(jax.grad(entropy))
    assert_allclose(gradient(mixed) @ u, oracle.slope(entropy, mixed, u), rtol=1e-6)
    assert_allclose(jax.hessian(entropy)(mixed) @ u, oracle.slope(gradient, mixed, u), rtol=1e-5)


def test_float32(float32):
    p = Distribution.from_probs(oracle.random_probs(4).astype(np.float32))
    returned = Distribution.from_mixed(p.mixed(2), 2).probs()
    assert returned.dtype == np.float32
    assert_allclose(returned, p.probs(), atol=1e-5)


@pytest.mark.parametrize("logarithmic", [False, True])
def test_marginals_conditionals_and_draws(logarithmic):
    p, cube = Distribution.from_probs(WITH_ZEROS), WITH_ZEROS.reshape(2, 2, 2)
    p = Distribution.from_logits(p.log_probs()) if logarithmic else p
    assert_allclose(p.marginal([2, 0]).probs(), cube.sum(axis=1).T.ravel())
    assert_allclose(p.conditional({1: 1}).probs(), cube[:, 1].ravel() / cube[:, 1].sum())
    assert_allclose(np.exp(p.log_prob(oracle.states(3))), WITH_ZEROS)
    counts = oracle.state_counts(p.sample(jax.random.key(0), 5000))
    assert stats.chisquare(counts[WITH_ZEROS > 0], 5000 * WITH_ZEROS[WITH_ZEROS > 0]).pvalue > 1e-3
    with pytest.raises(ValueError, match="probability zero"):
        Distribution.from_probs([0.5, 0.5, 0, 0]).conditional({0: 1})


def test_zeros_are_allowed_where_the_quantity_exists():
    p = Distribution.from_probs(WITH_ZEROS)
    assert_allclose(p.entropy(), stats.entropy(WITH_ZEROS))
    assert_allclose(Distribution.from_eta(p.eta()).probs(), WITH_ZEROS)
    with pytest.raises(ValueError, match="state 001 has probability zero"):
        _ = p.theta
    assert np.isnan(jax.jit(lambda p: p.theta)(p)).all()


def test_a_sum_within_rounding_is_accepted():
    assert_allclose(Distribution.from_probs([0.3333333, 0.6666666]).probs(), [1 / 3, 2 / 3])


@pytest.mark.parametrize(
    ("make", "values", "message"),
    [
        (Distribution.from_probs, [1.5, -0.5], "not negative"),
        (Distribution.from_probs, [0.5, 0.6], "sum to 1, not 1.1"),
        (Distribution.from_probs, [np.nan, 1], "finite"),
        (Distribution.from_theta, [0, np.inf, 0], "finite"),
        (Distribution.from_eta, [0.2, 0.2, 0.3], "no distribution has"),
        (Distribution.from_mixed, [0.5, 0.5, 0.5, 0, 0, 0, 1], "no distribution was found"),
    ],
)
def test_bad_values_raise_or_give_nan(make, values, message):
    with pytest.raises(ValueError, match=message):
        make(values)
    assert np.isnan(jax.jit(lambda values: make(values).probs())(jnp.array(values))).all()


def test_bad_shapes():
    with pytest.raises(ValueError, match="power of two"):
        Distribution.from_probs([0.2, 0.3, 0.5])
    with pytest.raises(ValueError, match="2\\^n − 1 entries"):
        Distribution.from_theta([0, 0])


def test_a_model_has_a_table():
    model = cj.LogLinear(cj.Terms(3, [(0,), (0, 1, 2)]), [0.5, -1])
    expected = oracle.Enumerated(3, model.terms, model.theta).probs
    assert_allclose(Distribution.from_model(model).probs(), expected)
