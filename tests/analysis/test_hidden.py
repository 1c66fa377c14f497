"""Fits with hidden units, and every verb on them."""

import json

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cifjax as cj
from cifjax.estimators.hidden import search
from cifjax.estimators.hidden.training import Recipe
from cifjax.inference.approximate import Approximate
from tests import oracle

# One cause turns a, b and c on, and d off. e and f have none.
TRUTH = oracle.Restricted(np.c_[[4.0, 4, 4, -4, 0, 0]], [-2, -2, -2, 2, 0, -1], [-4.8])
STATES = oracle.states(6)


def table(rows, seed=0):
    chosen = np.random.default_rng(seed).choice(64, rows, p=TRUTH.probs)
    return pd.DataFrame(STATES[chosen], columns=list("abcdef"))


def enumerated(machine):
    parts = machine.weights, machine.visible_biases, machine.hidden_biases, machine.pairs
    return oracle.Restricted(*parts)


@pytest.fixture(scope="module")
def result():
    rows = table(3000)
    rows = rows.mask(np.random.default_rng(1).random(rows.shape) < 0.15)
    return cj.fit(rows, hidden=1, steps=1500, test=table(100, 2))


def test_the_cause_is_found_among_gaps_and_named(result):
    assert result.status == "converged"
    assert TRUTH.probs @ (TRUTH.log_probs - enumerated(result.model).log_probs) < 0.01
    (unit,) = result.to_dict()["units"]
    assert (sorted(unit["variables"]), unit["readable"]) == (list("abcd"), True)
    assert all(text in result.summary() for text in ["a = 1", "d = 0", "not unique"])
    assert_allclose(result.estimate, enumerated(result.model).theta[:21])
    assert np.isnan(result.stderr).all()


def test_every_verb_is_exact(result):
    truth = enumerated(result.model)
    rows = table(3).assign(b=[np.nan, 1, np.nan], d=[np.nan, 0, 1])
    values = rows.to_numpy()[:, None]
    weights = ((values == STATES) | np.isnan(values)).all(axis=2) * truth.probs
    assert_allclose(result.score(rows).each, np.log(weights.sum(axis=1)))
    assert_array_equal(result.impute(rows, most_probable=True), STATES[weights.argmax(axis=1)])
    hidden = weights @ truth.hidden / weights.sum(axis=1, keepdims=True)
    assert_allclose(result.hidden(rows), hidden, 0, 0.15)
    assert_allclose(result.hidden(rows).iloc[1], hidden[1])
    both = truth.probs.reshape(2, 2, -1).sum(axis=2)
    assert_allclose(result.probability({"a": 1}, {"b": 1}), both[1, 1] / both[:, 1].sum())
    assert_allclose(result.most_probable(1), truth.probs.max())
    assert oracle.fit_p_value(result.sample(5000).astype(int), truth.probs) > 0.001
    test = truth.log_probs @ oracle.state_counts(table(100, 2)) / 100
    assert_allclose(result.test_mean_log_likelihood, test)
    checks = result.check(table(200))
    assert_allclose(checks.pairs["predicted"], oracle.eta(truth.probs)[6:21])
    titles = [ax.get_title() for ax in cj.plot.overview(result, checks).axes]
    assert "1 of 1 hidden units, which are not unique" in titles


@pytest.mark.slow
def test_the_approximate_engine_agrees(result):
    engine = Approximate(result.model)
    psi = engine.psi(0, cj.data.read(table(200)).observations())
    truth = enumerated(result.model)
    assert abs(psi.value - truth.psi) < 4 * psi.stderr < 0.1
    assert not psi.doubt
    assert oracle.fit_p_value(engine.sample(jax.random.key(0), 500).rows, truth.probs) > 0.001


