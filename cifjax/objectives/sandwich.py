"""The one sandwich H⁻¹ J H⁻¹. An objective gives only its curvature H and its rows' scores."""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Float

from cifjax._kernel import AnyArray, matmul, namespace
from cifjax.objectives.dependence import Dependence
from cifjax.objectives.observations import Observations, squared_shares

# The correction for leverage is a first-order one, and at most doubles an error.
_MOST_LEVERAGE = 0.5


def score_covariance(
    scores: Iterable[Float[AnyArray, "rows d"]], data: Observations, dependence: Dependence | None
) -> Float[AnyArray, "d d"]:
    """Return J, the covariance of the mean score, from the scores in blocks of rows."""
    if dependence is not None:
        sums = dependence.sums(map(np.asarray, scores), np.asarray(data.shares))
        return sums.T @ sums
    roots = squared_shares(data) ** 0.5
    total = np.zeros(())
    start = 0
    for block in scores:
        weighted = block.T * roots[None, start : (start := start + len(block))]
        # NumPy takes half the time for a product with the same array's transpose.
        product = (np.matmul if namespace(weighted) is np else matmul)(weighted, weighted.T)
        total = product + total.astype(product.dtype)
    return total


def sandwich(inverse: AnyArray, spread: AnyArray) -> Float[AnyArray, " d"]:
    """Return standard errors: the root of the diagonal of H⁻¹ J H⁻¹, for the scores' spread J."""
    library = namespace(inverse, spread)
    product = np.matmul if library is np else matmul
    # As a plain sum, XLA's CPU backend fuses this with the product, and runs six times slower.
    variances = product(product(inverse, spread) * inverse, library.ones_like(inverse[0]))
    return library.sqrt(library.maximum(variances, 0))


def dependent_errors(
    pooled: AnyArray, independent: AnyArray, interactions: np.ndarray, data: Observations
) -> np.ndarray:
    """Return the errors to report, from the `pooled` sandwich and the `independent` rows' errors.

    A cluster's own base rate is fitted exactly, and so has no pooled error at all. So no error but
    an interaction's is let below the independent one. An interaction's is widened for the rows that
    dependence costs: the other terms of its variables are fitted to fewer, and shrink its scores.
    """
    others = 2 * interactions.sum() / data.rows.shape[1] + data.covariates.shape[1]
    with np.errstate(divide="ignore", invalid="ignore"):
        leverage = others * (np.square(pooled / independent) - 1) / float(data.effective_size)
    widened = pooled / (1 - np.clip(leverage, 0, _MOST_LEVERAGE))
    return np.where(interactions, widened, np.maximum(pooled, independent))
