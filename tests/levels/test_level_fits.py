"""Fits of ordinal and nominal variables, against R's figures and against enumeration."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import cifjax as cj
from tests.levels.brute import Family

MIXED = Family("o4 n3 b2 o3")
# Thresholds, and then a:b, a:c, a:d, b:c, b:d and c:d.
THETA = np.array([0, -0.5, -1.5, 0, 0.2, -0.5, -0.3, -1, 0.5, -0.4, 0, 0.35, 0, 0, 0, 0, 0.6])
ROWS = 600
STATES = MIXED.draw(THETA, ROWS)
TABLE = MIXED.frame(STATES)
GAPPED = MIXED.frame(STATES, gaps=0.1)
DOSE = np.random.default_rng(1).normal(STATES[:, 0] / 2).round(1)
WEIGHTS = np.random.default_rng(2).choice([1, 2, 5], ROWS)
TRUE_PAIRS = {("a", "b"), ("a", "d"), ("c", "d")}
MENTAL = ["Well", "Mild", "Moderate", "Impaired"]


def pairs_of(fit):
    return {name for name, selected in zip(fit.term_names, fit.selected, strict=True) if selected}


def errors(information):
    return np.sqrt(np.linalg.inv(information).diagonal())


def with_effects(fit):
    effects = fit.effects
    return np.append(fit.estimate, effects.values), np.append(fit.stderr, effects.stderr)


@pytest.mark.parametrize(
    ("name", "options", "deviance", "df"),
    [
        ("UCBAdmissions", {}, 20.20427, 5),
        ("UCBAdmissions", {"terms": ["Admit:Dept", "Gender:Dept"]}, 21.73551, 6),
        ("HairEyeColor", {}, 6.76125, 9),
        ("Mental", {"order": 1}, 47.41785, 15),
        ("Mental", {"level_order": MENTAL}, 9.895124, 14),
    ],
)
def test_the_deviances_are_those_of_r(published, name, options, deviance, df):
    fit = cj.fit(published / "tables" / f"{name}.csv", "ml", counts="Freq", **options)
    assert (fit.deviance, fit.df) == (pytest.approx(deviance, rel=1e-6), df)
    if "level_order" in options:
        assert_allclose([fit.estimate[-1], fit.stderr[-1]], [0.0906866, 0.0150061], atol=1e-7)


@pytest.mark.parametrize("table", [TABLE, GAPPED], ids=["complete", "gapped"])
@pytest.mark.parametrize("adjusted", [False, True])
def test_the_maximum_and_its_errors(table, adjusted):
    theta, information, _ = MIXED.fit(table, DOSE[:, None] if adjusted else None)
    options = {"covariates": "dose"} if adjusted else {"drop": "dose"}
    fit = cj.fit(table.assign(dose=DOSE), "ml", **options)
    assert_allclose(with_effects(fit), [theta, errors(information)], atol=1e-6)
    assert pairs_of(fit) == TRUE_PAIRS


def test_weights_and_clusters_get_the_sandwich():
    theta, information, scores = MIXED.fit(GAPPED, weights=WEIGHTS)
    fit = cj.fit(GAPPED, "ml", weights=WEIGHTS)
    sandwich = np.linalg.norm(np.linalg.solve(information, scores.T * WEIGHTS), axis=1)
    assert_allclose([fit.estimate, fit.stderr], [theta, sandwich], atol=1e-6)
    twice = pd.concat([TABLE.assign(person=range(ROWS))] * 2)
    clustered = cj.fit(twice, "ml", cluster="person")
    assert_allclose(clustered.stderr, cj.fit(TABLE, "ml").stderr, rtol=0.12)
    assert pairs_of(clustered) == TRUE_PAIRS


def test_lags_are_the_scores_of_the_previous_row():
    previous = np.transpose([s for i in range(4) for s in MIXED.scores(STATES[:-1], i)])
    theta, *_ = MIXED.fit(TABLE[1:], previous)
    fit = cj.fit(TABLE, "ml", lag=1)
    assert_allclose(with_effects(fit)[0], theta, atol=1e-6)
    assert list(fit.covariates()["covariate"][:3]) == ["a[-1]", "b=Q[-1]", "b=R[-1]"]
    model = fit.model_at({"a[-1]": 3, "b[-1]": "R", "c[-1]": 1, "d[-1]": 1})
    field = fit.effects.values @ [2, 0, 1, 0, 0]
    assert_allclose(model.theta[:3], fit.estimate[:3] + field[0] * np.arange(1, 4))


@pytest.mark.parametrize("terms", [[(0, 1), (1, 2), (1, 3)], [(0, 1), (0, 3), (1, 3), (0, 1, 3)]])
def test_sparse_and_larger_terms(terms):
    family = Family("o4 n3 b2 o3", terms)
    theta, information, _ = family.fit(GAPPED)
    fit = cj.fit(GAPPED, "ml", terms=terms)
    assert_allclose([fit.estimate, fit.stderr], [theta, errors(information)], atol=1e-6)


def test_the_best_tree():
    assert {name for name in cj.fit(TABLE, "ml", tree=True).term_names if name[1:]} == TRUE_PAIRS


def test_the_pseudo_likelihood():
    fit = cj.fit(TABLE, "pseudo")
    assert_allclose([fit.estimate, fit.stderr], MIXED.pseudo_fit(STATES), atol=1e-6)
    assert pairs_of(fit) == TRUE_PAIRS


@pytest.mark.parametrize("method", ["ml", "auto"])
def test_a_table_is_selected_whole_whichever_level_is_first(method):
    fit = cj.fit(TABLE, method)
    other = cj.fit(TABLE.replace({"b": {"P": "Z"}}), method)
    assert pairs_of(fit) == pairs_of(other) == TRUE_PAIRS
    assert fit.to_frame().groupby("variables")["selected"].nunique().max() == 1
    assert_allclose(*(own.graph().edges["a", "b"]["weight"] for own in (fit, other)), rtol=0.02)


def test_a_table_is_tested_by_walds_chi_square():
    # With one interaction, the rate is the level of its test.
    alone = Family("o4 n3 b2 o3", [(1, 2)])
    theta, information, _ = alone.fit(TABLE)
    wald = theta[-2:] @ np.linalg.solve(np.linalg.inv(information)[-2:, -2:], theta[-2:])
    p_value = stats.chi2.sf(wald, 2)
    for factor in (0.999, 1.001):
        fit = cj.fit(TABLE, "ml", terms=["b:c"], fdr=p_value * factor)
        assert fit.selected.any() == (factor > 1)


@pytest.mark.slow
@pytest.mark.compiled
def test_the_approximate_engine_finds_the_exact_posterior():
    table = GAPPED.assign(dose=DOSE)
    exact, chains = (cj.fit(table, covariates="dose", engine=e) for e in ("exact", "approximate"))
    (theta, stderr), (near, spread) = with_effects(exact), with_effects(chains)
    assert (chains.status, chains.engine) == ("converged", "approximate")
    assert (abs(near - theta) / stderr).max() < 0.25
    assert_allclose(spread, stderr, rtol=0.1)


@pytest.mark.parametrize("method", ["ml", "auto", "pseudo"])
def test_a_level_that_nobody_chose_keeps_its_rank(method):
    family = Family("o4 o4 o4")
    x = family.draw(np.array([-0.5, -30, -3, *[-0.5, -1.5, -3] * 2, 0.3, 0.3, 0.3]), 2000)
    fit = cj.fit(family.frame(x), method)
    assert fit.levels["a"] == ("1", "2", "3", "4")
    assert fit.status == ("converged" if method == "auto" else "boundary")
    assert (abs(fit.estimate[-3:] - 0.3) < 3 * fit.stderr[-3:]).all()
    assert fit.probability({"a": 3}) < 1e-3 if method != "pseudo" else fit.selected[-3:].all()


def test_the_queries():
    fit = cj.fit(TABLE, "ml")
    probs = MIXED.probs(fit.estimate)
    a, b, _, d = MIXED.states.T
    chance = probs[(a == 2) & (b == 1) & (d == 0)].sum() / probs[(b == 1) & (d == 0)].sum()
    assert fit.probability({"a": 3}, {"b": "Q", "d": 1}) == pytest.approx(chance)
    assert_allclose(fit.most_probable(3), np.sort(probs)[:-4:-1])
    cells = MIXED.cells(GAPPED)
    agrees = ((cells[:, None] == MIXED.states) | np.isnan(cells)[:, None]).all(axis=2)
    assert_allclose(fit.score(GAPPED).each, np.log(agrees @ probs))
    likeliest = MIXED.states[(agrees * probs).argmax(axis=1)]
    assert_allclose(MIXED.cells(fit.impute(GAPPED, most_probable=True)), likeliest)
    drawn = fit.sample(20_000, given={"b": "Q"})
    assert set(drawn["b"]) == {"Q"}
    assert (drawn["a"] == "4").mean() == pytest.approx(
        probs[(a == 3) & (b == 1)].sum() / probs[b == 1].sum(), abs=0.01
    )
    checks = fit.check()
    assert checks.pairs.loc["a=3:b=Q", "observed"] == pytest.approx(
        np.mean((STATES[:, :2] == [2, 1]).all(axis=1))
    )
    assert checks.pairs.loc["a=3:b=Q", "predicted"] == pytest.approx(
        probs[(a == 2) & (b == 1)].sum(), abs=0.005
    )
    assert fit.misses[0].kind == "no-misses"


def test_the_table_of_couplings():
    fit = cj.fit(TABLE, "ml")
    joint = np.log(MIXED.probs(fit.estimate)).reshape(MIXED.counts)
    for names, table in {"ab": joint[:, :, 0, 0], "da": joint[:, 0, 0, :].T}.items():
        assert_allclose(
            fit.couplings(*names), table - table[:1] - table[:, :1] + table[0, 0], atol=1e-12
        )
    assert list(fit.couplings("a", "b")) == ["P", "Q", "R"]


def test_roles_predict_the_likeliest_level():
    fit = cj.fit(TABLE, "ml")
    fresh = MIXED.draw(THETA, 300, seed=1)
    nodes = fit.nodes(MIXED.frame(fresh), folds=0)
    joint = MIXED.probs(fit.estimate).reshape(MIXED.counts)
    given = joint[:, *fresh[:, 1:].T]
    assert nodes.loc["a", "accuracy"] == pytest.approx(np.mean(given.argmax(axis=0) == fresh[:, 0]))
    # Only a:d has a sign.
    assert nodes.loc["a", "expected_influence"] == pytest.approx(
        fit.to_frame().loc["a:d", "estimate"]
    )
    assert nodes.loc["b", "strength"] > 0.5


def test_a_model_file_holds_it_whole(tmp_path):
    table = GAPPED.assign(dose=DOSE)
    fit = cj.fit(table, "ml", covariates="dose")
    fit.save(tmp_path / "model.json")
    loaded = cj.load(tmp_path / "model.json")
    assert (loaded.to_dict(), loaded.summary(all=True)) == (fit.to_dict(), fit.summary(all=True))
    assert loaded.score(table).mean_log_likelihood == pytest.approx(fit.mean_log_likelihood)
    content = json.loads((tmp_path / "model.json").read_text())
    content["variables"][0]["levels"].pop()
    (tmp_path / "model.json").write_text(json.dumps(content))
    with pytest.raises(ValueError, match="do not fit its variables' levels"):
        cj.load(tmp_path / "model.json")


def test_the_json_and_the_summary(command, tmp_path):
    TABLE.to_csv(path := tmp_path / "table.csv", index=False)
    found = json.loads(command("fit", path, "--json")[1])
    assert found["kinds"] == {"a": "ordinal", "b": "nominal", "c": "binary", "d": "ordinal"}
    assert found["levels"]["a"] == ["1", "2", "3", "4"]
    levels = {}
    for term in found["terms"]:
        levels.setdefault("".join(term["variables"]), []).append(term["levels"])
    assert levels["a"] == [["2"], ["3"], ["4"]]
    assert levels["ab"] == [[None, "Q"], [None, "R"]]
    assert levels["c"] == levels["ad"] == [None]
    text = command("fit", path)[1]
    assert "nominal (P, Q, R) for b" in text
    assert [line.split()[0] for line in text.splitlines() if "a table" in line] == ["a:b"]
    assert "a:b=R" in command("fit", path, "--all")[1]


def test_nested_models():
    smaller = cj.fit(TABLE, "ml", terms=["a:d", "c:d"])
    larger = cj.fit(TABLE, "ml")
    test = cj.anova(smaller, larger)
    assert (test.statistic, test.df) == (pytest.approx(smaller.deviance - larger.deviance), 7)
    assert larger.aic == pytest.approx(2 * 17 - 2 * ROWS * larger.mean_log_likelihood)


def test_the_bootstrap():
    found = cj.bootstrap(TABLE, "ml", resamples=60)
    assert_allclose(found.estimates.std(axis=0), found.fit.stderr, rtol=0.3)
    assert found.to_frame().loc[["a:b=Q", "a:b=R"], "selected"].min() > 0.9


def groups(change):
    other = THETA + np.pad([1, -1, 0.5], (0, 14)) + np.pad(change, (8, 7))
    second = MIXED.frame(MIXED.draw(other, ROWS, seed=3))
    return pd.concat([TABLE.assign(group="x"), second.assign(group="y")], ignore_index=True)


def test_a_comparison_is_the_likelihood_ratio():
    table = groups([-0.5, 0.4])
    found = cj.compare(table, "group")
    own = [MIXED.fit(part) for _, part in table.groupby("group")]
    assert_allclose(found.pairs["difference"], (own[1][0] - own[0][0])[8:], atol=1e-6)
    spread = sum(np.linalg.inv(information)[8:10, 8:10] for _, information, _ in own)
    difference = (own[1][0] - own[0][0])[8:10]
    p_value = stats.chi2.sf(difference @ np.linalg.solve(spread, difference), 2)
    assert_allclose(found.pairs["p_value"][:2], p_value, rtol=1e-4)
    assert_allclose(found.pairs["adjusted_p_value"][:2], 6 * p_value, rtol=1e-4)
    assert (found.df, found.p_value < 1e-3) == (9, True)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["exact", "approximate"])
def test_a_level_that_one_group_alone_chose(engine):
    table = groups([0, 0]).query("group == 'x' or a < 4")
    found = cj.compare(
        table.mask(GAPPED.isna().reindex_like(table).eq(True)), "group", engine=engine
    )
    assert found.p_value > 0.01
    assert found.pairs["p_value"].notna().all()


@pytest.mark.slow
def test_the_report(tmp_path):
    found = cj.report(groups([0, 0]), by="group", out=tmp_path / "page.html", bootstrap=5)
    assert list(found.variables["kind"]) == ["ordinal", "nominal", "binary", "ordinal"]
    assert not [note for note in found.notes if note.kind == "omitted"]
    assert "no sign, as a variable is nominal" in (tmp_path / "page.html").read_text()
    assert "2 ordinal variables" in found.methods
    cj.plot.overview(found.fit, found.checks)


def diaries(people, days, lag, seed=0):
    """Each person has base rates of their own, and each item follows its own last value."""
    family = Family("o4 o3 b2")
    rng = np.random.default_rng(seed)
    shared = family.matrix @ [0, -0.8, -2.4, -0.3, -1.2, -0.5, 0.4, 0, 0.5]
    own = rng.normal(0, 0.5, (people, 1)) + rng.normal(0, 0.3, (people, 3))
    rows = [np.zeros((people, 3))]
    for _ in range(10 + days):
        logits = shared + (own + lag * (rows[-1] - [1.5, 1, 0.5])) @ family.states.T
        rows.append(family.states[(logits + rng.gumbel(size=logits.shape)).argmax(axis=1)])
    table = family.frame(np.stack(rows[-days:], axis=1).reshape(-1, 3))
    return table.assign(person=np.arange(people).repeat(days))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["ml", "auto"])
def test_short_series_have_base_rates_of_their_own(method):
    table = diaries(1500, 7, 0.3)
    fit = cj.fit(table, method, cluster="person", time=True, lag=1)
    assert (abs(fit.estimate[-3:] - [0.4, 0, 0.5]) < 3.5 * fit.stderr[-3:]).all()
    lags = fit.covariates().loc[lambda own: own["covariate"] == own["variable"] + "[-1]"]
    assert (abs(lags["estimate"] - 0.3) < 3.5 * lags["stderr"]).all()
    assert abs(fit.check().pairs["z"]).max() < 4


@pytest.mark.slow
def test_many_small_groups():
    assert cj.compare(diaries(60, 7, 0), "person").p_value > 0.01
    with pytest.raises(ValueError, match="takes no nominal variable"):
        cj.compare(diaries(60, 7, 0), "person", nominal="a")


@pytest.mark.slow
@pytest.mark.busy
def test_a_level_of_two_rows_builds_no_mode_of_its_own(published):
    fit = cj.fit(published / "users" / "steak-risk-survey.csv", drop="RespondentID")
    assert fit.status == "converged"
    assert fit.moment_gap < 2
