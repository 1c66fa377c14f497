"""Tables from known truths, one for each study design. Nothing here uses the product."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

ROWS = 1000
SITES = 20
# The chance that a column of a time series keeps its value.
_STAYING = 0.9


class Study(NamedTuple):
    """A table, the options that name its design, and its true pairs and effects.

    `named` is what `ml` must be told, and `auto` finds by itself.
    """

    table: pd.DataFrame
    options: dict[str, Any]
    pairs: np.ndarray | float = 0.0
    effects: np.ndarray | None = None
    named: dict[str, Any] | None = None


Maker = Callable[[np.random.Generator], Study]


def frame(rows: np.ndarray, **more: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(np.asarray(rows, int)).add_prefix("x").assign(**more)


def drawn(rng: np.random.Generator, fields: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Return a row for each row of main effects, by listing all states."""
    states = np.array(list(itertools.product((0, 1), repeat=fields.shape[1])))
    first, second = np.triu_indices(fields.shape[1], 1)
    chances = softmax(fields @ states.T + states[:, first] * states[:, second] @ pairs, axis=1)
    return states[(chances.cumsum(axis=1) < rng.random((len(fields), 1))).sum(axis=1)]


def by_age(rng: np.random.Generator, strength: float = 0) -> Study:
    age = rng.uniform(20, 80, ROWS)
    pairs = rng.normal(0, strength, 6)
    rows = drawn(rng, np.tile((age[:, None] - 50) / 12, 4), pairs)
    return Study(frame(rows, age=age), {"covariates": "age"}, pairs, np.full(4, 1 / 12))


def by_site(rng: np.random.Generator, option: str, together: float = 0, even: bool = True) -> Study:
    shares = np.ones(SITES) if even else np.geomspace(1, 8, SITES)
    site = np.sort(rng.choice(SITES, ROWS, p=shares / shares.sum()))
    rates = rng.normal(size=(SITES, 8)) + together * rng.normal(size=(SITES, 1))
    rows = rng.random((ROWS, 8)) < expit(rates[site] / np.hypot(1, together))
    return Study(frame(rows, site=np.char.add("s", site.astype(str))), {option: "site"})


def sticky(rng: np.random.Generator, n: int, **options: Any) -> Study:
    switches = rng.random((ROWS, n)) > _STAYING
    rows = (switches.cumsum(axis=0) + rng.integers(2, size=n)) % 2
    own = 2 * np.log(_STAYING / (1 - _STAYING))
    return Study(frame(rows), options, 0.0, own * np.eye(n).ravel() if "lag" in options else None)


def echoing(rng: np.random.Generator, option: str) -> Study:
    """Return rows of a pairwise model, many of which repeat their site's first or the last row."""
    pairs = rng.normal(0, 0.5, 10)
    rows = drawn(rng, np.full((ROWS, 5), -0.3), pairs)
    places = np.arange(ROWS)
    site = places * SITES // ROWS
    if option == "time":
        kept = np.maximum.accumulate(places * (rng.random(ROWS) < 0.4))
        return Study(frame(rows[kept]), {"time": True}, pairs)
    kept = np.where(rng.random(ROWS) < 0.3, site * (ROWS // SITES), places)
    return Study(frame(rows[kept], site=site), {"cluster": "site"}, pairs)


def selected(rng: np.random.Generator, coupling: float) -> Study:
    pairs = np.full(15, coupling)
    rows = drawn(rng, np.full((20 * ROWS, 6), -1 - 2 * coupling), pairs)
    return Study(frame(rows[rows.sum(axis=1) >= 2][:ROWS]), {"sum_at_least": 2}, pairs)


def groups(rng: np.random.Generator, count: int, rows: int) -> pd.DataFrame:
    """Return groups with equal couplings, and base rates of their own."""
    group = np.arange(count).repeat(rows)
    fields = rng.normal(-0.3, 0.4, (count, 5))[group]
    return frame(drawn(rng, fields, rng.normal(0, 0.5, 10)), group=group)


def far_apart(rng: np.random.Generator, rows: int) -> pd.DataFrame:
    """Return two groups with equal couplings, one of which is seldom on."""
    pairs = np.random.default_rng(rows).normal(0.5, 0.5, 10)
    group = np.arange(2).repeat(rows)
    return frame(drawn(rng, np.tile(1.2 * group[:, None] - 2, 5), pairs), group=group)


def twice(rng: np.random.Generator, people: int, change: float = 0) -> pd.DataFrame:
    """Return people measured twice, most of whom keep their row wherever the two laws allow."""
    pairs = rng.normal(0, 0.5, 10)
    fields = rng.normal(-0.3, 0.4, 5)
    states = np.array(list(itertools.product((0, 1), repeat=5)))
    first, second = np.triu_indices(5, 1)
    energies = states @ fields + states[:, first] * states[:, second] @ pairs
    later = energies + states @ rng.normal(0, 0.2, 5) + change * states[:, 0] * states[:, 1]
    before, after = softmax(energies), softmax(later)
    staying = 0.7 * np.minimum(before, after)
    old = rng.choice(len(states), people, p=before)
    fresh = rng.choice(len(states), people, p=(after - staying) / (1 - staying.sum()))
    new = np.where(rng.random(people) < (staying / before)[old], old, fresh)
    rows = states[np.append(old, new)]
    return frame(rows, group=np.arange(2).repeat(people), id=np.tile(np.arange(people), 2))


def sites_in_groups(rng: np.random.Generator, across: bool) -> pd.DataFrame:
    """Return 20 sites that each lie in one group, or `across` both."""
    table = echoing(rng, "cluster").table
    return table.assign(group=rng.integers(2, size=ROWS) if across else table["site"] % 2)
