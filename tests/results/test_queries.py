import io
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Binarizer

import cifjax as cj
from tests import oracle

COUNTS = (400 * oracle.EXAMPLE).round()
TABLE = pd.DataFrame(np.where(oracle.states(3), "yes", "no"), columns=["a", "b", "=c"])
GAPS = "id,=c,b,a\n@1,,YES,yes\n2,no,,no\n3,no,no,no\n4,,,\n"


@pytest.fixture(scope="module")
def saturated():
    """A fit whose probabilities are the worked example's."""
    return cj.fit(TABLE, "ml", 3, counts=COUNTS)


@pytest.fixture
def model(saturated, tmp_path):
    saturated.save(tmp_path / "model.json")
    return tmp_path / "model.json"


def test_probabilities(saturated):
    assert_allclose(saturated.probability({"a": "YES"}), 0.65)
    assert_allclose(saturated.probability({"=c": True, "b": "no"}, {"a": "no"}), 0.15 / 0.35)
    assert saturated.probability({"a": "no"}, {"a": "yes"}) == 0
    best = saturated.most_probable(2)
    assert best.index.tolist() == [("yes", "yes", "yes"), ("yes", "no", "no")]
    assert_allclose(best, [0.3, 0.2])
    with pytest.raises(ValueError, match='levels "no" and "yes"'):
        saturated.probability({"a": "maybe"})


def test_score(command, model, write):
    result = json.loads(command("score", model, write(GAPS), "--each", "--json")[1])
    assert_allclose(result["each"][:3], np.log([0.35, 0.15, 0.05]))
    assert (result["each"][3], result["rows"]) == (None, 3)
    assert_allclose(result["mean_log_likelihood"], np.log([0.35, 0.15, 0.05]).mean())
    assert "nats a row" in command("score", model, write(GAPS))[1]


def test_an_impossible_row_scores_minus_infinity():
    result = cj.fit(oracle.bits("10 10 01 01 00"), "ml")
    assert_allclose(
        result.score(oracle.states(2)).each, [np.log(0.2), np.log(0.4), np.log(0.4), -np.inf]
    )


def test_impute_keeps_the_table_and_its_spelling(command, model, write):
    output = command("impute", model, write(GAPS), "--most-probable")[1]
    assert output == "id,'=c,b,a\n'@1,yes,YES,yes\n2,no,YES,no\n3,no,no,no\n4,,,\n"


def test_imputed_draws_follow_the_conditional(saturated):
    frame = pd.DataFrame({"a": ["no", "yes"] * 2000, "b": None, "=c": None})
    filled = saturated.impute(frame, seed=0) == "yes"
    assert oracle.fit_p_value(filled, oracle.EXAMPLE / np.repeat([0.7, 1.3], 4)) > 1e-3


def test_sample(command, model):
    rows = pd.read_csv(io.StringIO(command("sample", model, "--count", 3000)[1]))
    assert oracle.fit_p_value(rows == "yes", oracle.EXAMPLE) > 1e-3


def test_scales(saturated):
    spins = oracle.features(2 * oracle.states(3) - 1, oracle.subsets(3))
    assert_allclose(saturated.to_frame("spins")["estimate"], np.log(oracle.EXAMPLE) @ spins / 8)
    assert_allclose(
        saturated.to_frame("spins")["stderr"], [np.nan] * 6 + [(1 / COUNTS).sum() ** 0.5 / 8]
    )
    assert_allclose(saturated.to_frame("odds")["estimate"], np.exp(oracle.theta(oracle.EXAMPLE)))
    assert "-1 = no, 1 = yes" in saturated.summary("spins")


def test_chosen_terms_and_their_checks():
    result = cj.fit(TABLE, "ml", terms=["b:A", ("b", "=c")], counts=COUNTS)
    fitted = oracle.proportional_fit(oracle.EXAMPLE.reshape(2, 2, 2), [(0, 1), (1, 2)], 1).ravel()
    checks = result.check(TABLE, counts=COUNTS)
    assert result.df == 2
    assert_allclose(pd.concat([checks.pairs, checks.triples])["predicted"], oracle.eta(fitted)[3:])
    assert_allclose(
        checks.patterns.sort_index()[["observed", "predicted"]].T, [oracle.EXAMPLE, fitted]
    )
    ones = oracle.states(3).sum(axis=1).astype(int)
    assert_allclose(
        checks.ones.iloc[:, :2].T, [np.bincount(ones, p) for p in (oracle.EXAMPLE, fitted)]
    )
    assert "triples" in checks.summary()


