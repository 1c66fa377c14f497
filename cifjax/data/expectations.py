"""What to expect of a missing cell that is the next row's lag.

A lag adds to the log-odds linearly, so its expectation stands for the sum over both of its values,
to first order. It goes by the cell's own row and its past, and never by the row that it predicts.
"""

import numpy as np
from jaxtyping import Float, Int

# So many rows' worth of variance keep a regression on few rows near the column's mean.
_RIDGE_ROWS = 5
_COIN_VARIANCE = 0.25


def expected_in_gaps(
    cells: Float[np.ndarray, "rows n"], series: Int[np.ndarray, " rows"]
) -> Float[np.ndarray, "rows n"]:
    """Return the cells with each NaN replaced by a linear prediction.

    That is from the row's other cells, the previous row, and the means of the series so far.
    """
    import pandas as pd

    gaps = np.isnan(cells)
    if not gaps.any():
        return cells
    n = cells.shape[1]
    seen = (~gaps).sum(axis=0)
    means = (np.nansum(cells, axis=0, dtype=float) + 0.5) / (seen + 1)
    centred = np.where(gaps, 0, cells - means)
    by_series = pd.DataFrame(centred).groupby(series)
    previous = by_series.shift(fill_value=0).to_numpy()
    so_far = (by_series.cumsum().to_numpy() - centred) / (
        by_series.cumcount().to_numpy()[:, None] + 1
    )
    known = np.hstack([centred, previous, so_far])
    scatter = known.T @ known + _RIDGE_ROWS * _COIN_VARIANCE * np.eye(3 * n)
    precision = np.linalg.inv(scatter)[:, :n]
    # A gap counts as the mean in that regression, which shrinks it by the share of the gaps.
    predicted = -known @ precision / precision.diagonal() * len(cells) / np.maximum(seen, 1)
    return np.where(gaps, (means + predicted).clip(0, np.fmax.reduce(cells, initial=1)), cells)
