"""Fits of sparse terms, past the reach of sums over all states."""

import itertools
import json

import jax
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import entropy

import cifjax as cj
from cifjax import limits
from cifjax.analysis.fitting import pose
from cifjax.analysis.terms import best_tree
from cifjax.lattice.levels import Levels
from cifjax.objectives import Likelihood
from cifjax.objectives.sandwich import score_covariance
from tests import oracle

N = 40
CHAIN = cj.Terms.from_graph(N, nx.path_graph(N))


def markov(rows, seed=0):
    return (np.random.default_rng(seed).random((rows, N)) < 0.25).cumsum(axis=1) % 2 * 1.0


def with_gaps(x):
    """Leave out scattered cells, and the ends of some rows."""
    gaps = np.random.default_rng(1).random(x.shape) < 0.1
    gaps[:3, 10:] = gaps[3, 25:] = True
    return np.where(gaps, np.nan, x)


@pytest.mark.slow
def test_a_chain_has_the_estimates_and_errors_of_its_tables(tmp_path):
    x = markov(500)
    result = cj.fit(x, "ml", terms=CHAIN)
    cells = np.array([oracle.state_counts(x[:, i : i + 2]) for i in range(N - 1)])
    assert (result.status, result.engine) == ("converged", "exact")
    assert_allclose(result.estimate[N:], np.log(cells) @ [1, -1, -1, 1])
    assert_allclose(result.stderr[N:], np.sqrt((1 / cells).sum(axis=1)))
    result.save(tmp_path / "chain.json")
    loaded = cj.load(tmp_path / "chain.json")
    assert loaded.psi.exact
    assert_allclose(loaded.psi.value, oracle.chain(result.estimate)[0])
    assert_allclose(loaded.probability({"x1": 1}, {"x0": 1}), cells[0, 3] / cells[0, 2:].sum())

    rows = with_gaps(x[:12])
    sums = [oracle.chain(result.estimate, row)[0] for row in rows]
    assert_allclose(loaded.score(rows).each, np.array(sums) - loaded.psi.value)
    # The sum of a model 1,000 times as strong is nearly its maximum.
    peaks = [oracle.chain(1000 * result.estimate, row)[0] / 1000 for row in rows]
    filled = np.asarray(loaded.impute(rows, most_probable=True), float)
    assert_array_equal(np.where(np.isnan(rows), filled, rows), filled)
    assert_allclose(oracle.features(filled, CHAIN) @ result.estimate, peaks, 0, 2e-3)
    drawn = np.asarray(loaded.impute(rows[[0] * 2000], seed=0), float)
    assert_allclose(drawn.mean(axis=0), oracle.chain(result.estimate, rows[0])[1][:N], 0, 0.045)


def test_the_likelihood_of_weighted_rows_with_gaps():
    x = with_gaps(markov(12))
    weights = np.arange(1.0, 13)
    data = pose(x, "ml", 2, CHAIN, {"weights": weights}).observations
    assert [type(sums).__name__ for sums in data.completions.sums] == ["Completions", "Separate"]
    theta, direction = np.random.default_rng(0).normal(size=(2, len(CHAIN)))
    shares = weights / weights.sum()

    def by_row(theta, order):
        return np.array([oracle.chain(theta)[order] - oracle.chain(theta, row)[order] for row in x])

    @jax.jit
    def parts(likelihood, data):
        matrices = (
            likelihood.information(theta),
            score_covariance(likelihood.scores(theta, data), data, None),
        )
        return *jax.value_and_grad(likelihood)(theta), *matrices

    value, slope, information, spread = parts(Likelihood.of(CHAIN, data), data)
    scores = by_row(theta, 1)
    assert_allclose(value, shares @ by_row(theta, 0))
    assert_allclose(slope, shares @ scores, 0, 1e-12)
    change = oracle.slope(lambda own: shares @ by_row(own, 1), theta, direction)
    assert_allclose(information @ direction, change, 0, 1e-7)
    assert_allclose(spread, scores.T * shares**2 @ scores, 0, 1e-12)


