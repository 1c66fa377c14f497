"""One estimator serves `fit`, `bootstrap` and `sweep`, whoever wrote it."""

import json

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import cifjax as cj
from cifjax.estimators.options import option, positive
from tests import oracle

ROWS = oracle.Islands(1).sample(200)[:, :3]
SPEC = {"variables": 3, "sample_sizes": 200, "distributions": 2, "repeats": 1}


class Margins(cj.Estimator):
    extra: float = option(default=1.0, type=float, check=positive, help="rows added to each level")

    def solve(self, key, terms, observations):
        on = observations.frequencies @ observations.rows
        odds = (on + self.extra) / (observations.effective_size - on + self.extra)
        theta = jnp.pad(jnp.log(odds), (0, len(terms) - terms.n))
        return cj.Estimate(theta, kept=terms.sizes == 1)


class OnTheHost(Margins):
    traceable = False

    def solve(self, key, terms, observations):
        assert float(observations.size) == 200
        return super().solve(key, terms, observations)


class Fixed(cj.Estimator):
    result: object

    def solve(self, key, terms, observations):
        return self.result


def parameters():
    return {f"theta{i}": lambda _, model, i=i: model.theta[i] for i in range(6)}


def test_a_users_estimator_is_mapped_or_looped_alike():
    result = cj.fit(ROWS, Margins(), extra=2)
    assert_allclose(result.estimate[:3], special.logit((ROWS.sum(axis=0) + 2) / 204))
    assert (result.method, result.status, result.df) == ("Margins", "converged", 4)
    mapped, looped = (cj.bootstrap(ROWS, own(), resamples=200) for own in (Margins, OnTheHost))
    assert_allclose(mapped.estimates, looped.estimates)
    assert_allclose(mapped.estimates.std(axis=0)[:3], (200 * ROWS.var(axis=0)) ** -0.5, rtol=0.2)
    assert not mapped.selected.any()
    own = {"mapped": Margins(extra=1e-9), "looped": OnTheHost(extra=1e-9)}
    runs = cj.sweep(SPEC | {"methods": [*own, "independent"], "preset": "fit"}, estimators=own)
    assert_allclose(runs["kl"][:4], np.tile(runs["kl"][4:], 2))
    assert not runs["pairs_kept"].any()


def test_one_line_in_the_registry_gives_a_name_and_a_flag_everywhere(monkeypatch, command):
    monkeypatch.setitem(cj.analysis.METHODS, "margins", Margins)
    flags = ["fit", "--example=substance-use", "--method=margins", "--json", "--extra"]
    result = json.loads(command(*flags, 51)[1])
    assert_allclose(result["terms"][0]["estimate"], np.log((1949 + 51) / (327 + 51)))
    assert "--extra must be positive" in command(*flags, 0)[2]
    assert cj.bootstrap(ROWS, "margins", resamples=2).fit.method == "margins"
    assert cj.sweep(SPEC | {"methods": "margins"})["status"].tolist() == ["ok", "ok"]


@pytest.mark.slow
def test_a_rule_goes_to_all_three():
    rule, options = cj.ContrastiveDivergence(2), {"steps": 200, "seed": 3}
    ours = cj.bootstrap(ROWS, rule, resamples=2, **options)
    theirs = cj.bootstrap(ROWS, "cd", resamples=2, sweeps=2, **options)
    assert ours.fit.method == "ContrastiveDivergence"
    assert_allclose(ours.fit.estimate, theirs.fit.estimate)
    assert_allclose(ours.estimates, theirs.estimates)
    spec = SPEC | {"methods": ["cd", "mine"], "sweeps": 2, "steps": 20}
    runs = cj.sweep(spec, estimators={"mine": rule})
    assert_allclose(runs["kl"][:2], runs["kl"][2:])


