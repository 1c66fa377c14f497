"""The calibration of fits to ordinal and nominal variables, in settings drawn at random."""

import multiprocessing
import os
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd

import cifjax as cj
from benchmarks.measure import RESULTS, Row
from cifjax._interpreter import interpreting
from tests.levels.brute import Family

# No method was developed on the settings of this seed.
_SEED = 20270102
_SETTINGS = 18
_RUNS = 40
# The first settings have missing cells, which make a run ten times as slow.
_GAPPED = 2
_GAPPED_RUNS = 12
_MOST_STATES = 5000
_FEW_ROWS = 300


def setting(rng: np.random.Generator, mixed: bool) -> tuple[Family, np.ndarray]:
    """Return items of one scale or variables of any kind, and a θ in which half the pairs are 0."""
    scale = f"o{rng.integers(3, 8)}"
    kinds: list[str] = []
    while len(kinds) < 7 and np.prod([int(kind[1]) for kind in kinds]) * 7 <= _MOST_STATES:
        kinds.append(rng.choice(["b2", "o3", "o5", "n3", "n4"]) if mixed else scale)
    family = Family(" ".join(kinds))
    mains = sum(family.counts) - len(kinds)
    strength, positive = rng.uniform(0.3, 0.9), rng.choice([0.5, 0.8, 1])
    units = [1 if kind[0] == "n" else ((int(kind[1]) ** 2 - 1) / 3) ** 0.5 for kind in kinds]
    widths = [
        count - 1 if kind[0] == "n" else 1 for kind, count in zip(kinds, family.counts, strict=True)
    ]
    couplings = []
    for i, j in family.terms[len(kinds) :]:
        count = widths[i] * widths[j]
        signs = np.where(rng.random(count) < (positive if count == 1 else 0.5), 1, -1)
        sizes = strength * rng.uniform(0.4, 1.6, count) / units[i] / units[j]
        couplings += list(signs * sizes * (rng.random() < 0.5))
    theta = np.append(np.zeros(mains), couplings)
    # Thresholds under which each variable has margins of its own, some of them skewed.
    margins = [
        rng.dirichlet(np.full(count, 6)) * np.exp(-rng.random() * np.linspace(0, 2, count))
        for count in family.counts
    ]
    starts = np.cumsum([0, *family.counts]) - np.arange(len(kinds) + 1)
    for i, wanted in [*enumerate(margins)] * 30:
        ratios = np.log(wanted / np.bincount(family.states[:, i], family.probs(theta)))
        theta[starts[i] : starts[i + 1]] += ratios[1:] - ratios[0]
    return family, theta


# Missing cells give each run shapes of its own, which would all be compiled.
@interpreting()
def outcomes(number: int) -> list[dict[str, float]]:
    """Return the figures of each run of one setting."""
    rng = np.random.default_rng([_SEED, number])
    mixed = number % 2 == 1
    family, theta = setting(rng, mixed)
    rows, gaps = rng.choice([150, 300, 1000, 3000]), 0.1 * (number < _GAPPED)
    probs = family.probs(theta)
    ordinal = {
        name: range(1, int(kind[1]) + 1)
        for name, kind in zip(family.names, family.kinds, strict=True)
        if kind[0] == "o"
    }
    nominal = [
        name for name, kind in zip(family.names, family.kinds, strict=True) if kind[0] == "n"
    ]
    coding = cj.data.read(family.frame(family.states), level_order=ordinal, nominal=nominal).coding
    found = []
    for _ in range(_GAPPED_RUNS if gaps else _RUNS):
        table = family.frame(family.draw(theta, rows, rng), gaps, rng)
        data = cj.data.read(table, like=coding)
        fits = {method: cj.fit(data, method) for method in ("auto", "ml", "pseudo")}
        run = {"setting": number, "mixed": mixed, "rows": rows}
        for method, fit in fits.items():
            frame = fit.to_frame().assign(truth=theta).query("order == 2")
            covered = abs(frame["estimate"] - frame["truth"]) <= 1.96 * frame["stderr"]
            pairs = frame.groupby("variables", sort=False)
            chosen, present = pairs["selected"].first(), pairs["truth"].first() != 0
            agrees = (pairs["estimate"].first() * pairs["truth"].first() > 0) | (pairs.size() > 1)
            run[f"{method} covers"] = covered[frame["stderr"].notna()].mean()
            run[f"{method} wrong"] = (chosen & ~(present & agrees)).sum() / max(1, chosen.sum())
            run[f"{method} right"] = (chosen & present & agrees).sum()
            run[f"{method} converged"] = fit.status == "converged"
            run[f"{method} held out"] = probs @ np.log(family.probs(fit.model.theta))
        if not mixed:
            cut = (
                cj.fit(table, threshold="median", time=False, sum_at_least=0)
                .to_frame()
                .query("order == 2")
            )
            agrees = cut["estimate"] * theta[-len(cut) :] > 0
            run["cut right"] = (cut["selected"] & agrees).sum()
            run["cut wrong"] = (cut["selected"] & ~agrees).sum() / max(1, cut["selected"].sum())
        found.append(run)
    return found


def run() -> Iterator[Row]:
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(os.cpu_count(), context, max_tasks_per_child=1) as pool:
        runs = pd.DataFrame([run for own in pool.map(outcomes, range(_SETTINGS)) for run in own])
    runs.to_csv(RESULTS / "questionnaires.csv")
    for mixed, own in runs.groupby("mixed"):
        kind = "mixed kinds" if mixed else "ordinal items"
        means = own.groupby("setting").mean()
        covers = own["ml covers"].mean()
        others = (f"`{name}` {own[f'{name} covers'].mean():.1%}" for name in ("auto", "pseudo"))
        measured = f"{covers:.1%}; {', '.join(others)}"
        yield Row(
            f"{kind}: couplings that `ml` covers", measured, "93% to 97%", 0.93 <= covers <= 0.97
        )
        for method in ("auto", "ml"):
            wrong = means[f"{method} wrong"]
            measured = f"{wrong.mean():.1%}, and {wrong.max():.1%} in the worst setting"
            yield Row(f"{kind}: wrong pairs of `{method}`", measured, "≤ 5%", wrong.mean() <= 0.05)
    items = runs[~runs["mixed"]]
    gains = [
        own["auto right"].sum() / own["cut right"].sum() - 1
        for own in (items, items[items["rows"] <= _FEW_ROWS])
    ]
    measured = f"{gains[0]:.0%} more, and {gains[1]:.0%} up to {_FEW_ROWS} rows"
    measured += f"; {items['cut wrong'].mean():.1%} of the cut's are wrong"
    yield Row(
        "ordinal items: true pairs that `auto` finds, against a cut at the median",
        measured,
        "",
        None,
    )
    finite = runs[runs["ml converged"] & runs["pseudo converged"]]
    gains = [
        (finite[f"{method} held out"] - finite["pseudo held out"]).mean()
        for method in ("auto", "ml")
    ]
    measured = f"`auto` {gains[0]:+.4f}, `ml` {gains[1]:+.4f} nats a row"
    yield Row("levels: log-likelihood of new rows, less that of `pseudo`", measured, "", None)
