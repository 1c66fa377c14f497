"""The result of `Fit.score`."""

import dataclasses
import math
from typing import TYPE_CHECKING

import numpy as np

from cifjax._kernel import Json
from cifjax.inference import Quantity
from cifjax.notes.text import counted
from cifjax.results.drawing.style import BLUE, GREY, axes
from cifjax.results.result import Result

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_BINS = 40


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Score(Result):
    """The mean log-likelihood in nats a row, and `each` row's; NaN for a row that was left out.

    `each` is indexed like the table, by line for a file, and by pattern for a `Dataset`.
    `log_likelihood` is the mean again, and says whether it is exact or estimated.
    """

    mean_log_likelihood: float
    rows: int
    each: "pd.Series"
    notes: tuple[str, ...]
    log_likelihood: Quantity

    _shown = ("mean_log_likelihood", "rows")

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
        accuracy = {"log_likelihood_accuracy": self.log_likelihood.accuracy()}
        return self._plain("mean_log_likelihood", "rows", "notes") | accuracy

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw a histogram of the rows' values."""
        ax = axes(ax)
        ax.hist(self.each[np.isfinite(self.each)], _BINS, color=BLUE)
        ax.axvline(self.mean_log_likelihood, c=GREY)
        ax.set(title="Each row's score, and the mean", xlabel="log-likelihood, nats", ylabel="rows")
        return ax
