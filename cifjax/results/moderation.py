"""Couplings that depend on a column: their slopes, or their curves."""

import dataclasses
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from cifjax.data.covariates import effects_at
from cifjax.notes import Note
from cifjax.notes.text import printable, shortened, term_labels
from cifjax.results import rendering
from cifjax.results.drawing import intervals
from cifjax.results.drawing.style import COLOURS, GREY, NAME_LENGTH, axes, verbatim
from cifjax.results.record import Record
from cifjax.results.result import Tabular
from cifjax.results.scales import interval_errors

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

# Where no curve is selected, a picture shows so many of the likeliest.
_UNSELECTED_CURVES = 3


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Slopes(Tabular):
    """A row for each coupling and `moderator`: the change for one unit, with a 95% interval.

    `p_value` is that of no coupling depending on any moderator, by a score test.
    """

    p_value: float

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the clearest slopes, with their intervals."""
        return intervals.estimates(self, ax)

    def _intervals(self) -> tuple["pd.DataFrame", str]:
        frame = as_slopes(self.table).assign(reported=self.table["selected"].to_numpy())
        return frame, "slope for one unit, with 95% interval"

    @property
    def _finding(self) -> str:
        selected = f"{self.table['selected'].sum():,} of {len(self.table):,} slopes selected"
        return f"{selected}; that all are zero has {rendering.p_is(self.p_value)}"

    def _view(self) -> rendering.View:
        frame = self.table.assign(z=abs(self.table["estimate"] / self.table["stderr"]))
        frame = frame.sort_values(["selected", "z"], ascending=False, kind="stable")
        columns = {"pair": term_labels(rendering.spelled(frame))}
        columns["moderator"] = list(map(printable, frame["moderator"]))
        for name in ("estimate", "stderr", "low", "high"):
            columns[name] = rendering.cells(frame[name], ".3g", "none")
        columns["selected"] = ["yes" * selected for selected in frame["selected"]]
        return [("moderation", self._finding)], columns


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Curves(Tabular):
    """A row for each coupling `at` some values of the `column`, with a pointwise 95% band.

    `terms` says whether each one `varies`, and the posterior `confidence` of that. `p_value` is
    that of no coupling changing slowly, by a score test.
    """

    column: str
    terms: "pd.DataFrame"
    p_value: float

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the couplings that vary the most surely, with their bands."""
        ax = axes(ax, 7, 4.5)
        count = int(self.terms["varies"].sum())
        places = np.argsort(-self.terms["confidence"].to_numpy(), kind="stable")
        places = places[: min(count or _UNSELECTED_CURVES, len(COLOURS))]
        labels = term_labels(rendering.spelled(self.terms.iloc[places]), NAME_LENGTH)
        numbers = self.table[["at", "estimate", "low", "high"]].to_numpy()
        lines = []
        for place, colour in zip(places, COLOURS, strict=False):
            at, estimate, low, high = numbers.reshape(len(self.terms), -1, 4)[place].T
            lines += ax.plot(at, estimate, c=colour)
            ax.fill_between(at, low, high, color=colour, alpha=0.2, lw=0)
        ax.axhline(0, c=GREY, lw=0.8)
        name = shortened([self.column])[self.column]
        style = verbatim([name, *labels])
        for text in ax.legend(lines, labels, fontsize=8).get_texts():
            text.set(**style)
        ax.set_xlabel(name, **style)
        title = f"{len(places)} of {count} that vary" if count else "none is selected as varying"
        ax.set(ylabel="coupling, with 95% band", title=f"Couplings: {title}")
        return ax

    @property
    def _finding(self) -> str:
        varying = f"{self.terms['varies'].sum():,} of {len(self.terms):,} couplings vary"
        test = f"that none does has {rendering.p_is(self.p_value)}"
        return f"{varying} with {printable(self.column)}; {test}"

    def _view(self) -> rendering.View:
        frame = self.terms.sort_values("confidence", ascending=False, kind="stable")
        columns = {"pair": term_labels(rendering.spelled(frame))}
        for name in ("lowest", "highest", "confidence"):
            columns[name] = rendering.cells(frame[name], ".3f")
        columns["varies"] = ["yes" * varies for varies in frame["varies"]]
        return [("curves", self._finding)], columns


