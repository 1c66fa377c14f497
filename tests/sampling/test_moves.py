"""Moves within one-hot sets, and jumps between modes, against enumeration."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import cifjax as cj
from cifjax.inference.exclusion import space_of
from cifjax.lattice.space import OneHot
from cifjax.sampling import tempering
from cifjax.sampling.exchange import exchanger
from cifjax.sampling.guide import Guide
from cifjax.sampling.guided import anneal_by_jumps
from tests import oracle

KEY = jax.random.key(0)
TERMS = oracle.subsets(6, 2)
THETA = np.random.default_rng(0).normal(0, 0.8, len(TERMS))
MODEL = cj.BoltzmannMachine.zeros(6).with_theta(THETA)
PROBS = oracle.Enumerated(6, TERMS, THETA).probs
DRAWS = oracle.states(6)[np.random.default_rng(1).choice(64, 40_000, p=PROBS)].astype(np.float32)


def test_an_exchange_leaves_the_model_invariant_even_where_the_sets_do_not_hold():
    single = (jnp.float32(MODEL.weights), jnp.float32(MODEL.biases))
    moved = exchanger(*single, OneHot.of(6, [(0, 2, 5), (1, 3)]))(KEY, jnp.asarray(DRAWS.T)).T
    assert (moved != DRAWS).any(axis=1).mean() > 0.3
    assert oracle.fit_p_value(moved, PROBS) > 1e-3


def strict_question():
    """Return a model in which exactly one of four is on, with chances in the ratio 1:2:3:4."""
    return cj.BoltzmannMachine(-60 * (1 - np.eye(4)), 30 + np.log([1, 2, 3, 4]))


def test_only_an_exchange_moves_between_answers():
    model, start = strict_question(), np.eye(4)[np.zeros(20_000, int)]
    plan = (KEY, model, start, np.ones(start.shape, bool), np.ones(1))
    assert (tempering.settle(*plan) == start).all()
    moved = tempering.settle(*plan, space_of(model))
    assert_allclose(moved.mean(axis=0), [0.1, 0.2, 0.3, 0.4], atol=0.015)


def test_an_exchange_keeps_held_sites():
    model, start = strict_question(), np.eye(4)[np.arange(20_000) % 2]
    free = np.tile([False, True, True, True], (20_000, 1))
    moved = tempering.settle(KEY, model, start, free, np.ones(1), space_of(model))
    assert (moved[::2] == start[::2]).all()
    assert_allclose(moved[1::2].mean(axis=0), np.array([0, 2, 3, 4]) / 9, atol=0.02)


def poor_guide():
    guide = Guide.independent(np.full(6, 0.4))
    slopes = np.tril(np.random.default_rng(2).normal(0, 0.5, (6, 6)), -1).astype(np.float32)
    return Guide(guide.means, guide.triangle + slopes, guide.memory)


def test_a_guide_draws_by_its_own_probabilities():
    guide = poor_guide()
    probs = np.exp(np.asarray(guide.log_prob(oracle.states(6).T.astype(np.float32)), float))
    assert_allclose(probs.sum(), 1, atol=1e-5)
    assert oracle.fit_p_value(guide.draw(KEY, jnp.asarray(DRAWS.T)).T, probs / probs.sum()) > 1e-3


@pytest.mark.slow
def test_a_poor_guide_misleads_neither_the_chains_nor_the_annealing():
    guide, bridge = poor_guide(), tempering.bridge_to(KEY, MODEL)
    moved = guide.jump(KEY, bridge.energy, jnp.asarray(DRAWS.T)).T
    assert (moved != DRAWS).any(axis=1).mean() > 0.1
    assert oracle.fit_p_value(moved, PROBS) > 1e-3
    psi = oracle.Enumerated(6, TERMS, THETA).psi
    for sign in (1, -1):
        result = anneal_by_jumps(KEY, bridge, guide, DRAWS[:4000], 20, sign < 0)
        assert abs(sign * result.psi - psi) < 4 * result.stderr < 0.1
