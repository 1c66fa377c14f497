"""The laws of an exponential family, with expectations by summation or SciPy's quadrature."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import cifjax as cj
from tests import oracle

THETA = np.array([0.3, -0.6, 0.1, 1.0, -0.5, 0.4])
NODES, WEIGHTS = special.roots_hermitenorm(12)


def on_bits(model):
    expected = oracle.Enumerated(3, model.terms, model.theta)
    return model, oracle.states(3), expected.probs, expected.log_probs


def on_the_line(mean, deviation):
    x = mean + deviation * NODES
    logs = stats.norm.logpdf(x, mean, deviation)
    return cj.Gaussian(mean, deviation**2), x, WEIGHTS / WEIGHTS.sum(), logs


FAMILIES = {
    "bernoulli": lambda: (
        cj.Bernoulli(0.3),
        np.arange(2),
        np.array([0.7, 0.3]),
        np.log([0.7, 0.3]),
    ),
    "gaussian": lambda: on_the_line(1.5, 0.7),
    "boltzmann": lambda: on_bits(cj.BoltzmannMachine.zeros(3).with_theta(THETA)),
    "log-linear": lambda: on_bits(cj.LogLinear(cj.Terms(3, [(1,), (0, 1, 2)]), [0.5, -1])),
}


@pytest.fixture(params=FAMILIES)
def family(request):
    return FAMILIES[request.param]()


def test_density_moments_and_entropy(family):
    model, x, weights, logs = family
    statistics = np.asarray(model.statistics(x))
    assert_allclose(model.log_prob(x), logs)
    assert_allclose(statistics @ model.theta - model.psi(), logs)
    assert_allclose(model.eta(), weights @ statistics)
    assert_allclose(model.fisher(), np.cov(statistics.T, aweights=weights, ddof=0), atol=1e-12)
    assert_allclose(model.entropy(), -weights @ logs)


def test_kl_and_its_hessian(family):
    model, x, weights, logs = family
    other = model.with_theta(0.8 * model.theta)
    assert type(other) is type(model)
    assert_allclose(cj.kl(model, other), weights @ (logs - other.log_prob(x)))
    hessian = jax.jit(jax.hessian(lambda theta: cj.kl(model.with_theta(theta), model)))
    assert_allclose(hessian(model.theta), model.fisher(), atol=1e-10)


def test_draws_have_the_moments(family):
    model = family[0]
    means = jax.jit(lambda key: model.statistics(model.sample(key, 20_000)).mean(axis=0))
    gap = means(jax.random.key(0)) - model.eta()
    assert stats.chi2.sf(20_000 * gap @ np.linalg.solve(model.fisher(), gap), len(gap)) > 1e-3


@pytest.mark.parametrize(
    ("make", "value"),
    [
        (cj.Bernoulli, 1.5),
        (lambda variance: cj.Gaussian(0, variance), -1.0),
        (lambda theta: cj.Gaussian(0, 1).with_theta(theta), np.ones(2)),
    ],
)
def test_points_outside_the_family(make, value):
    with pytest.raises(ValueError, match="must"):
        make(value)
    assert np.isnan(jax.jit(lambda value: make(value).psi())(value))
