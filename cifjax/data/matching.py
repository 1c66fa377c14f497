"""Checks on a later table for a model: what its spare columns may mean."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from cifjax.data.columns import Column
from cifjax.data.dataset import Conventions, number_patterns
from cifjax.notes import Note

if TYPE_CHECKING:
    import pandas as pd


def require_same_width(
    width: int, spare: list[str], conventions: Conventions, notes: list[str]
) -> None:
    """Raise `ValueError` if a table without names has `spare` columns that the first had not."""
    if not spare or width == conventions.width:
        return
    if conventions.width is not None:
        raise ValueError(Note("other-width", columns=width, expected=conventions.width))
    notes.append(Note("by-position", names=spare))


def unused_counts(spare: "pd.DataFrame", bits: np.ndarray) -> Iterator[str]:
    """Yield a note if a `spare` column seems to hold counts."""
    # Most of the patterns, each on one row, with a number beside it, are a table of counts.
    if spare.empty or not len(bits) <= 2 ** bits.shape[1] <= 2 * len(bits):
        return
    if number_patterns(bits).max() + 1 == len(bits):
        for name, series in spare.items():
            column = Column.of(str(name), series)
            if name and column.is_numeric and all(float(v) % 1 == 0 for v in column.values):
                yield Note("perhaps-counts", name=name)
                return
