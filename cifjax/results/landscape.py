"""A fit's energy landscape (Ezaki, Watanabe, Ohzeki and Masuda 2017)."""

import dataclasses
import math
from typing import TYPE_CHECKING

import jax
import numpy as np

from cifjax import limits
from cifjax._kernel import Json, seed_key
from cifjax.data import Dataset
from cifjax.inference import basins, engine_for
from cifjax.models.restricted import Machine
from cifjax.notes import Note
from cifjax.notes.progress import waiting
from cifjax.notes.text import counted, listed, shortened
from cifjax.results import rendering
from cifjax.results.drawing.style import BLUE, GREY, axes
from cifjax.results.result import Result

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

# Without data, so many draws of the model start the descents.
_DRAWS = 5000
# A multi-information below this is rounding, and has no shares.
_NO_INFORMATION = 1e-12
# The summary names so many variables, in the order of a state's digits.
_NAMED_VARIABLES = 30
# A longer state is called by its number in the table.
_LONGEST_LABEL = 30
# The area of the dot of a basin that has all the probability, in square points.
_WHOLE_AREA = 400


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Landscape(Result):
    """The states that no single flip makes more probable, and how hard it is to go between them.

    `minima` has each one's `state`, as a digit for each of the `variables`; its `energy`, which is
    −log p − ψ; and the number and total probability of the states that descend to it. `barriers`
    is the least rise in energy that takes the row's minimum to the column's.

    Unless it is `exact`, the basins are those of the rows of the data: sizes count distinct rows,
    probabilities are shares of the rows, and barriers are upper bounds, for the first 30 minima.

    With data, `minima` also has each basin's `observed` share, and `accuracy` is the share of the
    data's multi-information that the model captures. With rows in their order, `basins` gives each
    row's basin, or −1 if it has gaps. `transitions` counts the steps from one row's basin to the
    next row's, with the stays on the diagonal.
    """

    variables: tuple[str, ...]
    minima: "pd.DataFrame"
    barriers: "pd.DataFrame"
    exact: bool
    accuracy: float
    basins: np.ndarray | None
    transitions: "pd.DataFrame | None"
    notes: tuple[str, ...]

    _shown = ("exact",)

    @property
    def saddles(self) -> "pd.DataFrame":
        """The highest energy on the best path between each two minima."""
        return self.barriers.add(self.minima["energy"].to_numpy()[: len(self.barriers)], axis=0)

    def to_frame(self) -> "pd.DataFrame":
        """Return a row for each minimum."""
        return self.minima.copy()

    def to_dict(self) -> Json:
        """Return plain data for strict JSON. The matrices are in the order of the minima."""
        matrices = {"barriers": self.barriers, "transitions": self.transitions}
        lists = {name: None if m is None else m.to_numpy().tolist() for name, m in matrices.items()}
        return self._plain("variables", "exact", "accuracy", "minima", "notes") | lists

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the tree of the minima."""
        return disconnectivity(self, ax)

    def _view(self) -> rendering.View:
        how = "exact" if self.exact else "by descent"
        facts = [
            ("minima", f"{len(self.minima):,}, {how}"),
            ("digits", listed(shortened(self.variables).values(), _NAMED_VARIABLES)),
        ]
        if not math.isnan(self.accuracy):
            facts.append(("accuracy", f"{self.accuracy:.6f} of the multi-information"))
        if self.transitions is not None:
            steps = self.transitions.to_numpy()
            changes = counted(steps.sum() - steps.trace(), "change")
            facts.append(
                (
                    "transitions",
                    f"{changes} of basin in {steps.sum():,} steps, if the rows are a series",
                )
            )
        shown = self.minima.head(rendering.SCREEN_ROWS)
        if len(shown) < len(self.minima):
            facts.append(("left out", f"{len(self.minima) - len(shown):,} more minima"))
        others = self.barriers.mask(np.eye(len(self.barriers), dtype=bool))
        columns = {
            "state": list(shown["state"]),
            "energy": rendering.cells(shown["energy"], ".4f"),
            "states": [f"{size:,}" for size in shown["basin_size"]],
            "probability": rendering.cells(shown["basin_probability"], ".4f"),
            "lowest barrier": rendering.cells(others.min(axis=1)[: len(shown)], ".4f"),
        }
        if "observed" in shown:
            columns["observed"] = rendering.cells(shown["observed"], ".4f")
        return facts, columns


@waiting("mapping the landscape")
def landscape(
    model: Machine,
    variables: tuple[str, ...],
    data: Dataset | None,
    seed: int,
    notes: list[str],
) -> Landscape:
    """Return a model's landscape, with what any `data` add to it."""
    import pandas as pd

    whole = data
    if data is not None and data.incomplete.any():
        notes.append(Note("unplaced-rows", rows=data.counts[data.incomplete].sum()))
        data = None if data.incomplete.all() else data.only(~data.incomplete)
    exact = model.n <= limits.LISTED_VARIABLES
    accuracy = math.nan
    with jax.enable_x64(True):
        found = basins.by_listing(model) if exact else _by_descent(model, data, seed, notes)
        if exact and data is not None and not data.plan.conditional:
            accuracy = _accuracy(model, data)
    states = ["".join(map(str, row)) for row in found.minima.tolist()]
    columns = {"energy": found.energies, "basin_size": found.sizes}
    minima = pd.DataFrame({"state": states, **columns, "basin_probability": found.probabilities})
    some = states[: len(found.saddles)]
    barriers = pd.DataFrame(found.saddles - found.energies[: len(some), None], some, some)
    each = None
    transitions = None
    if data is not None and whole is not None:
        labels = np.full(len(whole.counts), -1)
        labels[~whole.incomplete] = found.basin_of(data.patterns)
        minima["observed"] = np.bincount(labels[labels >= 0], data.shares, len(states))
        if whole.sequence is not None:
            each = np.where(whole.sequence >= 0, labels[whole.sequence], -1)
            transitions = pd.DataFrame(_transitions(each, whole, len(some)), some, some)
    return Landscape(variables, minima, barriers, exact, accuracy, each, transitions, tuple(notes))


