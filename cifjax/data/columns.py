"""One column's values, and their meaning as bits or as numbers."""

import dataclasses
import math
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

import numpy as np

from cifjax.data import labels
from cifjax.data.dataset import MISSING, Labels
from cifjax.data.labels import Key
from cifjax.data.reading.cells import Codebook
from cifjax.notes import Note
from cifjax.notes.text import listed, quoted

if TYPE_CHECKING:
    import pandas as pd

# How many of a column's values, and of a table's names, a message lists.
_SHOWN_VALUES = 5
_SHOWN_NAMES = 20
_NO_CODEBOOK = Codebook()


@dataclasses.dataclass(frozen=True, eq=False)
class Column:
    """A column's distinct values, a cell that spells each, and each row's position among them.

    A missing cell has the position −1. `spellings` are all the distinct cells, missing ones too. If
    the column `identifies` rows, a value is a cell's text.
    """

    name: str
    values: list[Key]
    cells: list[object]
    codes: np.ndarray
    places: "pd.Index"
    codebook: Codebook = _NO_CODEBOOK
    spellings: Sequence[object] = ()
    identifies: bool = False

    @classmethod
    def of(
        cls,
        name: str,
        series: "pd.Series",
        codebook: Codebook | None = None,
        *,
        identifies: bool = False,
    ) -> "Column":
        """Return a column, with all spellings of one value merged, unless it `identifies` rows."""
        try:
            codes, cells = series.array.factorize()
        except TypeError:
            raise ValueError(f"column {quoted(name)} holds lists or such, not values.") from None
        first: dict[Key, object] = {}
        keys = list(map(labels.identity if identifies else labels.key, cells := cells.tolist()))
        for value, cell in zip(keys, cells, strict=True):
            if value is not None:
                first.setdefault(value, cell)
        place = {value: i for i, value in enumerate(first)} | {None: -1}
        merged = np.array([place[v] for v in [*keys, None]], np.min_scalar_type(-1 - len(first)))
        origin = (series.index, codebook or _NO_CODEBOOK, cells, identifies)
        return cls(name, list(first), list(first.values()), merged[codes], *origin)

    def coded(self) -> "Column":
        """Return the column with its source's codes in place of their labels."""
        if (codes := self.codebook.codes) is None:
            return self
        return Column.of(self.name, codes.where(self.codes >= 0), identifies=self.identifies)

    def told_apart(self) -> "Column":
        """Return the column by its labels, unless some codes share one."""
        coded = self.coded()
        return coded if len(coded.values) > len(self.values) else self

    @property
    def is_declared(self) -> bool:
        """Whether its source declares categories: by its type, or by a label for each code."""
        book = self.codebook
        if book.codes is None:
            return bool(book.order)
        return all(value in book.labels for value in self.coded().values)

    def without(self, gaps: Collection[Key | None]) -> "Column":
        """Return the column with these values taken for missing cells."""
        kept = [i for i, cell in enumerate(self.cells) if labels.key(cell) not in gaps]
        places = np.full(len(self.values) + 1, -1, self.codes.dtype)
        places[kept] = np.arange(len(kept))
        values = [self.values[i] for i in kept]
        cells = [self.cells[i] for i in kept]
        return dataclasses.replace(self, values=values, cells=cells, codes=places[self.codes])

    @property
    def is_numeric(self) -> bool:
        """Whether every value is a finite number."""
        return all(isinstance(value, float) and math.isfinite(value) for value in self.values)

    def found(self, position: int, among: np.ndarray | bool = True) -> str:
        """Return a value, or −1 for a missing cell, and where it first occurs."""
        where = quoted(self.places[int(np.argmax((self.codes == position) & among))])[1:-1]
        unit = self.places.name if self.places.name in ("line", "column") else "row"
        what = "no value" if position < 0 else quoted(labels.clean(self.cells[position]))
        return f"{what} on {unit} {where}"

    def numbers(self) -> np.ndarray:
        """Return each row's number, NaN if it is missing."""
        for i, value in enumerate(self.values):
            if not isinstance(value, float) or not math.isfinite(value):
                given = [labels.label(self.cells[i])]
                raise ValueError(
                    Note("not-a-number", name=self.name, found=self.found(i), value=given)
                )
        return np.array([*self.values, np.nan])[self.codes]

    def require_plain(self, marks: str) -> None:
        """Raise `ValueError` if one of `marks` could mark either decimals or thousands."""
        for i, cell in enumerate(self.cells):
            if labels.is_ambiguous(cell) and str(cell).strip()[-4] in marks:
                raise ValueError(
                    f"column {quoted(self.name)} has {self.found(i)}, which may have a decimal "
                    "mark or a thousands separator. Write plain numbers, such as 1200 or 1.2."
                )

    def levels(self, values: Sequence[Key | None]) -> Labels:
        """Return how some values are shown."""
        cells = {labels.key(cell): cell for cell in self.codebook.order}
        cells |= zip(self.values, self.cells, strict=True)
        return tuple(None if v is None else labels.label(cells.get(v, v)) for v in values)

    def bits(self, levels: Labels, threshold: float | None) -> np.ndarray:
        """Return each row's level or `MISSING`. A new value may stand for an unknown level."""
        known: list[labels.Key | None] = [
            None if level is None else labels.key(level) for level in levels
        ]
        if threshold is not None:
            # An imputed cell holds a level, among the numbers.
            sides = {known[0]: threshold, known[1]: math.nextafter(threshold, math.inf)}
            values = [sides.get(value, value) for value in self.values]
            numbers = dataclasses.replace(self, values=values).measurements()
            return np.where(np.isnan(numbers), MISSING, numbers > threshold).astype(np.uint8)
        if set(known) == {0, 1} and set(self.values) <= {"false", "true"}:
            known = [("false", "true")[bit == 1] for bit in known]
        for i, value in enumerate(self.values):
            if value not in known and None in known:
                known[known.index(None)] = value
            if value not in known:
                *first, last = map(quoted, self.levels(known))
                shown = f"{', '.join(first)} and {last}"
                given = labels.label(self.cells[i])
                fields = {"name": self.name, "found": self.found(i), "levels": shown}
                raise ValueError(Note("foreign-level", **fields, value=[given]))
        return np.array([*map(known.index, self.values), MISSING], np.uint8)[self.codes]

    def measurements(self) -> np.ndarray:
        """Return `numbers`, unless their commas or points could be thousands separators."""
        texts = [cell.strip() for cell in self.cells if isinstance(cell, str)]
        # A point is a decimal mark, unless it stands beside whole numbers in the hundreds.
        for mark in ",." if any(len(text) == 3 and text.isdigit() for text in texts) else ",":
            # One mark that cannot group thousands shows that all are decimal marks.
            if all(labels.is_ambiguous(text) for text in texts if mark in text):
                self.require_plain(mark)
        return self.numbers()

    def tally(self) -> np.ndarray:
        """Return in how many rows each value is."""
        return np.bincount(self.codes[self.codes >= 0], minlength=len(self.values))

    def commonest(self) -> str:
        """Return a few of the values, the most frequent first."""
        ranked = np.argsort(-self.tally(), kind="stable")
        values = [quoted(labels.clean(self.cells[i])) for i in ranked[:_SHOWN_VALUES]]
        return ", ".join(values + ["…"] * (len(ranked) > _SHOWN_VALUES))


