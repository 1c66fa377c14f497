import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import cifjax as cj
from tests import oracle

TERMS = oracle.subsets(4, 2)
_RNG = np.random.default_rng(0)
DATA = oracle.states(4)[
    _RNG.choice(16, 2000, p=oracle.Enumerated(4, TERMS, _RNG.normal(0, 0.6, 10)).probs)
]
ETA = oracle.features(DATA, TERMS).mean(axis=0)
ESTIMATE = oracle.match_moments(4, TERMS, ETA)
KEY, START = jax.random.key(0), cj.BoltzmannMachine.zeros(4)


def test_exact_steps_are_equation_10():
    training = cj.train(KEY, START, DATA, cj.MaximumLikelihood(), 5, record=True)
    theta = np.zeros(10)
    for recorded in training.trajectory:
        theta = theta + 0.3 * (ETA - oracle.Enumerated(4, TERMS, theta).eta)
        assert_allclose(recorded, theta, atol=1e-14)
    assert isinstance(training.model, cj.BoltzmannMachine)
    assert_allclose(training.model.theta, theta, atol=1e-14)


@pytest.mark.parametrize("sweeps", [1, 3])
def test_a_cd_step_is_equation_12_on_average(sweeps):
    theta = np.random.default_rng(1).normal(0, 1.5, 10)
    model, truth = START.with_theta(theta), oracle.Enumerated(4, TERMS, theta)
    rule, optimizer = cj.ContrastiveDivergence(sweeps), optax.sgd(1.0)
    steps = jax.vmap(lambda key: cj.train(key, model, DATA, rule, 1, optimizer).model.theta)
    sweep = np.linalg.matrix_power(oracle.sweep_matrix(truth.probs), sweeps)
    moved = oracle.state_counts(DATA) / len(DATA) @ sweep
    mean = steps(jax.random.split(KEY, 400)).mean(axis=0)
    assert_allclose(mean, theta + ETA - moved @ truth.features, atol=2e-3)


@pytest.mark.parametrize(
    ("rule", "batch_size"),
    [
        (cj.MaximumLikelihood(), 200),
        (cj.MaximumLikelihood(chains=1000, sweeps=4), None),
        (cj.ContrastiveDivergence(), 1000),
        (cj.PersistentContrastiveDivergence(), None),
    ],
    ids=["minibatch", "mcmc", "cd", "pcd"],
)
def test_stochastic_rules_end_near_the_estimate(rule, batch_size, float32):
    optimizer = optax.adam(optax.cosine_decay_schedule(0.05, 1500))
    training = cj.train(KEY, START, DATA, rule, 1500, optimizer, batch_size=batch_size)
    assert_allclose(training.model.theta, ESTIMATE, atol=0.05)


def test_counts_and_an_optimiser_that_needs_the_loss():
    counts, rule = oracle.state_counts(DATA), cj.MaximumLikelihood()
    training = cj.train(KEY, START, oracle.states(4), rule, 80, optax.lbfgs(), counts=counts)
    assert_allclose(training.model.theta, ESTIMATE, atol=1e-6)


def test_a_masked_term_is_zero_throughout():
    mask = np.array([True] * 6 + [False, True, False, False])
    start, rule = START.with_theta(np.ones(10)), cj.MaximumLikelihood()
    training = cj.train(KEY, start, DATA, rule, 3000, optax.sgd(1.0), mask=mask, record=True)
    kept = [term for term, keep in zip(TERMS, mask, strict=True) if keep]
    assert (training.trajectory[:, ~mask] == 0).all()
    assert_allclose(training.model.theta[mask], oracle.match_moments(4, kept, ETA[mask]), atol=1e-8)


def test_masks_and_ratios_share_one_program():
    chex.clear_trace_counter()
    sgd = optax.sgd(0.3)
    optimizer = optax.GradientTransformation(
        chex.assert_max_traces(lambda p: sgd.init(p), 1), sgd.update
    )
    kept = [
        int(cj.train(KEY, START, DATA, cj.CDCIF(ratio=r), 2, optimizer, mask=mask).mask.sum())
        for r, mask in [(0.0, None), (1.0, None), (1.0, np.arange(10) < 7)]
    ]
    assert kept == [4, 10, 7]


