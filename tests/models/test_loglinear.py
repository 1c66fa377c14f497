import chex
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import cifjax as cj
from tests import oracle

TERMS = cj.Terms(4, [(0,), (2,), (0, 1), (1, 3), (0, 2, 3)])
THETA = np.array([0.3, -1.0, 0.8, -0.5, 1.2])
TRUTH = oracle.Enumerated(4, TERMS, THETA)


class TestMethods(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_against_enumeration(self):
        @self.variant
        def evaluate(m):
            return m.psi(), m.eta(), m.fisher(), m.entropy(), m.log_prob(oracle.states(4))

        entropy = -TRUTH.probs @ TRUTH.log_probs
        expected = TRUTH.psi, TRUTH.eta, TRUTH.fisher, entropy, TRUTH.log_probs
        chex.assert_trees_all_close(evaluate(cj.LogLinear(TERMS, THETA)), expected, atol=1e-13)


def test_the_score_is_features_minus_moments():
    score = eqx.filter_grad(lambda m: m.log_prob(jnp.array([1, 1, 0, 1])))(
        cj.LogLinear(TERMS, THETA)
    )
    assert_allclose(score.theta, TRUTH.centred[0b1101], atol=1e-13)


def test_samples_follow_the_model():
    x = cj.LogLinear(TERMS, THETA).sample(jax.random.key(0), 20_000)
    assert x.shape == (20_000, 4)
    assert oracle.fit_p_value(x, TRUTH.probs) > 1e-3


def test_states_must_be_binary():
    model, spins = cj.LogLinear(TERMS, THETA), jnp.array([1, -1, 1, 1])
    with pytest.raises(ValueError, match="only 0 and 1"):
        model.log_prob(spins)
    with pytest.raises(ValueError, match="4 columns"):
        model.log_prob([0, 1])
    assert np.isnan(jax.jit(lambda x: model.log_prob(x))(spins))


def test_methods_follow_the_users_precision(float32):
    model = cj.LogLinear(TERMS, THETA)
    assert model.theta.dtype == np.float64
    assert model.eta().dtype == np.float32


@pytest.mark.parametrize("modes", [(False, True), (True, False)])
def test_one_model_serves_both_precisions(modes):
    terms = cj.Terms.up_to(11)
    theta = np.random.default_rng(0).normal(size=len(terms))
    model, truth = cj.LogLinear(terms, theta), oracle.Enumerated(11, terms, theta)
    programs = [jax.jit(lambda: (model.log_prob(np.ones(11)), model.fisher())) for _ in modes]
    for x64, program in zip(modes, programs, strict=True):
        with jax.enable_x64(x64):
            assert_allclose(program()[0], truth.log_probs[-1], atol=1e-12 if x64 else 1e-4)


def test_theta_can_be_given_by_term():
    given = {term[::-1]: value for term, value in reversed(list(zip(TERMS, THETA, strict=True)))}
    assert_allclose(cj.LogLinear(cj.Terms(4, given), given).theta, THETA)
    assert cj.LogLinear(TERMS, THETA).with_theta({(3, 1): 2}).theta.tolist() == [0, 0, 0, 2, 0]
    for wrong in ({(0, 1): 1, (1, 0): 2}, {(1,): 1}):
        with pytest.raises(ValueError, match=r"twice|not one of"):
            cj.LogLinear(TERMS, wrong)


@pytest.mark.parametrize(
    "make",
    [
        lambda values: cj.LogLinear(TERMS, values[:5]),
        lambda values: cj.LogLinear(TERMS, THETA).with_theta(values[:5]),
        lambda values: cj.Bernoulli(0.5).with_theta(values[:1]),
        lambda values: cj.Distribution.from_logits(values),
        lambda values: cj.CDCIF(ratio=values[0, ...]),
    ],
)
def test_a_later_change_to_an_array_changes_nothing(make):
    # JAX shares the memory of an array that is aligned to 64 bytes.
    room = np.full(24, 0.5)
    values = room[-room.ctypes.data % 64 // 8 :][:16]
    made = make(values)
    values[:] = 0
    assert all((leaf == 0.5).all() for leaf in jax.tree.leaves(made))


def test_a_subclass_cannot_change_the_energy_behind_the_kernels_back():
    class Bumped(cj.LogLinear):
        def energy(self, x):
            return super().energy(x) + 2 * (x.sum(axis=-1) == 3)

    with pytest.raises(ValueError, match="Bumped overrides energy"):
        Bumped(cj.Terms.up_to(6), np.zeros(21))
