"""Each result's usual picture, which its `plot` method draws."""

import math
from typing import TYPE_CHECKING

import numpy as np

from cifjax import analysis
from cifjax.plot import basins, diagnostics, model
from cifjax.plot.style import BLUE, GREY, ORANGE, axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BINS = 40


def usual(result: object, ax: "Axes | None") -> "Axes":
    """Draw any result."""
    match result:
        case analysis.Findings():
            return usual(result.fit, ax)
        case analysis.Fit():
            return (model.units if result._units else model.network)(result, ax)
        case analysis.Bootstrap() | analysis.Comparison():
            return model.estimates(result, ax)
        case analysis.Checks():
            return diagnostics.checks(result, ax=ax)
        case analysis.Decomposition():
            return diagnostics.information(result, ax)
        case analysis.Landscape():
            return basins.disconnectivity(result, ax)
        case analysis.CodeLengths():
            return _lengths(result, axes(ax, 7, 4))
        case analysis.Stability():
            return _stability(result, axes(ax))
        case analysis.Score():
            return _scores(result, axes(ax))
    raise ValueError(f"there is no picture of a {type(result).__name__}.")


def _lengths(result: analysis.CodeLengths, ax: "Axes") -> "Axes":
    table = result.to_frame().pivot_table("nats", "model", "code", sort=False) / math.log(2)
    (table - table.min()).plot.bar(ax=ax, rot=0)
    ax.set_yscale("symlog")
    ax.set(title="Code lengths", xlabel="", ylabel="bits beyond each code's shortest")
    return ax


def _stability(result: analysis.Stability, ax: "Axes") -> "Axes":
    by_share = result.correlations.fillna(0).groupby("dropped")
    for name, color in zip(result.coefficients, (BLUE, ORANGE), strict=True):
        low, middle, high = (by_share[name].quantile(share) for share in (0.05, 0.5, 0.95))
        ax.plot(middle.index, middle, "o-", c=color, label=name.replace("_", " "))
        ax.fill_between(middle.index, low, high, color=color, alpha=0.2, lw=0)
    ax.set(title="Stability", xlabel="share of rows dropped", ylabel="correlation with all rows")
    ax.legend()
    return ax


def _scores(result: analysis.Score, ax: "Axes") -> "Axes":
    each = result.each.to_numpy()
    ax.hist(each[np.isfinite(each)], _BINS, color=BLUE)
    ax.axvline(result.mean_log_likelihood, c=GREY)
    ax.set(title="Each row's score, and the mean", xlabel="log-likelihood, nats", ylabel="rows")
    return ax
