"""Comparing groups whose rows come in clusters, by what each cluster does to the couplings."""

from typing import cast

import numpy as np
from jaxtyping import Float

from cifjax._kernel import to_jax
from cifjax.lattice import Terms
from cifjax.objectives import Likelihood, Observations
from cifjax.objectives.curvature import NULL_EIGENVALUE
from cifjax.objectives.dependence import Dependence

# There are as many flips as take so many multiply-adds, within bounds.
_WORK = 2e10
_FLIPS = (999, 9999)
_FLIPPED_NUMBERS = 2**22
# A statistic that is this share short of the data's ties with it.
_TIE = 1e-9
# A difference that clusters move by less than this is one that the data cannot test.
_LEAST_INFLUENCE = 1e-7


def influences(
    terms: Terms, theta: np.ndarray, group: Observations
) -> Float[np.ndarray, "rows pairs"]:
    """Return how far a Newton step from θ would move each coupling, if a row were all the data."""
    likelihood = Likelihood.of(terms, group)
    values, vectors = np.linalg.eigh(np.asarray(likelihood.precision(to_jax(theta))))
    vectors = vectors[:, values > NULL_EIGENVALUE]
    inverse = vectors / values[values > NULL_EIGENVALUE] @ vectors[terms.n :].T
    return -likelihood.row_scores(to_jax(theta), group) @ inverse


def covariances(
    terms: Terms, thetas: list[np.ndarray], groups: list[Observations]
) -> tuple[Float[np.ndarray, "pairs groups groups"], float]:
    """Return the covariance of each pair's estimates in the groups, and its degrees of freedom."""
    dependences = [cast(Dependence, Dependence.of(group)) for group in groups]
    sums = np.array(
        [
            dependence.sums(influences(terms, theta, group), np.asarray(group.shares))
            for theta, group, dependence in zip(thetas, groups, dependences, strict=True)
        ]
    )
    return np.einsum("gcp,hcp->pgh", sums, sums), min(own.freedom for own in dependences)


def flip_test(
    rng: np.random.Generator,
    terms: Terms,
    null: np.ndarray,
    groups: list[Observations],
    clusters: np.ndarray,
) -> tuple[float, int]:
    """Return the p-value of a score test by random signs of whole clusters, and the signs' number.

    Each cluster moves the differences between the groups, to either side alike if the couplings
    are equal (Kline and Santos 2012). The sum of those moves is measured against their covariance,
    which no sign changes. With few clusters that is singular, so it is shrunk to its diagonal.
    """
    from scipy.sparse import csr_array

    rows = np.arange(len(clusters))
    members = [csr_array((np.asarray(own.shares), (clusters, rows))) for own in groups]
    each = zip(members, null, groups, strict=True)
    moves = np.array([own @ influences(terms, theta, group) for own, theta, group in each])
    sizes = np.array([float(group.size) for group in groups])
    weights = sizes / sizes.sum()
    moves = np.hstack(list(moves - np.tensordot(weights, moves, 1)))
    lengths = np.linalg.norm(moves, axis=0)
    moves = moves[:, lengths > _LEAST_INFLUENCE] / lengths[lengths > _LEAST_INFLUENCE]
    if not moves.size:
        return 1.0, 0
    directions, spreads, _ = np.linalg.svd(moves, full_matrices=False)
    shrinkage = moves.shape[1] / len(moves)
    directions *= spreads / np.sqrt(spreads**2 + shrinkage)
    observed = np.square(directions.sum(axis=0)).sum()
    directions /= np.sqrt(1 - _leverages(members, weights))[:, None]
    flips = int(np.clip(_WORK / directions.size, *_FLIPS))
    step = max(1, _FLIPPED_NUMBERS // len(directions))
    beyond = 0
    for start in range(0, flips, step):
        signs = rng.choice([-1.0, 1.0], (min(step, flips - start), len(directions)))
        beyond += np.count_nonzero(
            np.square(signs @ directions).sum(axis=1) >= observed * (1 - _TIE)
        )
    return (1 + beyond) / (1 + flips), flips


def _leverages(members: list, weights: np.ndarray) -> np.ndarray:
    """Return what share of each cluster's move the fit of the shared couplings has taken away.

    That is its share of the rows if it lies in one group, and nothing if it is spread like all.
    """
    parts = np.transpose([own.sum(axis=1) for own in members]) * weights
    sizes = parts.sum(axis=1)
    mix = parts / sizes[:, None]
    lopsided = np.square(mix - weights).sum(axis=1)
    return sizes * lopsided / (lopsided + 1 - np.square(mix).sum(axis=1))
