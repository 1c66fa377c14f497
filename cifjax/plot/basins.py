"""Pictures of an energy landscape."""

from typing import TYPE_CHECKING

import numpy as np

from cifjax.results.drawing.style import axes
from cifjax.results.landscape import Landscape, disconnectivity, state_labels

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def transitions(result: Landscape, ax: "Axes | None" = None, *, most: int = 30) -> "Axes":
    """Draw how often a time series steps from one basin to another."""
    if result.transitions is None:
        raise ValueError("this landscape has no transitions. Pass it the rows in their order.")
    ax = axes(ax, 6, 5)
    counts = result.transitions.to_numpy()[:most, :most]
    image = ax.imshow(np.ma.masked_array(counts, np.eye(len(counts), dtype=bool)), "Blues", vmin=0)
    labels = state_labels(result, len(counts))
    ax.set_xticks(range(len(counts)), labels, rotation=90, family="monospace", fontsize=8)
    ax.set_yticks(range(len(counts)), labels, family="monospace", fontsize=8)
    ax.figure.colorbar(image, ax=ax, shrink=0.6, label="steps")
    ax.set(title="Steps between basins", xlabel="to", ylabel="from")
    return ax


def landscape(result: Landscape) -> "Figure":
    """Return one page: the tree of the minima, and any transitions."""
    from matplotlib.figure import Figure

    panels = [disconnectivity] if result.transitions is None else [disconnectivity, transitions]
    figure = Figure((6.5 * len(panels), 5.5), layout="constrained")
    for draw, ax in zip(panels, figure.subplots(1, len(panels), squeeze=False)[0], strict=True):
        draw(result, ax)
    return figure