@pytest.mark.compiled
def test_a_machine_is_saved_whole_and_an_edit_is_noticed(result, tmp_path, write):
    result.save(tmp_path / "model.json")
    loaded = cj.load(tmp_path / "model.json")
    assert loaded.model.theta.tobytes() == result.model.theta.tobytes()
    assert loaded.to_dict() == result.to_dict()
    content = json.loads((tmp_path / "model.json").read_bytes())
    content["hidden"]["units"][0]["bias"] += 1
    edited = cj.load(write(json.dumps(content)))
    assert_allclose(edited.psi.value, enumerated(edited.model).psi)
    content["hidden"]["units"][0]["weights"].pop()
    with pytest.raises(ValueError, match="damaged"):
        cj.load(write(json.dumps(content)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hidden": 0}, "auto or a whole number"),
        ({"hidden": True}, "auto or a whole number"),
        ({"hidden": 2, "order": 3}, "stand in for terms"),
        ({"hidden": 2, "method": "pseudo"}, "takes no hidden units"),
        ({"hidden": 2, "penalty": 1}, "with hidden units"),
        ({"valid": table(50)}, "Pass hidden="),
        ({"hidden": 2, "valid": table(50).drop(columns="a")}, "validation data"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        cj.fit(table(50), **options)


def test_verbs_with_no_meaning_say_so(result):
    for call in [lambda: result.to_frame("spins"), lambda: cj.bootstrap(table(50), hidden=1)]:
        with pytest.raises(ValueError, match="no meaning for hidden units"):
            call()
    with pytest.raises(ValueError, match="no hidden units"):
        cj.fit(table(50), order=1).hidden(table(5))


def test_the_search_climbs_each_setting_and_trusts_no_doubtful_score():
    def attempt(recipe):
        misses = np.log([recipe.hidden / 16, recipe.shrinkage / 0.9, recipe.steps / 16_000])
        score = cj.inference.Quantity(-1 - misses @ misses + recipe.pairs, doubt="x" * recipe.pairs)
        return search.Trial(recipe, None, search.Verdict(None, score))

    best = search.Search(attempt, 10).run(
        Recipe(64, False, 0.1, 4000), {"hidden", "pairs", "steps"}
    )
    assert best.recipe == (16, False, pytest.approx(0.9), 16_000)


@pytest.mark.parametrize(("spread", "clear"), [(0.4, True), (0.6, False)])
def test_a_gain_must_be_more_than_chance(spread, clear):
    held = cj.data.read([[0], [1]], counts=[50, 50]).observations()
    own = search.Verdict(0.1 + np.array([spread, -spread]), cj.inference.Quantity(0.1))
    rival = search.Verdict(np.zeros(2), cj.inference.Quantity(0.0))
    assert search.clearly_beats(search.Trial(None, None, own), rival, held) == clear


def test_held_out_rows_are_split_from_a_table_of_counts():
    data = cj.datasets.rochdale()
    own, held = search.split(data.observations(), 0)
    assert held.size == 665 // 4
    total = sum(
        oracle.state_counts(p.rows.repeat(p.counts.astype(int), 0).astype(int)) for p in (own, held)
    )
    assert_array_equal(total, oracle.state_counts(data.rows()))


@pytest.mark.slow
@pytest.mark.busy
def test_auto_keeps_hidden_units_only_where_they_predict_better(command, write):
    random = np.random.default_rng(0)
    parity = random.integers(0, 2, (4000, 3))
    parity[:, 2] = parity[:, :2].sum(axis=1) % 2 ^ (random.random(4000) < 0.1)
    kinds = []
    for rows in (parity, random.integers(0, 2, (4000, 3))):
        train, valid = (
            write(pd.DataFrame(own, columns=list("abc")).to_csv(index=False), name)
            for own, name in zip((rows[:200], rows[200:]), ("train.csv", "valid.csv"), strict=True)
        )
        status, out, _ = command("fit", train, "--hidden", "auto", "--valid", valid, "--json")
        assert status == 0
        kinds.append(json.loads(out)["note_kinds"])
    assert "hidden-units" in kinds[0]
    assert "no-hidden-units" in kinds[1]
