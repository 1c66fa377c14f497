"""`mode`, `conditional` and `log_marginal`, by every route."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp

import cifjax as cj
from cifjax import Terms
from cifjax.exact.tiles import Tiles
from tests import oracle

TERMS = {
    "dense": Terms(4, [(0,), (1, 2, 3), (0, 2)]),
    "transform": Terms.up_to(10, 3),
    "blocks": Terms.up_to(14),
    "elimination": Terms(14, [*((i, i + 1) for i in range(13)), (0, 5, 9), (3,)]),
}


def model_and_truth(terms):
    theta = np.random.default_rng(0).normal(0, 0.7, len(terms))
    return cj.LogLinear(terms, theta), oracle.Enumerated(terms.n, terms, theta)


@pytest.mark.parametrize("terms", TERMS.values(), ids=TERMS)
def test_against_enumeration(terms):
    model, truth = model_and_truth(terms)
    states = oracle.states(terms.n)
    assert_allclose(truth.probs @ oracle.state_counts([model.mode()]), truth.probs.max())

    given = model.conditional({2: 1, 0: 0})
    part = truth.log_probs[(states[:, 2] == 1) & (states[:, 0] == 0)]
    assert given.theta.dtype == np.float64
    assert_allclose(
        oracle.Enumerated(given.n, given.terms, given.theta).log_probs, part - logsumexp(part)
    )

    random = np.random.default_rng(1)
    x = random.integers(0, 2, (5, terms.n))
    observed = random.random(x.shape) < np.linspace(0, 1, 5)[:, None]
    agree = ((states == x[:, None]) | ~observed[:, None]).all(axis=2)
    weights = agree * truth.probs

    def total(model, observed):
        values = model.log_marginal(x, observed)
        return values.sum(), values

    slope, values = jax.jit(jax.grad(total, has_aux=True))(model, observed)
    assert_allclose(values, np.log(weights.sum(axis=1)), 0, 1e-12)
    expected = (weights / weights.sum(axis=1, keepdims=True)).sum(axis=0) @ truth.centred
    assert_allclose(slope.theta, expected, 0, 1e-12)


def test_the_mode_in_tiles_and_where_the_sum_underflows():
    model, truth = model_and_truth(Terms.up_to(8))
    best = oracle.states(8)[truth.probs.argmax()]
    assert_array_equal(jax.jit(Tiles(model.terms, 2).mode)(1e4 * model.theta), best)


def test_given_values_may_be_traced_and_a_machine_stays_one():
    machine = cj.BoltzmannMachine([[0, 2, 3], [2, 0, 5], [3, 5, 0]], [1, 1, 1])
    biases = jax.vmap(lambda value: machine.conditional({0: value}).biases)(jnp.array([0, 1, 2]))
    assert_array_equal(biases, [[1, 1], [3, 4], [np.nan, np.nan]])
    assert_array_equal(machine.conditional({}).theta, machine.theta)


def test_unobserved_cells_may_hold_anything_and_one_mask_serves_many_rows():
    model = cj.LogLinear(Terms.up_to(2), [0.0, 0.0, np.log(2)])
    values = model.log_marginal([[[1, np.nan], [0, -1]]], [True, False])
    assert_allclose(values, np.log([[0.6, 0.4]]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.conditional({0: 1, 1: 0}), "leaves no model"),
        (lambda model: model.conditional({2: 1}), "from 0 to 1"),
        (lambda model: model.conditional({0: -1}), "only 0 and 1"),
        (lambda model: model.conditional([0]), "column: 0 or 1"),
        (lambda model: model.log_marginal([1, 0], [1, 0]), "Boolean"),
        (lambda model: model.log_marginal([1, 0], [True]), "2 columns"),
        (lambda model: model.log_marginal([2, 0], [True, True]), "only 0 and 1"),
    ],
)
def test_bad_questions(call, message):
    with pytest.raises(ValueError, match=message):
        call(cj.BoltzmannMachine.zeros(2))
