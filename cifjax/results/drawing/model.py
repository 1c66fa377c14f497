"""Pictures of a fitted model's terms. Each takes or makes matplotlib axes, and returns them."""

from typing import TYPE_CHECKING

import numpy as np

from cifjax._kernel import Keywords
from cifjax.models import RestrictedBoltzmannMachine
from cifjax.notes import Note
from cifjax.notes.text import shortened
from cifjax.results import tables
from cifjax.results.drawing.style import BLUE, GREEN, GREY, NAME_LENGTH, RED, axes, lettering
from cifjax.results.record import Record

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# What stays legible: the names round a circle, and those along an axis.
_NODES = 120
_TICKS = 60


def network(fit: Record, ax: "Axes | None" = None, *, most: int = 150) -> "Axes":
    """Draw the `most` strongest of the selected pairs on a circle, with width for size.

    A method with no errors selects nothing, and shows its strongest pairs. Pairs with no finite
    estimate are dotted.
    """
    from matplotlib.lines import Line2D

    ax = axes(ax, 8, 8)
    names = list(shortened(fit.variables, NAME_LENGTH).values())
    selects = _selects(fit)
    drawn = fit.selected | np.isnan(fit.estimate) | (not selects)
    couplings = _matrix(fit, np.where(drawn, fit.estimate, 0))
    strength = np.nan_to_num(abs(couplings))
    nominal = np.array(fit.terms.levels.nominal)
    title = ""
    if len(names) > _NODES:
        kept = np.sort(np.argsort(-strength.max(axis=1), kind="stable")[:_NODES])
        title = f" among {_NODES} of {len(names):,} variables"
        names = [names[i] for i in kept]
        nominal = nominal[kept]
        couplings = couplings[np.ix_(kept, kept)]
        strength = strength[np.ix_(kept, kept)]
    angles = np.empty(len(names))
    angles[related_together(strength)] = np.linspace(0, 2 * np.pi, len(names), False)
    places = np.column_stack([np.cos(angles), np.sin(angles)])
    pairs = np.argwhere(np.triu(couplings != 0, 1))
    ranks = np.where(np.isnan(couplings), np.inf, strength)[tuple(pairs.T)]
    for i, j in pairs[np.argsort(ranks)][-most:]:
        style: Keywords = {"c": GREY, "ls": ":", "lw": 1.2}
        if not np.isnan(couplings[i, j]):
            style = {"c": BLUE, "ls": "-"} if couplings[i, j] > 0 else {"c": RED, "ls": "--"}
            style |= {"c": GREEN, "ls": "-."} if nominal[[i, j]].any() else {}
            style |= {"lw": 0.3 + 3.5 * strength[i, j] / strength.max()}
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
    keys |= {"no sign, as a variable is nominal": (GREEN, "-.")} if nominal.any() else {}
    keys |= {"no finite estimate": (GREY, ":")} if np.isnan(couplings).any() else {}
    lines = [
        Line2D([], [], c=color, ls=dashes, label=text) for text, (color, dashes) in keys.items()
    ]
    ax.legend(handles=lines, loc="lower left", frameon=False, fontsize=8)
    reach = 1.15 + 0.028 * max(map(len, names))
    kind = "selected pairs" if selects else "pairs"
    shown = f"The {most} strongest {kind}" if len(pairs) > most else kind.capitalize()
    ax.set(xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal")
    doubt = f"at an error rate of {100 * fit.fdr:g}%" if selects else "with no measure of doubt"
    ax.set_title(f"{shown}{title}, {doubt}: wide is strong")
    ax.set_axis_off()
    return ax


def couplings(fit: Record, ax: "Axes | None" = None) -> "Axes":
    """Draw the matrix of the pairs' estimates. Grey marks a pair that has none.

    Below the diagonal are the selected pairs alone, if the method selects.
    """
    from matplotlib import colormaps

    ax = axes(ax, 9, 8)
    names = list(shortened(fit.variables, NAME_LENGTH).values())
    matrix = _matrix(fit, fit.estimate)
    title = "Couplings, where all other variables are 0" if fit._units else "Couplings"
    if _selects(fit):
        title = "Couplings: all above the diagonal, the selected below"
        matrix = np.triu(matrix) + np.tril(matrix * _matrix(fit, fit.selected))
    reach = float(np.nanmax(abs(matrix))) or 1.0
    image = ax.imshow(matrix, colormaps["RdBu"].with_extremes(bad=GREY), vmin=-reach, vmax=reach)
    step = -(-len(names) // _TICKS)
    ax.set_xticks(range(0, len(names), step), names[::step], rotation=90, **lettering(names))
    ax.set_yticks(range(0, len(names), step), names[::step], **lettering(names))
    unit = "log odds ratio" + "; for a nominal variable, its size" * any(fit.terms.levels.nominal)
    ax.figure.colorbar(image, ax=ax, shrink=0.6, label=unit)
    ax.set_title(title)
    return ax


def units(fit: Record, ax: "Axes | None" = None, *, most: int = 40) -> "Axes":
    """Draw the weights of the first hidden units, which are those that vary the most."""
    if not isinstance(fit.model, RestrictedBoltzmannMachine):
        raise ValueError(Note("without-hidden"))
    ax = axes(ax, 9, 6)
    names = list(shortened(fit.variables, NAME_LENGTH).values())
    every = np.asarray(fit.model.weights).T
    weights = every[:most]
    reach = float(abs(weights).max()) or 1.0
    image = ax.imshow(weights, "RdBu", vmin=-reach, vmax=reach, aspect="auto")
    step = -(-len(names) // _TICKS)
    ax.set_xticks(range(0, len(names), step), names[::step], rotation=90, **lettering(names))
    ax.set_yticks(range(len(weights)), [f"h{k}" for k in range(len(weights))], fontsize=7)
    ax.figure.colorbar(image, ax=ax, shrink=0.6, label="weight")
    ax.set_title(f"{len(weights)} of {len(every):,} hidden units, which are not unique")
    return ax


def _selects(fit: Record) -> bool:
    return bool(np.isfinite(fit.stderr).any())


def _matrix(fit: Record, values: np.ndarray) -> np.ndarray:
    terms = fit.terms
    matrix = np.zeros((terms.n, terms.n))
    pairs = terms.sizes == 2
    pairs &= tables.leads(terms)
    values = values if values.dtype == bool else tables.one_a_term(terms, values)
    matrix[terms.columns[pairs, 0], terms.columns[pairs, -1]] = values[pairs]
    return matrix + matrix.T


def related_together(affinity: np.ndarray) -> np.ndarray:
    """Return an order of the variables in which those with strong pairs lie side by side."""
    from scipy.cluster import hierarchy

    if len(affinity) < 3:
        return np.arange(len(affinity))
    distances = (affinity.max() - affinity)[np.triu_indices(len(affinity), 1)]
    return hierarchy.leaves_list(hierarchy.linkage(distances, "average"))
