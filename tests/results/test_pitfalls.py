"""Fits and queries whose plainest answer is a wrong one."""

import jax
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_equal
from scipy import special, stats

import cifjax as cj
from cifjax import _compiling
from cifjax.analysis import fitting
from tests import oracle

TERMS = oracle.subsets(5, 2)
TRUTH = oracle.Enumerated(5, TERMS, np.append(np.full(5, -1.0), np.resize([0.8, 0, 0.4], 10)))


def draw(size, seed=0):
    return np.random.default_rng(seed).choice(oracle.states(5), size, p=TRUTH.probs)


def kinds(notes):
    return [note.kind for note in notes]


@pytest.mark.parametrize("engine", ["exact", pytest.param("approximate", marks=pytest.mark.slow)])
@pytest.mark.parametrize("slip", [False, True])
def test_far_values_of_a_covariate_do_not_shrink_its_effects(slip, engine):
    rng = np.random.default_rng(0)
    x = np.append(rng.normal(2, 1.5, 999), 19500) if slip else rng.lognormal(0, 2, 1000)
    table = pd.DataFrame(rng.logistic(size=(1000, 4)) < x[:, None] - 2).assign(x=x)
    result = cj.fit(table, covariates="x", engine=engine)
    assert_allclose(result.covariates()["estimate"], 1, atol=0.2)
    assert not result.selected.any()


def test_a_check_on_other_rows_allows_for_the_fits_error(tmp_path):
    z = [cj.fit(draw(600, k), "ml").check(draw(600, 100 + k)).pairs["z"] for k in range(40)]
    assert 0.8 < np.sqrt(np.mean(np.square(z))) < 1.2
    fit = cj.fit(draw(600), "ml")
    fit.save(tmp_path / "model.json")
    assert_allclose(cj.load(tmp_path / "model.json").check(draw(600)).ones, fit.check().ones)


def test_a_check_counts_every_row():
    fit = cj.fit(oracle.states(5), "ml", counts=np.round(1e7 * TRUTH.probs))
    rows = draw(3000)
    rows[(rows[:, 0] == 1) & (np.arange(3000) % 4 > 0), 1] = np.nan
    checks = fit.check(rows, counts=None)
    assert checks.rows == 3000
    assert checks.pairs["z"].abs().max() < 3


@pytest.mark.compiled
def test_compiled_programs_are_let_go(monkeypatch):
    cleared = []
    monkeypatch.setattr(jax, "clear_caches", lambda: cleared.append(True))
    monkeypatch.setattr(_compiling, "MOST_PROGRAMS", 2)
    monkeypatch.setattr(_compiling._Programs, "count", 0)
    for k in range(7):
        jax.jit(lambda x, k=k: x - k)(1.0)
        with _compiling.bounded(), _compiling.bounded():
            jax.jit(lambda x, k=k: x + k)(1.0)
    assert len(cleared) == 2
    monkeypatch.setattr(_compiling._Programs, "count", 3)
    cj.data.read(draw(10))
    assert len(cleared) == 3


def test_a_score_goes_by_the_models_own_counts():
    counts = np.array([900, 40, 30, 30])
    table = pd.DataFrame(oracle.states(2), columns=["a", "b"]).assign(n=counts)
    fit = cj.fit(table, "ml", counts="n")
    assert_allclose(fit.score(table).mean_log_likelihood, -stats.entropy(counts))
    assert fit.check(table).rows == 1000
    assert fit.score(table, counts=None).rows == 4


def test_imputing_keeps_a_prevalence():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((4000, 2)) < 0.3, columns=["a", "b"], dtype=float)
    gaps = table.assign(a=table["a"].mask(np.arange(4000) < 2000))
    fit = cj.fit(gaps, "ml")
    assert_allclose(fit.impute(gaps)["a"].mean(), 0.3, atol=0.02)
    assert fit.impute(gaps).equals(fit.impute(gaps))
    assert_allclose(fit.impute(gaps, most_probable=True)["a"].mean(), 0.15, atol=0.02)
    counted = gaps.value_counts(dropna=False).reset_index()
    filled = cj.fit(counted, "ml", counts="count").impute(counted)
    assert filled["count"].sum() == 4000
    assert_allclose(filled["a"] @ filled["count"] / 4000, 0.3, atol=0.02)


