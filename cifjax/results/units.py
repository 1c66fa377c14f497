"""What each hidden unit stands for."""

from typing import NamedTuple

import numpy as np

from cifjax.data import MISSING, Coding, Dataset
from cifjax.inference import Engine
from cifjax.models import RestrictedBoltzmannMachine
from cifjax.notes.text import printable, shortened
from cifjax.objectives import Observations
from cifjax.objectives.observations import at_even_steps

# A unit's variables are those that move it the most, up to this share of its log-odds' variance.
_EXPLAINED = 0.8
# With more of them, a unit is not readable, and only its first few are named.
_READABLE = 6
_NAMED = 3
# A unit whose probability hardly depends on the row, by this share of its variance, is unused.
_LEAST_USE = 1e-3
# About so many patterns describe the units.
_PATTERNS = 10_000
# A row's gaps are filled so many times, for its units' mean probabilities.
_FILLINGS = 64


class Unit(NamedTuple):
    """The `share` of the rows in which a unit is on, and the `columns` that move it, if any."""

    share: float
    columns: tuple[int, ...]


def units_of(machine: RestrictedBoltzmannMachine, data: Dataset) -> tuple[Unit, ...]:
    """Return each unit as the data show it. A missing cell counts as its variable's usual value."""
    means = data.means()
    rows = data.patterns[at_even_steps(data.shares, _PATTERNS)]
    chances = np.asarray(machine.hidden(np.where(rows == MISSING, means.round(), rows)))
    shares = chances.mean(axis=0)
    used = chances.var(axis=0) > _LEAST_USE * shares * (1 - shares)
    parts = np.asarray(machine.weights).T ** 2 * means * (1 - means)
    units = []
    for share, is_used, part in zip(shares.tolist(), used, parts, strict=True):
        order = np.argsort(-part, kind="stable")
        count = np.searchsorted(part[order].cumsum(), _EXPLAINED * part.sum()) + 1
        units.append(Unit(share, tuple(order[: count * is_used].tolist())))
    return tuple(units)


def is_readable(unit: Unit) -> bool:
    """Return whether a few variables account for a unit."""
    return 0 < len(unit.columns) <= _READABLE


def meaning(unit: Unit, weights: np.ndarray, coding: Coding) -> str:
    """Return the values that turn a unit on, the strongest first."""
    if not unit.columns:
        return "unused"
    names = list(shortened(coding.variables).values())
    settings = []
    for column in unit.columns[: _READABLE if is_readable(unit) else _NAMED]:
        on = int(weights[column] > 0)
        levels = coding.levels[column]
        settings.append(f"{names[column]} = {levels[on] or f'not {levels[1 - on]}'}")
    more = "" if is_readable(unit) else f", and {len(unit.columns) - _NAMED:,} more"
    return printable(", ".join(settings) + more)


def chances_of(
    engine: Engine, machine: RestrictedBoltzmannMachine, data: Observations
) -> np.ndarray:
    """Return each row's probability of each unit. With gaps, it is a mean over fillings."""
    chances = np.array(machine.hidden(np.asarray(data.rows, float)))
    if len(places := np.flatnonzero(data.incomplete)):
        filled = engine.draw(data, places.repeat(_FILLINGS), 0).rows
        chances[places] = np.reshape(machine.hidden(filled), (len(places), _FILLINGS, -1)).mean(
            axis=1
        )
    return chances