def test_fits_past_the_limit_are_refused_or_approximated(monkeypatch):
    grid = nx.convert_node_labels_to_integers(nx.grid_2d_graph(20, 20))
    with pytest.raises(ValueError, match=r"width of 20.*GB.*tree=True"):
        cj.fit(np.eye(400), "ml", terms=grid)
    assert pose(np.eye(400), "auto", 2, grid, {}).estimator.engine == "approximate"
    assert pose(markov(50), "auto", 2, CHAIN, {}).estimator.engine == "exact"
    monkeypatch.setattr(limits, "ENTRIES", limits.ENTRIES / 1e6)
    with pytest.raises(ValueError, match=r"up to 3\d in one row.*most_missing"):
        cj.fit(with_gaps(markov(50)), "ml", terms=CHAIN)


def test_the_best_tree_is_the_best_of_all():
    random = np.random.default_rng(0)
    x = random.normal(size=(300, 5)) @ random.normal(size=(5, 5)) > 0.5
    weights = random.random(300)

    def information(pair):
        table = np.bincount(x[:, pair] @ [2, 1], weights, 4).reshape(2, 2)
        return entropy(table.sum(0)) + entropy(table.sum(1)) - entropy(table.ravel())

    trees = map(nx.from_prufer_sequence, map(list, itertools.product(range(5), repeat=3)))
    best = max(trees, key=lambda tree: sum(map(information, tree.edges)))
    constant = np.column_stack([x, np.ones(300)])
    assert best_tree(
        cj.Observations(constant, weights=weights), Levels.binary(6)
    ) == cj.Terms.from_graph(6, best)


def test_the_command_finds_a_chain_among_gaps_and_says_what_its_errors_ignore(command, write):
    table = pd.DataFrame(with_gaps(markov(400))[:, :5], columns=list("abcde"))
    path = write(table.to_csv(index=False))
    status, out, _ = command("fit", path, "--tree", "--method", "ml", "--json")
    result = json.loads(out)
    assert (status, "tree" in result["note_kinds"]) == (0, True)
    assert ["".join(term["variables"]) for term in result["terms"][5:]] == ["ab", "bc", "cd", "de"]
    listed = write("a:b\nb:c\nc:d\nd:e\n", "terms.txt")
    same = command("fit", path, "--terms-file", listed, "--method", "ml", "--json")[1]
    assert json.loads(same)["terms"] == result["terms"]
    assert command("fit", path, "--tree", "--order", 3)[0] == 2


TABLE = pd.DataFrame(np.eye(4), columns=["a", "b c", "d,e", "f"])


@pytest.mark.parametrize(
    "text",
    [
        "a:b c\nd,e:f\n",
        "\ufeffA : B C\r\n\r\n# the last\r\nF:d,e  # a remark",
        'a:b c,"d,e:f"',
        'source,target\na,b c\n"d,e",f\n,\n',
        "a;b c;\nd,e;f;\n",
        "a\tb c\nd,e\tf\n",
        "0 1 {}\n2 3 {'weight': 2}\n",
    ],
)
def test_a_file_of_terms_however_it_is_typed(text, write):
    problem = pose(TABLE, "ml", 2, write(text, "terms.txt"), {})
    assert list(problem.terms)[4:] == [(0, 1), (2, 3)]
    assert any("header" in note for note in problem.data.notes) == text.startswith("source")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a:f\na:g\n", 'line 2 has "g"'),
        (",source,target\n0,a,f\n", 'line 2 has "0"'),
        ("a f 1\nf a 0\n", 'line 1 has "1"'),
        ("# from 0\n1,2\n2,3", "from 0 or from 1"),
        ("0 1 1\n", "twice"),
        ("a,f,0.5\n", 'line 1 has "0.5"'),
        ("1 2\n2 3\n", "from 0"),
        ("\n", "no line"),
        ("a:f".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_file_of_terms_names_its_cause(text, message, write):
    with pytest.raises(ValueError, match=f"terms.txt.*{message}"):
        cj.fit(TABLE, terms=write(text, "terms.txt"))
