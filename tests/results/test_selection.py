"""Which terms are selected, and how a fit shows them."""

import json
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from scipy import stats

import cifjax as cj
from tests import oracle

N = 10
PAIRS = oracle.subsets(N, 2)[N:]
ROWS = np.random.default_rng(0).integers(0, 2, (40, N))


class Given(cj.Estimator):
    """Pairs that are zero, or with the `chance` given are N(`centre`, `spread`²)."""

    centre: np.ndarray
    spread: np.ndarray
    chance: np.ndarray

    def solve(self, key, terms, observations):
        def padded(values, usual):
            return np.concatenate([np.full(len(terms) - len(values), usual), values])

        mean = self.chance * self.centre
        variance = self.chance * (self.spread**2 + self.centre**2) - mean**2
        stderr, confidence = padded(variance**0.5, 0.01), padded(self.chance, 1.0)
        return cj.Estimate(padded(mean, 1.0), stderr=stderr, confidence=confidence)


def mixture(seed):
    rng = np.random.default_rng(seed)
    return Given(rng.normal(0, 0.5, 45), rng.uniform(0.05, 0.3, 45), rng.beta(2, 0.3, 45))


@pytest.mark.parametrize(("seed", "fdr"), [(0, 0.05), (1, 0.01), (2, 0.2)])
def test_the_largest_set_within_the_rate_is_selected(seed, fdr):
    given = mixture(seed)
    result = cj.fit(ROWS, given, fdr=fdr)
    sure = given.chance * stats.norm.sf(0, abs(given.centre), given.spread)
    assert_allclose(result.sign_confidence[N:], sure, rtol=1e-9)
    sets = [sure >= least for least in sure if least >= 0.75]
    best = max((own for own in sets if np.mean(1 - sure[own]) <= fdr), key=np.sum)
    assert 0 < best.sum() < 45
    assert_equal(result.selected, [False] * N + list(best))
    graph = result.graph()
    assert list(graph) == list(result.variables)
    assert set(graph.edges) == {(f"x{i}", f"x{j}") for i, j in np.array(PAIRS)[best]}
    assert_allclose([own for *_, own in graph.edges(data="sign_confidence")], sure[best])


def test_certain_terms_buy_no_room_for_a_doubtful_one():
    chance = np.array([1] * 43 + [0.76, 0.74])
    result = cj.fit(ROWS, Given(np.ones(45), np.full(45, 0.01), chance))
    assert_equal(result.selected[N:], chance > 0.75)


def test_a_pair_within_a_real_triple_is_not_zero():
    given = Given(np.array([0, 0, 0, 2.0]), np.full(4, 0.1), np.array([0.2, 0.2, 0.2, 0.9]))
    result = cj.fit(ROWS[:, :3], given, order=3)
    assert_allclose(result.sign_confidence[3:], [(1 - 0.8 * 0.1) / 2] * 3 + [0.9])


@pytest.mark.parametrize("method", ["ml", "wald"])
def test_methods_with_errors_select_by_benjamini_and_hochberg(method):
    result = cj.fit(cj.datasets.rochdale(), method, fdr=0.01)
    p = np.nan_to_num(2 * stats.norm.sf(abs(result.estimate / result.stderr)[8:]), nan=1)
    assert_equal(result.selected[8:], stats.false_discovery_control(p) <= 0.01)
    assert 0 < result.selected.sum() < (p < 0.05).sum()
    assert np.isnan(result.sign_confidence).all()


def test_a_method_without_errors_selects_nothing_and_says_so():
    result = cj.fit(cj.datasets.substance_use(), "cd", steps=200)
    assert not result.selected.any()
    assert "cigarette:marijuana" in result.summary()
    with pytest.warns(RuntimeWarning, match="selects nothing"):
        assert not result.graph().edges


def test_the_summary_fits_a_screen_and_counts_what_it_leaves_out():
    chance = np.concatenate([np.linspace(0.96, 1, 40), np.full(5, 0.1)])
    result = cj.fit(ROWS, Given(np.full(45, 0.1), np.full(45, 0.001), chance))
    facts, table = result.summary(notes=False).split("\n\n")
    names = [f"x{i}:x{j}" for i, j in PAIRS]
    assert [line.split()[0] for line in table.splitlines()[2:]] == names[39:9:-1]
    assert "40 of 45 interactions" in facts
    assert "10 more selected interactions, 5 other interactions, 10 main effects" in facts
    assert "deviance" not in facts
    assert "coding" not in facts
    assert len(result.summary(notes=False, all=True).split("\n\n")[1].splitlines()) == 2 + 55


