"""The result of `power`."""

import dataclasses
from typing import TYPE_CHECKING

from cifjax.results import rendering
from cifjax.results.drawing.style import BLUE, GREY, RED, axes
from cifjax.results.result import Tabular

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Power(Tabular):
    """For each number of `rows`, the mean share of the true interactions that are `found`.

    `wrong` is the mean share of the selected ones that are absent or of the other sign, and
    `stderr` is the error of `found` in so many `runs`. About `needed` rows find a share `target`.
    """

    target: float
    needed: int | None
    runs: int

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the shares found and wrong against the number of rows."""
        ax = axes(ax)
        table = self.table.sort_index()
        ax.errorbar(table.index, table["found"], table["stderr"], fmt="o-", c=BLUE, label="found")
        ax.plot(table.index, table["wrong"], "s--", c=RED, label="wrong, of the selected")
        ax.axhline(self.target, c=GREY, lw=0.8, label="target")
        ax.set(title="Power", xlabel="rows", ylabel="share of the interactions", ylim=(0, 1.02))
        ax.legend()
        return ax

    def _view(self) -> rendering.View:
        facts = [("runs", f"{self.runs:,} at each size")]
        if self.needed is not None:
            facts.append((f"to find {self.target:.0%}", f"about {self.needed:,} rows"))
        columns = {name: rendering.cells(self.table[name], ".3f") for name in self.table.columns}
        return facts, {"rows": [f"{rows:,}" for rows in self.table.index]} | columns