def test_an_imputed_file_is_what_its_name_says(command, write, tmp_path):
    path = write("Our survey\na,b\n0,0\n0,1\n1,0\n1,1\n1,\n")
    cj.fit(path).save(tmp_path / "model.json")
    flags = ["impute", tmp_path / "model.json", path, "--out"]
    assert command(*flags, tmp_path / "filled.xlsx")[0] == 2
    assert not (tmp_path / "filled.xlsx").exists()
    assert "title lines" in command(*flags, tmp_path / "filled.tsv")[2]
    assert (tmp_path / "filled.tsv").read_text().startswith("a\tb\n0\t0\n")


def test_an_estimator_keeps_the_tables_order_of_columns():
    rows = (np.random.default_rng(0).random((500, 3)) < [0.05, 0.5, 0.95]).astype(int)
    plain = cj.DensityEstimator("ridge").fit(rows)
    other = cj.DensityEstimator("ridge", options={"columns": ["x2", "x0", "x1"]}).fit(rows)
    assert_allclose(other.score_samples(rows), plain.score_samples(rows))
    assert_allclose(other.sample(500, 0).mean(axis=0), [0.05, 0.5, 0.95], atol=0.1)


def test_a_model_that_misses_its_moments_gives_no_probability():
    class Off(cj.Estimator):
        def solve(self, key, terms, observations):
            return cj.Estimate(np.zeros(len(terms)), may_miss_moments=True)

    result = cj.fit(draw(2000), Off())
    for ask in (lambda: result.probability({"x0": 1}), result.most_probable):
        with pytest.raises(ValueError, match="probabilities are wrong"):
            ask()
    with pytest.warns(RuntimeWarning, match="standard errors from the data"):
        result.sample(3)
    assert "unmatched-moments" in kinds(result.score(draw(5)).notes)


def test_no_probability_is_given_across_blocks(tmp_path):
    rows = draw(400)[:, :4]
    rows[:200, :2] = rows[200:, 2:] = np.nan
    cj.fit(rows).save(tmp_path / "model.json")
    result = cj.load(tmp_path / "model.json")
    with pytest.raises(ValueError, match="cannot tell"):
        result.probability({"x0": 1}, {"x2": 1})
    both = rows[200:, :2].all(axis=1).mean()
    assert_allclose(result.probability({"x0": 1, "x1": 1}), both, atol=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "pseudo"])
def test_errors_allow_for_a_pair_that_is_never_observed(method):
    terms = oracle.subsets(8, 2)
    pairs = {(0, 1): 2.5, (0, 2): 1.2, (0, 3): -1.2, (1, 4): 1.2, (1, 5): 1.2, (6, 7): 1.0}
    biases = [-sum(size for pair, size in pairs.items() if i in pair) / 2 for i in range(8)]
    theta = np.array([*biases, *(pairs.get(term, 0) for term in terms[8:])])
    probs = oracle.Enumerated(8, terms, theta).probs
    rows = np.random.default_rng(0).choice(oracle.states(8), 6000, p=probs)
    rows[:3000, 0] = rows[3000:, 1] = np.nan
    options = {"engine": "approximate", "refine": False} if method == "auto" else {}
    result = cj.fit(rows, method, **options)
    assert not result.selected[theta == 0].any()
    assert result.selected[-1]
    assert np.nanmax(abs(result.estimate - theta)[8:] / result.stderr[8:]) < 3.5


