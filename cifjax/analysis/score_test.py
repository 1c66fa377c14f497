"""The score test for unequal or dependent rows, by random signs of independent units.

Under the null hypothesis, each unit moves the added parameters to either side alike (Kline and
Santos 2012). The sum of those moves is measured against their covariance, which no sign changes.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float

from cifjax.data.study import Plan
from cifjax.notes.text import quoted
from cifjax.objectives import Observations
from cifjax.objectives.dependence import cosine_count

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# There are as many flips as take so many multiply-adds, within bounds.
_WORK = 2e10
_FLIPS = (999, 9999)
_FLIPPED_NUMBERS = 2**22
# A statistic that is this share short of the data's ties with it.
_TIE = 1e-9
# A parameter that the units move by less than this is one that the data cannot test.
_LEAST_MOVE = 1e-7


class Units(NamedTuple):
    """Each row's unit, each unit's number of equal `copies`, and their `name` in the plural."""

    labels: np.ndarray
    copies: np.ndarray
    name: str

    @classmethod
    def of(cls, data: Observations, plan: Plan) -> "Units":
        """Return the clusters, the stretches of a time series, or else the observations."""
        design = data.design
        rows = np.arange(len(data.rows))
        if design is None or not design.dependent:
            # A row that counts 0 times has no share, and so is a unit that does not move.
            return cls(rows, np.ceil(np.asarray(data.counts)).astype(int).clip(1), "rows")
        if design.clusters is None:
            count = cosine_count(data)
            return cls(rows * count // len(rows), np.ones(count, int), "stretches of time")
        copies = np.ones(design.clusters.max() + 1, int)
        return cls(design.clusters, copies, f"values of {quoted(plan.cluster)}")

    def members(self, data: Observations) -> "csr_array":
        """Return each row's share of the data in each unit."""
        from scipy.sparse import csr_array

        places = (self.labels, np.arange(len(self.labels)))
        return csr_array((np.asarray(data.shares), places), (len(self.copies), len(self.labels)))


class ScoreTest(NamedTuple):
    """The `statistic`, and its p-value among so many `flips` of the signs."""

    statistic: float
    p_value: float
    flips: int


def is_unequal(rows: Observations) -> bool:
    """Return whether the rows are weighted or dependent, so that G² is no χ²."""
    return rows.weights is not None or (rows.design is not None and rows.design.dependent)


def by_flips(
    rng: np.random.Generator,
    moves: Float[np.ndarray, "units added"],
    units: Units,
    leverages: np.ndarray | float = 0.0,
    flips: int = 0,
) -> ScoreTest:
    """Return the test. The covariance of few units is singular, so it is shrunk to its diagonal.

    The null model's fit has taken a share of each unit's move away, which is its leverage.
    """
    roots = np.sqrt(units.copies)
    moves = moves / roots[:, None]
    lengths = np.linalg.norm(moves, axis=0)
    moves = moves[:, lengths > _LEAST_MOVE] / lengths[lengths > _LEAST_MOVE]
    if not moves.size:
        return ScoreTest(0.0, 1.0, 0)
    directions, spreads, _ = np.linalg.svd(moves, full_matrices=False)
    directions *= spreads / np.sqrt(spreads**2 + moves.shape[1] / units.copies.sum())
    observed = float(np.square(roots @ directions).sum())
    directions /= (roots * np.sqrt(1 - leverages))[:, None]
    flips = flips or int(np.clip(_WORK / directions.size, *_FLIPS))
    step = max(1, _FLIPPED_NUMBERS // len(directions))
    beyond = 0
    for start in range(0, flips, step):
        shape = (min(step, flips - start), len(directions))
        if units.copies.max() == 1:
            signs = rng.choice([-1.0, 1.0], shape)
        else:
            signs = 2.0 * rng.binomial(units.copies, 0.5, shape) - units.copies
        statistics = np.square(signs @ directions).sum(axis=1)
        beyond += np.count_nonzero(statistics >= observed * (1 - _TIE))
    return ScoreTest(observed, (1 + beyond) / (1 + flips), flips)
