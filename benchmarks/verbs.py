"""The report, the landscape, and the verbs that reach many variables by the approximate engine."""

import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
from scipy.special import expit

import cifjax as cj
from benchmarks.measure import RESULTS, Row, duration, published
from cifjax.analysis.groups import wide

_SWEEPS = 60
_LEVEL = 0.05
# A simulation needs few deals, since a test by deals holds its level with any number of them.
_DEALS = 39
# The rows of each group, the mean field, the spread of the groups' own fields, and the runs.
_NULLS = {
    "two groups of 1,000": ((1000, 1000), 0.0, 0.2, 400),
    "two groups of 300": ((300, 300), 0.0, 0.2, 400),
    "rare variables, in groups of 1,500 and 400": ((1500, 400), -2.5, 0.3, 400),
    "three groups of 400": ((400, 400, 400), -1.0, 0.2, 200),
}


def run() -> Iterator[Row]:
    yield from reports()
    yield landscape()
    yield from map(level, _NULLS)
    yield power()
    yield from map(triples, (30, 50))


def drawn(
    rng: np.random.Generator, fields: np.ndarray, weights: np.ndarray, triples: dict | None = None
) -> np.ndarray:
    """Return a row for each row of `fields`, by Gibbs sweeps. Terms are centred on ½."""
    x = (rng.random(fields.shape) < expit(fields)) - 0.5
    for _, i in itertools.product(range(_SWEEPS), range(len(weights))):
        log_odds = fields[:, i] + x @ weights[i]
        for term, value in (triples or {}).items():
            if i in term:
                log_odds += value * x[:, [j for j in term if j != i]].prod(axis=1)
        x[:, i] = (rng.logistic(size=len(x)) < log_odds) - 0.5
    return (x > 0).astype(int)


def questionnaire(rng: np.random.Generator, n: int) -> np.ndarray:
    """Return couplings in blocks of ten, with a few between the blocks."""
    blocks = np.arange(n) // 10
    shares = np.where(blocks[:, None] == blocks, 0.3, 0.5 / n)
    sizes = rng.uniform(0.4, 1.1, (n, n)) * rng.choice([-1, 1], (n, n), p=[0.15, 0.85])
    upper = np.triu((rng.random((n, n)) < shares) * sizes, 1)
    return upper + upper.T


def _command(*arguments: object) -> float:
    """Return the seconds that a command takes from an empty cache."""
    start = time.perf_counter()
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "0"}
    command = [sys.executable, "-m", "cifjax", *map(str, arguments)]
    subprocess.run(command, env=environment, check=True, capture_output=True)
    return time.perf_counter() - start


def reports() -> Iterator[Row]:
    adhd = published("users/ADHD.csv")
    seconds = _command("report", adhd, "--by", "group", "--out", RESULTS / "adhd.html")
    yield Row("`report --by` of the ADHD file", duration(seconds), "≤ 60 s", seconds <= 60)
    rng = np.random.default_rng(0)
    rows = drawn(rng, np.tile(rng.normal(-0.5, 0.5, 57), (3500, 1)), questionnaire(rng, 57))
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(table := Path(folder, "wide.csv"), rows, "%d", ",")
        seconds = _command("report", table, "--out", RESULTS / "wide.html")
    yield Row("`report` of 57 variables × 3,500 rows", duration(seconds), "≤ 300 s", seconds <= 300)


def landscape() -> Row:
    rng = np.random.default_rng(0)
    upper = np.triu(rng.normal(0, 0.5, (20, 20)), 1)
    fit = cj.fit(drawn(rng, np.zeros((5000, 20)), upper + upper.T))
    start = time.perf_counter()
    minima = len(fit.landscape().minima)
    seconds = time.perf_counter() - start
    measured = f"{duration(seconds)}, for {minima} minima"
    return Row("the landscape of a fit of 20 variables", measured, "≤ 10 s", seconds <= 10)


def _rejects(seed: int, sizes: tuple[int, ...], mean: float, spread: float, change: float) -> bool:
    rng = np.random.default_rng(seed)
    weights = questionnaire(rng, 60)
    base = rng.normal(mean, 0.5, 60)
    groups = []
    for size in sizes:
        groups.append(drawn(rng, np.tile(base + rng.normal(0, spread, 60), (size, 1)), weights))
        moved = np.diag(change * (np.arange(59) % 6 == 0), 1)
        weights = weights + moved + moved.T
    counts = np.eye(len(sizes), dtype=int).repeat(sizes, axis=1)
    with jax.enable_x64(True):
        test = wide.score_test(cj.Observations(np.vstack(groups)), counts, _DEALS, seed)
    return test.p_value <= _LEVEL


def level(name: str) -> Row:
    *setting, runs = _NULLS[name]
    share = np.mean([_rejects(seed, *setting, 0.0) for seed in range(runs)])
    work = f"`compare` of 60 variables rejects a true null: {name}"
    return Row(work, f"{share:.1%} of {runs} runs", "3–7%", 0.03 <= share <= 0.07)


def power(runs: int = 50) -> Row:
    share = np.mean([_rejects(seed, (1000, 1000), 0.0, 0.2, 1.0) for seed in range(runs)])
    work = "it finds ten pairs that change by 1: two groups of 1,000"
    return Row(work, f"{share:.0%} of {runs} runs", "", None)


def triples(n: int, runs: int = 3) -> Row:
    found = []
    false = []
    start = time.perf_counter()
    for rng in map(np.random.default_rng, range(runs)):
        weights = questionnaire(rng, n)
        planted = {(k, k + 1, k + 2): 2.0 * (-1) ** (k // 10) for k in range(0, n, 10)}
        for i, j, k in planted:
            weights[i, [j, k]] = weights[[j, k], i] = 0.8
        fit = cj.fit(drawn(rng, np.zeros((3500, n)), weights, planted), order=3)
        own = zip(fit.terms, fit.estimate, fit.selected, strict=True)
        signs = {term: np.sign(value) for term, value, chosen in own if chosen and len(term) == 3}
        right = sum(sign == np.sign(planted.get(term, 0)) for term, sign in signs.items())
        found.append(right)
        false.append(len(signs) - right)
    seconds = (time.perf_counter() - start) / runs
    measured = (
        f"{sum(found)} of {runs * n // 10} found, {sum(false)} false; {duration(seconds)} a fit"
    )
    return Row(f"order 3 on {n} variables × 3,500 rows, in {runs} runs", measured, "", None)
