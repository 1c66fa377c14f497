"""The cosines by which a model varies smoothly along a column."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

# A place along the column goes by so many quantiles, which puts detail where the values are.
_KNOTS = 33
# It is rounded to so many steps, which bounds the sums that a long series needs.
_STEPS = 256
# The parameters of all base rates' curves, and of all couplings', that a fit takes seconds for.
_BUDGETS = (320, 450)
# A curve has so many cosines within these bounds, and so many rows for each.
_WAVES = (6, _KNOTS - 1)
_ROWS_A_WAVE = 20


class Curve(NamedTuple):
    """A column's `knots`, how many `waves` the base rates have, and how many the couplings."""

    knots: tuple[float, ...]
    waves: int
    coupling_waves: int

    @classmethod
    def along(cls, values: np.ndarray, rows: float, scores: int) -> "Curve":
        """Return that of a column's values, for so many rows and variables' scores."""
        distinct = np.unique(values)
        knots = np.quantile(distinct, np.linspace(0, 1, min(len(distinct), _KNOTS)))
        most = max(1, min(len(distinct) - 1, int(rows / _ROWS_A_WAVE)))
        curves = np.array([scores, max(1, math.comb(scores, 2))])
        waves, coupling_waves = np.clip(_BUDGETS // curves, *_WAVES).clip(max=most).tolist()
        return cls(tuple(knots.tolist()), waves, min(waves, coupling_waves))

    def cosines(self, values: np.ndarray) -> Float[np.ndarray, "rows waves"]:
        """Return them at these values. Beyond the knots, they stay as they are at the ends."""
        places = np.interp(values, self.knots, np.linspace(0, _STEPS, len(self.knots))).round()
        return np.cos(np.pi * np.outer(places / _STEPS, np.arange(1, self.waves + 1)))
