"""A sweep's results."""

from typing import TYPE_CHECKING

from cifjax._kernel import Keywords
from cifjax.experiments.sweeps.summary import summarize, usual_value, varying_axes
from cifjax.notes.text import printable
from cifjax.results.drawing.style import BLUE, GREEN, GREY, ORANGE, PINK, RED, axes, verbatim

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_COLORS = (BLUE, ORANGE, RED, GREEN, PINK, GREY, "black")
_MARKERS = "os^Dvx"
# A longer legend would be taller than the axes.
_MOST_LABELS = 24
# An axis whose values span this factor is logarithmic.
_WIDE_RANGE = 30
_TITLES = {"kl": "KL(true ‖ model), nats", "log_likelihood": "held-out log-likelihood, nats a row"}


def sweep(
    results: "pd.DataFrame",
    ax: "Axes | None" = None,
    *,
    along: str | None = None,
    value: str | None = None,
) -> "Axes":
    """Draw the mean `value` along one axis, with a curve for each setting of the others.

    By default that is the axis with the most values. A method that does not use it is a level
    line. Bars are one standard error, over truths.
    """
    ax = axes(ax, 8, 4.5)
    value = value or usual_value(results)
    varying = varying_axes(results)
    numeric = [name for name in varying[::-1] if results[name].dtype.kind in "iuf"]
    along = along or max(numeric, key=lambda name: results[name].nunique())
    if absent := [name for name in (along, value) if name not in results]:
        raise ValueError(f"the results have no column {absent[0]!r}.")
    others = [name for name in varying if name != along and results[name].nunique() > 1]
    summary = summarize(results, [*others, along], value=value)
    curves = summary.groupby(["method", *others], sort=False, dropna=False)
    handles = []
    labels = []
    for k, (_, curve) in enumerate(curves):
        curve = curve.sort_values(along)
        color = _COLORS[k % len(_COLORS)]
        first = curve.iloc[0]
        settings = (f"{name} {first[name]}" for name in others if curve[name].notna().all())
        labels.append(printable(", ".join([first["method"], *settings])))
        if curve[along].isna().all():
            handles.append(ax.axhline(first[value], color=color, ls="--"))
        else:
            marker = _MARKERS[k // len(_COLORS) % len(_MARKERS)]
            points = curve[along].tolist(), curve[value], curve["stderr"].fillna(0)
            handles.append(ax.errorbar(*points, c=color, marker=marker, ms=4))
    positions = summary[along].dropna()
    if along in numeric and 0 < _WIDE_RANGE * positions.min() <= positions.max():
        ax.set_xscale("log")
    if 0 < _WIDE_RANGE * summary[value].min() <= summary[value].max():
        ax.set_yscale("log")
    plain = verbatim([*labels, printable(value)])
    ax.set_xlabel(along.replace("_", " "), **plain)
    ax.set_ylabel(_TITLES.get(value, printable(value)), **plain)
    title = f"the first {_MOST_LABELS} of {len(labels)}" if len(labels) > _MOST_LABELS else None
    place: Keywords = {"loc": "upper left", "bbox_to_anchor": (1, 1), "fontsize": 8}
    for text in ax.legend(
        handles[:_MOST_LABELS], labels[:_MOST_LABELS], title=title, **place
    ).get_texts():
        text.set(**plain)
    return ax
