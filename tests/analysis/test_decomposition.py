import itertools
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import cifjax as cj
from tests import oracle

COUNTS = np.random.default_rng(0).multinomial(3000, oracle.random_probs(4))


def test_against_proportional_fitting():
    table = COUNTS.reshape((2,) * 4) * 1.0
    fits = [
        oracle.proportional_fit(table, itertools.combinations(range(4), k), 200)
        for k in (1, 2, 3, 4)
    ]
    expected, df = -np.diff([oracle.deviance(table, fit) for fit in fits]), np.array([6, 4, 1])
    frame = cj.decompose(oracle.states(4), counts=COUNTS).to_frame()
    assert_allclose(frame["statistic"], expected)
    assert_allclose(frame["p_value"], stats.chi2.sf(expected, df), rtol=1e-6)
    assert_allclose(frame["corrected_information"], (expected - df) / 6000)
    corrected = frame["corrected_information"].clip(0)
    assert_allclose(frame["share"], corrected / corrected.sum())
    lumped = cj.decompose(oracle.states(4), 2, counts=COUNTS).orders[-1]
    assert (lumped.order, lumped.through, lumped.df, lumped.sparse) == (3, 4, 5, False)
    assert_allclose(lumped.statistic, expected[1:].sum())


def test_an_empty_cell():
    (order,) = cj.decompose(oracle.states(2), counts=[6, 0, 3, 4]).orders
    assert (round(order.statistic, 4), order.sparse) == (6.4876, True)


def test_the_bootstrap_removes_the_bias_of_a_sparse_table():
    rng = np.random.default_rng(0)
    results = [cj.decompose(rng.integers(0, 2, (25, 4)), bootstrap=19, seed=i) for i in range(30)]
    means = np.mean([result.to_frame().to_numpy(float) for result in results], axis=0)
    assert (means[:2, 2] > 0.08).all()
    assert_allclose(means[:, 3], 0, atol=0.035)
    assert_allclose(means[:2, 8], 0.5, atol=0.15)


def test_reinis(command, published, tmp_path):
    arguments = published / "tables/reinis.csv", "--counts", "Freq", "--plot", tmp_path / "a.png"
    orders = json.loads(command("decompose", *arguments, "--json")[1])["orders"]
    assert_allclose(
        [order["statistic"] for order in orders[:2]], [796.605977, 25.753813], atol=1e-6
    )
    assert "bits a row" in command("decompose", *arguments)[1]
    assert (tmp_path / "a.png").exists()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([[0], [1]], "at least 2"),
        (np.eye(30), "at most 24"),
    ],
)
def test_what_it_cannot_take(data, message):
    with pytest.raises(ValueError, match=message):
        cj.decompose(data, bootstrap=1)
