"""Pairwise truths drawn at random, and samples of them. Only the real ones use the product."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, softmax

import cifjax as cj
from benchmarks.measure import published
from cifjax.data import read

# Each size compiles its own programs, so sizes come from a list. Dear ones are drawn less often.
_VARIABLES = {6: 3, 8: 3, 10: 3, 12: 3, 16: 3, 20: 1, 30: 1.5, 40: 1, 60: 1}
_ROWS = (100, 200, 500, 1000, 2000, 5000)
FAMILIES = {"null": 1, "random": 6, "ring": 3, "hubs": 3, "blocks": 3, "factor": 4, "real": 4}
_SIGNS = {"positive": 2, "mostly positive": 1, "balanced": 2}
_POSITIVE_SHARE = {"positive": 1.0, "mostly positive": 0.8, "balanced": 0.5}
_SIZES = {"equal": 1, "spread": 1, "heavy-tailed": 1}
_RATES = {"common": 2, "mixed": 1, "rare": 1}
_RATE_RANGES = {"common": (0.3, 0.7), "mixed": (0.05, 0.95), "rare": (0.03, 0.15)}
# A coupling's usual size, in log-odds, is log-uniform between these.
_USUAL_SIZES = (0.25, 1.5)
# Past this eigenvalue of the couplings, the variables would freeze into a few states.
_CRITICAL = 4.0
_SHARE_WITH_GAPS = 0.12
_MISSING_SHARES = (0.02, 0.2)
# Up to so many variables, rows are drawn from the list of all states. Beyond, each has a chain.
MOST_LISTED = 20
_FIRST_SWEEPS = 200
_SWEEPS = 15
# Each real table, and how it is read.
_TABLES = {
    "users/ability.csv": {},
    "users/ADHD.csv": {"drop": "group"},
    "users/house-votes-84.with-header.data": {},
    "users/Wenchuan.csv": {"threshold": 3},
    "users/bfi.csv": {"threshold": 4, "drop": ["gender", "education", "age"]},
    "density/nltcs.train.data": {},
}
_PILOT_ROWS = 2000


class Truth(NamedTuple):
    """P(x) ∝ exp(`fields`·x + ½ x·`couplings`·x), sampled so many `rows` at a time."""

    family: str
    words: str
    fields: np.ndarray
    couplings: np.ndarray
    rows: int
    missing: float

    @property
    def n(self) -> int:
        return len(self.fields)

    @property
    def pairs(self) -> np.ndarray:
        return self.couplings[np.triu_indices(self.n, 1)]

    def energies(self, rows: np.ndarray) -> np.ndarray:
        """Return each row's log-probability, but for a constant."""
        return ((self.fields + rows @ self.couplings / 2) * rows).sum(axis=1)

    def __str__(self) -> str:
        gaps = f", {self.missing:.0%} missing" if self.missing else ""
        return f"{self.words}; n = {self.n}, N = {self.rows:,}{gaps}"


def draw(rng: np.random.Generator) -> Truth:
    """Return a setting, every part of which is left to chance."""
    family = _one_of(rng, FAMILIES)
    n = _one_of(rng, _VARIABLES)
    rows = int(rng.choice(_ROWS))
    missing = rng.uniform(*_MISSING_SHARES) * (rng.random() < _SHARE_WITH_GAPS)
    if family == "real":
        words, couplings, means = _from_a_real_fit(rng, n)
    else:
        words, couplings = _couplings(rng, family, n)
        rates = _one_of(rng, _RATES)
        words += f", {rates} variables"
        means = rng.uniform(*_RATE_RANGES[rates], n)
    return Truth(family, words, logit(means) - couplings @ means, couplings, rows, missing)


def samples(rng: np.random.Generator, truth: Truth) -> Iterator[np.ndarray]:
    """Yield tables without end. The same cells are NaN in each, so that they share programs."""
    gaps = rng.random((truth.rows, truth.n)) < truth.missing
    complete = _listed if truth.n <= MOST_LISTED else _from_chains
    for rows in complete(rng, truth):
        yield np.where(gaps, np.nan, rows)


@functools.cache
def states(n: int) -> np.ndarray:
    """Return every row of n variables."""
    return (np.arange(2**n)[:, None] >> np.arange(n) & 1).astype(float)


