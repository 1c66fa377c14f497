"""One verdict on whether the model fits, from all the checks together."""

import math
from typing import TYPE_CHECKING, NamedTuple

from cifjax.notes.text import printable
from cifjax.results import rendering
from cifjax.results.checks import Checks
from cifjax.results.decomposition import Decomposition
from cifjax.results.record import Record
from cifjax.results.selection import SIGNIFICANCE

if TYPE_CHECKING:
    import pandas as pd


class Verdict(NamedTuple):
    """The `p_value` of the clearest miss, and the `evidence`, by Bonferroni's rule.

    The predicted shares are among so many `draws`, unless they are exact.
    """

    p_value: float
    evidence: "pd.DataFrame | None"
    draws: int | None = None

    @classmethod
    def of(cls, fit: Record, checks: Checks | None, orders: Decomposition | None) -> "Verdict":
        """Return it from the checks' misses, and from any test of the order above the model's."""
        if checks is None or checks.misses is None:
            return cls(math.nan, None)
        evidence = checks.misses.copy()
        free_form = fit._units or fit._edge or fit.plan.sum_terms
        for row in () if orders is None or free_form else orders.orders:
            if row.order == fit.terms.order + 1 and not (row.sparse or math.isnan(row.p_value)):
                name = f"all interactions of order {row.order}" + " and above" * (
                    row.through > row.order
                )
                evidence.loc[name] = ["order", math.nan, math.nan, row.p_value]
        evidence["p_value"] = (evidence["p_value"] * evidence.pop("kind").nunique()).clip(upper=1)
        evidence = evidence.sort_values("p_value", kind="stable").rename_axis("check")
        return cls(float(evidence["p_value"].iloc[0]), evidence, checks._draws)

    @property
    def sentence(self) -> str:
        """The verdict in words."""
        if self.evidence is None:
            return "Whether the model fits could not be checked."
        test = rendering.p_is(self.p_value)
        if self.p_value >= SIGNIFICANCE:
            return f"The checks find no sign that the model fails to fit ({test})."
        miss = self.evidence.iloc[0]
        name = printable(str(miss.name))
        if math.isnan(miss["observed"]):
            return (
                f"The model does not fit fully ({test}), since it leaves out "
                f"{name.removeprefix('all ')}."
            )
        shares = f"{100 * miss['observed']:.3g}% of the rows have {name}"
        predicted = f"where it predicts {100 * miss['predicted']:.3g}%"
        if self.draws is not None:
            predicted = f"against {100 * miss['predicted']:.2g}% of {self.draws:,} draws from it"
        return f"The model does not fit fully ({test}): {shares}, {predicted}."
