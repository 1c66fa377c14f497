"""Tick boxes: columns in which an empty cell means no."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from cifjax.data import labels
from cifjax.data.columns import Column
from cifjax.data.dataset import MISSING, Labels

if TYPE_CHECKING:
    import pandas as pd


def tick_boxes(columns: list[Column], table: "pd.DataFrame") -> list[str]:
    """Return the names of the columns that hold a tick, empty cells, and no other value."""
    ticked = (
        column for column in columns if len(column.values) == 1 and labels.is_tick(column.values[0])
    )
    return [column.name for column in ticked if _empty(table[column.name]).any()]


def fill_noes(bits: np.ndarray, cells: Mapping[int, "pd.Series"], levels: Sequence[Labels]) -> None:
    """Put no in the bits of the empty `cells`, which are those of some variables by place.

    A row with no answer at all is all no only if every variable is a box.
    """
    answered = len(cells) == len(levels) or (bits != MISSING).any(axis=1)
    for place, cell in cells.items():
        empty = _empty(cell)
        # A table in memory may have no other way to hold an empty cell than as a null.
        empty = empty if empty.any() else cell.isna().to_numpy()
        # The user may have asked for the tick to be 0.
        bits[answered & empty, place] = labels.is_tick(labels.key(levels[place][0]))


def _empty(cells: "pd.Series") -> np.ndarray:
    codes, values = cells.array.factorize()
    return np.array([*(not str(value).strip() for value in values), False])[codes]
