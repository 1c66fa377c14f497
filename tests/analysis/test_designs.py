import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import cifjax as cj
from cifjax import limits
from cifjax.objectives import quadrature, sums
from tests.studies import FEATURES, NAMES, STATES, N, dummies, flat, listed, survey


def poisson(cells, values):
    """Return a Poisson regression with an intercept for each pattern of covariates, by IRLS."""
    patterns, own = np.unique(values, axis=0, return_inverse=True)
    counts = np.zeros((len(patterns), len(STATES)))
    np.add.at(counts, (own, (cells @ 2 ** np.arange(N)[::-1]).astype(int)), 1)
    effects = np.einsum("si,pc->psic", STATES, patterns).reshape(counts.size, -1)
    intercepts = np.eye(len(patterns)).repeat(len(STATES), axis=0)
    design = np.hstack([np.tile(FEATURES, (len(patterns), 1)), effects, intercepts])
    means = counts.ravel() + 0.5
    for _ in range(30):
        information = (design.T * means) @ design
        working = np.log(means) + counts.ravel() / means - 1
        beta = np.linalg.solve(information, (design.T * means) @ working)
        means = np.exp(design @ beta)
    return beta[: -len(patterns)], np.linalg.inv(information).diagonal()[: -len(patterns)] ** 0.5


@pytest.fixture(scope="module")
def adjusted_fit():
    return cj.fit(survey(), "ml", columns=NAMES, covariates=["AGE", "site"])


def test_covariates_match_a_poisson_regression(adjusted_fit):
    table = survey()
    assert_allclose(flat(adjusted_fit), poisson(table[NAMES].to_numpy(), dummies(table)), atol=1e-7)
    assert adjusted_fit.covariates()["covariate"][:3].tolist() == ["age", "site=north", "site=west"]
    assert adjusted_fit.to_frame().query("selected").index.tolist() == ["a:b"]


@pytest.mark.slow
def test_lags_stay_within_their_clusters_and_match_a_poisson_regression():
    table = survey()[[*NAMES, "family"]]
    earlier = table.groupby("family").shift().dropna()
    fit = cj.fit(table, "ml", lag=1, cluster="family")
    expected = poisson(table.loc[earlier.index, NAMES].to_numpy(), earlier.to_numpy())[0]
    assert_allclose(flat(fit)[0], expected, atol=1e-7)
    with pytest.raises(ValueError, match="already read"):
        fit.score(cj.data.read(table[NAMES].drop_duplicates()))
    # In spins, a variable's log-odds are twice its field.
    spins = fit.to_frame("spins")["estimate"]
    field = (
        spins["a"]
        - spins[["a:b", "a:c", "a:d"]].sum()
        - fit.covariates("spins")["estimate"][:N].sum()
    )
    assert_allclose(2 * field, fit.estimate[0])
    assert (fit.rows, fit.covariates()["covariate"][0]) == (380, "a[-1]")


def test_every_option_at_once_solves_the_listed_likelihood(tmp_path):
    table = survey(800, gaps=0.05)
    options = {"covariates": ["age", "site"], "cluster": "family", "weights": "w"}
    fit = cj.fit(table, "ml", sum_at_least=1, test=table, **options)
    table = table[(table[NAMES] != 0).any(axis=1)]
    estimate, stderr = flat(fit)
    values, scores, hessians = listed(table[NAMES].to_numpy(), dummies(table), least=1)(estimate)
    shares = table["w"].to_numpy() / table["w"].sum()
    assert_allclose(shares @ scores, 0, atol=1e-8)
    assert_allclose([fit.mean_log_likelihood, fit.test_mean_log_likelihood], shares @ values)
    inverse = np.linalg.inv(np.tensordot(shares, hessians, 1))
    members = pd.get_dummies(table["family"]).to_numpy().T * shares
    sums = members @ scores @ inverse / np.sqrt(1 - members.sum(axis=1))[:, None]
    assert_allclose(stderr[N:10], np.linalg.norm(sums, axis=0)[N:10], rtol=0.01)
    fit.save(tmp_path / "model.json")
    loaded = cj.load(tmp_path / "model.json")
    assert loaded.to_dict("odds") == fit.to_dict("odds")
    assert_allclose(loaded.score(table).each, values)


def test_effects_refuse_an_unknown_scale(adjusted_fit):
    with pytest.raises(ValueError, match="scale must be"):
        adjusted_fit.covariates("odd")


