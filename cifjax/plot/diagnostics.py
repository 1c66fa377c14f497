"""Pictures of how well a model fits, of information by order, and of training."""

import math
from typing import TYPE_CHECKING, Literal

import jax
import numpy as np

from cifjax._kernel import ArrayLike
from cifjax.analysis import Checks, Decomposition, Fit
from cifjax.learning import Training
from cifjax.plot import model
from cifjax.plot.style import BLUE, GREY, ORANGE, axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Panel = Literal["moments", "patterns", "ones"]
PANELS: tuple[Panel, ...] = ("moments", "patterns", "ones")
# More points than these would only cover each other.
_MOST_MOMENTS = 20_000
_MOST_PATTERNS = 2000
_MOST_STEPS = 100
# It keeps an impossible pattern on a logarithmic axis.
_LEAST_SHARE = 1e-200


def checks(result: Checks, panel: Panel = "moments", ax: "Axes | None" = None) -> "Axes":
    """Draw observed against predicted "moments", "patterns" or numbers of "ones"."""
    if panel not in PANELS:
        raise ValueError(f"panel must be moments, patterns or ones, but is {panel!r}.")
    ax = axes(ax, 5, 4.5)
    if panel == "ones":
        ones = result.ones
        ax.bar(ones.index, ones["observed"], color=ORANGE, label="observed")
        ax.plot(ones.index, ones["predicted"], "o-", c=BLUE, ms=4, label="predicted")
        ax.set(title="Number of ones", xlabel="variables that are on", ylabel="share of rows")
        ax.locator_params("x", integer=True)
        ax.legend()
        return ax
    if panel == "moments":
        for name, color, marker in [("triples", ORANGE, "^"), ("pairs", BLUE, "o")]:
            table = getattr(result, name)
            table = table.iloc[:: 1 + len(table) // _MOST_MOMENTS]
            ax.scatter(table["predicted"], table["observed"], 10, color, marker=marker, label=name)
        ax.set_title("Share of rows with all on")
        ax.legend()
    else:
        table = result.patterns.head(_MOST_PATTERNS)
        ax.scatter(table["predicted"].clip(_LEAST_SHARE), table["observed"], 10, BLUE)
        ax.set(title="Share of rows with each pattern", xscale="log", yscale="log")
    low, high = zip(ax.get_xlim(), ax.get_ylim(), strict=True)
    if max(low) < min(high):
        ax.plot(*[[max(low), min(high)]] * 2, c=GREY, lw=0.8, zorder=0)
    ax.set(xlabel="predicted", ylabel="observed")
    return ax


def information(result: Decomposition, ax: "Axes | None" = None) -> "Axes":
    """Draw the connected information of each order, as measured and as corrected for bias."""
    ax = axes(ax)
    frame = result.to_frame()
    places = np.arange(len(result.orders))
    ax.bar(places - 0.2, frame["information"], 0.4, color=ORANGE, label="plug-in")
    ax.bar(places + 0.2, frame["corrected_information"], 0.4, color=BLUE, label="corrected")
    ax.axhline(0, c=GREY, lw=0.8)
    ax.set_xticks(places, result.labels)
    ax.set(title="Information by order", xlabel="order", ylabel="nats a row")
    ax.legend()
    return ax


def training(
    result: Training, data: ArrayLike, ax: "Axes | None" = None, *, label: str = ""
) -> "Axes":
    """Draw the mean log-likelihood of `data[rows, n]` along a `train(..., record=True)`."""
    if result.trajectory is None or result.trajectory.ndim != 2 or not len(result.trajectory):
        raise ValueError("this needs one run, trained with record=True.")
    ax = axes(ax)
    fitted = result.model
    steps = np.unique(np.geomspace(1, len(result.trajectory), _MOST_STEPS).round().astype(int))
    thetas = result.trajectory[steps - 1]
    scores = jax.lax.map(lambda theta: fitted.with_theta(theta).log_prob(data).mean(), thetas)
    ax.semilogx(steps, scores, label=label)
    ax.set(xlabel="step", ylabel="log-likelihood, nats a row")
    if label:
        ax.legend().get_texts()[-1].set_parse_math(False)
    return ax


def overview(fit: Fit, result: Checks | None = None) -> "Figure":
    """Return one page: the network, the couplings, the estimates or units, and any checks."""
    from matplotlib.figure import Figure

    side = 6.5 + min(3.5, math.sqrt(len(fit.variables)) / 2)
    figure = Figure((2 * side, 1.8 * side), layout="constrained")
    (first, second), (third, fourth) = figure.subfigures(2, 2, height_ratios=[5, 4])  # pyright: ignore
    model.network(fit, first.subplots())
    model.couplings(fit, second.subplots())
    (model.units if fit._units else model.estimates)(fit, third.subplots())
    if result is not None:
        panels = fourth.subplot_mosaic([["moments", "patterns"], ["ones", "ones"]])
        for panel in PANELS:
            checks(result, panel, panels[panel])
    return figure
