"""The verbs on many variables: comparisons, the second order, and triples."""

import itertools

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import cifjax as cj
from cifjax.objectives.nodewise import Nodewise
from tests import oracle

CHAIN = np.array([-0.5, -0.5, -0.5, 1, 0, 1])


def blocks(rng, thetas, size, order=2):
    """Independent blocks of three variables."""
    tables = (oracle.Enumerated(3, oracle.subsets(3, order), theta).probs for theta in thetas)
    return np.hstack([oracle.states(3)[rng.choice(8, size, p=probs)] for probs in tables])


def two_groups(rng, count, size, change=0.0):
    shifted = [CHAIN + np.append(rng.normal(0, 0.3, 3), [0, 0, 0]) for _ in range(count)]
    shifted[0][3] += change
    rows = np.vstack([blocks(rng, [CHAIN] * count, size), blocks(rng, shifted, size)])
    return pd.DataFrame(rows).add_prefix("x").assign(group=np.repeat(["a", "b"], size))


@pytest.mark.slow
def test_the_score_test_agrees_with_the_exact_one_on_few_variables():
    table = two_groups(np.random.default_rng(0), 2, 3000, change=0.35)
    exact, rough = (cj.compare(table, "group", engine=own) for own in ("exact", "approximate"))
    assert (rough.df, rough.engine) == (exact.df, "approximate")
    assert_allclose(rough.statistic, exact.statistic, rtol=0.15)
    assert_allclose(rough.p_value, exact.p_value, atol=0.06)
    assert_allclose(rough.pairs["difference"], exact.pairs["difference"], atol=0.01)
    assert_allclose(rough.pairs["stderr"], exact.pairs["stderr"], rtol=0.05)


@pytest.mark.slow
@pytest.mark.busy
def test_sixty_variables_with_gaps_in_one_group():
    rng = np.random.default_rng(0)
    found = cj.compare(two_groups(rng, 20, 2500, change=-3), "group")
    assert (found.df, found.p_value) == (1770, 1 / 400)
    assert found.pairs.query("adjusted_p_value < 0.05").index.tolist() == ["x0:x1"]
    table = two_groups(rng, 20, 1000)
    table.iloc[:1000, :60] = table.iloc[:1000, :60].mask(rng.random((1000, 60)) < 0.15)
    assert cj.compare(table, "group").p_value > 0.02


def test_what_a_wide_comparison_refuses():
    table = two_groups(np.random.default_rng(0), 20, 40)
    with pytest.raises(ValueError, match="too few rows that could"):
        cj.compare(table, "group")
    with pytest.raises(ValueError, match="at most 200 variables"):
        cj.compare(two_groups(np.random.default_rng(0), 67, 40), "group")


@pytest.mark.slow
def test_the_second_order_of_many_variables():
    rows = blocks(np.random.default_rng(0), [CHAIN] * 14, 6000)
    found = cj.decompose(rows)
    means = rows.mean(axis=0)
    within = (special.entr(means) + special.entr(1 - means)).sum()
    for block in np.split(rows, 14, axis=1):
        eta = oracle.features(block, oracle.subsets(3, 2)).mean(axis=0)
        theta = oracle.match_moments(3, oracle.subsets(3, 2), eta)
        within -= special.entr(oracle.Enumerated(3, oracle.subsets(3, 2), theta).probs).sum()
    # The pairs between blocks are weak, so they add half their squared canonical correlations.
    bases = [np.linalg.qr(block)[0] for block in np.split(rows - means, 14, axis=1)]
    between = sum(((a.T @ b) ** 2).sum() for a, b in itertools.combinations(bases, 2)) / 2
    order = found.orders[0]
    assert_allclose(order.information, within + between, atol=3 * found.stderr)
    assert_allclose(order.information - order.corrected_information, 861 / 12000)
    assert 0 < found.stderr < 0.02
    assert found.to_dict()["multi_information"] is None
    with pytest.raises(ValueError, match="at most 24 variables"):
        cj.decompose(rows, 3)


def test_a_correction_that_is_larger_than_any_information_is_withheld():
    rows = np.random.default_rng(0).integers(2, size=(40, 10))
    pairs, rest = cj.decompose(rows, 2).orders
    assert np.isfinite(pairs.corrected_information)
    assert np.isnan(rest.corrected_information)


@pytest.mark.slow
def test_the_pseudo_likelihood_of_triples():
    terms = [*oracle.subsets(4, 2), (0, 1, 3), (1, 2, 3)]
    rng = np.random.default_rng(0)
    theta, counts = rng.normal(size=len(terms)), rng.integers(1, 5, 16) * 1.0

    def expected(theta):
        logs = oracle.Enumerated(4, terms, theta).log_probs
        flipped = logs[np.arange(16)[:, None] ^ 2 ** np.arange(4)]
        return counts @ np.logaddexp(0, flipped - logs[:, None]).sum(axis=1) / counts.sum() / 2

    rows = cj.Observations(oracle.states(4) * 1.0, counts)
    loss = Nodewise.of(cj.Terms(4, terms), rows)
    assert_allclose(loss(theta), expected(theta))
    slopes = [oracle.slope(expected, theta, own) for own in np.eye(len(terms))]
    assert_allclose(loss.shares @ next(loss.scores(theta, rows)), slopes, atol=1e-8)
    assert_allclose(loss.information(theta), jax.hessian(loss)(theta), atol=1e-12)


@pytest.mark.slow
@pytest.mark.busy
def test_triples_grow_from_the_pairs_among_gaps(tmp_path):
    rng = np.random.default_rng(0)
    thetas = [np.append(CHAIN, 2.0 * (k == 0)) for k in range(10)]
    rows = blocks(rng, thetas, 6000, order=3)
    fit = cj.fit(np.where(rng.random(rows.shape) < 0.03, np.nan, rows), order=3)
    triples = fit.to_frame().query("order == 3")
    assert 10 <= len(triples) < 40
    assert triples.query("selected").index.tolist() == ["x0:x1:x2"]
    alone = cj.fit(rows[:, :3], "ml", 3)
    assert_allclose(triples.loc["x0:x1:x2", "estimate"], alone.estimate[-1], rtol=0.25)
    assert_allclose(triples.loc["x0:x1:x2", "stderr"], alone.stderr[-1], rtol=0.3)
    fit.save(tmp_path / "model.json")
    assert cj.load(tmp_path / "model.json").terms == fit.terms
