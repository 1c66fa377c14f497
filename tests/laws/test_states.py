"""The derivative in a state is that of the multilinear form, for every model and route."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import cifjax as cj
from cifjax import lattice
from tests import oracle

CHAIN = [*((i,) for i in range(500)), *itertools.pairwise(range(500))]
# By the route that sums over them.
TERMS = {
    "dense, with a gap": (3, [(0,), (0, 1, 2)]),
    "dense, pairs": (4, oracle.subsets(4, 2)),
    "transform": (10, oracle.subsets(10, 3)),
    "blocks": (14, oracle.subsets(14, 2)),
    "elimination": (500, CHAIN),
}


def slopes(terms, theta, x):
    found = np.zeros(len(x))
    for term, value in zip(terms, theta, strict=True):
        for i in term:
            found[i] += value * np.prod([x[j] for j in term if j != i])
    return found


@pytest.mark.parametrize("name", TERMS)
def test_log_linear_models(name):
    n, terms = TERMS[name]
    rng = np.random.default_rng(0)
    theta = rng.normal(0, 0.3, len(terms))
    model = cj.LogLinear(cj.Terms(n, terms), theta)
    ways = [
        lambda x: -model.energy(x),
        model.log_prob,
        lambda x: model.statistics(x) @ theta,
        lambda x: lattice.feature_sums(model.terms, x[None]) @ theta,
        lambda x: model.log_marginal(x, np.ones(n, bool)),
    ]
    for way, x in itertools.product(ways, [np.zeros(n), np.eye(n)[0], rng.integers(0, 2, n) * 1.0]):
        assert_allclose(jax.grad(way)(x), slopes(terms, theta, x), atol=1e-10)
    assert not jax.hessian(model.energy)(np.ones(n)).diagonal().any()


@pytest.mark.parametrize("value", [0.0, 1.0])
def test_a_conditional_is_linear_in_a_given_value(value):
    model = cj.LogLinear(cj.Terms.up_to(3, 3), np.arange(1.0, 8))
    slope = jax.jacfwd(lambda own: model.conditional({2: own}).theta)(value)
    assert_allclose(slope, [5, 6, 7])


def test_hidden_units():
    weights, biases, hidden = np.array([[1.0, -2], [0.5, 3]]), np.array([0.2, -1]), np.ones(2)
    machine = cj.RestrictedBoltzmannMachine(weights, biases, hidden, [[0, 2], [2, 0]])
    x = np.array([1.0, 0])
    expected = biases + weights @ (1 / (1 + np.exp(-hidden - x @ weights))) + 2 * x[::-1]
    assert_allclose(jax.grad(machine.log_prob)(x), expected)


def test_a_table_refuses():
    table = cj.Distribution.from_probs([0.1, 0.2, 0.3, 0.4])
    for way in (table.log_prob, table.energy, lambda x: table.conditional({0: x[0]}).probs()[0]):
        with pytest.raises(ValueError, match="no derivative"):
            jax.grad(way)(jnp.ones(2))
