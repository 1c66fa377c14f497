"""Pictures of an energy landscape."""

from typing import TYPE_CHECKING

import numpy as np

from cifjax.analysis import Landscape
from cifjax.plot.style import BLUE, GREY, axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# A longer state is called by its number in the table.
_LONGEST_LABEL = 30
# The area of the dot of a basin that has all the probability, in square points.
_WHOLE_AREA = 400


def disconnectivity(result: Landscape, ax: "Axes | None" = None, *, most: int = 30) -> "Axes":
    """Draw the first minima as a tree, whose branches join at the energy of the pass between them.

    A dot's area is its basin's probability.
    """
    from scipy.cluster.hierarchy import leaves_list, linkage

    ax = axes(ax, 7, 5)
    saddles = result.saddles.to_numpy()[:most, :most]
    count = len(saddles)
    energies = saddles.diagonal()
    tree = np.zeros((0, 4))
    if count > 1:
        tree = linkage(saddles[np.triu_indices(count, 1)] - energies.min(), "single")
    places = np.argsort(leaves_list(tree)) if count > 1 else np.zeros(1)
    tops = list(zip(places.tolist(), energies.tolist(), strict=True))
    for first, second, height, _ in tree:
        (left, low), (right, other) = tops[int(first)], tops[int(second)]
        saddle = height + energies.min()
        ax.plot([left, left, right, right], [low, saddle, saddle, other], c=GREY, lw=1.2)
        tops.append(((left + right) / 2, saddle))
    shares = result.minima["basin_probability"].to_numpy()[:count]
    ax.scatter(places, energies, 8 + _WHOLE_AREA * shares, BLUE, zorder=3)
    ax.set_xticks(places, _labels(result, count), rotation=90, family="monospace", fontsize=8)
    title = "Local minima" if count == len(result.minima) else f"The first {count} local minima"
    barriers = "barriers" if result.exact else "upper bounds on their barriers"
    ax.set(title=f"{title}, and {barriers}", ylabel="energy, nats")
    ax.margins(0.08)
    return ax


def transitions(result: Landscape, ax: "Axes | None" = None, *, most: int = 30) -> "Axes":
    """Draw how often a time series steps from one basin to another."""
    if result.transitions is None:
        raise ValueError("this landscape has no transitions. Pass it the rows in their order.")
    ax = axes(ax, 6, 5)
    counts = result.transitions.to_numpy()[:most, :most]
    image = ax.imshow(np.ma.masked_array(counts, np.eye(len(counts), dtype=bool)), "Blues", vmin=0)
    labels = _labels(result, len(counts))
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


def _labels(result: Landscape, count: int) -> list[str]:
    states = list(result.minima["state"][:count])
    return states if len(states[0]) <= _LONGEST_LABEL else list(map(str, range(count)))
