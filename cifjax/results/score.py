"""The result of `Fit.score`."""

import math
import os
from typing import TYPE_CHECKING, NamedTuple

from cifjax._kernel import Json
from cifjax.inference import Quantity
from cifjax.notes.text import counted
from cifjax.results import display

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


class Score(NamedTuple):
    """The mean log-likelihood in nats a row, and `each` row's; NaN for a row that was left out.

    `each` is indexed like the table, by line for a file, and by pattern for a `Dataset`.
    `log_likelihood` is the mean again, and says whether it is exact or estimated.
    """

    mean_log_likelihood: float
    rows: int
    each: "pd.Series"
    notes: tuple[str, ...]
    log_likelihood: Quantity

    def summary(self, *, notes: bool = True) -> str:
        """Return the result as text for a terminal."""
        mean = self.mean_log_likelihood
        figure = f"{mean:.6f} nats a row ({mean / math.log(2):.6f} bits)"
        line = f"{figure}, over {counted(self.rows, 'row')} ({self.log_likelihood.label})"
        return "\n".join([line, *(self.notes if notes else ())])

    def to_frame(self) -> "pd.DataFrame":
        """Return each row's value, beside its line or index."""
        return self.each.rename("log_likelihood_nats").reset_index()

    def to_dict(self) -> Json:
        """Return all but each row's value, for strict JSON."""
        return {
            "mean_log_likelihood": display.plain(self.mean_log_likelihood),
            "rows": self.rows,
            "notes": display.plain(self.notes),
            "log_likelihood_accuracy": self.log_likelihood.accuracy(),
        }

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write `to_frame` for a spreadsheet."""
        display.write_frame(path, self.to_frame())

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw a histogram of the rows' values."""
        return display.picture(self, ax)
