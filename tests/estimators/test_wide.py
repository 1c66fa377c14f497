"""Tables of categories and of baskets: one-hot sets, false modes, and the time limit."""

import json

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import cifjax as cj
from cifjax.inference import annealing
from cifjax.inference.modes import false_mode
from cifjax.notes import clock
from tests import oracle

SURVEY = oracle.survey(2000, [3, 2, 4])
BASKETS = oracle.baskets(3000, 18)
ENGINES = ("exact", "approximate")


def kinds(notes):
    return [note.kind for note in notes]


def selected(result):
    return result.to_frame().query("selected").index.tolist()


@pytest.fixture(scope="module")
def surveys():
    return {engine: cj.fit(SURVEY, engine=engine) for engine in ENGINES}


@pytest.mark.parametrize("engine", ENGINES)
def test_questions_are_named_and_leave_the_selection_to_the_real_pair(engine, surveys, tmp_path):
    surveys[engine].save(tmp_path / "model.json")
    for result in (surveys[engine], cj.load(tmp_path / "model.json")):
        assert result.status == "converged"
        assert result.one_hot == (("x0", "x1", "x2"), ("x3", "x4"), ("x5", "x6", "x7", "x8"))
        assert selected(result) == ["x0:x9"]
        assert list(result.graph().edges) == [("x0", "x9")]
        assert {"one-hot", "full-one-hot"} <= set(kinds(result.notes))
        assert "x5, x6, x7, x8" in result.summary(notes=False)
        assert result.to_dict()["one_hot"][1] == ["x3", "x4"]


def test_the_engines_agree_on_questions(surveys):
    exact, approximate = (surveys[engine] for engine in ENGINES)
    assert_allclose(approximate.mean_log_likelihood, exact.mean_log_likelihood, atol=0.01)
    pair = exact.model.terms.index((0, 9))
    table = oracle.state_counts(SURVEY[:, [0, 9]])
    for result in (exact, approximate):
        assert_allclose(result.estimate[pair], np.log(table) @ [1, -1, -1, 1], atol=0.05)
        assert_allclose(result.stderr[pair], np.sqrt(np.sum(1 / table)), rtol=0.15)


@pytest.mark.parametrize("method", ["ml", "cd"])
def test_other_methods_list_no_pair_of_one_question(method):
    result = cj.fit(SURVEY[:, [0, 1, 2, 9]], method)
    assert result.one_hot == (("x0", "x1", "x2"),)
    assert "x0:x1" not in result.summary(notes=False)


@pytest.mark.slow
def test_questions_with_gaps_and_weights():
    rng = np.random.default_rng(0)
    x = np.where(rng.random(SURVEY.shape) < 0.15, np.nan, SURVEY)
    result = cj.fit(x, engine="approximate", weights=rng.uniform(1, 2, len(x)))
    assert (result.status, selected(result)) == ("converged", ["x0:x9"])
    # A question's terms can drift together, unseen by the likelihood.
    assert_allclose(result.model.weights[:3, 9], [1.5, 0, 0], atol=0.3)


@pytest.mark.slow
def test_a_question_with_two_answers_shows_its_interaction_in_the_rarer_one():
    x = oracle.survey(2000, [2, 3, 4])
    rarer = x[:, :2].mean(axis=0).argmin()
    result = cj.fit(x, engine="approximate")
    assert selected(result) == [f"x{rarer}:x9"]
    assert_allclose(result.model.weights[[0, 1], 9] @ [1, -1], 1.5, atol=0.3)


@pytest.mark.slow
@pytest.mark.busy
def test_a_survey_of_150_columns_whose_questions_fix_each_other():
    # Children give one fixed answer to each of ten questions, and adults never give it.
    rng = np.random.default_rng(0)
    child = rng.random(4000) < 0.25
    answers = rng.integers(1, 5, (4000, 30))
    answers[child, :10] = 0
    answers[:, 10:] = rng.integers(0, 5, (4000, 20))
    x = np.eye(5)[answers].reshape(4000, -1)
    result = cj.fit(x[:3000], test=x[3000:])
    truth = np.where(child, np.log(0.25), np.log(0.75) - 10 * np.log(4))[3000:] - 20 * np.log(5)
    assert (result.status, len(result.one_hot)) == ("converged", 30)
    assert truth.mean() - 0.2 < result.test_mean_log_likelihood < truth.mean() + 0.05
    assert_allclose(result.sample(4000)["x0"].astype(int).mean(), child[:3000].mean(), atol=0.04)


@pytest.fixture(scope="module")
def misled():
    return cj.fit(BASKETS, "pseudo", penalty=1.0)


def test_a_false_mode_is_found_and_weighed(misled):
    law = oracle.law_of_ones(misled.model.weights, misled.model.biases)
    assert BASKETS.sum(axis=1).max() < 12
    (note,) = (note for note in misled.notes if note.kind == "false-mode")
    assert misled.status == "not-converged"
    assert_allclose(note.fields["share"], law[9:].sum(), atol=0.1)
    assert_allclose(note.fields["ones"], np.average(np.arange(9, 19), weights=law[9:]), atol=1)


