"""Rows that are dependent or selected, in settings that are drawn at random, by default options.

A setting fixes its sizes and its truth, and then gives any number of tables.
"""

import functools
import multiprocessing
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
from scipy import stats

import cifjax as cj
from benchmarks.measure import Row
from benchmarks.studies import Maker, Study, drawn, frame
from benchmarks.trials import LEVEL

# No method was developed on the settings of this seed.
_SEED = 20270104
_SETTINGS = 4
_RUNS = 20
# Over the usual number of runs, this one is too near its bound to tell.
_MORE_RUNS = {"halves of diaries": 60}
_FORGOTTEN_DAYS = 15
_CORRECTIONS = {"taken-as-series", "taken-as-selected"}


def _pairs(rng: np.random.Generator, n: int, null: bool) -> np.ndarray:
    count = n * (n - 1) // 2
    return rng.normal(0.2, 0.5, count) * (rng.random(count) < 0.5) * (not null)


def _fields(rng: np.random.Generator, n: int, pairs: np.ndarray, low: float = -1) -> np.ndarray:
    return rng.normal(rng.uniform(low, 0), 0.5, n) - pairs.sum() / n


def recording(rng: np.random.Generator, null: bool) -> Maker:
    """Rows that repeat the last one. Half of those with no pair have a column that steps once."""
    n, rows = rng.choice([4, 6, 8]), rng.choice([1000, 3000])
    staying = rng.uniform(0.5, 0.97 if null else 0.9)
    pairs = _pairs(rng, n, null)
    fields = np.tile(_fields(rng, n, pairs), (rows, 1))
    stepped = null and rng.random() < 0.5

    def make(rng: np.random.Generator) -> Study:
        fresh = rng.random((rows, n if null else 1)) > staying
        kept = np.maximum.accumulate(np.arange(rows)[:, None] * fresh)
        cells = drawn(rng, fields, pairs)[kept, np.arange(n)]
        if stepped:
            cells[:, 0] = np.arange(rows) > rows / 2
        return Study(frame(cells), {}, pairs)

    return make


def enrolled(rng: np.random.Generator, null: bool) -> Maker:
    """Rows that reach a sum which a third or more of the population lacks, and a few stray ones."""
    n, rows, strays = rng.choice([5, 6, 8]), rng.choice([300, 1000, 4000]), rng.integers(3)
    pairs = _pairs(rng, n, null)
    fields = np.tile(_fields(rng, n, pairs, -1.5), (8 * rows, 1))
    least = 1 + int(np.quantile(drawn(rng, fields, pairs).sum(axis=1), rng.uniform(0.33, 0.5)))

    def make(rng: np.random.Generator) -> Study:
        cells = drawn(rng, fields, pairs)
        low = cells.sum(axis=1) < least
        kept = rng.permutation(np.vstack([cells[~low][:rows], cells[low][:strays]]))
        return Study(frame(kept), {}, pairs, named={"sum_at_least": least})

    return make


def _people(
    rng: np.random.Generator, pairs: np.ndarray, lags: np.ndarray, count: int, days: int
) -> Callable[[np.random.Generator], pd.DataFrame]:
    n = len(lags)
    usual = _fields(rng, n, pairs) - lags.sum(axis=1) / 2
    apart, together, gaps = rng.uniform(0.3, 1), rng.uniform(0.3, 1), rng.choice([0, 0, 0.1])

    def make(rng: np.random.Generator) -> pd.DataFrame:
        rates = rng.normal(usual, apart, (count, n)) + rng.normal(0, together, (count, 1))
        rows = [np.zeros((count, n))]
        for _ in range(_FORGOTTEN_DAYS + days):
            rows.append(drawn(rng, rates + rows[-1] @ lags.T, pairs))
        table = frame(np.stack(rows[-days:], axis=1).reshape(-1, n))
        table = table.mask(rng.random(table.shape) < gaps * (days < 100))
        return table.assign(person=np.arange(count).repeat(days))

    return make


