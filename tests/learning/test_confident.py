import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import cifjax as cj
from cifjax import learning
from tests import oracle

TERMS = cj.Terms.up_to(5)
# Only the pairs (0, 1) and (2, 4) interact.
THETA = np.array([-0.5, 0.3, 0.8, -1, 0.2, 1.5, 0, 0, 0, 0, 0, 0, 0, -1.5, 0])
TRUTH = oracle.Enumerated(5, TERMS, THETA)


def draw(size, seed=0):
    return np.random.default_rng(seed).choice(oracle.states(5), size, p=TRUTH.probs)


def test_it_finds_the_real_pairs_and_its_errors_are_honest():
    eta = np.random.default_rng(0).multinomial(2000, TRUTH.probs, 100) @ TRUTH.features / 2000
    result = jax.jit(jax.vmap(lambda eta: learning.auto(TERMS, eta, 2000)))(eta)
    assert (result.status == cj.Status.CONVERGED).all()
    assert result.confidence[:, THETA != 0].min() > 0.99
    assert (result.confidence[:, THETA == 0] > 0.5).mean() < 0.03
    z = ((result.theta - THETA[None]) / result.stderr)[:, THETA != 0]
    assert 0.8 < np.sqrt(np.mean(z**2)) < 1.15


@pytest.mark.parametrize("seed", range(4))
def test_confidences_against_the_enumerated_posterior(seed):
    # Weak pairs beside the strong ones, so that some confidences are far from 0 and 1.
    truth = oracle.Enumerated(5, TERMS, THETA + 0.3 * np.isin(np.arange(15), [6, 9, 11]))
    rows = np.random.default_rng(seed).choice(oracle.states(5), 1500, p=truth.probs)
    expected = oracle.spike_and_slab(rows)
    assert ((expected > 0.2) & (expected < 0.8)).any()
    assert_allclose(cj.fit(rows).confidence[5:], expected, atol=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["exact", "approximate"])
def test_the_stated_rate_holds_where_half_the_pairs_are_zero(engine):
    terms = oracle.subsets(12, 2)
    rng = np.random.default_rng(3)
    shares = []
    doubtful = []
    for _ in range(60):
        pairs = 0.5 * (rng.random(66) < 0.5)
        biases = [-pairs[[i in pair for pair in terms[12:]]].sum() / 2 for i in range(12)]
        truth = oracle.Enumerated(12, terms, np.append(biases, pairs))
        rows = rng.choice(oracle.states(12), 500, p=truth.probs)
        # Weights that differ keep equal rows apart, so that all tables share their programs.
        weights = 1 + 1e-12 * np.arange(500)
        result = cj.fit(rows, engine=engine, refine=False, weights=weights)
        right = (np.sign(result.estimate[12:]) == np.sign(pairs))[result.selected[12:]]
        shares.append([np.mean(~right), right.sum() / np.count_nonzero(pairs)])
        doubtful += list(result.confidence[12:][pairs == 0])
    wrong, found = np.mean(shares, axis=0)
    assert wrong < 0.06
    assert found > 0.6
    assert np.mean(doubtful) < 0.3


def test_many_weak_pairs_pass_nothing_to_the_absent_ones():
    terms = oracle.subsets(12, 2)
    present = np.random.default_rng(0).random(66) < 0.7
    biases = [-0.2 * present[[i in pair for pair in terms[12:]]].sum() for i in range(12)]
    truth = oracle.Enumerated(12, terms, np.append(biases, 0.4 * present))
    eta = np.random.default_rng(1).multinomial(200, truth.probs, 20) @ truth.features / 200
    result = jax.jit(jax.vmap(lambda eta: learning.auto(cj.Terms.up_to(12), eta, 200)))(eta)
    assert (result.confidence[:, 12:][:, ~present] > 0.9).mean() < 0.03


