"""The result of `bootstrap`."""

import dataclasses
import functools
from typing import TYPE_CHECKING

import numpy as np

from cifjax._kernel import Json
from cifjax.estimators.refits import resample
from cifjax.notes.text import printable, term_labels
from cifjax.results import rendering, roles
from cifjax.results.covariates import effect_frame
from cifjax.results.drawing import intervals
from cifjax.results.fitted import Fitted
from cifjax.results.result import Result
from cifjax.results.scales import Scale
from cifjax.results.stability import Stability, stability

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Bootstrap(Result):
    """A `fit`, and its `estimates[resamples, terms]`.

    Where a resample has no finite estimate, the entry is infinite, or NaN if even the sign is
    unknown. `degenerate` counts resamples with such an entry or a constant column.

    `selected` is how often each term was among a resample's selected interactions, as in
    `Fit.selected`. `effects` are each resample's effects of any covariates, with any slopes
    below them, and `networks` its selected pairs' estimates, with 0 for the other terms.
    """

    fit: Fitted
    estimates: np.ndarray
    selected: np.ndarray
    level: float
    degenerate: int
    notes: tuple[str, ...]
    effects: np.ndarray | None = None
    networks: np.ndarray | None = None

    _shown = ("fit", "level")

    @property
    def interval(self) -> tuple[np.ndarray, np.ndarray]:
        """The percentile interval. An unknown entry counts against both ends."""
        return percentiles(self.estimates, self.level)

    def covariates(self) -> "pd.DataFrame":
        """Return a row for each variable and covariate: the effect, and its interval."""
        fit = self.fit
        estimate = fit.effects._estimates
        effects = fit.effects.values[None] if self.effects is None else self.effects
        low, high = percentiles(effects[:, : len(estimate)], self.level)
        return effect_frame(fit.coding.score_names, fit.plan, estimate=estimate, low=low, high=high)

    def nodes(self, communities: roles.Communities = None) -> "pd.DataFrame":
        """Return `Fit.nodes`, with the `_low` and `_high` ends of each figure's interval.

        Those of predictability resample the rows that were predicted, and not the fits that
        predicted them. `community_stability` is how often the other members of a variable's
        community are in one community with it.
        """
        table = self._nodes.copy()
        if communities is not None:
            table = table.drop(columns="community_stability")
        return table.assign(**roles.bridges(self.fit, communities, self.fit._seed))

    def stability(self) -> Stability:
        """Return how well the variables' ranks survive dropping rows, by as many fits again."""
        return self._stability

    @functools.cached_property
    def _stability(self) -> Stability:
        return stability(self.fit, self.fit._for_resamples(), len(self.estimates))

    @functools.cached_property
    def _nodes(self) -> "pd.DataFrame":
        fit = self.fit
        if self.networks is None:
            raise ValueError("this bootstrap kept no networks. Make one with cifjax.bootstrap.")
        data = fit._data(None, {})
        notes = [*fit.cautions, *roles.remarks(fit, data)]
        predictions = fit._predictions(data, roles.FOLDS, notes)
        table = roles.table(fit, data, predictions, fit._seed)
        rng = np.random.default_rng(fit._seed)
        rows = data.observations()
        scores = [predictions.columns(data, resample(rng, rows).counts) for _ in self.networks]
        drawn = {
            name: [score[name] for score in scores] for name in scores[0] if name != "base_accuracy"
        }
        ties = np.array([roles.centralities(fit.terms, network) for network in self.networks])
        drawn |= dict(zip(roles.CENTRALITIES, ties.swapaxes(0, 1), strict=True))
        for name, values in drawn.items():
            place = list(table).index(name)
            low, high = percentiles(np.array(values), self.level)
            table.insert(place + 1, f"{name}_low", low)
            table.insert(place + 2, f"{name}_high", high)
        found = (network for network in self.networks if np.isfinite(network).all())
        groups = [roles.communities(fit.terms, network, fit._seed) for network in found]
        table["community_stability"] = roles.kept_together(table["community"].to_numpy(), groups)
        table.attrs["notes"] = tuple(notes)
        return table

    def _columns(self, scale: Scale) -> dict[str, np.ndarray]:
        """Return what it adds to a fit's terms. Spins have intervals only for the largest terms."""
        terms = self.fit.terms
        ends = np.array(self.interval)
        if scale == "odds":
            with np.errstate(over="ignore"):
                ends = np.exp(ends)
        elif scale == "spins":
            ends = np.where(terms.sizes == terms.order, ends / 2**terms.order, np.nan)
        shares = np.where(terms.sizes > 1, self.selected, np.nan)
        return {"bootstrap_low": ends[0], "bootstrap_high": ends[1], "bootstrap_selected": shares}

    def _whole_dict(self) -> Json:
        nodes = rendering.records(self.nodes().reset_index())
        return self.to_dict() | {"nodes": nodes, "stability": self.stability().to_dict()}

    def to_frame(self) -> "pd.DataFrame":
        """Return a row for each term: its estimate, interval and selection frequency."""
        low, high = self.interval
        fit = self.fit
        return rendering.frame_of(
            fit.coding, fit.terms, estimate=fit.estimate, low=low, high=high, selected=self.selected
        )

    def to_dict(self) -> Json:
        """Return the result for strict JSON."""
        counts = {"resamples": len(self.estimates), "degenerate": self.degenerate}
        rest = {"terms": rendering.records(self.to_frame()), "notes": rendering.plain(self.notes)}
        rest["covariates"] = rendering.records(self.covariates())
        return {"method": self.fit.method, "level": self.level, "fdr": self.fit.fdr} | counts | rest

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the clearest interactions, with their intervals."""
        return intervals.estimates(self, ax)

    def _intervals(self) -> tuple["pd.DataFrame", str]:
        frame = self.to_frame().assign(reported=self.fit._reported)
        return frame, f"estimate, with its {100 * self.level:g}% bootstrap interval"

    def _view(self) -> rendering.View:
        rate = f"{100 * self.fit.fdr:g}%"
        facts = [
            ("method", self.fit.method),
            ("resamples", f"{len(self.estimates):,}, of which {self.degenerate:,} degenerate"),
            ("intervals", f"{100 * self.level:g}%, by percentiles"),
            ("selected", f"how often a term is reported at an error rate of {rate}"),
        ]
        frame = self.to_frame()
        effects = self.covariates()
        arrows = map(printable, effects["variable"] + " ← " + effects["covariate"])
        columns = {"term": [*term_labels(rendering.spelled(frame)), *arrows]}
        for name in ("estimate", "low", "high"):
            columns[name] = rendering.cells([*frame[name], *effects[name]], ".3f", "none")
        shares = np.where(self.fit.terms.sizes > 1, self.selected, np.nan)
        return facts, columns | {"selected": rendering.cells(shares, ".3f") + [""] * len(effects)}


def percentiles(estimates: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the ends of the interval over the first axis. A NaN counts against both."""
    tail = (1 - level) / 2
    unknown = np.isnan(estimates)
    low = np.quantile(np.where(unknown, -np.inf, estimates), tail, 0, method="lower")
    high = np.quantile(np.where(unknown, np.inf, estimates), 1 - tail, 0, method="higher")
    return low, high