def position(columns: Sequence[str], name: object) -> int:
    """Return the place of the column of this name, or else of one in another letter case."""
    places = matches(columns, name)
    if not places:
        known = listed(map(quoted, columns), _SHOWN_NAMES)
        was_cut = any(column.startswith(f"{name},") for column in columns)
        advice = " In a list, put a name that has a comma in double quotes." if was_cut else ""
        raise ValueError(f"there is no column {quoted(name)}. The columns are {known}.{advice}")
    if len(places) > 1:
        raise ValueError(f"{len(places)} columns are named {quoted(name)}. Rename them.")
    return places[0]


def targets(columns: Sequence[str], setting: str) -> tuple[list[int] | None, str]:
    """Return the places that COLUMN=VALUE names and its value, or `None` and a bare VALUE."""
    for split in (i for i, char in enumerate(setting) if char == "="):
        if places := matches(columns, setting[:split]):
            return places, setting[split + 1 :]
    return None, setting


def matches(columns: Sequence[str], name: object) -> list[int]:
    """Return the places of the columns that `name` could mean."""
    wanted = labels.clean(name)
    exact = [i for i, column in enumerate(columns) if column == wanted]
    return exact or [
        i for i, column in enumerate(columns) if column.casefold() == wanted.casefold()
    ]
