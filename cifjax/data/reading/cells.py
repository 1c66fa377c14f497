"""What every source is turned into: a table of cells, and what it knows of their meaning."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from cifjax import limits
from cifjax._kernel import TooLargeError
from cifjax.data import labels
from cifjax.data.labels import Key
from cifjax.notes import Note

if TYPE_CHECKING:
    import pandas as pd

# So many columns are read in a second, after which a refusal can say more.
_QUICK_COLUMNS = 1000
# Those of row names, counts and weights.
_OTHER_COLUMNS = 3


class Codebook(NamedTuple):
    """The cells that a source declares for a column, in its order, and each code's label.

    Where the cells are labels that stand for codes, `codes` has each row's. The source may say that
    its categories are `ordered`.
    """

    order: Sequence[object] = ()
    labels: Mapping[Key | None, Key | None] = {}
    codes: "pd.Series | None" = None
    ordered: bool = False


class Cells(NamedTuple):
    """A table, the `codebooks` of its columns by place, and whether the source `named` those.

    By name, some may have `descriptions`, and some be set `aside`: no variables unless asked for.
    """

    table: "pd.DataFrame"
    codebooks: Mapping[int, Codebook] = {}
    named: bool = True
    descriptions: Mapping[str, str] = {}
    aside: tuple[str, ...] = ()


class Limit(NamedTuple):
    """The `most` variables that are of use, when all columns but so many `dropped` are."""

    most: int
    dropped: int

    def require(self, row: Iterable[object]) -> None:
        """Raise `TooLargeError` if one row's cells show that a wide table has more."""
        filled = sum(labels.key(cell) is not None for cell in row)
        if filled > max(self.most, _QUICK_COLUMNS) + self.dropped + _OTHER_COLUMNS:
            raise TooLargeError(Note("too-many-to-read", columns=filled, most=self.most))


def require_width(width: int, transpose: bool) -> None:
    """Raise `ValueError` if a table has too many columns."""
    if transpose and width > limits.TRANSPOSED_COLUMNS:
        limit = f"the limit of {limits.TRANSPOSED_COLUMNS:,}"
        raise ValueError(f"its {width:,} columns are past {limit}. Save it as .npy")
    if not transpose and width > limits.COLUMNS:
        raise ValueError(Note("too-many-columns", columns=width, most=limits.COLUMNS))


def require_cells(cells: int) -> None:
    """Raise `TooLargeError` if a table has too many cells."""
    if cells > limits.CELLS:
        raise TooLargeError(f"it is past the limit of {limits.CELLS:,} cells")


def require_bytes(size: int) -> None:
    """Raise `TooLargeError` if a file, or what it unpacks to, is too large."""
    if size > limits.FILE_BYTES:
        raise TooLargeError(f"its content is past the limit of {limits.FILE_BYTES / 1e9:g} GB")


def transposed(table: "pd.DataFrame") -> "pd.DataFrame":
    """Return the table with its rows as columns."""
    require_width(len(table), transpose=False)
    return table.astype(object).T
