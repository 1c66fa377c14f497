"""Error rates and power of the selected pairs. No family or seed here was used for tuning."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from scipy import stats

import cifjax as cj
from benchmarks.measure import Row

_SEED = 20261228
_RUNS = 100
_FAMILIES = ("null", "sparse", "dense", "factor", "heavy")
_SIZES = (200, 1000)
# The engine for each number of variables, and the method whose Wald tests are the baseline.
_SETTINGS = {12: ("exact", "ml"), 60: ("approximate", "pseudo")}
# Each row comes from its own chain. The heavy family has couplings that need so many sweeps.
_SWEEPS = 500
_FDR = 0.05


class Outcome(NamedTuple):
    """Means over runs: of the share of wrong selections, of any selection, and of right signs."""

    wrong: float
    any: float
    right: float
    baseline: float


def run() -> Iterator[Row]:
    for n in _SETTINGS:
        shares = []
        for size in _SIZES:
            for family in _FAMILIES:
                outcome = Outcome(*np.mean([one(family, n, size, k) for k in range(_RUNS)], axis=0))
                shares += [outcome.wrong] * (family != "null")
                yield row(family, n, size, outcome)
        mean = float(np.mean(shares))
        yield Row(f"n = {n}: wrong, on average", f"{mean:.3f}", "≤ 0.05", mean <= 0.05)


def row(family: str, n: int, size: int, outcome: Outcome) -> Row:
    work = f"{family}, n = {n}, N = {size:,}"
    if family == "null":
        measured = f"{outcome.any:.0%} of runs select a pair"
        return Row(work, measured, "≤ 10%", outcome.any <= 0.1)
    measured = (
        f"{outcome.wrong:.3f} wrong; {outcome.right:.1f} right against {outcome.baseline:.1f}"
    )
    if outcome.baseline < 5:
        return Row(work, measured, "≤ 0.07", outcome.wrong <= 0.07)
    ahead = size == 1000 and (family == "dense" or (family, n) == ("factor", 12))
    least = 1.3 if ahead else 0.9
    ratio = outcome.right / outcome.baseline
    met = outcome.wrong <= 0.07 and ratio >= least
    return Row(work, f"{measured} ({ratio:.2f}×)", f"≤ 0.07; ≥ {least}×", met)


def one(family: str, n: int, size: int, number: int, seed: int = _SEED) -> Outcome:
    """Return the outcome of one sample from one truth."""
    rng = np.random.default_rng([seed, _FAMILIES.index(family), n, size, number])
    truth = couplings(family, n, rng)
    upper = np.zeros((n, n))
    upper[np.triu_indices(n, 1)] = truth
    model = cj.BoltzmannMachine.from_spins(upper + upper.T, rng.normal(0, 0.3, n))
    key = jax.random.key(rng.integers(2**31))
    engine, baseline = _SETTINGS[n]
    if engine == "exact":
        rows = np.asarray(model.sample(key, size))
    else:
        rows = np.asarray(cj.gibbs(key, model, rng.integers(0, 2, (size, n)), _SWEEPS))
    fit = cj.fit(rows, engine=engine, fdr=_FDR)
    selected = fit.selected[n:]
    right = selected & (np.sign(fit.estimate[n:]) == np.sign(truth))
    wrong = (selected.sum() - right.sum()) / max(1, selected.sum())
    return Outcome(wrong, selected.any(), right.sum(), _right_by_tests(rows, baseline, truth))


def couplings(family: str, n: int, rng: np.random.Generator) -> np.ndarray:
    """Return each pair's coupling, in ±1 coding."""
    pairs = math.comb(n, 2)
    scale = 12 / n

    def some(share: float, largest: float) -> np.ndarray:
        sizes = rng.choice([-1, 1], pairs) * rng.uniform(0.15, largest, pairs)
        return sizes * (rng.random(pairs) < share * scale)

    return {
        "null": lambda: np.zeros(pairs),
        "sparse": lambda: some(0.2, 0.4),
        "dense": lambda: rng.normal(0, 0.08, pairs) * scale**0.5,
        "factor": lambda: 0.05 * scale + some(0.1, 0.3) * scale**0.5,
        "heavy": lambda: 0.04 * rng.standard_t(2, pairs) * scale**0.5,
    }[family]()


def _right_by_tests(rows: np.ndarray, method: str, truth: np.ndarray) -> int:
    """Return how many right signs SciPy's Benjamini–Hochberg finds in that method's Wald tests."""
    fit = cj.fit(rows, method)
    z = (fit.estimate / fit.stderr)[rows.shape[1] :]
    tested = np.isfinite(z)
    if not tested.any():
        return 0
    rejected = stats.false_discovery_control(2 * stats.norm.sf(abs(z[tested]))) <= _FDR
    return int(np.sum(rejected & (np.sign(z) == np.sign(truth))[tested]))
