"""The result of `bootstrap`."""

import dataclasses
from typing import TYPE_CHECKING

import numpy as np

from cifjax._kernel import Json
from cifjax.notes.text import term_labels
from cifjax.results import display
from cifjax.results.fit import Fit

if TYPE_CHECKING:
    import pandas as pd


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Bootstrap(display.Report):
    """A `fit`, and its `estimates[resamples, terms]`.

    Where a resample has no finite estimate, the entry is infinite, or NaN if even the sign is
    unknown. `selected` is how often each term was kept; for "auto", with a confidence above ½.
    `degenerate` counts resamples with such an entry or a constant column.
    """

    fit: Fit
    estimates: np.ndarray
    selected: np.ndarray
    level: float
    degenerate: int
    notes: tuple[str, ...]

    @property
    def interval(self) -> tuple[np.ndarray, np.ndarray]:
        """The percentile interval. An unknown entry counts against both ends."""
        tail = (1 - self.level) / 2
        unknown = np.isnan(self.estimates)
        low = np.quantile(np.where(unknown, -np.inf, self.estimates), tail, 0, method="lower")
        high = np.quantile(np.where(unknown, np.inf, self.estimates), 1 - tail, 0, method="higher")
        return low, high

    def to_frame(self) -> "pd.DataFrame":
        """Return a row for each term: its estimate, interval and selection frequency."""
        low, high = self.interval
        fit = self.fit
        return display.term_frame(
            fit.term_names, estimate=fit.estimate, low=low, high=high, selected=self.selected
        )

    def to_dict(self) -> Json:
        """Return the result for strict JSON."""
        counts = {"resamples": len(self.estimates), "degenerate": self.degenerate}
        rest = {"terms": display.records(self.to_frame()), "notes": display.plain(self.notes)}
        return {"method": self.fit.method, "level": self.level} | counts | rest

    def __repr__(self) -> str:
        return f"Bootstrap({self.fit!r}, resamples={len(self.estimates)})"

    def _parts(self) -> display.Parts:
        facts = [
            ("method", self.fit.method),
            ("resamples", f"{len(self.estimates):,}, of which {self.degenerate:,} degenerate"),
            ("intervals", f"{100 * self.level:g}%, by percentiles"),
        ]
        numbers = self.to_frame().drop(columns="variables")
        columns = {name: display.cells(numbers[name], ".3f", "none") for name in numbers.columns}
        return facts, {"term": term_labels(self.fit.term_names)} | columns