def test_a_graph_and_a_notebook_view():
    counts = np.outer([300, 100, 100, 200], [3, 1]).ravel()
    result = cj.fit(TABLE.rename(columns={"a": "<b>a"}), counts=counts)
    graph = result.graph()
    assert (len(graph), list(graph.edges)) == (3, [("<b>a", "b")])
    assert "<b>" not in result._repr_html_()
    assert "&lt;b&gt;a:b" in result._repr_html_()


def test_scikit_learn():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(300, 1)) + rng.normal(size=(300, 3))
    pipeline = make_pipeline(Binarizer(), clone(cj.DensityEstimator("ml")))
    search = GridSearchCV(pipeline, {"densityestimator__order": [1, 2]}, cv=3, error_score="raise")
    assert search.fit(values).best_params_ == {"densityestimator__order": 2}
    estimator = cj.DensityEstimator("ml", 3).fit(TABLE, sample_weight=COUNTS)
    assert_allclose(estimator.score_samples(TABLE.to_numpy()), np.log(oracle.EXAMPLE))
    assert oracle.fit_p_value(estimator.sample(2000, 0) == "yes", oracle.EXAMPLE) > 1e-3


def test_what_is_written_can_be_scored(command, write, tmp_path):
    table = write("=a,b,c\n+,-ve,1\n-,+ve,\n+,+ve,7\n-,,3\n")
    command("fit", table, "--threshold", 2, "--out", tmp_path / "m")
    for making in [("sample", tmp_path / "m"), ("impute", tmp_path / "m", table)]:
        status, _, errors = command("score", tmp_path / "m", write(command(*making)[1], "made.csv"))
        assert (status, errors) == (0, "")


def test_impute_keeps_types_and_observations():
    result = cj.fit(pd.DataFrame({"a": [0, 1, 1], "b": [False, True, True]}), counts=[9, 9, 9])
    filled = result.impute(pd.DataFrame({"a": [np.nan, 1], "b": [True, None]})[:1])
    assert filled["a"].tolist() == [1]
    assert result.impute(pd.DataFrame({"a": [1, 0], "b": [None, False]}))["b"].tolist() == [
        True,
        False,
    ]
    gaps = pd.DataFrame({"a": [1, 1, 1], "b": [None, None, True]})
    assert len(result.impute(cj.data.read(gaps))) == 3
    with pytest.raises(ValueError, match="in a column of the table"):
        result.impute(gaps, counts=[5, 1, 1], seed=0)


def test_an_impossible_condition():
    with pytest.raises(ValueError, match="impossible"):
        cj.fit(oracle.bits("00 10"), "ml").probability({"x0": 1}, {"x1": 1})


def test_the_estimator_scores_observations():
    table = TABLE.assign(n=COUNTS)
    estimator = cj.DensityEstimator("ml", 3, options={"counts": "n"}).fit(table)
    with_empty_row = table.reindex(range(9)).fillna({"n": 50})
    assert_allclose(estimator.score(with_empty_row), oracle.EXAMPLE @ np.log(oracle.EXAMPLE))
    coded = cj.DensityEstimator("ml").fit(oracle.states(2) + 1)
    assert_allclose(coded.score(coded.sample(5)), -np.log(4))


def test_a_table_of_counts_that_is_scored_without_them_gets_a_note():
    table = pd.DataFrame(oracle.states(2), columns=["a", "b"]).assign(n=[3, 1, 1, 2])
    by_name, by_array = cj.fit(table, counts="n"), cj.fit(table[["a", "b"]], counts=table["n"])
    assert [note.kind for note in by_array.score(table).notes] == ["perhaps-counts"]
    assert by_name.score(table).notes == ()


def test_a_table_without_names_needs_the_models_width():
    rows = oracle.states(3)
    result = cj.fit(rows, drop="x2")
    assert result.score(rows).rows == result.score(rows[:, :2]).rows == 8
    with pytest.raises(ValueError, match="4 columns, but the model's had 3"):
        result.score(np.c_[rows, rows[:, 0]])
    with pytest.raises(ValueError, match="3 columns, but the model's had 2"):
        cj.fit(rows[:, :2], test=rows)
