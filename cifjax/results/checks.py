"""Does the model fit? What the data show, beside what it predicts."""

import dataclasses
import math
from typing import TYPE_CHECKING, Literal

import jax
import numpy as np

from cifjax._kernel import seed_key
from cifjax.data import Dataset
from cifjax.data.dataset import number_patterns
from cifjax.inference import Engine, Quantity
from cifjax.inference.base_rates import given_margins
from cifjax.lattice import Terms
from cifjax.notes import Note
from cifjax.notes.progress import waiting
from cifjax.results import rendering
from cifjax.results.drawing.style import BLUE, GREY, ORANGE, axes
from cifjax.results.prediction import Prediction, Shares, checked_cells
from cifjax.results.result import Result

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

# A share that is expected in fewer rows has no normal z.
_LEAST_EXPECTED = 5
# By chance, one z in 370 is larger.
_LARGE_Z = 3
# So many misses of each kind are listed.
_MISSES = 3
# It keeps an impossible pattern from dividing by zero.
_LEAST_VARIANCE = 1e-12
# More points than these would only cover each other.
_MOST_MOMENTS = 20_000
_MOST_PATTERNS = 2000
# More points than these go into an SVG file as one image.
_DRAWN_POINTS = 500
# It keeps an impossible pattern on a logarithmic axis.
_LEAST_SHARE = 1e-200