def test_the_command_takes_a_rate_and_prints_all(command, tmp_path):
    fit = ("fit", "--example", "rochdale", "--method", "ml")
    _, short, _ = command(*fit, "--fdr", "0.001", "--out", tmp_path / "m")
    assert "see --all" in short
    assert "144.5580 on 219 df" in short
    terms = json.loads(command(*fit, "--fdr", "0.001", "--json")[1])["terms"]
    selected = [term["selected"] for term in terms]
    assert selected == cj.load(tmp_path / "m").selected.tolist()
    assert len(short.split("\n\n")[1].splitlines()) == 2 + sum(selected)
    assert len(command(*fit, "--all")[1].split("\n\n")[1].splitlines()) == 2 + 36
    status, _, error = command(*fit, "--fdr", "5")
    assert (status, "--fdr must lie between 0 and 1" in error) == (2, True)


@pytest.mark.parametrize("fdr", [0, 1, np.nan, "5%", None])
def test_a_bad_rate_is_refused(fdr):
    with pytest.raises(ValueError, match="fdr must lie"):
        cj.bootstrap(ROWS, fdr=fdr)


def test_a_version_1_file_derives_its_selection(write):
    content = json.loads(Path(__file__).with_name("model-version-1.json").read_bytes())
    content["terms"][2] |= {"theta": -2.0, "determined": True, "stderr": 1.0, "confidence": 1.0}
    result = cj.load(write(json.dumps(content)))
    assert_allclose(result.sign_confidence[2], stats.norm.cdf(2))
    assert (result.selected.tolist(), result.misses) == ([False, False, True], ())
    assert "pluie:größe" in result.summary()


def test_a_saved_model_keeps_the_selection_that_it_was_saved_with():
    # Release 0.2 wrote this file of the Rochdale table, and selected these terms.
    saved = cj.load(Path(__file__).with_name("model-with-selection.json"))
    selected = [9, 10, 11, 13, 16, 17, 20, 22, 23, 24, 28, 29, 30, 31, 33]
    assert np.flatnonzero(saved.selected).tolist() == selected


def test_the_bootstrap_counts_how_often_a_term_is_selected():
    counts = np.array([30, 20, 20, 30])
    result = cj.bootstrap(oracle.states(2), "ml", counts=counts, resamples=400, fdr=0.1)
    tables = np.random.default_rng(5).multinomial(100, counts / 100, 20_000)
    z = np.log(tables) @ [1, -1, -1, 1] / np.sqrt((1 / tables).sum(axis=1))
    assert_allclose(result.selected, [0, 0, np.mean(abs(z) > stats.norm.isf(0.05))], atol=0.07)
    assert_equal(result.to_frame()["selected"].to_numpy(), result.selected)


def test_a_pair_with_no_estimate_counts_among_the_tests():
    x = np.repeat(oracle.bits("000 010 100 110 001 011"), [30, 20, 20, 31, 10, 10], axis=0)
    result = cj.fit(x, "ml")
    p = 2 * stats.norm.sf(abs(result.estimate[3] / result.stderr[3]))
    assert np.isnan(result.estimate[4])
    assert [cj.fit(x, "ml", fdr=k * p).selected[3] for k in (2.5, 3.5)] == [False, True]


def test_spins_select_only_the_terms_that_they_can_test():
    spins = 2 * oracle.states(3) - 1
    counts = np.round(400 * np.exp(spins.prod(axis=1) / 2))
    result = cj.fit(oracle.states(3), "ml", order=3, counts=counts)
    assert result.selected[3:].all()
    assert list(result.to_frame("spins").query("selected").index) == ["x0:x1:x2"]
    assert "1 of 4 interactions" in result.summary("spins")


def test_a_graph_can_be_saved(tmp_path):
    result = cj.fit([["a", "z", "no"], ["b", "z", "yes"]], counts=[50, 50])
    for graph in (result.graph(), result.graph().copy()):
        assert graph.nodes["x1"].keys() == {"estimate", "level_0"}
        nx.write_gexf(graph, tmp_path / "graph.gexf")
        nx.write_graphml(graph, tmp_path / "graph.graphml")
        saved = nx.read_graphml(tmp_path / "graph.graphml")
        assert saved.nodes["x2"]["level_1"] == "yes"
        assert saved.edges["x0", "x2"]["weight"] == result.estimate[4]
