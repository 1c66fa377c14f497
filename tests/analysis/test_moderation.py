"""Couplings that depend on a column, against a conditional likelihood by enumeration."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import cifjax as cj
from cifjax.cli.main import main
from tests.levels.brute import Family

BITS = Family("b2 b2 b2")
MIXED = Family("o3 n3 b2")
ROWS = 900
RNG = np.random.default_rng(0)
AGE = RNG.integers(20, 60, ROWS)
DOSE = RNG.integers(3, size=ROWS)
CENTRED = (AGE - AGE.mean())[:, None]
WEIGHTS = RNG.choice([1, 2, 4], ROWS)


def drawn(family, thetas, gaps=0.0, seed=1):
    logits = thetas @ family.matrix.T
    noise = np.random.default_rng(seed).gumbel(size=logits.shape)
    return family.frame(family.states[(logits + noise).argmax(axis=1)], gaps)


def by_age(family, gaps=0.0, seed=1):
    """Only the last coupling but two grows with age."""
    theta = family.random()
    slopes = 0.08 * (np.arange(len(theta)) == len(theta) - 3)
    return drawn(family, theta + CENTRED * slopes, gaps, seed).assign(age=AGE)


def numbers(fit):
    slopes = fit.moderation()
    estimates = [fit.estimate, fit.effects.values.ravel(), slopes["estimate"]]
    errors = [fit.stderr, fit.effects.stderr.ravel(), slopes["stderr"]]
    return np.concatenate(estimates), np.concatenate(errors)


@pytest.fixture(scope="module")
def fit():
    return cj.fit(by_age(BITS), moderators=["age"])


@pytest.mark.parametrize(("family", "gaps"), [(BITS, 0), (BITS, 0.1), (MIXED, 0.1)])
def test_the_maximum_and_its_errors(family, gaps):
    table = by_age(family, gaps).assign(dose=DOSE).dropna(how="all", subset=family.names)
    covariates = np.column_stack([table["dose"], table["age"] - table["age"].mean()])
    theta, information, _ = family.fit(table, covariates, moderators=[1])
    found = cj.fit(table, "ml", covariates="dose", moderators="age")
    assert_allclose(
        numbers(found), [theta, np.linalg.inv(information).diagonal() ** 0.5], atol=1e-6
    )


def test_weights_and_a_least_sum():
    family = Family("b2 b2 b2 b2")
    table = by_age(family).assign(w=WEIGHTS)
    table = table[family.cells(table).any(axis=1)]
    centred = table[["age"]] - np.average(table["age"], weights=table["w"])
    theta, information, scores = family.fit(table, centred, table["w"], [0], least=1)
    sandwich = np.linalg.norm(
        np.linalg.solve(information, scores.T * table["w"].to_numpy()), axis=1
    )
    found = cj.fit(table, "ml", moderators="age", weights="w", sum_at_least=1)
    assert_allclose(numbers(found), [theta, sandwich], atol=1e-6)


def test_the_true_slope_is_selected_and_tested(fit):
    slopes = fit.moderation()
    assert list(slopes["selected"]) == [True, False, False]
    assert slopes.p_value < 0.001
    assert fit.verdicts[3] != "negligible"
    assert "a:b ← age" in fit.summary()
    first = fit.to_dict()["moderation"][0]
    assert (first["variables"], first["moderator"], first["selected"]) == (["a", "b"], "age", True)
    unrelated = cj.fit(by_age(BITS).assign(age=AGE[::-1]), moderators="age")
    assert unrelated.moderation_p_value > 0.05
    assert not unrelated.moderation()["selected"].any()


def test_answers_go_by_each_rows_own_model(fit, tmp_path):
    fit.save(tmp_path / "model.json")
    loaded = cj.load(tmp_path / "model.json")
    assert loaded.to_dict() == fit.to_dict()
    slopes = np.append(fit.effects.values, fit.moderation()["estimate"])
    assert_allclose(loaded.model_at({"age": 25}).theta, fit.estimate + (25 - AGE.mean()) * slopes)
    table = by_age(BITS, 0.2).dropna(how="all", subset=BITS.names)
    logs = special.log_softmax((fit.estimate + CENTRED * slopes) @ BITS.matrix.T, axis=1)
    cells = BITS.cells(table)[:, None]
    agrees = ((cells == BITS.states) | np.isnan(cells)).all(axis=2)
    expected = special.logsumexp(logs[table.index], axis=1, b=agrees)
    assert_allclose(loaded.score(table).each, expected, atol=1e-9)


def test_anova_tests_the_slopes():
    table = by_age(BITS)
    fits = [cj.fit(table, "ml", **{option: "age"}) for option in ("covariates", "moderators")]
    test = cj.anova(*fits)
    assert test.df == 3
    assert test.statistic == pytest.approx(fits[0].aic - fits[1].aic + 6)


@pytest.mark.slow
@pytest.mark.parametrize("family", [BITS, MIXED])
def test_the_approximate_engine_agrees(family):
    table = by_age(family, 0.05)
    exact, errors = numbers(cj.fit(table, moderators="age"))
    found = cj.fit(table, moderators="age", engine="approximate")
    assert abs((numbers(found)[0] - exact) / errors).max() < 1
    assert found.moderation_p_value < 0.001


@pytest.mark.slow
def test_annealing_follows_each_rows_couplings(fit, monkeypatch):
    table = by_age(BITS, 0.4).head(60)
    exact = fit.score(table).each
    monkeypatch.setattr(cj.inference.exact.Exact, "exact_sums", lambda *_, **__: None)
    assert_allclose(fit.score(table).each, exact, atol=0.15)


def test_a_curve_is_found_with_its_band(tmp_path):
    week = np.tile(np.arange(12), 250)
    course = 1.5 * np.sin(week / 2)
    thetas = np.outer(course, [-0.5, -0.5, 0, 1, 0, 0]) + np.array([0, 0, -0.5, 0, 0, 1])
    found = cj.fit(drawn(BITS, thetas).assign(week=week), varying="week")
    found.save(tmp_path / "model.json")
    curves = cj.load(tmp_path / "model.json").curves()
    assert list(curves.terms["varies"]) == [True, False, False]
    truth = thetas[:12, 3:].T.ravel()
    assert np.mean((curves["low"] < truth) & (truth < curves["high"])) > 0.85
    assert (curves["high"] - curves["low"]).max() < 1.1
    assert_allclose(
        found.model_at({"week": 3}).theta[3:], curves.table.query("at == 3")["estimate"]
    )
    assert found.covariates().empty
    assert curves.plot().get_xlabel() == "week"
    json.dumps(found.to_dict(), allow_nan=False)
    with pytest.raises(ValueError, match="from 0 to 11"):
        found.model_at({"week": 12})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "ml", "varying": "age"}, "smoothness is learned"),
        ({"varying": "age", "moderators": "age"}, "a curve needs numbers"),
        ({"moderators": "age", "order": 1}, "no coupling"),
        ({"moderators": "age", "method": "cd"}, "takes no"),
        ({"moderators": "age", "cluster": "id", "time": True}, "without time"),
    ],
)
def test_what_cannot_be_moderated_says_why(options, message):
    with pytest.raises(ValueError, match=message):
        cj.fit(by_age(BITS).assign(id=np.arange(ROWS) // 5), columns=BITS.names, **options)


def test_groups_of_many_numbers_point_to_moderators(tmp_path, capsys):
    by_age(BITS).assign(age=np.arange(ROWS) % 150).to_csv(tmp_path / "ages.csv", index=False)
    assert main(["compare", str(tmp_path / "ages.csv"), "--by", "age"]) == 2
    assert "--moderators age" in capsys.readouterr().err


def test_the_birds(published):
    table = pd.read_csv(published / "users" / "Bird.parasites.csv")
    family = Family("b2 b2 b2 b2")
    named = table.set_axis([*family.names, "z"], axis=1)
    centred = named[["z"]] - named["z"].mean()
    theta, information, _ = family.fit(named + 1, centred, moderators=[0])
    found = cj.fit(named, "ml", moderators="z", time=False)
    assert_allclose(
        numbers(found), [theta, np.linalg.inv(information).diagonal() ** 0.5], atol=1e-6
    )


@pytest.mark.parametrize("method", ["auto", "ml"])
def test_replication_tests_the_slopes(method):
    table = by_age(BITS)
    found = cj.fit(table, method, moderators="age")
    others = by_age(BITS, seed=2)
    assert found.replicate(others[others["age"] > 35]).p_value > 0.05
    reversed_ = found.replicate(others.assign(age=80 - AGE))
    assert list(reversed_.pairs.query("not holds").index) == ["a:b ← age"]
    with pytest.raises(ValueError, match="one value"):
        found.replicate(table.assign(age=90))


def test_the_overall_test_passes_over_the_rows_below_an_edge():
    rng = np.random.default_rng(3)
    age = rng.normal(size=3000)
    bits = rng.random((3000, 8)) < 0.35
    bits[:, 1] = rng.logistic(size=3000) < 2 * (bits[:, 0] - 0.5) * age - 0.6
    kept = bits.sum(axis=1) >= 3
    kept[np.flatnonzero(~kept)[:2]] = True
    found = cj.fit(pd.DataFrame(bits).add_prefix("x").assign(age=age)[kept], moderators="age")
    assert isinstance(found.model, cj.WithSumTerms)
    assert found.moderation_p_value < 0.001
