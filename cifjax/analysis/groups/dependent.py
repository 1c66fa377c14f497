"""Comparing groups whose rows are unequal or dependent, by what each unit does to the couplings."""

from typing import cast

import numpy as np
from jaxtyping import Float

from cifjax._kernel import to_jax
from cifjax.analysis.orders import inverse_root, precision_at
from cifjax.analysis.score_test import ScoreTest, Units, by_flips
from cifjax.lattice import Terms
from cifjax.objectives import Likelihood, Observations
from cifjax.objectives.curvature import NULL_EIGENVALUE
from cifjax.objectives.dependence import Dependence


def influences(
    terms: Terms, parameters: np.ndarray, group: Observations
) -> Float[np.ndarray, "rows pairs"]:
    """Return how far a Newton step would move each coupling, if a row were all the data."""
    likelihood = Likelihood.of(terms, group)
    root = inverse_root(np.asarray(precision_at(likelihood, parameters)))
    inverse = root @ root[terms.mains : len(terms)].T
    scores = likelihood.scores(to_jax(parameters), group)
    return np.concatenate([-np.asarray(block) @ inverse for block in scores])


def covariances(
    terms: Terms, fitted: np.ndarray, groups: list[Observations]
) -> tuple[Float[np.ndarray, "pairs groups groups"], float]:
    """Return the covariance of each pair's estimates in the groups, and its degrees of freedom."""
    dependences = [cast(Dependence, Dependence.of(group)) for group in groups]
    sums = [
        dependence.sums([influences(terms, parameters, group)], np.asarray(group.shares))
        for parameters, group, dependence in zip(fitted, groups, dependences, strict=True)
    ]
    freedom = min(dependence.freedom for dependence in dependences)
    return np.einsum("gcp,hcp->pgh", sums, sums), freedom


def correlations(terms: Terms, parameters: np.ndarray, group: Observations) -> np.ndarray:
    """Return a root of the correlations between a group's estimates of the couplings."""
    values, vectors = np.linalg.eigh(precision_at(Likelihood.of(terms, group), parameters))
    root = vectors[terms.mains : len(terms)] / np.sqrt(values.clip(NULL_EIGENVALUE))
    root *= values > NULL_EIGENVALUE
    return root / np.linalg.norm(root, axis=1, keepdims=True).clip(NULL_EIGENVALUE)


def flip_test(
    rng: np.random.Generator,
    terms: Terms,
    null: np.ndarray,
    groups: list[Observations],
    units: Units,
    changes: np.ndarray | None,
) -> ScoreTest:
    """Return the score test of the groups' differences in their couplings, or in `changes`."""
    members = list(map(units.members, groups))
    each = zip(members, null, groups, strict=True)
    moves = np.array([shares @ influences(terms, theta, group) for shares, theta, group in each])
    sizes = np.array([float(group.effective_size) for group in groups])
    weights = sizes / sizes.sum()
    shares = weights
    if changes is not None:
        moves = np.tensordot(changes, moves, 1)
        shares = abs(changes) @ weights
    moves = np.hstack(list(moves - np.tensordot(shares, moves, 1)))
    return by_flips(rng, moves, units, _leverages(members, weights) / units.copies)


def _leverages(members: list, weights: np.ndarray) -> np.ndarray:
    """Return what share of each unit's move the fit of the shared couplings has taken away.

    That is its share of the rows if it lies in one group, and nothing if it is spread like all.
    """
    parts = np.transpose([shares.sum(axis=1) for shares in members]) * weights
    sizes = parts.sum(axis=1)
    # A unit whose rows are all stray has no weight, and is taken to be spread like all.
    mix = np.where(sizes[:, None] > 0, parts / (sizes + (sizes == 0))[:, None], weights)
    lopsided = np.square(mix - weights).sum(axis=1)
    return sizes * lopsided / (lopsided + 1 - np.square(mix).sum(axis=1))
