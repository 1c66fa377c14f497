"""The result of `codelength`."""

import dataclasses
import math
from typing import TYPE_CHECKING, NamedTuple

from cifjax import coding
from cifjax._kernel import Json
from cifjax.results import rendering
from cifjax.results.drawing.style import axes
from cifjax.results.result import Result

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

# Lengths that agree to this many decimals are equal but for rounding.
_DIGITS = 6


class Entry(NamedTuple):
    """One model under one code. `approximation` and `error` are as in `coding.CodeLength`."""

    model: str
    parameters: int
    code: str
    nats: float
    approximation: str
    error: float
    boundary: bool


@dataclasses.dataclass(frozen=True, repr=False)
class CodeLengths(Result):
    """The length of a whole table under each model and code that applies, in nats."""

    variables: tuple[str, ...]
    rows: int
    entries: tuple[Entry, ...]
    notes: tuple[str, ...]

    _shown = ("rows", "shortest")

    @property
    def shortest(self) -> dict[str, str]:
        """The best model under each code; of equals, the one with fewest parameters."""
        ranked = sorted(self.entries, key=lambda e: (round(e.nats, _DIGITS), e.parameters))[::-1]
        best = {entry.code: entry.model for entry in ranked}
        return {code: best[code] for code in coding.CODES if code in best}

    def to_frame(self) -> "pd.DataFrame":
        """Return a row for each model and code."""
        import pandas as pd

        return pd.DataFrame(self.entries)

    def to_dict(self) -> Json:
        """Return plain data for strict JSON."""
        lengths = [entry._asdict() | {"exact": not entry.approximation} for entry in self.entries]
        return self._plain("variables", "rows", "shortest", "notes") | {"lengths": lengths}

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each length beyond its code's shortest."""
        ax = axes(ax, 7, 4)
        table = self.to_frame().pivot_table("nats", "model", "code", sort=False) / math.log(2)
        (table - table.min()).plot.bar(ax=ax, rot=0)
        ax.set_yscale("symlog")
        ax.set(title="Code lengths", xlabel="", ylabel="bits beyond each code's shortest")
        return ax

    def _view(self) -> rendering.View:
        rows: dict[str, dict[str, str]] = {}
        for entry in self.entries:
            blank = {"model": entry.model, "parameters": f"{entry.parameters:,}"}
            row = rows.setdefault(entry.model, blank | dict.fromkeys(self.shortest, ""))
            mark = "≈" if entry.approximation else ""
            row[entry.code] = f"{mark}{entry.nats / math.log(2):,.1f}"
        last = {"model": "shortest", "parameters": ""} | self.shortest
        facts = [
            ("data", f"{self.rows:,} rows of {len(self.variables)} variables"),
            ("lengths", "bits for all the rows; ≈ marks an approximation"),
        ]
        return facts, {name: [row[name] for row in [*rows.values(), last]] for name in last}
