import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import cifjax as cj
from tests import oracle

# The group is x0. The couplings are alike in both, and the base rates far apart.
NULL = np.concatenate(
    [
        oracle.Enumerated(3, oracle.subsets(3, 2), [*b, 1, 0, -0.7]).probs
        for b in ([-1.5, -1, 0], [0.5, 0, 1])
    ]
)


def test_against_proportional_fitting():
    counts = np.random.default_rng(0).multinomial(2000, oracle.random_probs(4))
    table, pairs = counts.reshape((2,) * 4) * 1.0, [(1, 2), (1, 3), (2, 3)]
    null = oracle.proportional_fit(table, [*pairs, (0, 1), (0, 2), (0, 3)], 300)
    full = oracle.proportional_fit(table, [(0, *pair) for pair in pairs], 300)
    result = cj.compare(oracle.states(4), "x0", counts=counts, permutations=19)
    statistic = oracle.deviance(table, null) - oracle.deviance(table, full)
    assert_allclose([result.statistic, result.p_value], [statistic, stats.chi2.sf(statistic, 3)])
    assert result.permutation_p_value == 1 / 20
    first, second = (oracle.theta(group.ravel())[3:6] for group in full)
    assert_allclose(result.pairs["difference"], second - first)
    ranked = result.pairs.sort_values("p_value")
    holm = np.minimum(1, np.maximum.accumulate(ranked["p_value"] * np.array([3, 2, 1])))
    assert_allclose(ranked["adjusted_p_value"], holm)


def test_one_pair_has_woolfs_error():
    counts = np.array([30, 10, 10, 20, 5, 25, 15, 15])
    result = cj.compare(oracle.states(3), "x0", counts=counts)
    assert_allclose(
        result.pairs[["difference", "stderr"]], [[np.log(0.2 / 6), (1 / counts).sum() ** 0.5]]
    )


@pytest.mark.slow
def test_base_rates_alone_make_no_difference():
    rng, results = np.random.default_rng(0), []
    for seed in range(150):
        counts = rng.multinomial(1500, NULL / 2)
        results.append(cj.compare(oracle.states(4), "x0", counts=counts, permutations=9, seed=seed))
    assert stats.kstest([result.p_value for result in results], "uniform").pvalue > 0.01
    rejected = sum(result.permutation_p_value <= 0.1 for result in results)
    assert stats.binomtest(rejected, 150, 0.1).pvalue > 0.01


@pytest.mark.slow
def test_missing_cells_and_groups(command, write):
    rows = np.random.default_rng(0).choice(oracle.states(4), 300, p=NULL / 2)
    rows[:5, 0], rows[5:40, 2] = np.nan, np.nan
    path = write(pd.DataFrame(rows, columns=["Arm", "a", "b", "c"]).to_csv(index=False))
    status, out, err = command("compare", path, "--by", "arm", "--columns", "a,b", "--json")
    result = json.loads(out)
    assert (status, result["df"], sum(result["groups"].values())) == (0, 1, 295)
    assert "5 rows with no group" in err


def test_one_group_is_an_error():
    with pytest.raises(ValueError, match="two groups"):
        cj.compare(oracle.bits("001 010"), "x0")


def test_the_groups_are_never_cut_or_dropped():
    rows = oracle.states(3) * np.array([1, 4, 4]) + 1
    assert cj.compare(rows, "x0", threshold=2.5).groups == {"1": 4, "2": 4}
    three = np.vstack([rows, rows[:4] + np.array([2, 0, 0])])
    assert cj.compare(three, "x0", binary_only=True).groups == {"1": 4, "2": 4, "3": 4}


@pytest.mark.parametrize(("empty", "df"), [([1, 3, 5, 7], 1), ([6, 7], 3), ([6, 7, 14, 15], 2)])
def test_only_pairs_that_can_differ_have_a_degree_of_freedom(empty, df):
    """A column is constant in a group; a pair is never on in one group; or in both."""
    counts = np.random.default_rng(0).integers(10, 60, 16)
    counts[empty] = 0
    result = cj.compare(oracle.states(4), "x0", counts=counts)
    assert result.df == df
    assert_allclose(result.chi2_p_value, stats.chi2.sf(result.statistic, df))


def test_three_groups_have_one_ratio_and_woolfs_test():
    table = np.array([30, 10, 10, 20, 5, 25, 15, 15, 20, 20, 12, 30.0]).reshape(3, 2, 2) * 3
    result = cj.compare(np.argwhere(table), "x0", counts=table.ravel())
    null = oracle.proportional_fit(table, [(1, 2), (0, 1), (0, 2)], 300)
    assert_allclose([result.statistic, result.df], [oracle.deviance(table, null), 2])
    ratios = np.log(table[:, 0, 0] * table[:, 1, 1] / table[:, 0, 1] / table[:, 1, 0])
    precisions = 1 / (1 / table).sum(axis=(1, 2))
    woolf = precisions @ (ratios - np.average(ratios, weights=precisions)) ** 2
    assert_allclose(result.pairs["estimates"].iloc[0], ratios)
    assert_allclose(result.pairs["p_value"], stats.chi2.sf(woolf, 2))
    assert "group 3" in result.summary()


def test_a_small_sample_is_corrected_by_the_mean_of_its_ratio():
    counts = np.random.default_rng(1).multinomial(50, NULL / 2)
    result = cj.compare(oracle.states(4), "x0", counts=counts)
    (mean,) = (note.fields["mean"] for note in result.notes if note.kind == "few-rows")
    assert_allclose(
        result.p_value, stats.chi2.sf(result.statistic * result.df / mean, result.df), 0.05
    )


def test_pairs_find_a_change_that_strangers_hide():
    before = np.repeat(oracle.states(2), 100, axis=0)
    after = before.copy()
    after[100:108], after[200:208] = 0, 1
    table = pd.DataFrame(np.vstack([before, after]), columns=["a", "b"])
    table = table.assign(wave=np.arange(800) // 400, id=np.arange(800) % 400)
    result = cj.compare(table, "wave", paired="id")
    assert result.p_value < 0.001 < 0.2 < result.chi2_p_value
    # By the delta method, a person moves the log odds ratio by ±1 / the count of their cell.
    cells = [own @ np.array([2, 1]) for own in (before.astype(int), after.astype(int))]
    moves = [(np.array([1, -1, -1, 1]) / np.bincount(own))[own] for own in cells]
    assert_allclose(result.pairs["stderr"], np.linalg.norm(moves[1] - moves[0]), rtol=0.01)
    with pytest.raises(ValueError, match="several rows in one group"):
        cj.compare(table.assign(id=table["id"] // 2), "wave", paired="id")