def test_queries_take_the_covariates(adjusted_fit):
    estimate = flat(adjusted_fit)[0]
    given = {"age": 61, "site": "North"}
    probs = np.exp(listed(STATES * 1.0, np.tile([61.0, 1, 0], (16, 1)))(estimate)[0])
    expected = probs[STATES[:, :2].all(axis=1)].sum() / probs[STATES[:, 1] == 1].sum()
    assert_allclose(adjusted_fit.probability({"a": 1}, given | {"b": 1}), expected)
    rows = adjusted_fit.sample(4000, given=given | {"b": 1})
    assert (set(rows["b"]), set(rows["age"])) == ({"1"}, {61})
    assert stats.binomtest((rows["a"] == "1").sum(), 4000, expected).pvalue > 0.001
    gaps = pd.DataFrame({"a": None, "b": 0, "c": 1, "d": 0, "age": [20, 80, None], "site": "east"})
    filled = adjusted_fit.impute(gaps, most_probable=True)
    assert_allclose(filled["a"].astype(float), [0, 1, np.nan])
    assert [note.kind for note in filled.attrs["notes"]] == ["unfilled-rows"]
    with pytest.raises(ValueError, match='needs a value for "site"'):
        adjusted_fit.sample(1, given={"age": 30})
    with pytest.raises(ValueError, match="but its levels are"):
        adjusted_fit.score(survey(5).assign(site="south"))


@pytest.mark.slow
def test_annealed_rows_agree_with_their_tables(adjusted_fit, monkeypatch):
    table = survey(gaps=0.1)
    exact = adjusted_fit.score(table).log_likelihood
    monkeypatch.setattr(limits, "EXACT_VARIABLES", 0)
    monkeypatch.setattr(limits, "COMPLETIONS", 0)
    annealed = adjusted_fit.score(table).log_likelihood
    assert not annealed.exact
    assert abs(annealed.value - exact.value) < 4 * annealed.stderr < 0.05
    far = pd.DataFrame({"a": None, "b": 0, "c": 1, "d": 0, "age": [20, 80], "site": "east"})
    assert adjusted_fit.impute(far, most_probable=True)["a"].astype(int).tolist() == [0, 1]


@pytest.mark.slow
@pytest.mark.parametrize("nodes", [20, 2])
def test_quadrature_changes_no_estimate(nodes, monkeypatch):
    """Two nodes are too few, and the full likelihood must then take over."""
    monkeypatch.setattr(sums, "_DEAR_WORK", 0)
    monkeypatch.setattr(quadrature, "_NODES", nodes)
    table = survey()
    fit = cj.fit(table, "ml", columns=NAMES, covariates="age")
    assert_allclose(flat(fit), poisson(table[NAMES].to_numpy(), dummies(table)[:, :1]), atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"engine": "approximate"}, {"method": "pseudo"}])
def test_each_method_adjusts_and_allows_for_clusters(options):
    """Each row comes five times in its cluster, and so is worth one."""
    once = survey(600, gaps=0.03).assign(family=np.arange(600))
    design = {"covariates": ["age", "site"], "weights": "w"}
    fit = cj.fit(once.loc[once.index.repeat(5)], cluster="family", **design, **options)
    values, scores, hessians = listed(once[NAMES].to_numpy(), dummies(once))(flat(fit)[0])
    shares = once["w"].to_numpy() / once["w"].sum()
    inverse = np.linalg.inv(np.tensordot(shares, hessians, 1))
    errors = np.linalg.norm(shares[:, None] * scores @ inverse, axis=0)
    assert fit.to_frame().query("selected").index.tolist() == ["a:b"]
    assert (abs(inverse @ (shares @ scores)) < 2.5 * errors).all()
    assert_allclose(fit.stderr[N], errors[N], rtol=0.2)
    assert_allclose(fit.effects.stderr[:, 1], errors[11::3], rtol=0.25)
    assert_allclose(fit.mean_log_likelihood, shares @ values)


def sticky(rows=2000):
    return (np.random.default_rng(0).random((rows, N)) > 0.9).cumsum(axis=0) % 2


def test_a_time_series_gets_the_errors_of_its_autocorrelation():
    plain = cj.fit(sticky(), "ml", time=False)
    fit = cj.fit(sticky(), "ml", time=True)
    assert [note.kind for note in fit.notes] == ["serial-errors"]
    # A product of two such columns has the autocorrelation 0.64.
    assert_allclose(np.mean(fit.stderr[N:] / plain.stderr[N:]), (1.64 / 0.36) ** 0.5, rtol=0.1)
    shuffled = np.random.default_rng(0).permutation(sticky())
    assert not cj.fit(shuffled, "ml").notes
    assert not cj.fit(shuffled[shuffled[:, 0].argsort()], "ml").notes


