"""What a fit keeps of its rows, so that it can answer for rows like them."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from cifjax.data import Dataset
from cifjax.lattice.levels import Levels
from cifjax.objectives.dependence import Dependence, partialled


class Usual(NamedTuple):
    """The mean `covariates`, each indicator's rate, and how many rows each variable's is `worth`.

    A row tells a share of what a complete and independent one would of a pair: its `efficiency`.
    """

    covariates: Float[np.ndarray, " k"]
    rates: Float[np.ndarray, " indicators"]
    worth: Float[np.ndarray, " n"]
    efficiency: float

    @classmethod
    def of(cls, data: Dataset) -> "Usual":
        """Return that of these rows."""
        rows = data.observations()
        levels = data.coding.scales
        rates = np.asarray(rows.rates(levels))
        seen = 1 - np.einsum("r,rn->n", data.shares, rows.gaps)
        worth = data.effective_size * seen
        efficiency = worth.mean() * seen.mean() / data.size
        if (dependence := Dependence.of(rows)) is not None:
            means = np.bincount(levels.owners, rates * levels.ranks)
            residuals = np.where(rows.gaps, 0, rows.rows - means)
            worth /= dependence.inflation(residuals, rows)
            explained = (rows.covariates.T * data.shares) @ residuals
            residuals -= partialled(rows.covariates, data.shares) @ explained
            neighbours = residuals * np.roll(residuals, 1, axis=1)
            efficiency /= np.median(dependence.inflation(neighbours, rows))
        series = len(data.plan.short_series)
        values = np.zeros(0) if data.study is None else data.shares @ data.study.values
        covariates = np.append(np.ones(max(0, series - 1)) / max(1, series), values)
        return cls(covariates, rates, worth.clip(1), float(efficiency))

    def spreads(self, levels: Levels) -> Float[np.ndarray, " n"]:
        """Return the standard deviation of each variable's rank."""
        first, second = (
            np.bincount(levels.owners, self.rates * levels.ranks**k) for k in (1.0, 2.0)
        )
        return np.sqrt(np.maximum(second - first**2, 0))
