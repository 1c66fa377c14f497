"""Pictures of a fitted model's terms. Each takes or makes matplotlib axes, and returns them."""

from typing import TYPE_CHECKING

import numpy as np

from cifjax._kernel import Keywords
from cifjax.analysis import Bootstrap, Comparison, Fit
from cifjax.notes.text import shortened, term_labels
from cifjax.plot.style import BLUE, GREY, RED, axes, lettering
from cifjax.results.scales import INTERVAL_ERRORS

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# What stays legible: a name's characters, the names round a circle, and those along an axis.
_NAME_LENGTH = 29
_NODES = 120
_TICKS = 60
# The opacity of a pair whose interval holds zero.
_FAINT = 0.15


def network(fit: Fit, ax: "Axes | None" = None, *, most: int = 150) -> "Axes":
    """Draw the `most` strongest pairs on a circle: width for size, and opacity for confidence.

    A method with no confidence shows pairs more than 1.96 errors from zero as solid.
    """
    from matplotlib.lines import Line2D

    ax = axes(ax, 8, 8)
    names = list(shortened(fit.variables, _NAME_LENGTH).values())
    strength = np.nan_to_num(abs(_matrix(fit, fit.estimate)))
    sure = np.where(abs(fit.estimate) <= INTERVAL_ERRORS * fit.stderr, _FAINT, 1)
    confidence = _matrix(fit, np.where(np.isnan(fit.confidence), sure, fit.confidence))
    couplings = _matrix(fit, fit.estimate)
    title = ""
    if len(names) > _NODES:
        kept = np.sort(np.argsort(-(strength * confidence).max(axis=1), kind="stable")[:_NODES])
        title = f" among {_NODES} of {len(names):,} variables"
        names = [names[i] for i in kept]
        strength, confidence, couplings = (
            m[np.ix_(kept, kept)] for m in (strength, confidence, couplings)
        )
    angles = np.empty(len(names))
    angles[_related_together(strength * confidence)] = np.linspace(0, 2 * np.pi, len(names), False)
    places = np.column_stack([np.cos(angles), np.sin(angles)])
    pairs = np.argwhere(np.triu(couplings != 0, 1))
    ranks = np.where(np.isnan(couplings), np.inf, strength * confidence)[tuple(pairs.T)]
    for i, j in pairs[np.argsort(ranks)][-most:]:
        style: Keywords = {"c": GREY, "ls": ":", "lw": 1.2}
        if not np.isnan(couplings[i, j]):
            style = {"c": BLUE, "ls": "-"} if couplings[i, j] > 0 else {"c": RED, "ls": "--"}
            style |= {"lw": 0.3 + 3.5 * strength[i, j] / strength.max(), "alpha": confidence[i, j]}
        # Chords bend inwards, so that those between neighbours stay visible.
        t = np.linspace(0, 1, 20)[:, None]
        bend = (places[i] + places[j]) * 0.35
        ax.plot(*((1 - t) ** 2 * places[i] + 2 * t * (1 - t) * bend + t**2 * places[j]).T, **style)
    ax.scatter(places[:, 0], places[:, 1], 25, "black", zorder=3)
    for name, angle, (x, y) in zip(names, np.degrees(angles), 1.05 * places, strict=True):
        turn, side = (angle, "left") if x > -1e-9 else (angle + 180, "right")
        ax.text(
            x,
            y,
            name,
            rotation=turn,
            ha=side,
            va="center",
            rotation_mode="anchor",
            **lettering(names),
        )
    keys = {"positive": (BLUE, "-"), "negative": (RED, "--")}
    keys |= {"no finite estimate": (GREY, ":")} if np.isnan(couplings).any() else {}
    lines = [
        Line2D([], [], c=color, ls=dashes, label=text) for text, (color, dashes) in keys.items()
    ]
    ax.legend(handles=lines, loc="lower left", frameon=False, fontsize=8)
    reach = 1.15 + 0.028 * max(map(len, names))
    shown = f"The {most} strongest pairs" if len(pairs) > most else "Pairs"
    ax.set(xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal")
    doubt = "faint is doubtful" if np.isfinite(fit.stderr).any() else "with no measure of doubt"
    ax.set_title(f"{shown}{title}: wide is strong, {doubt}")
    ax.set_axis_off()
    return ax


def couplings(fit: Fit, ax: "Axes | None" = None) -> "Axes":
    """Draw the matrix of the pairs' estimates. Grey marks a pair that has none."""
    from matplotlib import colormaps

    ax = axes(ax, 9, 8)
    names = list(shortened(fit.variables, _NAME_LENGTH).values())
    matrix = _matrix(fit, fit.estimate)
    reach = float(np.nanmax(abs(matrix))) or 1.0
    image = ax.imshow(matrix, colormaps["RdBu"].with_extremes(bad=GREY), vmin=-reach, vmax=reach)
    step = -(-len(names) // _TICKS)
    ax.set_xticks(range(0, len(names), step), names[::step], rotation=90, **lettering(names))
    ax.set_yticks(range(0, len(names), step), names[::step], **lettering(names))
    ax.figure.colorbar(image, ax=ax, shrink=0.6, label="log odds ratio")
    ax.set_title("Couplings")
    return ax


def estimates(
    result: Fit | Bootstrap | Comparison, ax: "Axes | None" = None, *, most: int = 30
) -> "Axes":
    """Draw the `most` clearest interactions, or differences between groups, with intervals."""
    frame = result.to_frame()
    title = "estimate ± 1.96 errors"
    if isinstance(result, Comparison):
        frame = frame.assign(estimate=frame["difference"])
        title = "second less first, ± 1.96 errors"
    if isinstance(result, Bootstrap):
        title = f"estimate, with its {100 * result.level:g}% bootstrap interval"
    else:
        frame = frame.assign(low=frame["estimate"] - INTERVAL_ERRORS * frame["stderr"])
        frame = frame.assign(high=frame["estimate"] + INTERVAL_ERRORS * frame["stderr"])
    if frame["low"].isna().all():
        title = "estimate; this method gives no errors"
    if (interactions := frame["variables"].map(len) > 1).any():
        frame = frame[interactions]
    total = len(frame)
    width = (frame["high"] - frame["low"]).fillna(1)
    frame = frame.assign(clarity=frame["estimate"].abs() / width).dropna(subset="estimate")
    frame = frame.nlargest(most, "clarity").sort_values("estimate")

    ax = axes(ax, 8, 1.2 + 0.22 * len(frame))
    rows = np.arange(len(frame))
    ends = frame[["low", "estimate", "high"]].to_numpy(float)
    # An unbounded interval runs off the edge.
    reach = 1.1 * np.max(abs(ends), where=np.isfinite(ends), initial=0.1)
    low, centre, high = np.clip(ends, -2 * reach, 2 * reach).T
    ax.axvline(0, c=GREY, lw=0.8)
    ax.hlines(rows, low, high, BLUE)
    ax.plot(centre, rows, "o", c=BLUE, ms=4)
    labels = term_labels(list(frame["variables"]), _NAME_LENGTH)
    ax.set_yticks(rows, labels, **lettering(labels))
    heading = f"The {len(frame)} clearest of {total:,}" if len(frame) < total else "Estimates"
    ax.set(xlabel=title, xlim=(-reach, reach), title=heading)
    return ax


def _matrix(fit: Fit, values: np.ndarray) -> np.ndarray:
    terms = fit.model.terms
    matrix = np.zeros((terms.n, terms.n))
    pairs = terms.sizes == 2
    matrix[terms.columns[pairs, 0], terms.columns[pairs, -1]] = values[pairs]
    return matrix + matrix.T


def _related_together(affinity: np.ndarray) -> np.ndarray:
    from scipy.cluster import hierarchy

    if len(affinity) < 3:
        return np.arange(len(affinity))
    distances = (affinity.max() - affinity)[np.triu_indices(len(affinity), 1)]
    return hierarchy.leaves_list(hierarchy.linkage(distances, "average"))
