"""The result of `codelength`."""

import dataclasses
import math
from typing import TYPE_CHECKING, NamedTuple

from cifjax import coding
from cifjax._kernel import Json
from cifjax.results import display

if TYPE_CHECKING:
    import pandas as pd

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
class CodeLengths(display.Report):
    """The length of a whole table under each model and code that applies, in nats."""

    variables: tuple[str, ...]
    rows: int
    entries: tuple[Entry, ...]
    notes: tuple[str, ...]

    @property
    def shortest(self) -> dict[str, str]:
        """The best model under each code; of equals, the one with fewest parameters."""
        ranked = sorted(self.entries, key=lambda e: (round(e.nats, _DIGITS), e.parameters))[::-1]
        best = {entry.code: entry.model for entry in ranked}
        return {code: best[code] for code in coding.CODES}

    def to_frame(self) -> "pd.DataFrame":
        """Return a row for each model and code."""
        import pandas as pd

        return pd.DataFrame(self.entries)

    def to_dict(self) -> Json:
        """Return plain data for strict JSON."""
        lengths = [e._asdict() | {"exact": not e.approximation} for e in self.entries]
        facts = {"variables": list(self.variables), "rows": self.rows}
        return facts | {
            "lengths": lengths,
            "shortest": self.shortest,
            "notes": display.plain(self.notes),
        }

    def _parts(self) -> display.Parts:
        rows: dict[str, dict[str, str]] = {}
        for entry in self.entries:
            blank = {"model": entry.model, "parameters": f"{entry.parameters:,}"}
            row = rows.setdefault(entry.model, blank | dict.fromkeys(coding.CODES, ""))
            mark = "≈" if entry.approximation else ""
            row[entry.code] = f"{mark}{entry.nats / math.log(2):,.1f}"
        last = {"model": "shortest", "parameters": ""} | self.shortest
        facts = [
            ("data", f"{self.rows:,} rows of {len(self.variables)} variables"),
            ("lengths", "bits for all the rows; ≈ marks an approximation"),
        ]
        return facts, {name: [row[name] for row in [*rows.values(), last]] for name in last}

    def __repr__(self) -> str:
        return f"CodeLengths(rows={self.rows}, shortest={self.shortest})"
