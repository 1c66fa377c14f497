"""Standard errors of the pseudo-likelihood, which is no likelihood and so needs the sandwich."""

from collections.abc import Iterator

import numpy as np

from cifjax._kernel import to_jax
from cifjax.lattice import Terms, pair_matrix
from cifjax.notes.progress import progress
from cifjax.objectives import Observations
from cifjax.objectives.curvature import sandwich
from cifjax.objectives.objective import squared_shares
from cifjax.objectives.pseudo import PseudoLikelihood

# All pairs of 64 variables. The joint sandwich of more would take longer than their fit.
JOINT_TERMS = 2080
# It keeps a term whose regression has no error at all from dividing by zero.
_TINY = 1e-12


def are_joint(terms: Terms) -> bool:
    """Return whether these terms get the joint sandwich."""
    return len(terms) <= JOINT_TERMS


def standard_errors(
    terms: Terms, data: Observations, theta: np.ndarray, penalty: float
) -> np.ndarray:
    """Return the sandwich of complete rows, under a ridge of this `penalty`.

    With many terms, each variable's regression has its own, and a pair takes a weighted mean of its
    two. That costs N·n³.
    """
    from scipy.special import expit

    x = np.asarray(data.rows, float)
    weights, biases = pair_matrix(terms, theta)
    chances = expit(x @ weights + biases)
    spreads = np.sqrt(chances * (1 - chances) * np.asarray(data.shares)[:, None])
    ridge = penalty / float(data.effective_size)
    regressions = (
        (i, own, design, _gram(design * spreads[:, i, None]) + ridge * np.eye(len(own)))
        for i, own, design in _designs(terms, x)
    )
    if are_joint(terms):
        hessian = np.zeros((len(terms),) * 2)
        for _, own, _, information in regressions:
            hessian[np.ix_(own, own)] += information / 2
        # Its scores need no rows of its own, and without them it compiles once for all samples.
        uncentred = PseudoLikelihood.of(terms, Observations(x[:0]), np.zeros(terms.n))
        spread = np.asarray(uncentred.score_spread(to_jax(theta), data))
        return np.asarray(sandwich(np.linalg.inv(hessian), spread))
    errors = (x - chances) * np.sqrt(squared_shares(data))[:, None]
    sums = np.zeros((2, len(terms)))
    for i, own, design, information in regressions:
        stderr = sandwich(np.linalg.inv(information), _gram(design * errors[:, i, None])) + _TINY
        sums[:, own] += [1 / stderr, 1 / stderr**2]
    return sums[0] / sums[1]


def _designs(terms: Terms, x: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Yield each variable, the terms of its regression on the others, and their features."""
    first, second = terms.columns[:, 0], terms.columns[:, -1]
    for i in progress("standard errors", range(terms.n), unit="variable"):
        own = np.flatnonzero((first == i) | (second == i))
        design = x[:, first[own] + second[own] - i]
        design[:, 0] = 1
        yield i, own, design


def _gram(matrix: np.ndarray) -> np.ndarray:
    return matrix.T @ matrix