Panel = Literal["moments", "patterns", "ones"]
PANELS: tuple[Panel, ...] = ("moments", "patterns", "ones")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Checks(Result):
    """Tables of `observed` and `predicted` shares of the rows, with z in binomial standard errors.

    `pairs` and `triples` are of being on together, `patterns` of each row that occurs, and `ones`
    of the number of variables that are on. On the training data, fitted moments agree by design.
    On other data, z allows for the fit's own error too. With covariates a prediction is the mean
    over the rows, and for dependent rows z is narrowed by as much as the rows are worth less.
    With more than two levels, a pair or triple has a row for each cell with no first level, and
    `ones` is of the sum of the ranks. `misses` are the clearest among the numbers of ones, and
    among the pairs and triples. Each one's `p_value` allows for how many of its `kind` were looked
    at.
    """

    pairs: "pd.DataFrame"
    triples: "pd.DataFrame"
    patterns: "pd.DataFrame"
    ones: "pd.DataFrame"
    rows: int
    notes: tuple[str, ...]
    misses: "pd.DataFrame | None" = None
    _ranked: bool = False
    _draws: int | None = None

    _shown = ("rows",)

    def to_frame(self) -> "pd.DataFrame":
        """Return the four tables as one, indexed by their names and their own rows."""
        import pandas as pd

        tables = {
            name: table[["observed", "predicted", "z"]] for name, table in self._tables.items()
        }
        return pd.concat(tables, names=["shares_of", "item"])

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the observed moments against the predicted ones."""
        return draw_checks(self, ax=ax)

    @property
    def _tables(self) -> dict[str, "pd.DataFrame"]:
        return {name: getattr(self, name) for name in ("pairs", "triples", "patterns", "ones")}

    def _view(self) -> rendering.View:
        z = {
            name: t["z"][t["predicted"] * self.rows >= _LEAST_EXPECTED].abs()
            for name, t in self._tables.items()
        }
        counted = f"only shares expected in {_LEAST_EXPECTED} or more are counted"
        return [("data", f"{self.rows:,} rows; {counted}")], {
            "shares of": list(z),
            "counted": [f"{len(values):,}" for values in z.values()],
            f"|z| > {_LARGE_Z}": [f"{(values > _LARGE_Z).sum():,}" for values in z.values()],
            "largest |z|": rendering.cells([values.max() for values in z.values()], ".2f"),
        }


@waiting("checking the fit")
def check(engine: Engine, psi: Quantity, data: Dataset, seed: int, fitted_rows: float) -> Checks:
    """Return the checks, for a model with the error of so many other `fitted_rows`.

    A prediction varies no more than a share of those rows does, and a pair's varies as much.
    """
    import pandas as pd
    from scipy.special import chdtrc

    notes = ()
    levels = data.coding.scales
    sets = checked_cells(levels, seed)
    if (triples := np.count_nonzero(sets[1].whole.sizes == 3)) < math.comb(data.n, 3):
        notes += (Note("some-triples", triples=triples),)
    if data.incomplete.any():
        notes += (Note("completed-rows", rows=data.counts[data.incomplete].sum()),)
    with jax.enable_x64(True):
        engine, given = given_margins(engine, data.observations())
        prediction = Prediction.of(engine, given, sets, seed_key(seed), seed)
        rows = np.asarray(prediction.complete.rows, np.uint8)
        kinds = number_patterns(rows)
        patterns = rows[np.unique(kinds, return_index=True)[1]]
        of_patterns = prediction.of_kinds(kinds, engine.probabilities(patterns, given, psi))
        of_pairs, of_triples = map(prediction.of_terms, sets, range(len(sets)))
    notes += prediction.moments.notes
    if psi.doubt:
        notes += (Note("doubted", doubt=psi.doubt),)

    def columns(shares: Shares, draws: float = prediction.moments.worth) -> dict[str, np.ndarray]:
        observed, predicted, inflation = shares
        spread = np.maximum(predicted * (1 - predicted), max(_LEAST_VARIANCE, 1 / draws))
        variance = spread * (inflation / prediction.worth + inflation / fitted_rows + 1 / draws)
        z = (observed - predicted) / variance**0.5
        surprise = prediction.surprises(shares, fitted_rows)
        return {"observed": observed, "predicted": predicted, "z": z, "surprise": surprise}

    def table(terms: Terms, shares: Shares, size: int) -> "pd.DataFrame":
        return rendering.frame_of(data.coding, terms, **columns(shares))[terms.sizes == size]

    joint = "" if levels.is_binary else " "
    bits = pd.Index([joint.join(map(str, row)) for row in patterns.tolist()], name="pattern")
    frequencies = pd.DataFrame(columns(of_patterns, math.inf), bits)

    def clearest(kind: str, frame: "pd.DataFrame", names: list[str]) -> "pd.DataFrame":
        chances = (len(frame) * chdtrc(1, frame["surprise"])).clip(upper=1)
        frame = frame.assign(kind=kind, rows_with=names, p_value=chances)
        shown = ["rows_with", "kind", "observed", "predicted", "p_value"]
        return frame.nlargest(_MISSES, "surprise")[shown].set_index("rows_with")

    pairs, triples = table(sets[0], of_pairs, 2), table(sets[1], of_triples, 3)
    ones = pd.DataFrame(columns(prediction.of_ones(levels))).rename_axis("ones")
    cells = pd.concat([part for part in (pairs, triples) if len(part)] or [pairs])
    sums = "exactly {} at 1" if levels.is_binary else "ranks that sum to {}"
    misses = [
        clearest("sum", ones, list(map(sums.format, ones.index))),
        *[clearest("cell", cells, list(map(" and ".join, rendering.spelled(cells))))]
        * bool(len(cells)),
    ]
    pairs, triples, frequencies, ones = (
        part.drop(columns="surprise") for part in (pairs, triples, frequencies, ones)
    )
    return Checks(
        pairs,
        triples,
        frequencies.sort_values("observed", ascending=False),
        ones,
        data.size,
        notes,
        pd.concat(misses) if prediction.moments.trusted else None,
        _ranked=not levels.is_binary,
        _draws=prediction.moments.draws,
    )


def draw_checks(result: Checks, panel: Panel = "moments", ax: "Axes | None" = None) -> "Axes":
    """Draw observed against predicted "moments", "patterns" or numbers of "ones"."""
    if panel not in PANELS:
        raise ValueError(f"panel must be moments, patterns or ones, but is {panel!r}.")
    ax = axes(ax, 5, 4.5)
    if panel == "ones":
        ones = result.ones
        ax.bar(ones.index, ones["observed"], color=ORANGE, label="observed")
        ax.plot(ones.index, ones["predicted"], "o-", c=BLUE, ms=4, label="predicted")
        ax.set(title="Number of ones", xlabel="variables that are on", ylabel="share of rows")
        if result._ranked:
            ax.set(title="Sum of the ranks", xlabel="sum, with each rank counted from 0")
        ax.locator_params("x", integer=True)
        ax.legend()
        return ax
    if panel == "moments":
        for name, color, marker in [("triples", ORANGE, "^"), ("pairs", BLUE, "o")]:
            table = getattr(result, name)
            table = table.iloc[:: 1 + len(table) // _MOST_MOMENTS]
            style = {"marker": marker, "label": name, "rasterized": len(table) > _DRAWN_POINTS}
            ax.scatter(table["predicted"], table["observed"], 10, color, **style)
        ax.set_title("Share of rows " + ("in each cell" if result._ranked else "with all on"))
        ax.legend()
    else:
        table = result.patterns.head(_MOST_PATTERNS)
        ax.scatter(
            table["predicted"].clip(_LEAST_SHARE),
            table["observed"],
            10,
            BLUE,
            rasterized=len(table) > _DRAWN_POINTS,
        )
        ax.set(title="Share of rows with each pattern", xscale="log", yscale="log")
    low, high = zip(ax.get_xlim(), ax.get_ylim(), strict=True)
    if max(low) < min(high):
        ax.plot(*[[max(low), min(high)]] * 2, c=GREY, lw=0.8, zorder=0)
    ax.set(xlabel="predicted", ylabel="observed")
    return ax
