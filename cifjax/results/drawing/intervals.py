"""Estimates with their intervals, of any result that has those."""

from typing import TYPE_CHECKING, Protocol

import numpy as np

from cifjax.notes.text import term_labels
from cifjax.results.drawing.style import BLUE, GREY, NAME_LENGTH, axes, lettering
from cifjax.results.rendering import spelled
from cifjax.results.scales import interval_errors

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


class HasIntervals(Protocol):
    """A result with a row for each term."""

    def _intervals(self) -> tuple["pd.DataFrame", str]:
        """Return terms with `estimate`, `low`, `high` and `reported`; and what those are."""
        ...


def by_errors(frame: "pd.DataFrame", freedom: float) -> tuple["pd.DataFrame", str]:
    """Return the intervals of 95% that go with the terms' `stderr`."""
    errors = float(interval_errors(freedom))
    reach = errors * frame["stderr"]
    frame = frame.assign(low=frame["estimate"] - reach, high=frame["estimate"] + reach)
    return frame, f"estimate ± {errors:.2f} errors"


def estimates(result: HasIntervals, ax: "Axes | None" = None, *, most: int = 30) -> "Axes":
    """Draw the `most` clearest interactions, or differences between groups, with intervals.

    Interactions that the fit did not select are grey.
    """
    frame, title = result._intervals()
    if frame["low"].isna().all():
        title = "estimate; this method gives no errors"
    if (interactions := frame["variables"].map(len) > 1).any():
        frame = frame[interactions]
    total = len(frame)
    width = (frame["high"] - frame["low"]).fillna(1)
    frame = frame.assign(clarity=frame["estimate"].abs() / width).dropna(subset="estimate")
    frame = frame.nlargest(most, ["reported", "clarity"]).sort_values("estimate")

    ax = axes(ax, 8, 1.2 + 0.22 * len(frame))
    ends = frame[["low", "estimate", "high"]].to_numpy(float)
    draw(ax, term_labels(spelled(frame), NAME_LENGTH), ends, frame["reported"].to_numpy())
    heading = f"The {len(frame)} clearest of {total:,}" if len(frame) < total else "Estimates"
    if not frame["reported"].all():
        heading += "; grey is not selected"
    ax.set(xlabel=title, title=heading)
    return ax


def draw(
    ax: "Axes", labels: list[str], ends: np.ndarray, stressed: np.ndarray | bool = True
) -> None:
    """Draw each label's low end, estimate and high end, from the bottom up."""
    rows = np.arange(len(labels))
    # An unbounded interval runs off the edge.
    reach = 1.1 * float(np.max(abs(ends), where=np.isfinite(ends), initial=0)) or 1
    low, centre, high = np.clip(ends, -2 * reach, 2 * reach).T
    ax.axvline(0, c=GREY, lw=0.8)
    colors = np.where(np.broadcast_to(stressed, len(rows)), BLUE, GREY).tolist()
    ax.hlines(rows, low, high, colors)
    ax.scatter(centre, rows, 16, colors, zorder=3)
    ax.set_yticks(rows, labels, **lettering(labels))
    ax.set_xlim(-reach, reach)
