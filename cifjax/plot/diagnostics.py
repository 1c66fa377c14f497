"""Pictures of training, and of a whole fit."""

import math
from typing import TYPE_CHECKING

import jax
import numpy as np

from cifjax._kernel import ArrayLike
from cifjax.learning import Training
from cifjax.results.checks import PANELS, Checks, draw_checks
from cifjax.results.drawing import model
from cifjax.results.drawing.intervals import estimates
from cifjax.results.drawing.network import network
from cifjax.results.drawing.style import axes
from cifjax.results.fitted import Fitted

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_STEPS = 100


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


def overview(fit: Fitted, result: Checks | None = None) -> "Figure":
    """Return one page: the network, the couplings, the estimates or what moves them, and checks."""
    from matplotlib.figure import Figure

    side = 6.5 + min(3.5, math.sqrt(len(fit.variables)) / 2)
    figure = Figure((2 * side, 1.8 * side), layout="constrained")
    (first, second), (third, fourth) = figure.subfigures(2, 2, height_ratios=[5, 4])  # pyright: ignore
    network(fit, first.subplots())
    model.couplings(fit, second.subplots())
    if "varying" in fit.plan.options:
        fit.curves().plot(third.subplots())
    elif "moderators" in fit.plan.options:
        fit.moderation().plot(third.subplots())
    else:
        (model.units if fit._units else estimates)(fit, third.subplots())
    if result is not None:
        panels = fourth.subplot_mosaic([["moments", "patterns"], ["ones", "ones"]])
        for panel in PANELS:
            draw_checks(result, panel, panels[panel])
    return figure