@pytest.mark.parametrize("method", ["auto", "ml"])
def test_the_selection_allows_for_the_search_for_a_tree(method, tmp_path):
    rows = np.random.default_rng(0).integers(0, 2, (400, 12))
    rows[:120, 1] = rows[:120, 0]
    result = cj.fit(rows, method, tree=True)
    p = 2 * stats.norm.sf(abs(result.estimate / result.stderr)[12:])
    adjusted = stats.false_discovery_control(np.pad(p, (0, 66 - 11), constant_values=1))[:11]
    if method == "ml":
        assert_equal(result.selected[12:], adjusted <= 0.05)
    else:
        assert (result.sign_confidence[12:] <= 1 - adjusted + 1e-12).all()
    assert list(result.terms.where(result.selected)) == [(0, 1)]
    result.save(tmp_path / "model.json")
    assert_equal(cj.load(tmp_path / "model.json").sign_confidence, result.sign_confidence)


def test_a_model_file_keeps_its_methods_options(tmp_path):
    result = cj.fit(draw(200), "ridge", penalty=500)
    result.save(tmp_path / "model.json")
    assert_allclose(cj.load(tmp_path / "model.json").nodes(draw(200)), result.nodes())


def test_a_limit_that_compiling_may_pass_is_told_at_the_start(monkeypatch):
    def stop(*arguments):
        raise InterruptedError

    monkeypatch.setattr(fitting, "solved", stop)
    with pytest.warns(RuntimeWarning, match="may run past"), pytest.raises(InterruptedError):
        cj.fit(draw(100), time_limit=1)


def test_interleaved_series_have_the_transitions_of_the_sorted_table():
    rng = np.random.default_rng(0)
    bits = rng.random((200, 3)) < 0.1 + 0.8 * rng.integers(0, 2, (200, 1))
    table = pd.DataFrame(bits, dtype=float).assign(id=np.arange(200) % 2)
    table.iloc[5::7, :3] = np.nan
    both = (table, table.sort_values("id", kind="stable"))
    first, second = (cj.fit(own, "ml", cluster="id").landscape().transitions for own in both)
    assert first.shape == (2, 2)
    assert first.equals(second)


@pytest.mark.parametrize("options", [{"order": 3}, {"terms": ["a:b:c"]}])
def test_groups_are_compared_in_larger_terms(options):
    counts = np.array([[90, 40, 40, 90, 40, 90, 90, 40], [70, 60, 50, 60, 70, 60, 50, 60]])
    table = pd.DataFrame(oracle.states(4), columns=["g", "a", "b", "c"]).assign(n=counts.ravel())
    result = cj.compare(table, "g", counts="n", **options)
    # Under the null, the group goes only with single variables.
    terms = [*oracle.subsets(4, 2), (1, 2, 3)]
    shares = counts.ravel() / counts.sum()
    theta = oracle.match_moments(4, terms, shares @ oracle.features(oracle.states(4), terms))
    kl = special.rel_entr(shares, oracle.Enumerated(4, terms, theta).probs).sum()
    assert (result.statistic, result.df) == (pytest.approx(2 * counts.sum() * kl), 4)
    signs = (-1) ** (3 - oracle.states(3).sum(axis=1))
    own = result.pairs.loc["a:b:c", ["first", "second"]].tolist()
    assert_allclose(own, np.log(counts) @ signs, atol=1e-9)


def test_two_columns_that_exclude_each_other_are_a_finding():
    rng = np.random.default_rng(0)
    male = rng.random(2000) < 0.5
    pregnant = ~male & (rng.random(2000) < 0.2)
    result = cj.fit(pd.DataFrame({"pregnant": pregnant, "male": male, "c": rng.random(2000) < 0.5}))
    assert (result.one_hot, result.selected.tolist()[3:]) == ((), [True, False, False])
    assert result.estimate[3] < -3
    assert "True never with True" in result.summary()


def test_a_graph_has_no_attribute_without_a_value(tmp_path):
    graph = cj.fit(draw(500), "ml").graph()
    nx.write_graphml(graph, tmp_path / "g.graphml")
    assert graph.edges
    assert "nan" not in (tmp_path / "g.graphml").read_text()
