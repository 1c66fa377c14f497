"""Landscapes, against a search of the cube that is written out state by state."""

import itertools
import json

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import cifjax as cj
from cifjax.inference import basins
from tests import oracle


class Given(cj.Estimator):
    theta: np.ndarray

    def solve(self, key, terms, observations):
        return cj.Estimate(self.theta)


def rugged(n, order, seed):
    rng = np.random.default_rng(seed)
    terms = oracle.subsets(n, order)
    spins = oracle.features(2 * oracle.states(n) - 1, terms) @ rng.normal(0, 0.4, len(terms))
    theta = oracle.theta(special.softmax(spins))[: len(terms)]
    return theta, spins[0] - spins


def searched(energies, n):
    def end(state):
        best = min([state, *(state ^ 1 << bit for bit in range(n))], key=energies.__getitem__)
        return state if best == state else end(best)

    ends = np.array(list(map(end, range(2**n))))
    minima = sorted(set(ends), key=energies.__getitem__)
    cube = nx.Graph((s, s ^ 1 << bit) for s in range(2**n) for bit in range(n))
    saddles = np.zeros((len(minima),) * 2)
    for (i, a), (j, b) in itertools.product(enumerate(minima), repeat=2):
        levels = np.sort(energies[energies >= max(energies[a], energies[b])])
        below = (cube.subgraph(np.flatnonzero(energies <= level)) for level in levels)
        saddles[i, j] = next(h for h, g in zip(levels, below, strict=True) if nx.has_path(g, a, b))
    return ends, minima, saddles


@pytest.mark.parametrize("order", [2, 3])
def test_minima_basins_barriers_and_transitions(order):
    theta, energies = rugged(7, order, 3)
    ends, minima, saddles = searched(energies, 7)
    visits = np.random.default_rng(0).integers(128, size=200)
    found = cj.fit(oracle.states(7)[visits], Given(theta), order).landscape()
    assert len(minima) > 2
    assert found.minima["state"].tolist() == [f"{state:07b}" for state in minima]
    assert found.minima["basin_size"].tolist() == [(ends == state).sum() for state in minima]
    probs = special.softmax(-energies)
    assert_allclose(found.minima["basin_probability"], [probs[ends == m].sum() for m in minima])
    assert_allclose(found.barriers, saddles - energies[minima, None], 0, 1e-9)
    path = [minima.index(end) for end in ends[visits]]
    assert found.basins.tolist() == path
    steps = np.zeros_like(saddles)
    np.add.at(steps, (path[:-1], path[1:]), 1)
    assert_allclose(found.transitions, steps)
    assert len(cj.plot.landscape(found).axes[0].lines) == len(minima) - 1

    model = cj.LogLinear(cj.Terms.up_to(7, order), theta)
    rough = basins.by_descent(model, oracle.states(7), probs)
    places = [minima.index(int("".join(map(str, row)), 2)) for row in rough.minima]
    assert_allclose(rough.probabilities, found.minima["basin_probability"][places])
    assert (rough.saddles >= saddles[np.ix_(places, places)] - 1e-9).all()


def test_level_stretches_are_no_minima():
    # The first two variables are on together or not at all, and the third is free.
    for theta, states in [([-1, -1, 0, 3, 0, 0], ["110", "000"]), ([0, 0, 0, 1, 0, 0], ["110"])]:
        found = cj.fit(oracle.states(3), Given(np.array(theta, float))).landscape()
        assert found.minima["state"].tolist() == states
        assert found.minima["basin_size"].sum() == 8


@pytest.mark.slow
def test_steps_stay_within_a_series_and_skip_incomplete_rows():
    rows = oracle.bits("00 11 00 11 10 11 00 11 01 10") * 1.0
    rows[4, 1] = np.nan
    table = pd.DataFrame(rows, columns=["a", "b"]).assign(who=list("xyxyxxyzzz"))
    fit = cj.fit(np.tile(oracle.states(2), (2, 1)), Given(np.array([-1, -1, 3.0])))
    assert fit.landscape(rows).transitions.to_numpy().sum() == 7
    found = cj.fit(table, cluster="who").landscape()
    assert found.transitions.to_numpy().sum() == 5
    assert cj.fit(oracle.states(2), counts=[3, 1, 1, 2]).landscape().transitions is None


def test_many_variables_descend_from_the_data():
    upper = np.triu(np.full((30, 30), 0.2), 1)
    theta = cj.BoltzmannMachine(upper + upper.T, np.full(30, -2.9)).theta
    rows = np.arange(30) < np.array([2, 3, 5, 28])[:, None]
    found = cj.fit(rows, Given(np.asarray(theta))).landscape()
    assert found.minima["state"].tolist() == ["0" * 30, "1" * 30]
    assert_allclose(found.minima["basin_probability"], [0.75, 0.25])
    assert_allclose(found.barriers.iloc[0, 1], 2.9 * 15 - 0.2 * 15 * 14 / 2)
    assert (found.exact, found.notes[-1].kind) == (False, "by-descent")


def test_the_figures_of_ezaki_and_others(published, command, tmp_path):
    flags = [published / "users/elat_testdata_1.dat", "--transpose", "--method", "ml"]
    found = json.loads(command("landscape", *flags, "--json")[1])
    assert [own["state"] for own in found["minima"]] == ["1111111", "0000000", "0000011", "1111100"]
    assert round(found["accuracy"], 6) == 0.904497


def test_the_command_takes_a_table_or_a_saved_model(command, tmp_path):
    flags = ["--example", "substance-use", "--method", "ml"]
    command("fit", *flags, "--out", tmp_path / "model.json")
    saved = json.loads(command("landscape", tmp_path / "model.json", "--json")[1])
    assert saved["barriers"] == json.loads(command("landscape", *flags, "--json")[1])["barriers"]
    assert saved["minima"][0]["state"] in command("landscape", *flags)[1]
    assert command("landscape", tmp_path / "model.json", "--order", 3)[0] == 2
