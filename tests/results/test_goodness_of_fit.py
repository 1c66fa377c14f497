"""What a fit says of how well it fits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import cifjax as cj
from cifjax.inference import exact
from cifjax.inference.engine import Draws, Engine, Moments
from cifjax.results.prediction import Prediction, Shares
from cifjax.results.report.verdict import Verdict
from tests import oracle

TERMS = oracle.subsets(6, 2)


class Known(cj.Estimator):
    theta: np.ndarray
    missing_cells = "masked"

    def solve(self, key, terms, observations):
        return cj.Estimate(self.theta, may_miss_moments=True)


def coins(size):
    return (np.random.default_rng(0).random((size, 6)) < 0.5).astype(float)


def biased(bias):
    return Known(np.array([bias] * 6 + [0.0] * 15))


def gap_of(x, theta):
    observed = oracle.features(x, TERMS).mean(axis=0)
    errors = np.sqrt(observed * (1 - observed) / len(x))
    return np.sqrt(np.mean(((oracle.Enumerated(6, TERMS, theta).eta - observed) / errors) ** 2))


def kinds(notes):
    return [note.kind for note in notes]


@pytest.mark.parametrize("drawn", [False, True])
@pytest.mark.parametrize(("bias", "warned"), [(0.0, False), (0.2, True)])
def test_the_gap_is_the_enumerated_one(bias, warned, drawn, monkeypatch):
    if drawn:
        monkeypatch.setattr(exact, "_TABULATED_MOMENTS", 0)
    x = coins(2000)
    result = cj.fit(x, biased(bias))
    assert_allclose(result.moment_gap, gap_of(x, result.estimate), atol=0.4 if drawn else 1e-9)
    assert kinds(result.notes) == ["unmatched-moments"] * warned
    assert f"{result.moment_gap:.1f} standard errors" in result.summary(notes=False)


@pytest.mark.parametrize("method", ["cd", "pcd", "pseudo"])
def test_the_methods_that_may_miss_the_moments_measure_them(method):
    x = coins(300)
    result = cj.fit(x, method, **({} if method == "pseudo" else {"steps": 2}))
    assert_allclose(result.moment_gap, gap_of(x, result.estimate), rtol=1e-6)


def test_gaps_counts_and_weights_raise_no_false_alarm():
    rows = np.vstack([oracle.states(6)] * 2)
    rows[:64, :2] = np.nan
    weights = np.repeat([1.0, 3.0], 64)
    result = cj.fit(rows, biased(0.0), counts=np.full(128, 10**6), weights=weights)
    assert result.moment_gap < 2
    assert kinds(result.misses) == ["no-misses"]
    assert cj.fit(rows, biased(0.5), counts=np.full(128, 10)).moment_gap > 2


def test_rows_with_nothing_on_are_named(tmp_path):
    x = coins(1000)
    x[:200] = 0
    result = cj.fit(x, "ml", time=False)
    observed = np.mean(x.sum(axis=1) == 0)
    predicted = oracle.Enumerated(6, TERMS, result.estimate).probs[0]
    words = f"{observed:.0%} of rows have no variable at 1, and the model gives {predicted:.0%}"
    assert result.misses[0] == words
    result.save(tmp_path / "model.json")
    assert words in cj.load(tmp_path / "model.json").summary(notes=False)


@pytest.mark.parametrize(("seen", "drawn"), [(34, 2), (5, 0), (0, 9), (700, 600)])
def test_a_share_among_draws_is_tested_as_a_second_sample(seen, drawn):
    rows, draws = 2800, 2048
    prediction = Prediction(None, rows, Moments([], np.ones(1), draws))
    shares = Shares(np.array([seen / rows]), np.array([drawn / draws]), np.ones(1))
    table = [[seen, rows - seen], [drawn, draws - drawn]]
    expected = stats.chi2_contingency(table, correction=False, lambda_="log-likelihood").statistic
    assert_allclose(prediction.surprises(shares), expected, rtol=1e-6)


def test_a_verdict_from_draws_says_so(monkeypatch):
    monkeypatch.setattr(exact.Exact, "moments", Engine.moments)
    fit = cj.fit(coins(2000), biased(1.0))
    assert Verdict.of(fit, fit.check(), None).sentence.endswith("% of 200,000 draws from it.")


def test_a_missed_triple_is_named():
    x = coins(1000)
    x[:, 5] = x[:, 0] != x[:, 3]
    (*_, miss) = cj.fit(x, "ml").misses
    assert (miss.fields["names"], miss.fields["observed"]) == (["x0", "x3", "x5"], 0)
    assert_allclose(miss.fields["predicted"], 1 / 8, atol=0.02)


def test_chains_that_disagree_give_no_figure(monkeypatch):
    monkeypatch.setattr(exact, "_TABULATED_MOMENTS", 0)
    untrusted = Draws(coins(100).astype(np.uint8), 100, trusted=False)
    monkeypatch.setattr(exact.Exact, "sample", lambda *_, **__: untrusted)
    result = cj.fit(coins(2000), biased(0.0))
    assert np.isnan(result.moment_gap)
    assert kinds([*result.notes, *result.misses]) == ["unmeasured-moments", "unmeasured-misses"]
