"""Series with base rates of their own, lags that are missing, and many small groups."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import cifjax as cj
from tests import oracle

NAMES = list("abc")
STATES = oracle.states(3)
DIARY = {"cluster": "person", "covariates": "person", "lag": 1}


def diaries(people, days, own=0.0, pair=0.0, together=0.0, trend=0.0, seed=0):
    """Each variable follows itself, and a goes with b. The first days are forgotten."""
    rng = np.random.default_rng(seed)
    rates = rng.normal(-0.5, 0.7, (people, 3)) + together * rng.normal(size=(people, 1))
    rows = [np.zeros((people, 3))]
    for day in range(-10, days):
        fields = rates + own * (rows[-1] - 0.5 * (own > 1.5)) + trend * max(day, 0) / days
        logits = fields @ STATES.T + pair * STATES[:, 0] * STATES[:, 1]
        rows.append(STATES[(logits + rng.gumbel(size=logits.shape)).argmax(axis=1)])
    cells = np.stack(rows[-days:], axis=1).reshape(-1, 3)
    return pd.DataFrame(cells, columns=NAMES).assign(person=np.arange(people).repeat(days))


def lags(fit):
    effects = fit.covariates()
    return effects[effects["covariate"].str.endswith("[-1]")]["estimate"].to_numpy().reshape(3, 3)


MANY = diaries(3000, 8, own=0.6, pair=0.8, together=1)


@pytest.fixture(scope="module")
def fit():
    return cj.fit(MANY, **DIARY)


def test_thousands_of_short_diaries_give_unbiased_lags_and_pairs(fit):
    assert_allclose(lags(fit), 0.6 * np.eye(3), atol=0.1)
    assert_allclose(fit.estimate[3:], [0.8, 0, 0], atol=0.1)
    assert (fit.selected[3:].tolist(), fit.covariates()["selected"].sum()) == ([1, 0, 0], 3)


def test_a_true_model_of_diaries_has_no_miss():
    assert [miss.kind for miss in cj.fit(MANY[:4000], **DIARY).misses] == ["no-misses"]


@pytest.mark.slow
def test_a_trend_is_not_lost_to_a_strong_lag():
    days = np.tile(np.arange(8) / 8, 6000)
    table = diaries(6000, 8, own=2, trend=1).assign(day=days)
    fit = cj.fit(table, "ml", **DIARY | {"covariates": ["person", "day"]})
    trends = fit.covariates().query("covariate == 'day'")["estimate"]
    assert trends.mean() == pytest.approx(1, abs=0.12)


def test_the_model_has_each_persons_rates_and_a_mean_one_for_strangers(fit, tmp_path):
    fit.save(tmp_path / "model.json")
    again = cj.load(tmp_path / "model.json")
    yesterday = {"a[-1]": 1, "b[-1]": 0, "c[-1]": 0}
    means = MANY.groupby("person")["c"].mean()
    seldom, often = ({"person": person} for person in (means.idxmin(), means.idxmax()))
    chances = [again.probability({"c": 1}, yesterday | who) for who in (seldom, {}, often)]
    assert chances[0] < 0.25 < chances[1] < 0.55 < chances[2]
    for person, who in ((often["person"], often), (-5, {})):
        two = pd.DataFrame([[1, 0, 0], [0, 1, 1]], columns=NAMES).assign(person=person)
        expected = again.probability({"a": 0, "b": 1, "c": 1}, yesterday | who)
        assert np.exp(again.score(two).each.iloc[1]) == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["ml", "wald", "ridge", "pseudo"])
def test_other_methods_take_short_diaries_with_gaps(method):
    table = MANY.copy()
    table[NAMES] = table[NAMES].mask(np.random.default_rng(0).random((len(table), 3)) < 0.1)
    fit = cj.fit(table, method, **DIARY)
    assert_allclose(lags(fit).diagonal(), 0.6, atol=0.13)
    assert fit.rows > 0.99 * 3000 * 7


@pytest.mark.parametrize(
    ("method", "option"), [("pseudo", {"refine": True}), ("auto", {"engine": "exact"})]
)
def test_options_that_short_series_cannot_heed_are_refused(method, option):
    with pytest.raises(ValueError, match="conditions their base rates away"):
        cj.fit(MANY[:400], method, **DIARY, **option)


def test_pairs_of_rows_give_the_conditional_logit_and_its_sandwich():
    table = diaries(400, 2, pair=1.0, together=1).drop(columns="c")
    fit = cj.fit(table, "ml", cluster="person", covariates="person")
    cells = table[["a", "b"]].to_numpy().reshape(-1, 2, 2)
    products = (cells[:, 0] - cells[:, 1]).prod(axis=1)
    alike, unlike = (products > 0).sum(), (products < 0).sum()
    assert fit.estimate[2] == pytest.approx(np.log(alike / unlike))
    assert fit.stderr[2] == pytest.approx(np.sqrt(1 / alike + 1 / unlike), rel=0.03)


@pytest.mark.slow
@pytest.mark.parametrize(("people", "days"), [(6, 400), (300, 12)])
def test_the_base_rates_of_series_make_no_pair(people, days):
    table = diaries(people, days, own=1.5, together=1.5).assign(age=lambda own: own["person"] % 5)
    fit = cj.fit(table, cluster="person", time=True, covariates="age", bootstrap=2)
    assert not fit.selected.any()
    assert "series-covariates" in [note.kind for note in fit.notes]
    assert cj.fit(table[NAMES], time=False).selected[3:].all()
    assert fit.sample(2).shape == (2, 3)
    assert np.isfinite(fit.score(table[NAMES]).mean_log_likelihood)
    assert (fit.nodes()["accuracy_gain"] > 0.05).all()
    assert abs(fit.check().ones["z"]).max() < 4
    halves = table.assign(half=table["person"] % 2).drop(columns="age")
    assert cj.compare(halves, "half", cluster="person", time=True).p_value > 0.01


def test_a_row_whose_lag_is_missing_is_kept():
    table = diaries(1, 6000, own=1.5)[NAMES]
    gapped = table.mask(np.random.default_rng(0).random(table.shape) < 0.2)
    fit = cj.fit(gapped, "ml", lag=1)
    assert fit.rows == gapped.iloc[1:].notna().any(axis=1).sum()
    cells = table.to_numpy()
    tables = (pd.crosstab(cells[:-1, i], cells[1:, i]).to_numpy() for i in range(3))
    expected = [np.log(own[0, 0] * own[1, 1] / own[0, 1] / own[1, 0]) for own in tables]
    assert_allclose(lags(fit).diagonal(), expected, atol=0.1)


@pytest.mark.slow
def test_many_small_groups_differ_only_where_their_pairs_do():
    def p_value(seed, spread):
        rng = np.random.default_rng(seed)
        pairs = (1 + spread * rng.choice([-1, 1], 60)).repeat(7)[:, None]
        logits = pairs * (STATES[:, 0] - 0.5) * (STATES[:, 1] - 0.5)
        cells = STATES[(logits + rng.gumbel(size=logits.shape)).argmax(axis=1)]
        return cj.compare(pd.DataFrame(cells).assign(g=np.arange(60).repeat(7)), "g").p_value

    assert p_value(0, 0) > 0.05
    assert p_value(0, 3) < 0.01


def test_a_rare_cell_in_large_groups_gives_a_steady_p_and_the_true_reason():
    counts = [4000, 60, 50, 2, 3000, 40, 70, 6]
    table = pd.DataFrame(STATES, columns=["g", "a", "b"]).assign(n=counts)
    first, second = (cj.compare(table, "g", counts="n", seed=seed) for seed in (0, 1))
    assert first.chi2_p_value < first.p_value == second.p_value < 1.3 * first.chi2_p_value
    assert [note.kind for note in first.notes] == ["rare-cells"]


@pytest.mark.slow
def test_new_people_have_roles_and_hidden_units_fit_each_persons_rates():
    table = diaries(20, 12, pair=1.0)
    fit = cj.fit(table, **DIARY)
    assert fit.nodes(table.assign(person=table["person"] + 100)).notna().all(axis=None)
    machine = cj.fit(table, hidden=1, steps=100, **DIARY)
    assert machine.effects.values.shape == (3, 19 + 3)
