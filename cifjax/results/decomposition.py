"""The result of `decompose`."""

import dataclasses
import math
from typing import TYPE_CHECKING, NamedTuple

from cifjax._kernel import Json
from cifjax.results import display

if TYPE_CHECKING:
    import pandas as pd


class Order(NamedTuple):
    """What the interactions of `order` to `through` variables add, in nats a row."""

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
class Decomposition(display.Report):
    """The multi-information Σ H(x_i) − H(x) of a table, split by order.

    Past 24 variables the whole is unknown, and NaN. `stderr` is then the numerical error of the one
    order's information, which is 0 if that is exact.
    """

    variables: tuple[str, ...]
    rows: int
    multi_information: float
    orders: tuple[Order, ...]
    notes: tuple[str, ...]
    stderr: float = 0.0

    def to_frame(self) -> "pd.DataFrame":
        """Return a row for each order."""
        import pandas as pd

        return pd.DataFrame(self.orders).set_index("order", drop=False).rename_axis(None)

    def to_dict(self) -> Json:
        """Return plain data for strict JSON."""
        facts = {
            "variables": list(self.variables),
            "rows": self.rows,
            "notes": display.plain(self.notes),
        }
        orders = display.records(self.to_frame().assign(stderr=self.stderr))
        total = display.plain(self.multi_information)
        return facts | {"multi_information": total, "orders": orders}

    @property
    def labels(self) -> list[str]:
        """Each row's order or orders, as text."""
        return [str(o.order) + f"–{o.through}" * (o.through > o.order) for o in self.orders]

    def __repr__(self) -> str:
        return f"Decomposition(rows={self.rows}, orders={self.labels})"

    def _parts(self) -> display.Parts:
        frame = self.to_frame()
        bit = math.log(2)
        facts = [("data", f"{self.rows:,} rows of {len(self.variables)} variables")]
        if not math.isnan(self.multi_information):
            facts.append(("multi-information", f"{self.multi_information / bit:.5f} bits a row"))
        if self.stderr:
            facts.append(("numerical error", f"± {self.stderr / bit:.2g} bits a row"))
        columns = {
            "order": self.labels,
            "bits a row": display.cells(frame["information"] / bit, ".5f"),
            "corrected": display.cells(frame["corrected_information"] / bit, ".5f"),
            "share": display.cells(frame["share"], ".1%"),
            "G²": display.cells(frame["statistic"], ".3f"),
            "df": [f"{order.df:,}" for order in self.orders],
            "p": display.cells(frame["p_value"].mask(frame["sparse"]), ".3g"),
        }
        if frame["bootstrap_p_value"].notna().any():
            columns["bootstrap p"] = display.cells(frame["bootstrap_p_value"], ".3g")
        return facts, columns
