"""The result of `decompose`."""

import dataclasses
import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cifjax._kernel import Json
from cifjax.results import rendering
from cifjax.results.drawing.style import BLUE, GREY, ORANGE, axes
from cifjax.results.result import Result

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_BIT = math.log(2)


class Order(NamedTuple):
    """What the interactions of `order` to `through` variables add, in nats a row.

    `share` is of the corrected informations, where a negative one counts as none.
    """

    order: int
    through: int
    information: float
    corrected_information: float
    share: float
    statistic: float
    df: int
    p_value: float
    bootstrap_p_value: float
    sparse: bool  # whether χ² cannot be trusted


@dataclasses.dataclass(frozen=True, repr=False)
class Decomposition(Result):
    """The multi-information Σ H(x_i) − H(x) of a table, split by order.

    Where only some orders are measured, the whole is NaN. `stderr` is the numerical error of an
    information that is estimated.
    """

    variables: tuple[str, ...]
    rows: int
    multi_information: float
    orders: tuple[Order, ...]
    notes: tuple[str, ...]
    stderr: float = 0.0

    _shown = ("rows", "labels")

    def to_frame(self) -> "pd.DataFrame":
        """Return a row for each order."""
        import pandas as pd

        return pd.DataFrame(self.orders).set_index("order", drop=False).rename_axis(None)

    def to_dict(self) -> Json:
        """Return plain data for strict JSON."""
        orders = rendering.records(self.to_frame().assign(stderr=self.stderr))
        return self._plain("variables", "rows", "notes", "multi_information") | {"orders": orders}

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the information of each order."""
        return information(self, ax)

    @property
    def labels(self) -> list[str]:
        """Each row's order or orders, as text."""
        return [str(o.order) + f"–{o.through}" * (o.through > o.order) for o in self.orders]

    def _view(self) -> rendering.View:
        frame = self.to_frame()
        facts = [("data", f"{self.rows:,} rows of {len(self.variables)} variables")]
        if not math.isnan(self.multi_information):
            facts.append(("multi-information", f"{self.multi_information / _BIT:.5f} bits a row"))
        if self.stderr:
            facts.append(("numerical error", f"± {self.stderr / _BIT:.2g} bits a row"))
        columns = {
            "order": self.labels,
            "bits a row": rendering.cells(frame["information"] / _BIT, ".5f"),
            "corrected": rendering.cells(frame["corrected_information"] / _BIT, ".5f"),
            "share": rendering.cells(frame["share"], ".1%"),
            "G²": rendering.cells(frame["statistic"], ".3f"),
            "df": [f"{order.df:,}" for order in self.orders],
            "p": list(map(rendering.p_value, frame["p_value"].mask(frame["sparse"]))),
        }
        if frame["bootstrap_p_value"].notna().any():
            columns["bootstrap p"] = list(map(rendering.p_value, frame["bootstrap_p_value"]))
        return facts, columns


def information(result: Decomposition, ax: "Axes | None" = None) -> "Axes":
    """Draw the connected information of each order, as measured and as corrected for bias."""
    ax = axes(ax)
    frame = result.to_frame()
    places = np.arange(len(result.orders))
    ax.bar(places - 0.2, frame["information"] / _BIT, 0.4, color=ORANGE, label="plug-in")
    ax.bar(places + 0.2, frame["corrected_information"] / _BIT, 0.4, color=BLUE, label="corrected")
    ax.axhline(0, c=GREY, lw=0.8)
    ax.set_xticks(places, result.labels)
    ax.set(title="Information by order", xlabel="order", ylabel="bits a row")
    ax.legend()
    return ax
