"""How much each row counts: its frequency, its weight, and whether it is left out."""

import math
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from cifjax._kernel import ArrayLike
from cifjax.data.columns import Column
from cifjax.data.dataset import MISSING
from cifjax.notes import Note
from cifjax.notes.text import quoted

if TYPE_CHECKING:
    import pandas as pd

# A column's name, or a number for each row.
Amounts: TypeAlias = "str | ArrayLike | pd.Series | None"

ROLES = ("counts", "weights")
# Sums of counts are exact in float64 up to here.
_MOST_OBSERVATIONS = 2**53


def from_array(role: str, given: "ArrayLike | pd.Series", index: "pd.Index") -> Column:
    """Return the counts or weights that were given apart from the table."""
    import pandas as pd

    if np.shape(given) != (len(index),):
        raise ValueError(
            f"{role} needs one entry for each of the {len(index)} rows, but has shape "
            f"{np.shape(given)}."
        )
    if (
        isinstance(given, pd.Series)
        and not given.index.equals(index)
        and given.index.isin(index).all()
    ):
        given = given.reindex(index)
    return Column.of(role, pd.Series(np.asarray(given), index))


def checked(role: str, column: Column | None, needed: np.ndarray | bool) -> np.ndarray | None:
    """Return a column of counts or weights. A row with no data needs none."""
    if column is None:
        return None
    if role == "counts":
        column.require_plain(".,")
    if not column.is_numeric:
        odd = next(i for i, v in enumerate(column.values) if isinstance(v, str) or math.isinf(v))
        raise ValueError(
            f"column {quoted(column.name)} needs numbers, but has {column.found(odd)}."
        )
    amounts = column.measurements()
    valid = amounts >= 0
    if (bad := needed & ~valid).any():
        found = column.found(int(column.codes[bad.argmax()]), bad)
        raise ValueError(f"{role} are numbers from 0, but {quoted(column.name)} has {found}.")
    return np.where(valid, amounts, 0)


def gaps_of(rows: np.ndarray) -> np.ndarray:
    """Return each row's number of missing cells."""
    gaps = np.zeros(len(rows), np.int32)
    for column in rows.T:
        gaps += column == MISSING
    return gaps


def used(
    counts: np.ndarray,
    weights: np.ndarray | None,
    gaps: np.ndarray,
    n: int,
    most: float,
    notes: list[str],
) -> np.ndarray:
    """Return the counts with 0 for each row that is left out, and say in `notes` which are."""
    reasons = {
        "empty-rows": gaps == n,
        "weightless-rows": np.zeros(len(gaps), bool) if weights is None else weights == 0,
        "dropped-rows" if most == 0 else "emptiest-rows": gaps > most,
    }
    for kind, out in reasons.items():
        if total := math.ceil(counts[out].sum()):
            limit = {"most": most} if kind == "emptiest-rows" else {}
            notes.append(Note(kind, rows=total, **limit))
            counts = np.where(out, 0, counts)
    if not counts.any():
        raise ValueError(Note("lines", lines=["no row of data is left.", *notes[-1:]]))
    if counts.sum() > _MOST_OBSERVATIONS:
        raise ValueError(f"the counts must sum to at most 2^53, not {counts.sum():g}.")
    if total := math.ceil(counts[gaps > 0].sum()):
        notes.append(Note("missing-cells", rows=total, cells=math.ceil(counts @ gaps)))
    return counts