@pytest.mark.slow
@pytest.mark.parametrize("design", [{"time": True}, {"cluster": "x4"}])
def test_the_bootstrap_draws_blocks_or_clusters(design):
    rows = np.column_stack([sticky(), np.arange(2000) // 40])
    result = cj.bootstrap(rows, "ml", resamples=150, columns=["x0", "x1", "x2", "x3"], **design)
    ratios = result.estimates.std(axis=0) / cj.fit(sticky(), "ml", time=False).stderr
    assert_allclose(ratios[N:].mean(), (1.64 / 0.36) ** 0.5, rtol=0.15)


def test_selected_sums_get_a_note_or_their_true_pairs():
    probs = special.softmax(FEATURES @ np.append([-1.5] * N, [0.5] * 6))
    counts = np.round(1e7 * probs) * (STATES.sum(axis=1) >= 2)
    plain = cj.fit(STATES, "ml", counts=counts)
    assert (plain.estimate[N:] < 0).all()
    assert [note.fields["least"] for note in plain.notes if note.kind == "truncated-sums"] == [2]
    assert_allclose(
        cj.fit(STATES, "ml", counts=counts, sum_at_least=2).estimate[N:], 0.5, atol=1e-3
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"covariates": ["age", "months"]}, 'before "months" fix it'),
        ({"covariates": "one"}, "has one value"),
        ({"covariates": "typo"}, "needs numbers"),
        ({"covariates": np.ones((400, 2))}, "must be the names of columns"),
        ({"cluster": "one"}, "at least two clusters"),
        ({"time": True, "counts": "age"}, "takes no counts"),
        ({"sum_at_least": 4}, "less than the number of variables"),
        ({"lag": 10**9}, "the limit is"),
    ],
)
def test_a_design_that_cannot_be_fitted_is_refused_by_name(options, message):
    table = survey()
    table = table.assign(months=12 * table["age"], one=1, typo=["old", *table["age"][1:]])
    with pytest.raises(ValueError, match=message):
        cj.fit(table, columns=NAMES, **options)


def test_the_commands_take_a_design(command, write, tmp_path, adjusted_fit):
    path = write(survey().drop(columns=["family", "w"]).to_csv(index=False, sep=";"))
    model = tmp_path / "model.json"
    flags = ("--method", "ml", "--covariates", "age,site", "--out", model, "--test", path)
    result = json.loads(command("fit", path, *flags, "--json")[1])
    assert_allclose([own["estimate"] for own in result["covariates"]], flat(adjusted_fit)[0][10:])
    assert "a ← age" in command("fit", path, *flags)[1]
    status, out, _ = command("probability", model, "a=1", "--given", "age=40,site=west", "--json")
    expected = adjusted_fit.probability({"a": 1}, {"age": 40, "site": "west"})
    assert (status, json.loads(out)["probability"]) == (0, pytest.approx(expected))
    status, _, err = command("sample", model)
    assert (status, "--given" in err) == (2, True)


def test_identifiers_stay_apart():
    table = survey().assign(long=10**18 + np.arange(400), dotted=["3.1", "3.10"] * 200)
    for name, count in {"long": 400, "dotted": 2}.items():
        assert len(set(cj.data.read(table, columns=NAMES, cluster=name).study.clusters)) == count


def test_a_few_series_go_by_time_and_one_is_no_cluster():
    table = pd.DataFrame(sticky(), columns=NAMES).assign(id=np.arange(2000) // 1000)
    fit = cj.fit(table, "ml", time=True, cluster="id")
    named = cj.fit(table, "ml", time=True, covariates="id")
    assert_allclose(fit.stderr, named.stderr)
    pooled = cj.fit(table, "cd", time=True, cluster="id", steps=10)
    assert "pooled-series" in [note.kind for note in pooled.notes]
    assert not cj.data.read(table[:99], lag=1, cluster="id").observations().design.dependent
    with pytest.raises(ValueError, match="has only one"):
        cj.compare(table.assign(group=table["id"]), "group", cluster="id")


def test_a_table_of_counts_takes_one_of_its_variables_as_a_covariate():
    """Given the third variable, the other two have the pair of the model of all three."""
    data = cj.datasets.substance_use()
    whole = cj.fit(data, "ml").to_frame()["estimate"]
    fit = cj.fit(data, "ml", covariates="marijuana")
    assert_allclose(flat(fit)[0][2:], whole.iloc[3:], rtol=1e-6)


def test_a_row_without_its_covariate_does_not_stand_for_its_like():
    table = pd.DataFrame({"a": [0, 1, 0, 1, 1], "b": [1, 0, 1, 0, 0], "dose": [0, 0, 1, 1, np.nan]})
    data = cj.data.read(table, covariates="dose")
    assert sorted(data.study.values.ravel()) == [0, 0, 1, 1]
