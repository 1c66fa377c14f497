"""The two engines give one answer, also on rare, equal and mostly missing columns."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cifjax as cj
from cifjax.estimators.approximate import completed
from tests import oracle

ENGINES = ("exact", "approximate")


def mostly_missing(seed, n=8):
    """Return fair coins. The first copies the second in 82% of rows, and is seen in 5%."""
    rng = np.random.default_rng(seed)
    x = rng.integers(0, 2, (2000, n)).astype(float)
    x[:, 0] = abs(x[:, 1] - (rng.random(2000) > 0.82))
    x[rng.random(2000) < 0.95, 0] = np.nan
    return x


def woolf(x):
    """Return the first pair's log odds ratio and its error, from the rows that have both."""
    counts = oracle.state_counts(x[~np.isnan(x[:, 0]), :2].astype(int))
    return np.log(counts) @ [1, -1, -1, 1], np.sqrt(np.sum(1 / counts))


@pytest.fixture(scope="module")
def both():
    return [cj.fit(mostly_missing(11), engine=engine) for engine in ENGINES]


def test_a_mostly_missing_column_counts_by_its_observed_rows(both):
    estimate, stderr = woolf(mostly_missing(11))
    for result in both:
        # The prior shrinks it a little.
        assert estimate - stderr < result.estimate[8] < estimate + stderr / 4
        assert_allclose(result.stderr[8], stderr, rtol=0.25)


def test_its_pairs_learn_from_the_column_that_it_copies(both):
    exact, approximate = both
    assert (abs(approximate.estimate - exact.estimate) <= exact.stderr)[8:].all()
    assert_allclose(approximate.confidence, exact.confidence, atol=0.1)


@pytest.mark.slow
@pytest.mark.busy
@pytest.mark.parametrize(
    ("method", "options", "errors"), [("auto", {"engine": "approximate"}, 1), ("pseudo", {}, 0.5)]
)
def test_one_such_column_among_many_is_waited_for(method, options, errors):
    x = mostly_missing(12, n=30)
    estimate, stderr = woolf(x)
    # With 29 regressors on 100 rows, the unpenalised estimate would be inflated.
    terms = [f"x{i}:x{i + 1}" for i in range(29)]
    result = cj.fit(x, method, terms=terms, **options)
    assert abs(result.estimate[30] - estimate) < errors * stderr


@pytest.mark.slow
@pytest.mark.parametrize("size", [200, 3000])
def test_four_equal_columns(size):
    x = np.random.default_rng(size).random((size, 8)) < 0.3
    x[:, 1:4] = x[:, :1]
    exact, approximate = (cj.fit(x, engine=engine) for engine in ENGINES)
    assert approximate.status == "converged"
    assert (abs(approximate.estimate - exact.estimate) <= exact.stderr)[8:].all()
    assert 0.5 < approximate.stderr[8] / exact.stderr[8] < 2
    model = oracle.Enumerated(8, oracle.subsets(8, 2), approximate.estimate)
    best = oracle.state_counts(x[:, 3:].astype(int)) / size
    entropy = -best @ np.log(np.maximum(best, 1e-300))
    assert oracle.state_counts(x.astype(int)) @ np.log(model.probs) / size > -entropy - 0.15


@pytest.mark.slow
def test_the_noise_of_drawn_cells_is_no_interaction(monkeypatch):
    monkeypatch.setattr(completed, "_DRAWN_CELLS", 10_000)
    rows = np.array(list(itertools.product([0, 1, np.nan], repeat=4))[:-1])
    for seed in range(3):
        result = cj.fit(rows, "pseudo", counts=np.full(80, 10_000), seed=seed)
        assert abs(result.estimate / result.stderr)[4:].max() < 3
