"""Results as text, HTML and plain data. Users' names stay text in each."""

import abc
import html
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from cifjax._kernel import Json
from cifjax.data.files import write_table
from cifjax.notes.text import printable

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

# Facts as titles and texts, and a table's columns.
Parts: TypeAlias = tuple[list[tuple[str, str]], dict[str, list[str]]]

# So many rows of a table fill a screen.
SCREEN_ROWS = 30


class Report(abc.ABC):
    """What every result can do: print, export and plot.

    A terminal and a notebook both show it by its facts, its table and its notes.
    """

    notes: tuple[str, ...]

    def summary(self, *, notes: bool = True) -> str:
        """Return the result as text for a terminal."""
        return text(*self._parts(), self._shown_notes() if notes else ())

    @abc.abstractmethod
    def to_frame(self) -> "pd.DataFrame":
        """Return its table."""

    @abc.abstractmethod
    def to_dict(self) -> Json:
        """Return plain data for strict JSON."""

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write `to_frame` for a spreadsheet. Text that could start a formula gets a ' first."""
        write_frame(path, self.to_frame())

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw its usual picture. `cifjax.plot` has others."""
        return picture(self, ax)

    def _shown_notes(self) -> tuple[str, ...]:
        """Return the notes on all that a summary shows."""
        return self.notes

    @abc.abstractmethod
    def _parts(self) -> Parts:
        """Return the facts and the table."""

    def _repr_html_(self) -> str:
        from tabulate import tabulate

        facts, columns = self._parts()
        rows = len(next(iter(columns.values())))
        shown = {name: cells[:SCREEN_ROWS] for name, cells in columns.items()}
        notes = list(self._shown_notes())
        if rows > SCREEN_ROWS:
            notes.insert(0, f"{rows - SCREEN_ROWS:,} more rows are in to_frame().")
        # tabulate escapes cells. The class keeps a notebook from reading dollars as mathematics.
        parts = [
            tabulate(facts, tablefmt="html", disable_numparse=True),
            tabulate(shown, "keys", "html", disable_numparse=True),
            *(f"<p>{html.escape(printable(note))}</p>" for note in notes),
        ]
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def write_frame(path: str | os.PathLike[str], frame: "pd.DataFrame") -> None:
    """Write a result's table with its index, if that has a name."""
    frame = frame.drop(columns="variables", errors="ignore")
    write_table(Path(path), frame.reset_index(drop=not any(frame.index.names)))


def picture(result: object, ax: "Axes | None") -> "Axes":
    """Draw a result's usual picture."""
    from cifjax.plot.results import usual

    return usual(result, ax)


def text(
    facts: Sequence[tuple[str, str]], columns: Mapping[str, Sequence[str]], notes: Sequence[str]
) -> str:
    """Return facts, a table whose first column is of names, and notes."""
    from tabulate import tabulate

    alignment = ["left"] + ["right"] * (len(columns) - 1)
    filled = len(next(iter(columns.values()))) > 0
    parts = [
        tabulate(facts, tablefmt="plain", disable_numparse=True),
        tabulate(columns, "keys", colalign=alignment, disable_numparse=True) if filled else "",
        "\n".join(f"note: {printable(note)}" for note in notes),
    ]
    return "\n\n".join(filter(None, parts))


def cells(values: Iterable[float], spec: str, absent: str = "") -> list[str]:
    """Return numbers as text, with `absent` for NaN."""
    return [absent if math.isnan(value) else format(value, "z" + spec) for value in values]


def plain(value: object) -> object:
    """Return a value for strict JSON, with `None` for a number that is not finite."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, tuple):
        return list(map(plain, value))
    if isinstance(value, str):
        return str(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value


def records(frame: "pd.DataFrame") -> list[Json]:
    """Return a table's rows for strict JSON."""
    return [
        {str(key): plain(value) for key, value in row.items()} for row in frame.to_dict("records")
    ]


def term_frame(names: Sequence[tuple[str, ...]], **columns: object) -> "pd.DataFrame":
    """Return a table with a row for each term."""
    import pandas as pd

    index = pd.Index([":".join(term) for term in names], name="term")
    return pd.DataFrame({"variables": list(names), **columns}, index)
