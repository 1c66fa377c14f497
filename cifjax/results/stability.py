"""Do the variables keep their ranks as rows are dropped? (Epskamp, Borsboom and Fried 2018)"""

import dataclasses
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from cifjax._kernel import Json
from cifjax.estimators.estimator import Lane
from cifjax.estimators.refits import Refits, subsample
from cifjax.notes import Note
from cifjax.results import rendering, roles
from cifjax.results.drawing.style import BLUE, ORANGE, axes
from cifjax.results.record import Record
from cifjax.results.result import Result
from cifjax.results.selection import Selection

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

# These are bootnet's: the shares dropped, and the correlation that so many subsamples must keep.
_DROPPED = np.linspace(0.05, 0.75, 10)
_CORRELATION = 0.7
_CERTAINTY = 0.95
# Each share gets at least the first of these subsamples. With fewer than the second, one decides.
_LEAST_SUBSAMPLES = 5
_ENOUGH_SUBSAMPLES = 20


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Stability(Result):
    """The correlation-stability coefficient of strength and of expected influence.

    It is the largest share of the rows that can be dropped while 95% of the subsamples keep a
    correlation of 0.7 with the values from all rows. Its authors ask for 0.25, and prefer 0.5; the
    most that is tried is 0.75. It is NaN if all variables have the same value.
    `correlations` has a row for each subsample, with the share `dropped`.
    """

    coefficients: dict[str, float]
    correlations: "pd.DataFrame"
    notes: tuple[str, ...]

    _shown = ("coefficients",)

    def to_frame(self) -> "pd.DataFrame":
        """Return, for each share dropped, the share of subsamples that keep the correlation."""
        return _holding(self.correlations)

    def to_dict(self) -> Json:
        """Return plain data for strict JSON."""
        holding = rendering.records(self.to_frame().reset_index())
        return self._plain("coefficients", "notes") | {"holding": holding}

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the correlations as more rows are dropped."""
        ax = axes(ax)
        by_share = self.correlations.fillna(0).groupby("dropped")
        for name, color in zip(self.coefficients, (BLUE, ORANGE), strict=True):
            low, middle, high = (by_share[name].quantile(share) for share in (0.05, 0.5, 0.95))
            ax.plot(middle.index, middle, "o-", c=color, label=name.replace("_", " "))
            ax.fill_between(middle.index, low, high, color=color, alpha=0.2, lw=0)
        ax.set(
            title="Stability", xlabel="share of rows dropped", ylabel="correlation with all rows"
        )
        ax.legend()
        return ax

    def _view(self) -> rendering.View:
        facts = [
            (f"stability of {name.replace('_', ' ')}", rendering.cells([value], ".2f", "none")[0])
            for name, value in self.coefficients.items()
        ]
        frame = self.to_frame().reset_index()
        return facts, {
            str(name).replace("_", " "): rendering.cells(frame[name], ".0%") for name in frame
        }


def selections_of(fit: Record, lanes: Lane) -> Iterator[tuple[np.ndarray, Selection]]:
    """Yield each lane's estimate, and its selection by the fit's own rule."""
    numbers = np.array([lanes.theta, lanes.stderr, lanes.confidence])
    numbers[:, lanes.undetermined] = np.nan
    for lane, (theta, stderr, confidence) in enumerate(numbers.swapaxes(0, 1)):
        joint = None if lanes.joint is None else np.asarray(lanes.joint[lane])
        yield theta, fit._select(theta, stderr, confidence, joint)


def stability(fit: Record, refits: Refits, resamples: int) -> Stability:
    """Return the stability, from about so many subsamples in all."""
    import pandas as pd

    each = max(_LEAST_SUBSAMPLES, math.ceil(resamples / len(_DROPPED)))
    dropped = _DROPPED.repeat(each)
    rng = np.random.default_rng([refits.seed, 1])
    samples = (subsample(rng, refits.data, 1 - share) for share in dropped)
    lanes = refits.many(samples, len(dropped), "dropping rows")
    whole = roles.centralities(fit.terms, roles.network_of(fit))
    weights = (
        roles.edge_weights(fit.terms, *selection, fit._sets)
        for selection in selections_of(fit, lanes)
    )
    values = np.array([roles.centralities(fit.terms, network) for network in weights])
    with np.errstate(invalid="ignore"):
        products = (_standardised(values) * _standardised(whole)).mean(axis=-1)
    correlations = pd.DataFrame(products, columns=roles.CENTRALITIES).assign(dropped=dropped)
    holding = _holding(correlations)
    coefficients = {
        name: float(max(_DROPPED[holding[name] >= _CERTAINTY], default=0))
        if np.ptp(values)
        else np.nan
        for name, values in zip(roles.CENTRALITIES, whole, strict=True)
    }
    notes = [Note("few-subsamples", each=each)] * (each < _ENOUGH_SUBSAMPLES)
    return Stability(coefficients, correlations, tuple(notes))


def _standardised(values: np.ndarray) -> np.ndarray:
    return (values - values.mean(axis=-1, keepdims=True)) / values.std(axis=-1, keepdims=True)


def _holding(correlations: "pd.DataFrame") -> "pd.DataFrame":
    """Return the shares that keep the correlation. A network with no pair left keeps none."""
    kept = correlations[list(roles.CENTRALITIES)] >= _CORRELATION
    return kept.groupby(correlations["dropped"]).mean()
