"""Every error rate that the product states, over settings that are drawn at random."""

import itertools
import multiprocessing
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd

from benchmarks import questionnaires, sampled, trials, truths
from benchmarks.measure import RESULTS, Row
from benchmarks.trials import LEVEL
from benchmarks.truths import Truth

# No model was developed on the settings of this seed.
_SEED = 20270101
_SETTINGS = 200
_WORST = 10
_MOST_WRONG = 0.07
_BAND_TOLERANCE = 0.05
_LEAST_POWER = {"factor": 1.5}
# The tests of a true null compile for each table, so they take the first few small settings.
_NULL_SETTINGS = 6
_NULL_VARIABLES = 10
# What each of those tests promises.
_NULL_RATES = {
    "compare": ("`compare` of two halves rejects", LEVEL),
    "compare's pairs": ("it finds a pair that differs, after Holm's correction", LEVEL),
    "decompose": ("`decompose` rejects order 2, where it trusts χ²", LEVEL),
    "misses": ("the summary names a miss", 2 * LEVEL),
    "check": ("a z of `check` on held-out rows passes ±3", 1 / 370),
}


class Stage(NamedTuple):
    """A `trial`, and its number of runs: where a fit is `quick`, and where it is `slow`."""

    trial: Callable[[Truth, np.ndarray], dict[str, float]]
    quick: int
    slow: int
    # Stages with one stream see the same samples.
    stream: int = 0


AUTO = Stage(trials.of_auto, 50, 25)
WALD = Stage(trials.of_wald_tests, 50, 6)
AGAIN = Stage(trials.of_auto, 1000, 200, stream=1)
NULLS = Stage(trials.of_null_tests, 20, 0, stream=2)


def run() -> Iterator[Row]:
    settings = drawn(_SETTINGS, _SEED)
    runs = measured(AUTO, settings).join(measured(WALD, settings))
    means = runs.groupby("setting").mean()
    means.assign(truth=list(map(str, settings.values()))).to_csv(RESULTS / "calibration.csv")
    yield from _selections(settings, means)
    yield from _bands(runs)
    yield from _power(settings, runs.dropna(subset="wald right"))
    yield from _intervals(runs)
    yield from _nulls(settings)
    yield from sampled.run()
    yield from questionnaires.run()


def drawn(count: int, seed: int) -> dict[int, Truth]:
    """Return so many settings, each under its number."""
    return {k: truths.draw(np.random.default_rng([seed, k])) for k in range(count)}


def measured(stage: Stage, settings: dict[int, Truth]) -> pd.DataFrame:
    """Return a row for each run of each setting."""

    def size(item: tuple[int, Truth]) -> tuple[int, int]:
        return -item[1].n, item[1].rows * (item[1].n > truths.MOST_LISTED)

    # Settings of one size share their programs. A fresh process then gives their memory back.
    batches = [list(own) for _, own in itertools.groupby(sorted(settings.items(), key=size), size)]
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(os.cpu_count(), context, max_tasks_per_child=1) as pool:
        outcomes = pool.map(_outcomes, itertools.repeat(stage), batches)
        table = pd.DataFrame(itertools.chain.from_iterable(outcomes))
    return table.set_index(["setting", "run"]).sort_index().astype(float)


def _outcomes(stage: Stage, settings: list[tuple[int, Truth]]) -> list[dict[str, float]]:
    jax.config.update("jax_compilation_cache_dir", str(RESULTS / "programs"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    outcomes = []
    for number, truth in settings:
        rng = np.random.default_rng([_SEED, number, 1 + stage.stream])
        for k, rows in zip(range(_runs(stage, truth)), truths.samples(rng, truth), strict=False):
            outcomes.append({"setting": number, "run": k} | stage.trial(truth, rows))
    return outcomes


def _runs(stage: Stage, truth: Truth) -> int:
    return stage.slow if truth.missing or truth.n >= truths.MOST_LISTED else stage.quick


def _selections(settings: dict[int, Truth], means: pd.DataFrame) -> Iterator[Row]:
    wrong = means["auto wrong"]
    work = f"wrong among `auto`'s selected, on average over {len(settings)} settings"
    yield Row(work, f"{wrong.mean():.1%}", f"≤ {LEVEL:.0%}", wrong.mean() <= LEVEL)
    wald = means["wald wrong"].mean()
    yield Row("the same for the Wald tests", f"{wald:.1%}", f"≤ {LEVEL:.0%}", wald <= LEVEL)
    worst = {number: settings[number] for number in wrong.nlargest(_WORST).index}
    again = measured(AGAIN, worst).groupby("setting")
    shares = again["auto wrong"].agg(["mean", "sem"]).assign(of=again["auto selected"].mean())
    for number, (share, error, selected) in shares.sort_values("mean")[::-1].iterrows():
        figures = f"{share:.1%} ± {error:.1%} of {selected:.1f} pairs"
        yield Row(str(worst[number]), figures, f"≤ {_MOST_WRONG:.0%}", share <= _MOST_WRONG)


def _bands(runs: pd.DataFrame) -> Iterator[Row]:
    totals = runs.sum()
    for edge in trials.BANDS:
        count = totals[f"pairs from {edge}"]
        claimed = totals[f"claimed from {edge}"] / count
        right = totals[f"right from {edge}"] / count
        figures = f"{right:.1%} of {count:,.0f} are right, where it says {claimed:.1%}"
        least = claimed - _BAND_TOLERANCE
        yield Row(f"`sign_confidence` from {edge}", figures, f"≥ {least:.1%}", right >= least)


def _power(settings: dict[int, Truth], runs: pd.DataFrame) -> Iterator[Row]:
    """Yield each family's right signs, summed over its settings, against the Wald tests'."""
    means = runs.groupby("setting").mean()
    for family, own in means.groupby(lambda number: settings[number].family):
        if family != "null":
            ratio = own["auto right"].sum() / own["wald right"].sum()
            least = _LEAST_POWER.get(family, 1)
            work = f"right signs against the Wald tests': {family}, {len(own)} settings"
            yield Row(work, f"{ratio:.2f}×", f"≥ {least}×", ratio >= least)


def _intervals(runs: pd.DataFrame) -> Iterator[Row]:
    totals = runs.groupby("setting").sum()
    for name, words in {"auto": "`auto`", "wald": "`ml` or `pseudo`"}.items():
        shares = totals[f"{name} covered"] / totals[f"{name} intervals"]
        chosen = totals[f"{name} selected and covered"].sum() / totals[f"{name} selected"].sum()
        figures = f"{shares.mean():.1%}; at worst {shares.min():.1%}; {chosen:.1%} of the selected"
        yield Row(f"95% intervals of {words} cover", figures, "≥ 93%", shares.mean() >= 0.93)


def _nulls(settings: dict[int, Truth]) -> Iterator[Row]:
    small = (own for own in settings.items() if own[1].n <= _NULL_VARIABLES and not own[1].missing)
    runs = measured(NULLS, dict(itertools.islice(small, _NULL_SETTINGS)))
    for name, (work, stated) in _NULL_RATES.items():
        rate, error, count = runs[name].agg(["mean", "sem", "count"])
        figures = f"{rate:.2%} ± {error:.2%}, in {count:.0f} runs"
        yield Row(work, figures, f"≤ {stated:.2%}", rate - 2 * error <= stated)