@pytest.mark.parametrize(
    ("method", "options", "tolerance"),
    [
        ("ml", {}, 1e-8),
        ("auto", {}, 1e-8),
        ("wald", {}, 1e-8),
        ("cif", {"ratio": 0.5}, 1e-8),
        ("pseudo", {}, 1e-6),
        ("ml", {"optimizer": "adam", "steps": 300}, 1e-6),
    ],
)
def test_the_preset_fit_gives_fits_estimates(method, options, tolerance):
    def left_out(i):
        return lambda rest, _: rest.counts @ rest.rows[:, i]

    # One row is left out, and the metrics say which.
    metrics = parameters() | {f"left{i}": left_out(i) for i in range(3)}
    spec = SPEC | {"data": ROWS, "sample_sizes": 199, "methods": method, "preset": "fit"}
    run = cj.sweep(spec | options, metrics=metrics).iloc[0]
    left = (run.filter(like="left").to_numpy(float) == ROWS).all(axis=1).argmax()
    result = cj.fit(np.delete(ROWS, left, axis=0), method, **options)
    assert_allclose(run.filter(like="theta").to_numpy(float), result.estimate, atol=tolerance)


@pytest.mark.slow
@pytest.mark.parametrize(("method", "options"), [("cd", {"steps": 500}), ("ml", {}), ("wald", {})])
def test_a_resample_has_no_number_where_its_fit_has_none(method, options):
    rows = ROWS * np.where(np.arange(3) == 0, 1 - ROWS[:, 1:2], 1)
    if method != "cd":
        # Here the pair is never observed together.
        rows = ROWS.copy()
        rows[:100, 0], rows[100:, 1] = np.nan, np.nan
    result = cj.bootstrap(rows, method, resamples=5, terms=["x0:x1"], **options)
    assert np.isnan(result.fit.estimate[3])
    assert not np.isfinite(result.estimates[:, 3]).any()
    assert np.isfinite(result.estimates[:, 2]).all()


@pytest.mark.slow
def test_resamples_whose_training_has_not_converged_are_counted():
    result = cj.bootstrap(cj.datasets.substance_use(), "cd", resamples=2, steps=2)
    assert (result.fit.status, result.degenerate) == ("not-converged", 2)
    assert result.notes[-1].kind == "unsettled-resamples"


@pytest.mark.slow
def test_a_trained_run_is_on_the_boundary_where_newtons_is():
    spec = {"variables": 3, "sample_sizes": 20, "distributions": 10, "repeats": 2}
    runs = cj.sweep(spec | {"methods": ["ml", "cd"], "family": "dense-ising", "preset": "fit"})
    newton, trained = runs["status"].to_numpy().reshape(2, -1)
    assert 3 < (newton == "boundary").sum() < 20
    assert (trained == "ok").tolist() == (newton == "ok").tolist()


def test_an_estimate_is_made_consistent():
    result = cj.fit(ROWS, Fixed(cj.Estimate([np.nan, 1, 1, 1, 1, 1])))
    assert (result.status, result.notes[0].kind) == ("not-converged", "not-converged")
    assert np.isnan(result.estimate).all()
    with pytest.raises(ValueError, match="no estimate"):
        result.probability({"x0": 1})
    lists = {"stderr": [1] * 6, "kept": [1] * 5 + [0], "undetermined": [1] + [0] * 5}
    resampled = cj.bootstrap(ROWS, Fixed(cj.Estimate([4] * 6, **lists)), resamples=2)
    assert_allclose(resampled.estimates, [[np.nan, 4, 4, 4, 4, 0]] * 2)
    assert_allclose(resampled.fit.stderr, [np.nan, 1, 1, 1, 1, 1])
    runs = cj.sweep(SPEC | {"methods": "far"}, estimators={"far": Fixed(cj.Estimate([4] * 6))})
    assert (runs["status"] == "ok").all()


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (lambda: cj.Estimate(np.zeros(5)), "each of the 6 terms"),
        (lambda: np.zeros(6), "must return an Estimate"),
        (lambda: cj.Estimate(np.zeros(6), True), "must be a Status"),
        (lambda: cj.Estimate(np.zeros(6), confidence=[2] * 6), "between 0 and 1"),
    ],
)
def test_an_estimate_is_checked(result, message):
    with pytest.raises(ValueError, match=message):
        cj.fit(ROWS, Fixed(result()))
