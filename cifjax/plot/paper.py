"""Figure 3 of Zhao et al. 2014, from the reproduction's tables."""

from typing import TYPE_CHECKING

from cifjax.experiments import summarize
from cifjax.experiments.paper.labels import LABELS
from cifjax.experiments.paper.studies import Tables
from cifjax.results.drawing.style import BLUE, GREEN, GREY, ORANGE, PINK, RED

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# The first three have the paper's markers.
_STYLES = {
    "ml": (BLUE, "s"),
    "cd": (ORANGE, "^"),
    "cd-cif": (RED, "o"),
    "auto": (GREEN, "D"),
    "cd-random": (PINK, "x"),
    "uniform": (GREY, "."),
    "floor": ("black", "*"),
}
_KL = "KL(true ‖ model), nats"


def figure_3(tables: Tables) -> "Figure":
    """Return the panels that these tables allow. Bars are one standard error, over truths."""
    from matplotlib.figure import Figure

    sizes = sorted(set(tables["ratios"]["sample_size"])) if "ratios" in tables else []
    panels = 1 + len(sizes) + 2 * ("trajectories" in tables)
    columns = min(3, panels)
    rows = 1 + (panels > 3)
    figure = Figure((4.6 * columns, 3.8 * rows), layout="constrained")
    axes = (figure.add_subplot(rows, columns, place + 1) for place in range(panels))

    ax = next(axes)
    for name in ("results", "controls"):
        if name in tables:
            _curves(ax, tables[name], "sample_size")
    ax.set(title="(a) by sample size", xlabel="N", ylabel=_KL)
    ax.legend()
    for letter, size in zip("bc", sizes, strict=False):
        ax = next(axes)
        runs = tables["ratios"]
        results = summarize(tables["results"])
        _curves(ax, runs[runs["sample_size"] == size], "ratio")
        means = results[results["sample_size"] == size].set_index("method")["kl"]
        for name, line in [("ml", "--"), ("cd", ":"), ("auto", "-.")]:
            ax.axhline(means[name], color=_STYLES[name][0], ls=line, label=LABELS[name])
        ax.set(title=f"({letter}) by r, at N = {size}", xlabel="r", ylabel=_KL)
        ax.legend()
    if "trajectories" in tables:
        for kind, title in [("sne", "t-SNE"), ("pca", "PCA, in units of θ")]:
            _embedding(next(axes), tables["trajectories"], kind, f"(d) the last 100 steps: {title}")
    return figure


def _curves(ax: "Axes", runs: "pd.DataFrame", along: str) -> None:
    for name, curve in summarize(runs, [along]).groupby("method", sort=False):
        if name in _STYLES:
            color, marker = _STYLES[str(name)]
            label = LABELS[str(name)]
            ax.errorbar(
                curve[along],
                curve["kl"],
                curve["stderr"],
                c=color,
                marker=marker,
                ms=4,
                label=label,
            )


def _embedding(ax: "Axes", points: "pd.DataFrame", kind: str, title: str) -> None:
    for name, curve in points.groupby("method"):
        color, marker = _STYLES[str(name)]
        label, size = (
            ("the truth's projection", 120) if name == "floor" else (LABELS[str(name)], 12)
        )
        ax.scatter(curve[f"{kind}_1"], curve[f"{kind}_2"], size, color, marker=marker, label=label)
    ax.set_title(title)
    ax.set_aspect("equal", "datalim")
    ax.legend()
