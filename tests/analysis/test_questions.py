"""What if, absence, bridges, trials, planning and replication, against enumeration."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import cifjax as cj
from cifjax.cli.main import main
from tests.levels.brute import Family

BITS = Family("b2 b2 b2 b2")
# The pairs a:b, b:c and c:d are present.
THETA = np.array([-0.5, -1.2, -0.9, 0.2, 1.4, 0, 0, 1.0, 0, -1.0])
TABLE = BITS.frame(BITS.draw(THETA, 3000))
MIXED = Family("o4 n3 b2")


@pytest.fixture(scope="module")
def fit():
    return cj.fit(TABLE, "ml")


def means(family, theta, outputs, held=None, level=0):
    probs = family.probs(theta) * (True if held is None else family.states[:, held] == level)
    return probs @ outputs / probs.sum()


def delta_errors(function, family, table):
    theta, information, _ = family.fit(table)
    steps = 1e-5 * np.eye(len(theta))
    slopes = np.array([function(theta + step) - function(theta - step) for step in steps]) / 2e-5
    return np.sqrt((slopes * np.linalg.solve(information, slopes)).sum(axis=0))


def test_what_if_is_the_conditional_with_the_delta_methods_interval(fit):
    outputs = np.column_stack([BITS.states, BITS.states.sum(axis=1)])

    def change(theta):
        return means(BITS, theta, outputs, 1) - means(BITS, theta, outputs)

    answer = fit.what_if({"b": 1})
    assert list(answer["variable"]) == [*"abcd", "sum"]
    assert_allclose(answer["before"], means(BITS, fit.estimate, outputs), atol=1e-12)
    assert_allclose(answer["change"], change(fit.estimate), atol=1e-12)
    errors = (answer["upper"] - answer["lower"]) / 3.92
    assert_allclose(errors, delta_errors(change, BITS, TABLE), rtol=0.04)
    assert "intervention" in answer.summary()


def test_what_if_with_levels():
    table = MIXED.frame(MIXED.draw(MIXED.random(size=0.6), 1500))
    found = cj.fit(table, "ml")
    a, b, c = MIXED.states.T
    outputs = np.column_stack([a + 1, b == 0, b == 1, b == 2, c, a + 1 + c])

    def change(theta):
        return means(MIXED, theta, outputs, 0, 3) - means(MIXED, theta, outputs)

    answer = found.what_if({"a": 4})
    assert list(answer.index) == ["a", "b=P", "b=Q", "b=R", "c", "sum"]
    assert_allclose(answer["after"], means(MIXED, found.estimate, outputs, 0, 3), atol=1e-12)
    errors = (answer["upper"] - answer["lower"]) / 3.92
    assert_allclose(errors, delta_errors(change, MIXED, table), rtol=0.05)
    assert set(found.what_if().index) == {"a", "c"}


def test_targets_are_ranked_by_the_sum_that_they_leave(fit):
    sums = [means(BITS, fit.estimate, BITS.states.sum(axis=1), held) for held in range(4)]
    targets = fit.what_if()
    assert list(targets.index) == [BITS.names[place] for place in np.argsort(sums)]
    assert_allclose(targets["after"], np.sort(sums), atol=1e-12)
    assert targets["chance_best"].sum() == pytest.approx(1)
    assert targets["chance_best"].argmax() == 0


def test_many_terms_get_the_intervals_of_the_rows_own_means(fit, monkeypatch):
    usual = fit.what_if({"b": 1})
    monkeypatch.setattr(cj.results.population, "MOST_TERMS", 0)
    assert_allclose(fit.what_if({"b": 1})["upper"], usual["upper"], atol=1e-3)


def test_repeated_rows_do_not_narrow_what_if(fit):
    twice = pd.concat([TABLE.assign(id=TABLE.index)] * 4)
    answer = cj.fit(twice, "ml", cluster="id").what_if({"b": 1})
    assert_allclose(answer["upper"], fit.what_if({"b": 1})["upper"], atol=2e-3)


def test_a_fit_without_errors_has_no_intervals():
    answer = cj.fit(TABLE, "cd", steps=200).what_if({"b": 1})
    assert answer["lower"].isna().all()
    assert "no-intervals" in [note.kind for note in answer.notes]


@pytest.mark.parametrize("method", ["auto", "ml", "ridge"])
def test_no_link_is_told_from_too_few_rows(method):
    present = THETA[4:] != 0
    verdicts = cj.fit(TABLE, method).verdicts
    assert list(verdicts) == [None] * 4 + list(np.where(present, "present", "negligible"))
    assert "negligible" not in cj.fit(TABLE.head(80), method).verdicts
    assert "negligible" not in cj.fit(TABLE, method, negligible=0.05).verdicts


def test_a_penalty_cannot_make_a_pair_negligible():
    for method in ("ridge", "pseudo"):
        assert "negligible" not in cj.fit(TABLE.head(60), method, penalty=300).verdicts


def test_the_bound_of_an_ordinal_pair_goes_by_two_standard_deviations():
    table = pd.DataFrame(np.random.default_rng(0).integers(1, 8, (500, 2)), columns=["a", "b"])
    found = cj.fit(table, "ml")
    limit = abs(found.estimate[-1]) + stats.norm.ppf(0.95) * found.stderr[-1]
    limit *= 4 * table.std(ddof=0).prod()
    each = [cj.fit(table, "ml", negligible=limit * factor).verdicts[-1] for factor in (0.99, 1.01)]
    assert each == ["undecided", "negligible"]
    with pytest.raises(ValueError, match="positive"):
        cj.fit(table, negligible=0)


def test_bridge_strength(fit):
    nodes = fit.nodes(communities={"A": "x", "b": "x", "c": "y", "d": "y"})
    bridge = abs(fit.estimate[fit.terms.index((1, 2))])
    assert_allclose(nodes["bridge_strength"], [0, bridge, bridge, 0])
    assert list(nodes["community"]) == list("xxyy")
    assert_allclose(fit.nodes()["bridge_strength"], nodes["bridge_strength"])
    with pytest.raises(ValueError, match='lacks "d"'):
        fit.nodes(communities=dict.fromkeys("abc", 1))


def groups(*thetas, rows=600):
    each = (BITS.frame(BITS.draw(theta, rows, seed)) for seed, theta in enumerate(thetas))
    return pd.concat(each, ignore_index=True)


def test_differences_have_intervals_and_strength_is_tested():
    table = groups(THETA, THETA * np.repeat([1, 0.2], [4, 6])).assign(g=np.repeat([*"xy"], 600))
    result = cj.compare(table, "g")
    (first, one, _), (second, other, _) = (BITS.fit(part) for _, part in table.groupby("g"))
    errors = np.sqrt(np.linalg.inv(one).diagonal() + np.linalg.inv(other).diagonal())
    assert_allclose(result.pairs["high"], (second - first + 1.96 * errors)[4:], atol=1e-6)
    strength = result.to_dict()["global_strength"]
    assert_allclose([strength["x"], strength["y"]], abs(np.array([first, second])[:, 4:]).sum(1))
    assert strength["p_value"] < 0.001
    unequal = TABLE.assign(g=np.arange(3000) < 200)
    assert cj.compare(unequal, "g").strength_p_value > 0.05


@pytest.mark.parametrize("effect", [0, -1.5])
def test_the_change_is_compared_between_arms(effect):
    arm, wave = 0.6 * np.eye(10)[5], 0.8 * np.eye(10)[6]
    thetas = [THETA, THETA + wave, THETA + arm, THETA + arm + wave + effect * np.eye(10)[4]]
    arms, waves, people = np.indices((2, 2, 600)).reshape(3, -1)
    labels = {"arm": arms, "wave": np.array(["pre", "post"])[waves], "id": people + 600 * arms}
    table = groups(*thetas).assign(**labels)
    result = cj.compare(table, "wave", paired="id", between="arm")
    own = [BITS.fit(table.iloc[start : start + 600])[0][4:] for start in range(0, 2400, 600)]
    assert_allclose(result.pairs["difference"], [1, -1, -1, 1] @ np.array(own), atol=1e-6)
    assert (result.change, result.df) == (("wave", "pre", "post"), 6)
    assert (result.p_value < 0.05) == bool(effect)
    with pytest.raises(ValueError, match="more than one arm"):
        cj.compare(table.assign(id=people), "wave", paired="id", between="arm")


def test_power_is_that_of_wald_tests():
    family = Family("b2 b2")
    found = cj.fit(family.frame(family.draw(np.array([-0.3, -0.3, 0.6]), 2000)), "ml")
    plan = cj.power(found, rows=[100, 400], runs=150)
    z = found.estimate[2] / found.stderr[2] / np.sqrt(2000)
    assert_allclose(plan["found"], stats.norm.cdf(z * np.sqrt(plan["rows"]) - 1.96), atol=0.1)
    assert plan.needed == pytest.approx((2.8 / z) ** 2, rel=0.25)
    with pytest.raises(ValueError, match="none to find"):
        cj.power(cj.fit(TABLE[["a"]].assign(b=np.arange(3000) // 2 % 2), "ml"))


@pytest.mark.parametrize("method", ["auto", "ml"])
def test_replication_names_the_pair_that_fails(method):
    found = cj.fit(TABLE, method)
    assert found.replicate(BITS.frame(BITS.draw(THETA, 800, 5))).p_value > 0.05
    changed = found.replicate(BITS.frame(BITS.draw(THETA - 1.4 * np.eye(10)[4], 800, 5)))
    assert changed.p_value < 0.001
    assert changed.base_rates_p_value < 0.001
    assert list(changed.pairs.query("not holds").index) == ["a:b"]


def test_the_commands_give_the_same_from_a_saved_model(fit, tmp_path, capsys):
    model, rows, picture = (str(tmp_path / name) for name in ("m.json", "rows.csv", "p.svg"))
    fit.save(model)
    TABLE.tail(500).to_csv(rows, index=False)
    answers = {
        ("what-if", model, "b=1"): fit.what_if({"b": 1}),
        ("what-if", model): fit.what_if(),
        ("power", model, "--rows", "300", "--runs", "3"): cj.power(fit, 300, runs=3),
        ("replicate", model, rows): fit.replicate(rows),
    }
    for words, answer in answers.items():
        assert main([*words, "--json", "--plot", picture]) == 0
        printed = pd.DataFrame(json.loads(capsys.readouterr().out)["table"])
        numbers = answer.to_frame().select_dtypes("number")
        assert_allclose(printed[numbers.columns], numbers, atol=1e-9)
    assert main(["nodes", model, rows, "--communities", "a=x,b=x,c=y,d=y", "--plot", picture]) == 0
    assert "bridge strength" in capsys.readouterr().out


def test_what_if_says_when_it_is_of_rows_included_for_their_sum():
    rows = np.random.default_rng(0).random((6000, 8)) < 0.3
    table = pd.DataFrame(rows[rows.sum(axis=1) >= 3], columns=list("abcdefgh"))
    among = table.query("not b")["a"].mean()
    for options, share in [({}, among), ({"sum_at_least": 3}, 0.3)]:
        answer = cj.fit(table, **options).what_if({"b": 0})
        assert answer["after"]["a"] == pytest.approx(share, abs=0.04)
        assert ("included-answer" in [note.kind for note in answer.notes]) == (not options)
