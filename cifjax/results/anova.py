"""The result of `anova`."""

import dataclasses
from typing import TYPE_CHECKING

from cifjax.results.result import Result

if TYPE_CHECKING:
    import pandas as pd


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Anova(Result):
    """A test of what a larger model adds: G² as the `statistic`, on `df` degrees of freedom.

    For weighted or dependent rows, `p_value` is that of a score test, since G² is then no χ².
    """

    statistic: float
    df: int
    p_value: float
    notes: tuple[str, ...]

    _shown = ("statistic", "df", "p_value")

    def to_frame(self) -> "pd.DataFrame":
        """Return the one row of the test."""
        import pandas as pd

        row = {name: getattr(self, name) for name in self._shown}
        return pd.DataFrame(row, pd.Index(["larger against smaller"], name="test"))
