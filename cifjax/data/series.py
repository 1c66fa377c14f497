"""Clusters that have base rates of their own: when they do, and when they are too short to tell."""

from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias

import numpy as np

from cifjax import limits
from cifjax._kernel import TooLargeError
from cifjax.data.columns import Column
from cifjax.data.covariates import levels_of, places_among
from cifjax.data.design_options import Setting
from cifjax.data.study import Covariate
from cifjax.notes import Note

# What a verb can make of series: nothing, a covariate with an effect for each, or short ones too.
Rates: TypeAlias = Literal["pooled", "effects", "any"]

# Fitted base rates bias a lag by about 4/T in P series of T rows, which is 2√(P/T) of its error.
# That is harmless from so many rows a series, for each series that there is.
_ROWS_A_SERIES = 20
# They bias a pair by about 1/T of itself, which is harmless from so many rows.
_ROWS_A_CLUSTER = 10
# With fewer, errors by whole series tell too little: where a lag needs those, and otherwise.
_LEAST_LAGGED_SERIES = 4
_LEAST_SERIES = 10


def with_own_rates(
    settings: dict[str, Setting],
    columns: Mapping[str, Column],
    shape: tuple[float, int],
    rates: Rates,
    notes: list[str],
) -> tuple[dict[str, Setting], Covariate | None]:
    """Return the settings, and the covariate of any short series, for rows of this `shape`.

    Several time series always have base rates of their own.
    """
    name = settings.get("cluster")
    if not isinstance(name, str) or len((cluster := columns[name].told_apart()).values) < 2:
        return settings, None
    given = settings.get("covariates")
    names = given if isinstance(given, list) else []
    if name not in names and (rates == "pooled" or "time" not in settings):
        if "time" in settings or "lag" in settings:
            notes.append(Note("pooled-series", name=name))
        return settings, None
    if rates == "effects" and (count := len(cluster.values)) > limits.LEVELS:
        raise TooLargeError(Note("many-series", name=name, series=count, most=limits.LEVELS))
    short = rates == "any" and _are_short(len(cluster.values), *shape, settings)
    if not short and "time" not in settings:
        return settings, None
    others = [other for other in names if other != name]
    if fixed := [other for other in others if _is_fixed_by(cluster, columns[other])]:
        notes.append(Note("series-covariates", names=fixed, name=name))
    kept = [
        other
        for other in (others if short else dict.fromkeys([*names, name]))
        if other not in fixed
    ]
    series = Covariate(name, levels_of(cluster), short=True) if short else None
    return settings | {"covariates": kept}, series


def numbered(levels: Sequence[str], column: Column) -> np.ndarray:
    """Return each row's place among the levels, or −1. New labels have the numbers after those."""
    column = column.told_apart()
    places = places_among(levels, column.cells)
    numbers = [len(levels) + k if place is None else place for k, place in enumerate(places)]
    return np.array([*numbers, -1])[column.codes]


def times_in(series: np.ndarray) -> np.ndarray:
    """Return each row's place in its series."""
    order = series.argsort(kind="stable")
    return order.argsort() - np.searchsorted(series[order], series)


def _are_short(count: int, rows: float, n: int, settings: Mapping[str, Setting]) -> bool:
    length = rows / count
    if count > limits.LEVELS:
        return True
    if "lag" in settings:
        return count >= _LEAST_LAGGED_SERIES and length < _ROWS_A_SERIES * count
    enough = _ROWS_A_SERIES * count if "time" in settings else _ROWS_A_CLUSTER
    return count >= _LEAST_SERIES and length < enough and n * (n + 1) // 2 <= limits.HIGHER_TERMS


def _is_fixed_by(cluster: Column, column: Column) -> bool:
    known = (cluster.codes >= 0) & (column.codes >= 0)
    kinds = np.unique([cluster.codes[known], column.codes[known]], axis=1)
    return len(np.unique(kinds[0])) == kinds.shape[1]