def _by_descent(model: Machine, data: Dataset | None, seed: int, notes: list[str]) -> basins.Basins:
    if data is None:
        draws = engine_for(model).sample(seed_key(seed), _DRAWS)
        notes += draws.notes
        rows, shares = draws.rows, np.full(_DRAWS, 1 / _DRAWS)
    else:
        rows, shares = data.patterns, data.shares
    source = "draws of the model" if data is None else "rows of the data"
    notes.append(Note("by-descent", most=limits.LISTED_VARIABLES, source=source))
    distinct, kinds = np.unique(rows, axis=0, return_inverse=True)
    return basins.by_descent(model, distinct, np.bincount(kinds, shares))


def _accuracy(model: Machine, data: Dataset) -> float:
    """Return (D₁ − D) / D₁, for the data's KL from the independent model and from this one."""
    from scipy.special import entr

    means = data.means()
    independent = (entr(means) + entr(1 - means)).sum()
    kinds = np.unique(data.patterns, axis=0, return_inverse=True)[1]
    total = independent - entr(np.bincount(kinds, data.shares)).sum()
    gain = independent + engine_for(model).log_likelihood(data.observations())[1].value
    return float(gain / total) if total > _NO_INFORMATION else math.nan


def _transitions(labels: np.ndarray, data: Dataset, count: int) -> np.ndarray:
    """Return the steps between the first `count` basins, within each cluster's own series."""
    series = np.zeros(len(labels), int) if data.series is None else data.series
    order = np.argsort(series, kind="stable")
    labels = labels[order]
    known = (labels >= 0) & (labels < count)
    steps = known[:-1] & known[1:] & (np.diff(series[order]) == 0)
    places = labels[:-1][steps] * count + labels[1:][steps]
    return np.bincount(places, minlength=count**2).reshape(count, count)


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
    ax.set_xticks(places, state_labels(result, count), rotation=90, family="monospace", fontsize=8)
    title = "Local minima" if count == len(result.minima) else f"The first {count} local minima"
    barriers = "barriers" if result.exact else "upper bounds on their barriers"
    ax.set(title=f"{title}, and {barriers}", ylabel="energy, nats")
    ax.margins(0.08)
    return ax


def state_labels(result: Landscape, count: int) -> list[str]:
    states = list(result.minima["state"][:count])
    return states if len(states[0]) <= _LONGEST_LABEL else list(map(str, range(count)))