def diaries(rng: np.random.Generator, null: bool) -> Maker:
    """People with correlated base rates of their own, over 5 to 50 days."""
    n, days = rng.choice([4, 6]), rng.choice([5, 8, 14, 25, 50])
    pairs = _pairs(rng, n, null)
    lags = rng.normal(0, 0.5, (n, n)) * (rng.random((n, n)) < 0.2)
    np.fill_diagonal(lags, rng.choice([0, 0.6, 1.2]))
    people = _people(rng, pairs, lags, rng.choice([1200, 3000]) // days, days)
    options = {"cluster": "person", "covariates": "person", "lag": 1}
    return lambda rng: Study(people(rng), options, pairs, lags.ravel())


def series(rng: np.random.Generator, null: bool) -> Maker:
    """Several series with correlated base rates. They are sticky if there is no pair."""
    n = rng.choice([4, 6])
    count, days = [(3, 600), (6, 300), (25, 100), (300, 12)][rng.integers(4)]
    pairs = _pairs(rng, n, null)
    people = _people(rng, pairs, null * rng.uniform(0, 3) * np.eye(n), count, days)
    return lambda rng: Study(people(rng), {"cluster": "person", "time": True}, pairs)


def independent(rng: np.random.Generator, null: bool) -> Maker:
    """Independent and unselected rows, from rare ones to common ones."""
    n, rows = rng.choice([4, 6, 8]), rng.choice([100, 300, 1000, 5000])
    pairs = _pairs(rng, n, null) * rng.choice([-1, 1])
    fields = np.tile(_fields(rng, n, pairs) + rng.uniform(-1, 2.5), (rows, 1))
    return lambda rng: Study(frame(drawn(rng, fields, pairs)), {}, pairs)


def _groups(count: int, rows: int, rng: np.random.Generator, null: bool) -> Maker:
    n = rng.choice([3, 4, 5])
    pairs = _pairs(rng, n, null)
    fields = rng.normal(_fields(rng, n, pairs, -3 if rows > 1000 else -1), 0.5, (count, n))
    group = np.arange(count).repeat(rows)
    return lambda rng: Study(frame(drawn(rng, fields[group], pairs), group=group), {})


def _halves(design: Callable[..., Maker], rng: np.random.Generator, null: bool) -> Maker:
    whole = design(rng, null)

    def make(rng: np.random.Generator) -> Study:
        table, options, *_ = whole(rng)
        places = table["person"] if "person" in table else pd.Series(table.index)
        return Study(table.assign(group=places > places.median()), options)

    return make


def _trial(rng: np.random.Generator, null: bool) -> Maker:
    n, people = 6, rng.choice([200, 500, 1500])
    pairs = np.full(15, 0.4 * (not null))
    fields = np.tile(_fields(rng, n, pairs), (12 * people, 1))

    def make(rng: np.random.Generator) -> Study:
        before = drawn(rng, fields, pairs)
        cells = [before[before.sum(axis=1) >= 3][:people], drawn(rng, fields[:people], pairs)]
        waves = (frame(own, group=k, id=np.arange(len(own))) for k, own in enumerate(cells))
        return Study(pd.concat(waves), {"paired": "id"})

    return make


FITTED = {"recordings": recording, "enrolled": enrolled, "diaries": diaries, "series": series}
COMPARED = {
    **{
        f"{count} groups of {rows:,}": functools.partial(_groups, count, rows)
        for count, rows in [(2, 20_000), (3, 120), (12, 30), (60, 7)]
    },
    **{
        f"halves of {name}": functools.partial(_halves, FITTED[name])
        for name in ("recordings", "diaries", "series")
    },
    "a trial that enrolled by the sum": _trial,
}
_DESIGNS = FITTED | COMPARED | {"independent": independent}


def _outcome(name: str, study: Study, seed: int) -> dict[str, float]:
    if name in COMPARED:
        p_value = cj.compare(study.table, "group", seed=seed, **study.options).p_value
        return {"rejects": p_value <= LEVEL}
    auto = cj.fit(study.table, **study.options)
    outcome = {"acts": bool(_CORRECTIONS & {note.kind for note in auto.notes})}
    if name not in FITTED:
        return outcome
    ml = cj.fit(study.table, "ml", **study.options, **study.named or {})
    for method, fit in {"auto": auto, "ml": ml}.items():
        pairs = fit.terms.sizes == 2
        reach = stats.t.ppf(1 - LEVEL / 2, fit.stderr_df) * fit.stderr[pairs]
        misses = abs(fit.estimate[pairs] - study.pairs)
        outcome[f"{method} covers"] = np.mean((misses <= reach)[np.isfinite(reach)])
        if study.effects is not None:
            n = len(fit.variables)
            errors = fit.effects.values[:, -n:] - study.effects.reshape(n, n)
            outcome[f"{method} bias"] = errors.diagonal().mean()
    return outcome | ({} if np.any(study.pairs) else {"selects": auto.selected.any()})


def _outcomes(name: str, number: int, runs: int) -> pd.DataFrame:
    rng = np.random.default_rng([_SEED, list(_DESIGNS).index(name), number])
    make = _DESIGNS[name](rng, number % 2 == 0)
    table = pd.DataFrame([_outcome(name, make(rng), run) for run in range(runs)]).astype(float)
    return table.assign(design=name, setting=number)


def measured(settings: dict[str, int], runs: int = _RUNS) -> pd.DataFrame:
    """Return a row for each run of so many settings of each design. Half have no pair."""
    work = [
        (name, number, _MORE_RUNS.get(name, runs))
        for name, count in settings.items()
        for number in range(count)
    ]
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(os.cpu_count(), context) as pool:
        return pd.concat(pool.map(_outcomes, *zip(*work, strict=True)))


def run() -> Iterator[Row]:
    settings = dict.fromkeys(COMPARED, _SETTINGS) | dict.fromkeys(FITTED, 3 * _SETTINGS)
    yield from rows_of(measured(settings | {"independent": 15 * _SETTINGS}))


def rows_of(runs: pd.DataFrame) -> Iterator[Row]:
    bounds = {
        "selects": ("`auto` selects any pair where there is none", 0, 0.07),
        "auto covers": ("95% intervals of `auto` cover", 0.92, 1),
        "ml covers": ("95% intervals of `ml` cover", 0.92, 0.98),
        "rejects": ("`compare` rejects a true null", 0, 0.075),
    }
    for column, (work, low, high) in bounds.items():
        for name, own in runs.groupby("design", sort=False)[column] if column in runs else ():
            if count := own.count():
                figures = f"{own.mean():.1%}, in {count} runs"
                met = low <= own.mean() <= high
                yield Row(f"{work}: {name}", figures, f"{low:.0%} to {high:.1%}", met)
    for method in ("auto", "ml") if "ml bias" in runs else ():
        biases = runs.groupby(["design", "setting"])[f"{method} bias"].mean().dropna()
        worst = biases.iloc[biases.abs().argmax()]
        figures = f"{biases.mean():+.3f}; in the worst setting {worst:+.3f}"
        yield Row(f"bias of own lags in diaries, by `{method}`", figures, "< 0.1", abs(worst) < 0.1)
    if len(acts := runs.query("design == 'independent'").get("acts", ())):
        figures = f"{acts.mean():.1%}, in {len(acts):,} runs"
        yield Row("a correction acts on independent rows", figures, "≤ 2%", acts.mean() <= 0.02)