@pytest.mark.parametrize(
    ("setting", "pairs"),
    [
        ({"ratio": 0.0}, []),
        ({"ratio": 0.4}, [(0, 1)]),
        ({"ratio": 0.41}, [(0, 1), (1, 2)]),
        ({"ratio": 1.0}, [(0, 1), (0, 2), (1, 2)]),
        ({"cutoff": 0.2}, [(0, 1), (1, 2)]),
        ({"alpha": 7}, [(0, 1)]),
        ({"alpha": 35}, []),
    ],
    ids=str,
)
def test_cif_keeps_the_most_informative_pairs(setting, pairs):
    # η = .5, .2, .3, so F = .25, .16, .21, and the largest is 40.3% of the total.
    data = oracle.bits("111 111 110 110 110 011 000 000 100 001")
    training = cj.train(KEY, cj.BoltzmannMachine.zeros(3), data, cj.CDCIF(**setting), 20)
    moved = [term for term, t in zip(oracle.subsets(3, 2), training.model.theta, strict=True) if t]
    assert [term for term in moved if len(term) == 2] == pairs
    assert training.mask.sum() == 3 + len(pairs)


def test_bad_traced_input_spoils_only_its_lane():
    def run(ratio, data):
        return cj.train(KEY, START, data, cj.CDCIF(ratio=ratio), 3).diverged

    data = jnp.stack([DATA, DATA, 2 * DATA - 1])
    assert jax.vmap(run)(jnp.array([0.5, 1.5, 0.5]), data).tolist() == [False, True, True]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"data": 2 * DATA - 1}, "only 0 and 1"),
        ({"data": DATA[:0]}, "a row"),
        ({"rule": "cd"}, "must be a Rule"),
        ({"steps": 1.5}, "whole number"),
        ({"mask": np.ones(10)}, "Boolean"),
        ({"counts": -np.ones(2000)}, "≥ 0"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        cj.train(KEY, START, **{"data": DATA, "rule": cj.MaximumLikelihood()} | arguments)


class OwnChains(cj.learning.Rule):
    def model_moments(self, key, terms, theta, batch, state):
        moved = cj.gibbs(key, cj.LogLinear(terms, theta), batch.rows)
        return cj.Observations(moved).moments(terms), state


@pytest.mark.parametrize(
    ("rule", "optimizer"),
    [
        (cj.ContrastiveDivergence(), optax.sgd),
        (cj.PersistentContrastiveDivergence(), optax.sgd),
        (cj.MaximumLikelihood(chains=8), optax.sgd),
        (OwnChains(), optax.sgd),
        (cj.MaximumLikelihood(), lambda rate: cj.natural_gradient(rate, "sampled")),
    ],
)
def test_training_by_draws_refuses_a_derivative(rule, optimizer):
    def trained(rate):
        return cj.train(KEY, START, DATA, rule, 5, optimizer(rate)).model.theta.sum()

    with pytest.raises(ValueError, match="has no derivative"):
        jax.grad(trained)(0.3)


def test_so_do_the_counts_of_rows_that_are_drawn():
    def trained(counts):
        rule = cj.MaximumLikelihood()
        return cj.train(KEY, START, DATA[:3], rule, 5, batch_size=2, counts=counts).model.theta[0]

    with pytest.raises(ValueError, match="has no derivative"):
        jax.grad(trained)(jnp.ones(3))


def test_an_objective_of_ones_own_is_descended():
    class Shrunk(cj.MaximumLikelihood):
        def objective(self, terms, eta):
            likelihood = super().objective(terms, eta)
            return lambda theta: likelihood(theta) + theta @ theta / 2

    theta = np.asarray(cj.train(KEY, START, DATA, Shrunk(), 100).model.theta)
    assert_allclose(oracle.Enumerated(4, TERMS, theta).eta + theta, ETA, atol=1e-9)
