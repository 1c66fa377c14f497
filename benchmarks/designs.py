"""Study designs, by simulation from known truths: false pairs, coverage, levels and speed."""

import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.io import loadmat

import cifjax as cj
from benchmarks import studies
from benchmarks.measure import Row, duration, published
from benchmarks.studies import Maker

_METHODS: dict[str, dict[str, Any]] = {
    "auto": {},
    "approximate auto": {"engine": "approximate", "refine": False},
    "ml": {"method": "ml"},
    "pseudo": {"method": "pseudo"},
}
_NULLS: dict[str, Maker] = {
    "4 items that depend on age, `covariates`": studies.by_age,
    "20 sites with their own rates, `cluster`": lambda rng: studies.by_site(rng, "cluster"),
    "the same, in sizes from 1 to 8": lambda rng: studies.by_site(rng, "cluster", even=False),
    "20 sites whose rates rise together, `covariates`": lambda rng: studies.by_site(
        rng, "covariates", 1
    ),
    "16 sticky columns, `time`": lambda rng: studies.sticky(rng, 16, time=True),
    "6 sticky columns, by default": lambda rng: studies.sticky(rng, 6),
    "8 sticky columns, `lag`": lambda rng: studies.sticky(rng, 8, lag=1),
    "6 items with a sum of 2 or more, `sum_at_least`": lambda rng: studies.selected(rng, 0),
}
_TRUTHS: dict[str, Maker] = {
    "`covariates`": lambda rng: studies.by_age(rng, 0.5),
    "`cluster`, 20 sites with their own rates": lambda rng: studies.by_site(rng, "cluster"),
    "`cluster`, 20 sites that echo a row": lambda rng: studies.echoing(rng, "cluster"),
    "`time`, sticky columns": lambda rng: studies.sticky(rng, 8, time=True),
    "`time`, rows that repeat": lambda rng: studies.echoing(rng, "time"),
    "`lag`": lambda rng: studies.sticky(rng, 4, lag=1),
    "`sum_at_least`": lambda rng: studies.selected(rng, 0.5),
}
_COMPARISONS: dict[str, tuple[Callable[[np.random.Generator], pd.DataFrame], dict[str, str]]] = {
    "two groups of 60 rows": (lambda rng: studies.far_apart(rng, 60), {}),
    "three groups of 150": (lambda rng: studies.groups(rng, 3, 150), {}),
    "three groups of 1,000": (lambda rng: studies.groups(rng, 3, 1000), {}),
    "60 people twice": (lambda rng: studies.twice(rng, 60), {"paired": "id"}),
    "400 people twice": (lambda rng: studies.twice(rng, 400), {"paired": "id"}),
    "10 sites in each group": (
        lambda rng: studies.sites_in_groups(rng, False),
        {"cluster": "site"},
    ),
    "20 sites across both": (lambda rng: studies.sites_in_groups(rng, True), {"cluster": "site"}),
}
_FITS = 200
_TESTS = 600
# Over the usual number of runs, this one is too near a bound to tell.
_MORE_TESTS = {"three groups of 1,000": 2000}
_LEVEL = 0.05


def run() -> Iterator[Row]:
    yield from map(false_pairs, _NULLS)
    yield from map(coverage, _TRUTHS)
    yield from map(level, _COMPARISONS)
    yield power()
    yield sum_terms()
    yield from speed()


def _seeded(count: int) -> Iterator[np.random.Generator]:
    return map(np.random.default_rng, range(count))


def _fit(study: studies.Study, **options: Any) -> cj.Fit:
    if options.get("method") == "pseudo" or "engine" in options:
        # Weights that all but agree keep rows apart, so that all samples share a compiled program.
        options["weights"] = 1 + 1e-12 * np.arange(len(study.table))
    return cj.fit(study.table, **study.options, **options)


def false_pairs(name: str, runs: int = _FITS) -> Row:
    shares = {}
    for method, options in _METHODS.items():
        if "sum_at_least" not in name or method in ("auto", "ml"):
            fits = (_fit(_NULLS[name](rng), **options) for rng in _seeded(runs))
            shares[method] = np.mean([fit.selected.any() for fit in fits])
    measured = ", ".join(f"{method} {share:.1%}" for method, share in shares.items())
    return Row(f"any pair selected: {name}", measured, "≤ 10%", max(shares.values()) <= 0.1)


def coverage(name: str, runs: int = _FITS) -> Row:
    covered: dict[str, list[np.ndarray]] = {"pairs": [], "effects": []}
    for study in map(_TRUTHS[name], _seeded(runs)):
        fit = _fit(study, method="ml")
        tables = (fit.to_frame("odds").query("order == 2"), fit.covariates("odds"))
        for own, table, truth in zip(covered.values(), tables, study[2:4], strict=True):
            if truth is not None:
                own.append(
                    ((table["low"] <= np.exp(truth)) & (np.exp(truth) <= table["high"])).to_numpy()
                )
    shares = {kind: np.mean(own) for kind, own in covered.items() if own}
    measured = ", ".join(f"{kind} {share:.1%}" for kind, share in shares.items())
    met = all(0.92 <= share <= 0.97 for share in shares.values())
    return Row(f"95% intervals of `ml` cover: {name}", measured, "92–97%", met)


def _rejected(tables: Iterator[pd.DataFrame], **options: Any) -> np.ndarray:
    results = (cj.compare(table, "group", seed=k, **options) for k, table in enumerate(tables))
    return np.mean([[own.p_value <= _LEVEL, own.chi2_p_value <= _LEVEL] for own in results], axis=0)


def level(name: str) -> Row:
    runs = _MORE_TESTS.get(name, _TESTS)
    make, options = _COMPARISONS[name]
    own, plain = _rejected(map(make, _seeded(runs)), **options)
    measured = f"{own:.1%}; plain χ² {plain:.1%}"
    return Row(f"`compare` rejects a true null: {name}", measured, "3–7%", 0.03 <= own <= 0.07)


def power() -> Row:
    make = functools.partial(studies.twice, people=400, change=0.8)
    own, plain = _rejected(map(make, _seeded(_FITS)), paired="id")
    work = "`compare` finds a pair that changes by 0.8: 400 people twice"
    return Row(work, f"{own:.1%}; as strangers {plain:.1%}", "", None)


def sum_terms() -> Row:
    rows = loadmat(published("users/retina_50.mat"))["data"]
    rows = rows if len(rows) > rows.shape[1] else rows.T
    held = np.arange(len(rows)) // 1000 % 5 == 4
    pairs, summed = (
        cj.fit(rows[~held], time=False, sum_terms=free, test=rows[held]).test_log_likelihood
        for free in (False, True)
    )
    measured = f"{summed.value:.3f}; pairs alone {pairs.value:.3f}; each ± {pairs.stderr:.3f}"
    work = "the retina with `sum_terms`: held-out nats a row"
    return Row(work, measured, "a gain", summed.value > pairs.value)


def speed() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    age = rng.normal(size=5000)
    common = rng.normal(size=(5000, 1))
    rows = rng.logistic(size=(5000, 20)) < common + age[:, None] * rng.normal(size=20) - 0.5
    for method in ("auto", "ml"):
        start = time.perf_counter()
        fit = cj.fit(studies.frame(rows, age=age), method, covariates="age")
        fit.summary()
        seconds = time.perf_counter() - start
        work = f"`{method}` on 20 variables, 5,000 rows and a continuous covariate"
        measured = f"{duration(seconds)}, {fit.engine}, {fit.status}"
        yield Row(work, measured, "≤ 60 s", seconds <= 60 and fit.status == "converged")