def test_all_that_uses_such_a_model_says_so(misled, command, tmp_path):
    misled.save(path := tmp_path / "model.json")
    loaded = cj.load(path)
    with pytest.warns(RuntimeWarning, match="false mode"):
        drawn = loaded.sample(5)
    with pytest.raises(ValueError, match="probabilities are wrong"):
        loaded.probability({"x0": 1})
    for notes in (loaded.score(BASKETS).notes, loaded.check(BASKETS).notes, drawn.attrs["notes"]):
        assert "false-mode" in kinds(notes)
    assert command("sample", path)[2].count("false mode") == 1


@pytest.mark.parametrize(("field", "found"), [(-0.3, False), (0.3, True)])
@pytest.mark.parametrize("flipped", [0, 20, 40])
def test_a_mode_that_catches_chains_is_false_only_if_it_has_mass(field, found, flipped):
    weights, biases, _, law = oracle.magnet(40, 0.3, field)
    assert (law[20:].sum() > 0.99) if found else (law[20:].sum() < 0.01)
    signs = np.where(np.arange(40) < flipped, -1, 1)
    biases = signs * (biases + weights @ (signs < 0))
    model = cj.BoltzmannMachine(weights * np.outer(signs, signs), biases)
    x = (np.random.default_rng(0).random((500, 40)) < 0.01) ^ (signs < 0)
    assert (false_mode(model, cj.data.read(x).observations(), 0) is not None) == found


@pytest.mark.slow
@pytest.mark.busy
def test_the_default_fit_of_baskets_has_none():
    x = oracle.baskets(4000, 60)
    assert "false-mode" in kinds(cj.fit(x[:3000], refine=False).notes)
    result = cj.fit(x[:3000], test=x[3000:])
    means = x[:3000].mean(axis=0)
    independent = np.log(np.where(x[3000:], means, 1 - means)).sum(axis=1).mean()
    assert result.status == "converged"
    assert result.test_mean_log_likelihood > independent + 0.3
    assert "sides-agree" in kinds(result.notes)
    ends = cj.gibbs(jax.random.key(0), result.model, np.ones((64, 60)), 500)
    assert ends.sum(axis=1).mean() < 10


@pytest.mark.slow
@pytest.mark.busy
def test_both_figures_are_given_where_the_two_sides_differ():
    # Only one state feels the last term, so annealing forwards misses nearly all the mass.
    terms = cj.Terms(40, [*((i,) for i in range(40)), tuple(range(40))])
    model = cj.LogLinear(terms, np.append(np.full(40, -1.0), 80))
    psi, data = 40 * np.log1p(np.exp(-1)), cj.Observations(np.ones((2, 40)))
    note = annealing.other_side(model, psi, 40 - psi, data, 0, None)
    assert (note.kind, note.fields["forwards"]) == ("sides-differ", 40 - psi)
    assert note.fields["backwards"] < 0


@pytest.fixture
def late(monkeypatch):
    """A clock that gains an hour at every look."""
    hours = iter(range(0, 10**9, 3600))
    monkeypatch.setattr(clock, "monotonic", lambda: next(hours))


@pytest.mark.slow
def test_a_fit_that_runs_out_of_time_says_so_and_still_has_no_false_mode(late, command, tmp_path):
    x = oracle.baskets(3000, 60)
    pd.DataFrame(x.astype(int)).add_prefix("x").to_csv(tmp_path / "x.csv", index=False)
    flags = ["--time-limit", 25, "--json", "--out", tmp_path / "model.json"]
    status, output, notes = command("fit", tmp_path / "x.csv", *flags)
    result, means = json.loads(output), x.mean(axis=0)
    assert (status, result["status"]) == (1, "not-converged")
    assert {"out-of-time", "hurried-errors"} <= set(result["note_kinds"])
    assert "--time-limit" in notes
    assert cj.load(tmp_path / "model.json").status == "not-converged"
    assert result["mean_log_likelihood"] > np.log(np.where(x, means, 1 - means)).sum(axis=1).mean()


@pytest.mark.compiled
def test_a_limit_that_is_not_reached_changes_nothing(surveys):
    result = cj.fit(SURVEY, engine="approximate", time_limit=1e6)
    assert result.to_dict() == surveys["approximate"].to_dict()


def test_an_exact_fit_owns_up_to_running_late(late):
    result = cj.fit(SURVEY[:, 9:], time_limit=25)
    assert (result.status, kinds(result.notes)) == ("converged", ["unhurried"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time_limit": 0}, "must be positive"),
        ({"time_limit": 5, "method": "ml"}, "takes no option time_limit"),
        ({"time_limit": 5, "engine": "exact"}, "cannot be stopped"),
    ],
)
def test_bad_limits(options, message):
    with pytest.raises(ValueError, match=message):
        cj.fit(np.eye(30), **options)
