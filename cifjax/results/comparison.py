"""The result of `compare`."""

import dataclasses
import math
import os
from typing import TYPE_CHECKING

import numpy as np

from cifjax._kernel import Json
from cifjax.notes import kind_of
from cifjax.notes.text import listed, printable
from cifjax.results import rendering
from cifjax.results.drawing import intervals
from cifjax.results.result import Result

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

# All pairs of 36 variables. A summary of more shows only the clearest.
_MOST_SHOWN = 630


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Comparison(Result):
    """The test that all pairs interact alike in all groups, and each pair's own test.

    `statistic` is G², and `chi2_p_value` its plain p-value. `p_value` is the one to report: it is
    corrected for a small sample, or allows for the design, and then belongs to `score_statistic`.
    `groups` gives each label's number of rows. If the `engine` is "approximate", `statistic` is a
    score statistic or the largest Wald statistic, with no plain p-value.

    In `pairs`, `difference` is the second group's coupling less the first's. With more groups it is
    the highest of their `estimates` less the lowest, and the pair's `p_value` is for all at once.
    `adjusted_p_value` is by Holm's method. `stderr` goes with a t distribution on `stderr_df`.
    A nominal variable's pair has a row for each coupling, and the p-values are its whole table's.
    `low` and `high` are the ends of a 95% interval.

    `strengths` are each group's sum of |coupling| over all pairs. With a `change`, which is a
    column and its two labels, the groups are arms, and each estimate and strength is an arm's
    change.
    """

    by: str
    groups: dict[str, int]
    statistic: float
    df: int
    p_value: float
    permutation_p_value: float
    pairs: "pd.DataFrame"
    notes: tuple[str, ...]
    chi2_p_value: float = math.nan
    stderr_df: float = math.inf
    engine: str = "exact"
    score_statistic: float = math.nan
    strengths: dict[str, float] = dataclasses.field(default_factory=dict)
    strength_p_value: float = math.nan
    change: tuple[str, str, str] | None = None

    _shown = ("by", "statistic", "df")
    _unlisted = ("pairs", "strengths", "strength_p_value")

    @property
    def global_strength(self) -> dict[str, float]:
        """Each group's strength by its label, and the `p_value` of their being equal."""
        return self.strengths | {"p_value": self.strength_p_value}

    def to_frame(self) -> "pd.DataFrame":
        """Return a row for each pair."""
        return self.pairs.copy()

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write the pairs for a spreadsheet, with each group's column under its label."""
        rendering.write_frame(path, self._labelled())

    def _labelled(self) -> "pd.DataFrame":
        frame = rendering.flat(self.pairs)
        if "estimates" in frame:
            estimates = np.transpose(frame.pop("estimates").tolist())
        else:
            estimates = np.array([frame.pop("first"), frame.pop("second")])
        for place, (label, estimate) in enumerate(zip(self.groups, estimates, strict=True)):
            frame.insert(place, f"{self.by} = {label}", estimate)
        return frame

    def to_dict(self) -> Json:
        """Return plain data for strict JSON."""
        return (
            super().to_dict()
            | {"terms": rendering.records(self.pairs)}
            | self._plain("global_strength")
        )

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the clearest differences, with their intervals."""
        return intervals.estimates(self, ax)

    def _intervals(self) -> tuple["pd.DataFrame", str]:
        frame = self.pairs.assign(estimate=self.pairs["difference"], reported=True)
        what = "second less first" if len(self.groups) == 2 else "highest group less lowest"
        return frame, f"{'change: ' * bool(self.change)}{what}, with 95% interval"

    def _view(self) -> rendering.View:
        two = len(self.groups) == 2
        places = ["first", "second"] if two else [f"group {k + 1}" for k in range(len(self.groups))]
        facts = [
            (place, printable(f"{self.by} = {label}, {rows:,} rows"))
            for place, (label, rows) in zip(places, self.groups.items(), strict=True)
        ]
        if self.change:
            facts.append(("change", printable("in {}, from {} to {}".format(*self.change))))
        test = f"{'G²' if self.engine == 'exact' else 'score'} = {self.statistic:.3f}"
        test += f" on {self.df} df"
        if not math.isnan(self.score_statistic):
            facts.append(("likelihood ratio", test))
            test = f"score = {self.score_statistic:.3f}"
        if "clearest-pair" in map(kind_of, self.notes):
            test = "by the clearest pair's Wald test with Holm's correction"
        what = "changes" if self.change else "couplings"
        facts.append((f"equal {what}", f"{test}, {rendering.p_is(self.p_value)}"))
        if self.chi2_p_value != self.p_value and not math.isnan(self.chi2_p_value):
            facts.append(("by plain χ²", rendering.p_is(self.chi2_p_value)))
        if not math.isnan(self.permutation_p_value):
            facts.append(("by permutation", rendering.p_is(self.permutation_p_value)))
        if not math.isnan(self.strength_p_value):
            values = listed(rendering.cells(self.strengths.values(), ".2f"))
            title = "change in strength" if self.change else "global strength"
            facts.append((title, f"{values}; {rendering.p_is(self.strength_p_value)}"))
        pairs = self.pairs.sort_values("p_value", kind="stable")
        if len(pairs) > _MOST_SHOWN:
            facts.append(("shown", f"the {rendering.SCREEN_ROWS} clearest of {len(pairs):,} pairs"))
            pairs = pairs.head(rendering.SCREEN_ROWS)
        if two:
            numbers = ("first", "second", "difference", "stderr", "low", "high")
            return facts, rendering.tested_pairs(pairs, numbers)
        estimates = dict(zip(places, np.transpose(pairs["estimates"].tolist()), strict=True))
        return facts, rendering.tested_pairs(pairs.assign(**estimates), places)
