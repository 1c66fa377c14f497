"""Pictures of a fitted model's terms. Each takes or makes matplotlib axes, and returns them."""

from typing import TYPE_CHECKING

import numpy as np

from cifjax.models import RestrictedBoltzmannMachine
from cifjax.notes import Note
from cifjax.notes.text import shortened
from cifjax.results import tables
from cifjax.results.drawing.style import GREY, NAME_LENGTH, axes, lettering
from cifjax.results.record import Record

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# So many names stay legible along an axis.
_TICKS = 60


def couplings(fit: Record, ax: "Axes | None" = None) -> "Axes":
    """Draw the matrix of the pairs' estimates. Grey marks a pair that has none.

    Below the diagonal are the selected pairs alone, if the method selects.
    """
    from matplotlib import colormaps

    ax = axes(ax, 9, 8)
    names = list(shortened(fit.variables, NAME_LENGTH).values())
    matrix = tables.pair_matrix(fit.terms, tables.one_a_term(fit.terms, fit.estimate))
    title = "Couplings, where all other variables are 0" if fit._units else "Couplings"
    if fit._selection.basis != "none":
        title = "Couplings: all above the diagonal, the selected below"
        matrix = np.triu(matrix) + np.tril(matrix * tables.pair_matrix(fit.terms, fit.selected))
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
