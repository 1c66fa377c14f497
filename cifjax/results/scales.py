"""A fit's terms on each scale."""

import itertools
from typing import Literal, get_args

import numpy as np

from cifjax.lattice import Terms

Scale = Literal["bits", "spins", "odds"]

# The half-width of a 95% interval, in standard errors.
INTERVAL_ERRORS = 1.96
# A larger exponent would overflow.
_MOST_LOG_ODDS = 700


def check_scale(scale: object) -> None:
    """Raise `ValueError` unless this names a scale."""
    if scale not in get_args(Scale):
        raise ValueError(f"scale must be bits, spins or odds, but is {scale!r}.")


def rescaled(
    terms: Terms, theta: np.ndarray, stderr: np.ndarray, scale: Scale, freedom: float = np.inf
) -> dict[str, np.ndarray]:
    """Return the estimates and their errors, or for odds their intervals."""
    if scale == "spins":
        return _in_spins(terms, theta, stderr)
    if scale == "odds":
        return as_odds(theta, stderr, freedom)
    check_scale(scale)
    return {"estimate": theta, "stderr": stderr}


def as_odds(
    theta: np.ndarray, stderr: np.ndarray, freedom: np.ndarray | float
) -> dict[str, np.ndarray]:
    """Return odds ratios, and the ends of their 95% intervals."""
    reach = interval_errors(freedom) * stderr
    ends = {"estimate": 0, "low": -reach, "high": reach}
    return {name: np.exp(np.minimum(theta + gap, _MOST_LOG_ODDS)) for name, gap in ends.items()}


def interval_errors(freedom: np.ndarray | float) -> np.ndarray:
    """Return the half-width of a 95% interval, in errors with so many degrees of freedom."""
    from scipy.special import stdtrit

    return np.where(np.isinf(freedom), INTERVAL_ERRORS, stdtrit(freedom, 0.975))


def _in_spins(terms: Terms, theta: np.ndarray, stderr: np.ndarray) -> dict[str, np.ndarray]:
    """Return the coefficients after x = (s + 1) / 2, for terms that hold their own subsets."""
    scaled = theta / 2.0**terms.sizes
    errors = stderr / 2.0**terms.sizes
    spins = scaled.copy()
    for term, value in zip(terms, scaled, strict=True):
        for size in range(1, len(term)):
            places = list(map(terms.index, itertools.combinations(term, size)))
            spins[places] += value
            errors[places] = np.nan
    return {"estimate": spins, "stderr": errors}