def as_slopes(frame: "pd.DataFrame") -> "pd.DataFrame":
    """Return a table of terms with each one's `moderator` in its name, as in a:b ← age."""
    each = zip(rendering.spelled(frame), frame["moderator"], strict=True)
    names = [(*own[:-1], f"{own[-1]} ← {moderator}") for own, moderator in each]
    frame = frame.set_axis(list(map(":".join, names))).rename_axis("term")
    frame["variables"] = names
    return frame.assign(levels=None) if "levels" in frame else frame


def slopes_of(fit: Record) -> Slopes:
    """Return the slopes of a fit's moderators."""
    import pandas as pd

    if "moderators" not in fit.plan.options:
        raise ValueError(Note("fitted-without", option="moderators"))
    names = fit.plan.effects(fit.coding.score_names)
    slopes = fit._slopes
    couplings = couplings_of(fit)
    parts = []
    for column in fit.plan.moderation.linear:
        estimate = slopes._estimates[:, column]
        stderr = slopes.stderr[:, column]
        reach = interval_errors(slopes.freedom[column]) * stderr
        numbers = {"estimate": estimate, "stderr": stderr}
        numbers |= {"low": estimate - reach, "high": estimate + reach}
        selected = fit._moderated[:, column]
        parts.append(couplings.assign(moderator=names[column], **numbers, selected=selected))
    return Slopes(pd.concat(parts), (), fit.moderation_p_value)


def curves_of(fit: Record) -> Curves:
    """Return a fit's curves, at the knots of their column and with any moderator at its mean."""
    covariate = next((one for one in fit.plan.covariates if one.curve), None)
    if covariate is None or covariate.curve is None:
        raise ValueError(Note("fitted-without", option="varying"))
    at = np.array(covariate.curve.knots)
    waves = list(fit.plan.moderation.waves)
    slopes = fit._slopes
    values = np.zeros((len(at), slopes.values.shape[1]))
    values[:, waves] = effects_at(covariate, at)
    estimate = fit.estimate[fit.terms.mains :, None] + slopes.values @ values.T
    reach = interval_errors(fit.stderr_df) * np.transpose([errors_at(fit, row) for row in values])
    couplings = couplings_of(fit)
    table = couplings.iloc[np.arange(len(couplings)).repeat(len(at))].assign(
        at=np.tile(at, len(couplings)),
        estimate=estimate.ravel(),
        low=(estimate - reach).ravel(),
        high=(estimate + reach).ravel(),
    )
    terms = couplings.assign(
        lowest=estimate.min(axis=1),
        highest=estimate.max(axis=1),
        confidence=np.nan if slopes.confidence is None else slopes.confidence[:, waves[0]],
        varies=fit._moderated[:, waves[0]],
    )
    return Curves(table, (), covariate.name, terms, fit.moderation_p_value)


def errors_at(fit: Record, values: np.ndarray) -> Float[np.ndarray, " couplings"]:
    """Return each coupling's standard error, where the covariates have these values."""
    errors = fit.stderr[fit.terms.mains :]
    if not (columns := list(fit.plan.moderation.columns)):
        return errors
    slopes = fit._slopes
    parts = np.column_stack([errors, slopes.stderr[:, columns] * values[columns]])
    if slopes.correlations is None:
        return np.linalg.norm(parts, axis=1)
    return np.sqrt(np.einsum("ci,cij,cj->c", parts, slopes.correlations, parts).clip(0))


def couplings_of(fit: Record) -> "pd.DataFrame":
    """Return a table with each coupling's names."""
    return rendering.frame_of(fit.coding, fit.terms).iloc[fit.terms.mains :]
