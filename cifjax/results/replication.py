"""Whether a fit holds on new rows."""

import dataclasses
import math
from typing import TYPE_CHECKING

import numpy as np

from cifjax.notes import Note
from cifjax.results import rendering
from cifjax.results.absence import Evidence
from cifjax.results.drawing import intervals
from cifjax.results.moderation import as_slopes, couplings_of
from cifjax.results.population import Population
from cifjax.results.record import Record
from cifjax.results.result import Tabular
from cifjax.results.scales import interval_errors
from cifjax.results.selection import SIGNIFICANCE, by_benjamini_hochberg, by_holm

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

# It keeps a constant column from dividing by zero, and a certain difference finite.
_TINY = 1e-15


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Replication(Tabular):
    """Each coupling in the `first` rows and in the new ones, unshrunk, with its test.

    One `holds` unless Holm's `adjusted_p_value` is below 5%. `p_value` is that of all being the
    same, whatever the base rates, which have their own test. Any slopes count as couplings, and so
    do a curve's slowest cosines.
    """

    p_value: float
    base_rates_p_value: float
    rows: int

    @property
    def pairs(self) -> "pd.DataFrame":
        """Its table."""
        return self.to_frame()

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the clearest differences, with their intervals."""
        return intervals.estimates(self, ax)

    def _intervals(self) -> tuple["pd.DataFrame", str]:
        frame = self.table.assign(estimate=self.table["difference"], reported=~self.table["holds"])
        return frame, "new less first, with 95% interval"

    def _view(self) -> rendering.View:
        frame = self.table.sort_values("p_value", kind="stable")
        verdict = (
            "the fit does not hold" if self.p_value < SIGNIFICANCE else "no sign of a difference"
        )
        facts = [
            ("new rows", f"{self.rows:,}"),
            ("equal couplings", f"{rendering.p_is(self.p_value)}: {verdict}"),
            ("pairs that differ", f"{(~frame['holds']).sum():,} of {frame['p_value'].count():,}"),
        ]
        if not math.isnan(self.base_rates_p_value):
            facts.append(("equal base rates", rendering.p_is(self.base_rates_p_value)))
        return facts, rendering.tested_pairs(frame, ("first", "new", "difference", "low", "high"))


def replication(population: Population, new: Record, notes: list[str]) -> Replication:
    """Return the tests, which allow for the errors of both fits.

    One pair's large difference shows in Simes's (1986) test, and many small ones in the sum of z²,
    whose law is scaled for their correlations (Satterthwaite 1946). Each has half of the level.
    """
    from scipy.special import chdtrc, ndtri, stdtr

    fit = population.fit
    first, second = map(_evidence, (fit, new))
    difference = second.estimate - first.estimate
    stderr = np.hypot(first.stderr, second.stderr)
    freedom = min(first.freedom, second.freedom)
    p_values = 2 * stdtr(freedom, -abs(difference) / stderr)
    tested = np.isfinite(p_values)
    if not tested.any():
        raise ValueError("no coupling has an estimate with an error in both sets of rows.")
    if lost := np.count_nonzero(~tested):
        notes.append(Note("untested-replication", lost=lost, pairs=len(tested)))
    each = [by_benjamini_hochberg(p_values[tested]).min()]
    if population.has_fisher:
        correlations = population.correlations()
        among = tested[: len(correlations)]
        scale = max(1, np.square(correlations[np.ix_(among, among)]).sum() / max(1, among.sum()))
        squares = np.square(ndtri(p_values[tested].clip(_TINY) / 2)).sum()
        each.append(chdtrc(tested.sum() / scale, squares / scale))
    reach = interval_errors(freedom) * stderr
    adjusted = by_holm(p_values)
    table = _labels(fit).assign(
        first=first.estimate,
        new=second.estimate,
        difference=difference,
        stderr=stderr,
        low=difference - reach,
        high=difference + reach,
        p_value=p_values,
        adjusted_p_value=adjusted,
        holds=~(adjusted < SIGNIFICANCE),
    )
    p_value = float(min(1, len(each) * min(each)))
    return Replication(table, tuple(notes), p_value, _of_base_rates(fit, new), new.rows)


def _evidence(fit: Record) -> Evidence:
    """Return what the data alone say of each coupling, and then of each moderator's slopes."""
    estimate, stderr, freedom = fit._evidence
    slopes = fit._slopes
    numbers = np.dstack([slopes._estimates, slopes.stderr])
    numbers = numbers if slopes.unshrunk is None else slopes.unshrunk
    values, errors = numbers[:, fit.plan.moderation.tested].T.reshape(2, -1)
    mains = fit.terms.mains
    return Evidence(np.append(estimate[mains:], values), np.append(stderr[mains:], errors), freedom)


def _labels(fit: Record) -> "pd.DataFrame":
    """Return the names of those."""
    import pandas as pd

    couplings = couplings_of(fit)
    names = fit.plan.effects(fit.coding.score_names)
    slopes = (as_slopes(couplings.assign(moderator=names[k])) for k in fit.plan.moderation.tested)
    return pd.concat([couplings, *(own.drop(columns="moderator") for own in slopes)])


def _of_base_rates(first: Record, second: Record) -> float:
    """Return Simes's p-value of all the indicators' rates being the same in both."""
    from scipy.special import ndtr

    if first._usual is None or second._usual is None:
        return math.nan
    both = first._usual(), second._usual()
    worth = np.array([one.worth[first.terms.levels.owners] for one in both])
    rates = np.array([one.rates for one in both])
    pooled = np.average(rates, 0, worth)
    errors = np.sqrt(pooled * (1 - pooled) * (1 / worth).sum(axis=0) + _TINY)
    return float(by_benjamini_hochberg(2 * ndtr(-np.ptp(rates, axis=0) / errors)).min())
