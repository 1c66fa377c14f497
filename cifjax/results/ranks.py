"""Whether another sample would rank the variables alike."""

import dataclasses
import math

import numpy as np

from cifjax.notes.text import quoted
from cifjax.results import roles
from cifjax.results.record import Record
from cifjax.results.result import Tabular

# An order is called stable from this rank correlation, and a first place from this share.
_STABLE_ORDER = 0.9
_ROUGH_ORDER = 0.7
_CLEAR_FIRST = 0.8


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Ranks(Tabular):
    """Each variable's `rank` by strength, where 90% of the `refits` put it, and how often first.

    `correlation` is the median of Spearman's, between a refit's ranks and the fit's.
    """

    refits: int
    correlation: float

    @property
    def finding(self) -> str:
        """What those figures bear out, in words."""
        top = self.table.iloc[0]
        order = "is not stable"
        if self.correlation >= _ROUGH_ORDER:
            order = "is stable" if self.correlation >= _STABLE_ORDER else "holds only roughly"
        first = "is clear" if top["first"] >= _CLEAR_FIRST else "is uncertain"
        return (
            f"The first place by strength {first}: {quoted(top.name)} kept it in "
            f"{top['first']:.0%} "
            f"of {self.refits:,} refits to resampled rows. The order of all variables "
            f"{order}, with "
            f"a median rank correlation of {self.correlation:.2f}."
        )


def ranks_of(fit: Record, networks: np.ndarray) -> Ranks | None:
    """Return them from the resamples' networks, or `None` if there is no order to keep."""
    import pandas as pd

    networks = networks[np.isfinite(networks).all(axis=1)]
    every = [roles.network_of(fit), *networks]
    strengths = pd.DataFrame([roles.centralities(fit.terms, network)[0] for network in every])
    if not (len(networks) and np.ptp(strengths.iloc[0])):
        return None
    ranks = strengths.rank(axis=1, ascending=False).to_numpy()
    own, others = ranks[0], ranks[1:]
    firsts = others == others.min(axis=1, keepdims=True)
    low, high = np.quantile(others, [0.05, 0.95], axis=0, method="nearest")
    columns = {"rank": own, "rank_low": low, "rank_high": high}
    columns["first"] = (firsts / firsts.sum(axis=1, keepdims=True)).mean(axis=0)
    table = pd.DataFrame(columns, pd.Index(fit.variables, name="variable"))
    centred = ranks - own.mean()
    lengths = np.linalg.norm(centred, axis=1).clip(math.ulp(1))
    correlation = np.median(centred[1:] @ centred[0] / lengths[1:] / lengths[0])
    return Ranks(table.sort_values("rank", kind="stable"), (), len(others), float(correlation))