def _listed(rng: np.random.Generator, truth: Truth) -> Iterator[np.ndarray]:
    every = states(truth.n)
    cumulative = softmax(truth.energies(every)).cumsum()
    while True:
        yield every[np.searchsorted(cumulative, rng.random(truth.rows) * cumulative[-1])]


def _from_chains(rng: np.random.Generator, truth: Truth) -> Iterator[np.ndarray]:
    columns = rng.integers(2, size=(truth.n, truth.rows)).astype(float)
    sweeps = _FIRST_SWEEPS
    while True:
        for i in np.tile(np.arange(truth.n), sweeps):
            chances = expit(truth.fields[i] + truth.couplings[i] @ columns)
            columns[i] = rng.random(truth.rows) < chances
        yield columns.T.copy()
        sweeps = _SWEEPS


def _one_of(rng: np.random.Generator, odds: dict) -> str | int:
    chances = np.array(list(odds.values()), float)
    return list(odds)[rng.choice(len(odds), p=chances / chances.sum())]


def _couplings(rng: np.random.Generator, family: str, n: int) -> tuple[str, np.ndarray]:
    if family == "null":
        return family, np.zeros((n, n))
    signs = _one_of(rng, _SIGNS)
    law = _one_of(rng, _SIZES)
    positive = _POSITIVE_SHARE[signs]
    sizes = {
        "equal": np.ones((n, n)),
        "spread": rng.uniform(0.2, 1.8, (n, n)),
        "heavy-tailed": abs(rng.standard_t(2, (n, n))),
    }[law]
    if family == "factor":
        # Every pair interacts through its loadings, of which the negative are reversed items.
        loadings = rng.uniform(0.7, 1.3, n) * np.where(rng.random(n) < positive, 1, -1)
        pattern = np.outer(loadings, loadings)
    else:
        pattern = _graph(rng, family, n) * np.where(rng.random((n, n)) < positive, 1, -1)
    upper = np.triu(pattern * sizes, 1) * np.exp(rng.uniform(*np.log(_USUAL_SIZES)))
    couplings = upper + upper.T
    most = _CRITICAL * rng.uniform(0.6, 1)
    couplings *= most / max(most, np.linalg.eigvalsh(couplings)[-1])
    density = np.count_nonzero(couplings) / (n * (n - 1))
    return f"{family}, density {density:.2f}, {signs}, {law} sizes", couplings


def _graph(rng: np.random.Generator, family: str, n: int) -> np.ndarray:
    """Return which pairs interact. Only the upper triangle counts."""
    first, second = np.indices((n, n))
    if family == "random":
        return rng.random((n, n)) < rng.random()
    if family == "ring":
        apart = abs(first - second)
        return np.minimum(apart, n - apart) <= rng.integers(1, max(2, n // 4) + 1)
    within = rng.random((n, n)) < rng.uniform(0.5, 1)
    if family == "hubs":
        return within & (first < rng.integers(1, max(2, n // 5) + 1))
    block = np.arange(n) * rng.integers(2, max(3, n // 4) + 1) // n
    return within & (block[first] == block[second])


def _from_a_real_fit(rng: np.random.Generator, n: int) -> tuple[str, np.ndarray, np.ndarray]:
    """Return the selected pairs of a fit to at most n columns of a real table, and their means."""
    name = rng.choice(list(_TABLES))
    table = _complete_rows(name)
    n = max(own for own in _VARIABLES if own <= min(n, table.shape[1]))
    table = rng.permutation(rng.permutation(table, axis=1))[:_PILOT_ROWS, :n]
    fit = cj.fit(table)
    upper = np.zeros((n, n))
    upper[np.triu_indices(n, 1)] = (fit.estimate * fit.selected)[n:]
    words = f"real, {name.partition('/')[2].partition('.')[0]}"
    return words, upper + upper.T, table.mean(axis=0)


@functools.cache
def _complete_rows(name: str) -> np.ndarray:
    data = read(published(name), **_TABLES[name])
    rows = np.repeat(data.patterns, data.counts, axis=0)
    return rows[(rows <= 1).all(axis=1)]
