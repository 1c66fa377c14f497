"""Training in several calls, and the readings of CIF's ratio."""

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import cifjax as cj
from tests import oracle

KEY = jax.random.key(0)
ROWS = oracle.states(3)[[0, 0, 1, 2, 3, 3, 4, 5, 6, 7, 7]]
START = cj.BoltzmannMachine.zeros(3)
HIDDEN = cj.RestrictedBoltzmannMachine([[1.0], [0.5], [-1.0]], np.zeros(3), [0.0])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("start", "rule"),
    [
        (START, cj.PersistentContrastiveDivergence(chains=16)),
        (HIDDEN, cj.IterativeProjection(cj.ContrastiveDivergence(), steps=5)),
    ],
)
def test_going_on_is_one_long_call(start, rule):
    def run(origin, steps):
        optimizer = optax.adam(optax.cosine_decay_schedule(0.1, 20))
        return cj.train(KEY, origin, ROWS, rule, steps, optimizer, batch_size=8)

    parts = run(run(run(start, 7), 7), 7)
    assert_allclose(parts.model.theta, run(start, 21).model.theta, 1e-10)
    assert parts.state.taken == 21
    with pytest.raises(ValueError, match="kind of optimiser"):
        cj.train(KEY, parts, ROWS, rule, 1, optax.sgd(0.1))


@pytest.mark.slow
def test_only_an_equal_optimiser_shares_a_program():
    traces = []

    class Counted(cj.MaximumLikelihood):
        def init(self, *arguments):
            traces.append(1)

    def run(optimizer):
        before = len(traces)
        theta = cj.train(KEY, START, ROWS, Counted(), 1, optimizer).model.theta
        return float(theta[2]), len(traces) - before

    makers = [optax.sgd, optax.adam, cj.natural_gradient, optax.lbfgs]
    makers.append(lambda rate: optax.MultiSteps(optax.sgd(optax.constant_schedule(rate)), 1))
    for make in makers:
        assert [run(make(rate))[1] for rate in (0.1, 0.1, 0.2)] == [1, 0, 1]
    # A user's schedule may read anything.
    rates = {}
    for rates["now"] in (0.1, 0.2):
        assert_allclose(run(optax.sgd(lambda _: rates["now"]))[0], rates["now"] * (6 / 11 - 0.5))


@pytest.mark.parametrize("share_of", ["interactions", "all", "all-with-biases"])
def test_the_readings_of_the_ratio(share_of):
    rows = np.random.default_rng(0).random((50, 6)) < np.linspace(0.2, 0.7, 6)
    eta = oracle.features(rows, oracle.subsets(6, 2)).mean(axis=0)
    biases, pairs = np.split(eta - eta**2, [6])
    total = pairs.sum() + biases.sum() * (share_of != "interactions")
    sums = np.cumsum([biases.sum() * (share_of == "all-with-biases"), *np.sort(pairs)[::-1]])
    for ratio in (0, 0.2, 0.5, 0.9):
        rule = cj.CDCIF(ratio=ratio, share_of=share_of)
        kept = rule.mask(cj.Terms.up_to(6), cj.Observations(rows * 1.0))[6:].sum()
        assert kept == min(15, np.searchsorted(sums, ratio * total))
    assert np.count_nonzero(cj.fit(rows, "cif", ratio=0.9, share_of=share_of).estimate[6:]) == kept


@pytest.mark.parametrize("optimizer", [optax.adam(0.05), optax.sgd(0.01)])
def test_a_training_keeps_its_optimiser_and_batch_size(optimizer):
    key, rule = jax.random.key(0), cj.MaximumLikelihood()
    rows = np.random.default_rng(0).random((30, 3)) < 0.2
    start = cj.BoltzmannMachine.zeros(3)
    whole = cj.train(key, start, rows, rule, 20, optimizer, batch_size=5)
    half = cj.train(key, start, rows, rule, 10, optimizer, batch_size=5)
    assert_allclose(cj.train(key, half, rows, rule, 10).model.theta, whole.model.theta)
