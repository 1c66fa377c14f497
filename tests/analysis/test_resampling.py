import numpy as np
import pytest
from numpy.testing import assert_allclose

import cifjax as cj
from tests import oracle

COUNTS = np.array([300, 100, 100, 200])


def test_counts_are_resampled_as_rows():
    result = cj.bootstrap(oracle.states(2), "ml", counts=COUNTS, resamples=2000)
    error = (1 / COUNTS).sum() ** 0.5
    assert_allclose(result.estimates[:, 2].std(), error, rtol=0.06)
    assert_allclose(
        np.array(result.interval)[:, 2], np.log(6) + np.array([-1.96, 1.96]) * error, atol=0.03
    )
    assert (result.degenerate, result.estimates.shape) == (0, (2000, 3))


@pytest.mark.slow
def test_weights_and_missing_cells_give_the_sandwich():
    rng = np.random.default_rng(0)
    rows, weights = rng.choice(oracle.states(2), 800, p=COUNTS / 700), rng.exponential(size=800)
    rows[:200, 1] = np.nan
    result = cj.bootstrap(rows, "ml", weights=weights, resamples=600)
    assert_allclose(result.estimates.std(axis=0), result.fit.stderr, rtol=0.12)


def test_a_rare_column_stops_nothing():
    result = cj.bootstrap(oracle.states(1), "ml", counts=[19, 1], resamples=500)
    # A resample misses the one rare row with probability 0.95^20.
    assert_allclose(result.degenerate / 500, 0.95**20, atol=0.06)
    assert (result.estimates == -np.inf).sum() == result.degenerate
    assert result.interval[0] == -np.inf
    assert f"In {result.degenerate} of 500 resamples a column was constant" in result.summary()


@pytest.mark.parametrize(
    ("method", "options", "unreal"),
    [
        ("auto", {}, 1),
        ("wald", {"cutoff": 4}, 0),
        ("ridge", {}, 1),
        ("cif", {"cutoff": 0.17}, 0),
        ("cd", {"steps": 150}, 1),
    ],
)
def test_every_kind_of_method(method, options, unreal):
    counts = np.outer(COUNTS, [3, 1]).ravel()
    result = cj.bootstrap(oracle.states(3), method, counts=counts, resamples=20, **options)
    assert_allclose((result.estimates != 0).mean(axis=0), [1, 1, 1, 1, unreal, unreal], atol=0.11)
    assert_allclose(result.selected, [0, 0, 0, method != "cd", 0, 0], atol=0.11)
    assert_allclose(result.estimates[:, 3].mean(), np.log(6), atol=0.1)
    assert result.estimates[:, 3].std() > 0.04
