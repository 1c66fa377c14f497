"""Whether a column's numbers are ranks or only labels, by its links to the other variables."""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Float

from cifjax.data.dataset import MISSING, Coding
from cifjax.notes import Note

# A link is clear if it stands so many standard deviations above the strongest that chance gives.
_CLEAR = 3
# Numbers are no ranks if a straight line explains less than this share of those links, and they
# turn back by more than this chance allows.
_LEAST_LINEAR = 0.5
_CHANCE = 0.01
# Levels count alike, unless they have less than this share of an even one's rows.
_SMALL_LEVEL = 0.25
# A direction with less variance is one in which columns fix each other.
_LEAST_VARIANCE = 1e-6
# So many of the first cells show it.
_MOST_CELLS = 2_000_000


def require_order(
    coding: Coding, cells: np.ndarray, counts: np.ndarray, names: Iterable[str]
) -> None:
    """Raise `ValueError` if the links of any of these ordinal variables clearly have no order."""
    scales = coding.scales
    step = -(-cells.size // _MOST_CELLS)
    cells, counts = cells[::step], counts[::step]
    seen = (cells != MISSING)[:, scales.score_owners]
    scores = scales.scores(cells) * seen
    scores = seen * (scores - counts @ scores / np.maximum(counts @ seen, 1))
    covariance = (scores.T * counts) @ scores / counts.sum()
    unordered = []
    for name in names:
        variable = coding.variables.index(name)
        others = scales.score_owners != variable
        at_level = (cells[:, variable] == np.arange(scales.counts[variable])[:, None]) * counts
        sizes = at_level.sum(axis=1)
        variances, directions = np.linalg.eigh(covariance[np.ix_(others, others)])
        varied = variances > _LEAST_VARIANCE
        sums = (at_level @ scores)[:, others] @ directions[:, varied] / np.sqrt(variances[varied])
        ranks = np.flatnonzero(sizes)
        if sums.size and _lacks_order(ranks, sums[ranks] / sizes[ranks, None], sizes[ranks]):
            unordered.append(name)
    if unordered:
        raise ValueError(Note("no-order", names=unordered))


def _lacks_order(
    ranks: np.ndarray, means: Float[np.ndarray, "levels m"], sizes: np.ndarray
) -> bool:
    """Return whether the `means` of some whitened variables at each level show links with none."""
    means = means - sizes @ means / sizes.sum()
    _, strengths, directions = np.linalg.svd(means * np.sqrt(sizes)[:, None], full_matrices=False)
    by_chance = np.sqrt(len(ranks) - 1) + np.sqrt(means.shape[1])
    profiles = directions[strengths > by_chance + _CLEAR] @ means.T
    if len(ranks) < 3 or not len(profiles):
        return False
    weights = np.minimum(sizes, _SMALL_LEVEL * sizes.mean())
    spread = np.cov(ranks, profiles, aweights=weights)
    if np.square(spread[0, 1:]).sum() >= _LEAST_LINEAR * spread[0, 0] * spread[1:, 1:].trace():
        return False
    from scipy.optimize import isotonic_regression
    from scipy.special import chdtrc

    def misfit(profile: np.ndarray) -> float:
        return sizes @ (profile - isotonic_regression(profile, weights=sizes).x) ** 2

    turning = sum(min(misfit(profile), misfit(-profile)) for profile in profiles)
    return bool(chdtrc((len(ranks) - 2) * len(profiles), turning) < _CHANCE)
