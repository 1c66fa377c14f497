"""What every result can do: print, export and plot."""

import abc
import dataclasses
import os
from typing import TYPE_CHECKING, ClassVar

from cifjax._kernel import Json
from cifjax.notes.text import printable
from cifjax.results import rendering
from cifjax.results.drawing.style import axes, verbatim

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Result(abc.ABC):
    """A dataclass, decorated as this one is, which needs only `to_frame` with a named index.

    Its JSON is its fields, and one called `notes` is shown below its table.
    """

    # The fields that stand in its `repr`, and those that its JSON leaves out.
    _shown: ClassVar[tuple[str, ...]] = ()
    _unlisted: ClassVar[tuple[str, ...]] = ()

    @abc.abstractmethod
    def to_frame(self) -> "pd.DataFrame":
        """Return its table."""

    def summary(self, *, notes: bool = True) -> str:
        """Return the result as text for a terminal."""
        return rendering.text(*self._view(), self._shown_notes() if notes else ())

    def to_dict(self) -> Json:
        """Return plain data for strict JSON, with `None` wherever there is no finite number."""
        names = (field.name for field in dataclasses.fields(self))
        return self._plain(*(n for n in names if n[0] != "_" and n not in self._unlisted))

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write `to_frame` for a spreadsheet. Text that could start a formula gets a ' first."""
        rendering.write_frame(path, self.to_frame())

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw its table's numbers as bars."""
        table = self.to_frame().select_dtypes("number")
        ax = table.reset_index(drop=True).plot.barh(ax=axes(ax))
        labels = [printable(str(label)) for label in table.index]
        ax.set_yticks(range(len(labels)), labels, **verbatim(labels))
        ax.invert_yaxis()
        return ax

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={getattr(self, name)!r}" for name in self._shown)
        return f"{type(self).__name__}({fields})"

    def _view(self) -> rendering.View:
        """Return the facts and the table that a terminal, a notebook and a page show."""
        table = self.to_frame().reset_index()
        return [], {str(name): list(map(rendering.cell, table[name])) for name in table}

    def _shown_notes(self) -> tuple[str, ...]:
        """Return the notes on all that a summary shows."""
        return getattr(self, "notes", ())

    def _plain(self, *names: str) -> Json:
        """Return some attributes for strict JSON. A table becomes its rows, with a named index."""
        import pandas as pd

        def plain(value: object) -> object:
            if isinstance(value, pd.DataFrame):
                return rendering.records(value.reset_index(drop=not any(value.index.names)))
            return value.to_dict() if isinstance(value, Result) else rendering.plain(value)

        return {name: plain(getattr(self, name)) for name in names}

    def _repr_html_(self) -> str:
        return rendering.as_html(self._view(), self._shown_notes())


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Tabular(Result):
    """A result that is one `table`, and can be indexed as that is: `[column]`, `loc` or `iloc`."""

    table: "pd.DataFrame"
    notes: tuple[str, ...]

    def to_frame(self) -> "pd.DataFrame":
        """Return its table."""
        return self.table.copy()

    def __getitem__(self, columns: object) -> "pd.Series | pd.DataFrame":
        return self.table.reset_index().set_index(self.table.index)[columns]

    def __len__(self) -> int:
        return len(self.table)

    def __getattr__(self, name: str) -> object:
        if name.startswith("_") or name == "table":
            raise AttributeError(name)
        return getattr(self.to_frame(), name)

    def __repr__(self) -> str:
        return self.summary()