def test_it_tends_to_maximum_likelihood():
    eta = oracle.random_probs(5) @ TRUTH.features
    theta = oracle.match_moments(5, TERMS, eta)
    result = learning.auto(TERMS, eta, 1e10)
    covariance = np.linalg.inv(oracle.Enumerated(5, TERMS, theta).fisher) / 1e10
    assert_allclose(result.theta, theta, atol=1e-6)
    assert_allclose(result.stderr, np.sqrt(covariance.diagonal()), rtol=1e-3)


@pytest.mark.parametrize("order", [2, 3])
@pytest.mark.parametrize("seed", range(3))
def test_labels_and_column_order_change_nothing(order, seed):
    rng, rows = np.random.default_rng(seed), draw(60, seed)
    flips, columns = rng.integers(0, 2, 5), rng.permutation(5)
    first, second = (cj.fit(x, order=order) for x in (rows, abs(rows - flips)[:, columns]))
    moved = abs(oracle.states(5) - flips)[:, columns]
    assert_allclose(second.model.log_prob(moved), first.model.log_prob(oracle.states(5)))
    assert_allclose(np.sort(second.confidence), np.sort(first.confidence))


@pytest.mark.parametrize(
    "rows", ["01000 00000 01100 00100", "00000 " * 50, "00000 11111 " * 10, "01101", "01101 10011"]
)
def test_it_is_finite_with_wide_errors_where_ml_has_no_estimate(rows):
    result = cj.fit(oracle.bits(rows))
    assert (result.method, result.status) == ("auto", "converged")
    assert np.isfinite([result.estimate, result.stderr]).all()
    assert result.stderr.min() > 0.3
    assert ((result.confidence >= 0) & (result.confidence <= 1)).all()


@pytest.mark.slow
def test_float32_and_gradients(float32):
    eta = oracle.features(draw(500), TERMS).mean(axis=0).astype(np.float32)

    def coupling(eta):
        return learning.auto(TERMS, eta, 500).theta[5]

    assert_allclose(coupling(eta), cj.fit(draw(500)).estimate[5], rtol=1e-3)
    slope = oracle.slope(coupling, eta, np.eye(15, dtype=np.float32)[5], 1e-3)
    assert_allclose(jax.jit(jax.grad(coupling))(eta)[5], slope, rtol=0.02)


def test_the_summary_leads_with_the_most_confident():
    lines = cj.fit(draw(2000)).summary().split("\n\n")[1].splitlines()
    assert {line.split()[0] for line in lines[2:4]} == {"x0:x1", "x2:x4"}


def test_terms_must_hold_their_subsets():
    with pytest.raises(ValueError, match=r"\(1,\) is absent"):
        learning.auto(cj.Terms(2, [(0,), (0, 1)]), [0.5, 0.2], 10)


def test_ridge_maximises_the_penalised_likelihood():
    rows = draw(40)
    sums, penalties = oracle.features(rows, TERMS).sum(axis=0), np.repeat([0.01, 3], [5, 10])

    def slope(theta):
        return 40 * oracle.Enumerated(5, TERMS, theta).eta - sums + penalties * theta

    theta = optimize.root(slope, np.zeros(15), tol=1e-13).x
    curvature = 40 * oracle.Enumerated(5, TERMS, theta).fisher + np.diag(penalties)
    result = cj.fit(rows, "ridge", penalty=3)
    assert_allclose(result.estimate, theta, atol=1e-8)
    assert_allclose(result.stderr, np.sqrt(np.linalg.inv(curvature).diagonal()))


@pytest.mark.parametrize("method", ["wald", "cif"])
def test_selections_are_refitted_exactly(method):
    rows = draw(2000)
    eta = oracle.features(rows, TERMS).mean(axis=0)
    kept = (THETA != 0) if method == "wald" else (eta * (1 - eta) > 0.18) | (np.arange(15) < 5)
    result = cj.fit(rows, method, cutoff=3 if method == "wald" else 0.18)
    chosen = [term for term, keep in zip(TERMS, kept, strict=True) if keep]
    assert 5 < kept.sum() < 15
    assert_allclose(result.estimate[kept], oracle.match_moments(5, chosen, eta[kept]))
    assert not result.estimate[~kept].any()
    assert result.df == 31 - kept.sum()
