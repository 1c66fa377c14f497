"""The picture of a network, for a figure of its own and for the report."""

import functools
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cifjax._kernel import Keywords
from cifjax.results import roles, tables
from cifjax.results.drawing.layout import LINE_HEIGHT, Layout, laid_out
from cifjax.results.drawing.style import BLUE, GREEN, GREY, RED, axes, verbatim
from cifjax.results.record import Record

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.backend_bases import RendererBase
    from matplotlib.text import Text

# Beyond these, only the strongest are drawn.
_NODES = 150
EDGES = 400
# The thinnest and the widest line, in points. With more lines than the last, all get thinner.
_WIDTHS = (0.4, 4.0)
_FEW_EDGES = 60
# A line bends by this share of its length, so that it is not lost behind a name in between.
_BEND = 0.12
_LARGEST_LETTERS = 13
_TINTS = ("#FCE8BF", "#C6EBDD", "#F3D9E8", "#D3EAF8", "#FAF6C2", "#E2DCF5", "#F7D3BC", "#DDE6C3")
_ALONE = "#F0F0F0"
_STYLES: dict[str, Keywords] = {
    "positive": {"c": BLUE, "ls": "-"},
    "negative": {"c": RED, "ls": "--"},
    "no sign, as a variable is nominal": {"c": GREEN, "ls": "-."},
    "no finite estimate": {"c": GREY, "ls": ":"},
}


class Network(NamedTuple):
    """A fit's `shown` variables with their `layout` and `communities`, and each term's weight.

    That is 0 for a term with no line, and NaN for a pair with no finite estimate.
    """

    fit: Record
    shown: np.ndarray
    layout: Layout
    communities: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, fit: Record, seed: int = 0) -> "Network":
        """Return that of its selected pairs, or of all pairs if it cannot select."""
        terms = fit.terms
        weights = roles.network_of(fit)
        strongest = np.argsort(-roles.centralities(terms, weights)[0], kind="stable")
        shown = np.sort(strongest[:_NODES])
        strengths = tables.pair_matrix(terms, abs(weights))[np.ix_(shown, shown)]
        layout = laid_out([fit.variables[i] for i in shown], strengths)
        lost = np.isnan(fit.estimate) & (terms.sizes == 2) & tables.leads(terms)
        communities = roles.communities(terms, weights, seed)
        return cls(fit, shown, layout, communities, np.where(lost, np.nan, weights))

    @property
    def inches(self) -> tuple[float, float]:
        """The size of a figure in which the names are as large as a text's."""
        width, height = np.ptp(self.layout.bounds, axis=0) / 6.5
        return max(width, 5), height + 0.9

    def edges(self, most: int) -> np.ndarray:
        """Return the places of the `most` strongest lines, the weakest first."""
        places = np.flatnonzero(self.weights)
        places = places[np.isin(self.fit.terms.columns[places], self.shown).all(axis=1)]
        return places[np.argsort(abs(self.weights[places]), kind="stable")][-most:]

    def draw(
        self, ax: "Axes", title: str, most: int = EDGES, widest: float | None = None
    ) -> "Axes":
        """Draw it. A line is widest at that weight, and has its term's place as its `gid`."""
        from matplotlib.lines import Line2D

        terms = self.fit.terms
        places = self.edges(most)
        widest = widest or float(np.nanmax(abs(self.weights), initial=0)) or 1
        thinning = min(1, np.sqrt(_FEW_EDGES / max(1, len(places))))
        tabled = tables.is_tabled(terms)
        kinds = np.select([np.isnan(self.weights), tabled, self.weights < 0], [3, 2, 1], 0)
        styles = list(_STYLES.values())
        t = np.linspace(0, 1, 12)[:, None]
        for place in places:
            start, end = self.layout.centres[np.searchsorted(self.shown, terms[place])]
            bend = 2 * _BEND * t * (1 - t) * ((end - start)[::-1] * [-1, 1])
            share = min(1, np.nan_to_num(abs(self.weights[place]) / widest, nan=0.2))
            style: Keywords = styles[kinds[place]] | {
                "lw": _WIDTHS[0] + _WIDTHS[1] * thinning * share
            }
            ax.plot(*(start + t * (end - start) + bend).T, **style, alpha=0.8, gid=f"edge-{place}")
        self._draw_names(ax)
        used = [key for kind, key in enumerate(_STYLES) if kind < 2 or kind in kinds[places]]
        keys = [Line2D([], [], label=key, **_STYLES[key]) for key in used]
        more = "Wide is strong, and a tint is a community."
        below = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "ncols": 2, "frameon": False}
        ax.legend(handles=keys, title=more, fontsize=9, title_fontsize=9, **below)
        left, right = self.layout.bounds.T
        ax.set(xlim=left, ylim=right, aspect="equal")
        ax.set_title(title, fontsize=10, **verbatim([title]))
        ax.set_axis_off()
        return ax

    def _draw_names(self, ax: "Axes") -> None:
        from matplotlib.patches import FancyBboxPatch

        sizes = np.bincount(self.communities)
        style = verbatim([label.replace("\n", " ") for label in self.layout.labels])
        style |= {"ha": "center", "va": "center", "linespacing": LINE_HEIGHT, "in_layout": False}
        for variable, label, centre, size in zip(self.shown, *self.layout, strict=True):
            community = self.communities[variable]
            tint = _TINTS[(community - 1) % len(_TINTS)] if sizes[community] > 1 else _ALONE
            box = FancyBboxPatch(
                tuple(centre - size / 2), size[0], size[1], "round,pad=0,rounding_size=0.6"
            )
            box.set(facecolor=tint, edgecolor=GREY, lw=0.5, zorder=3, gid=f"node-{variable}")
            ax.add_patch(box)
            ax.add_artist(
                _name_type()(centre[0], centre[1], label, **style, zorder=4, gid=f"name-{variable}")
            )


def network(fit: Record, ax: "Axes | None" = None, *, most: int = EDGES) -> "Axes":
    """Draw the `most` strongest of the selected pairs, with linked variables near each other.

    A method with no errors selects nothing, and shows its strongest pairs. Pairs with no finite
    estimate are dotted.
    """
    found = Network.of(fit)
    return found.draw(axes(ax, *found.inches), title_of(found, most), most)


def title_of(found: Network, most: int = EDGES) -> str:
    """Return which pairs a fit's picture has."""
    fit = found.fit
    selects = fit._selection.basis != "none"
    kind = "selected pairs" if selects else "pairs"
    drawn = len(found.edges(most))
    title = (
        f"The {drawn} strongest {kind}"
        if drawn < np.count_nonzero(found.weights)
        else kind.capitalize()
    )
    if len(found.shown) < fit.terms.n:
        title += f" among {len(found.shown)} of {fit.terms.n:,} variables"
    doubt = f"at an error rate of {100 * fit.fdr:g}%" if selects else "with no measure of doubt"
    return f"{title}, {doubt}"


@functools.cache
def _name_type() -> type["Text"]:
    """Return the text whose letters are one unit of the axes high, however large those end up."""
    from matplotlib.text import Text

    class Name(Text):
        def draw(self, renderer: "RendererBase") -> None:
            low, high = self.get_transform().transform([(0, 0), (0, 1)])[:, 1]
            self.set_fontsize(min((high - low) / renderer.points_to_pixels(1), _LARGEST_LETTERS))
            super().draw(renderer)

    return Name
