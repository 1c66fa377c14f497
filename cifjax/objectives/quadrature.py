"""Fewer sums for a continuous covariate, in which a log-sum is smooth.

Gauss's quadrature for the covariate's own distribution replaces its values by a few. That is exact
for polynomials of twice their number in degree, and a solution is kept only if the full likelihood
confirms that it was exact enough here.
"""

import dataclasses
from collections.abc import Callable
from typing import Protocol, TypeVar

import jax
import numpy as np
from jaxtyping import Array

from cifjax.objectives.likelihood import Likelihood
from cifjax.objectives.objective import Objective
from cifjax.objectives.sums import padded

_NODES = 64
# The two likelihoods must agree to so many nats a row, which is a few thousand roundings.
_AGREEMENT = 1e-11
# A second try by the full likelihood is worth risking only if this share of the sums is left.
_WORTHWHILE = 0.4
# Lanczos's iteration has then met every value that has any weight.
_EXHAUSTED = 1e-12

_value = jax.jit(Likelihood.__call__)


class _Solved(Protocol):
    @property
    def theta(self) -> Array: ...


_Result = TypeVar("_Result", bound=_Solved)


def solved_on(
    likelihood: Objective, solve: Callable[[Objective], _Result]
) -> tuple[Objective, _Result]:
    """Return a result of `solve`, and the likelihood or the stand-in that gave it."""
    if isinstance(likelihood, Likelihood) and (smaller := condensed(likelihood)) is not likelihood:
        result = solve(smaller)
        if abs(_value(smaller, result.theta) - _value(likelihood, result.theta)) <= _AGREEMENT:
            return smaller, result
    return likelihood, solve(likelihood)


def condensed(likelihood: Likelihood) -> Likelihood:
    """Return the likelihood with quadrature in its most varied covariate, if that is worthwhile."""
    if not (likelihood.predictor.k and likelihood.dear):
        return likelihood
    if likelihood.moderation.waves:
        return likelihood
    weights = np.asarray(likelihood.weights)
    covariates = np.asarray(likelihood.possible.covariates)[weights > 0]
    # An incomplete row's sum holds some variables, and stays as it is.
    unchanged = sum(len(sums.covariates) for sums in likelihood.agreeing)
    most = _WORTHWHILE * (len(weights) + unchanged) - unchanged
    weights = weights[weights > 0]
    varied = int(np.argmax([len(np.unique(column)) for column in covariates.T]))
    others = np.delete(covariates, varied, axis=1)
    _, cells, sizes = np.unique(others, axis=0, return_inverse=True, return_counts=True)
    if np.minimum(sizes, _NODES).sum() > most:
        return likelihood
    kept = sizes[cells] <= _NODES
    parts = [(covariates[kept], weights[kept])]
    for cell in np.flatnonzero(sizes > _NODES):
        nodes, shares = _gauss(covariates[cells == cell, varied], weights[cells == cell])
        values = covariates[cells == cell][: len(nodes)]
        values[:, varied] = nodes
        parts.append((values, shares))
    covariates, weights = (padded(np.concatenate(part)) for part in zip(*parts, strict=True))
    possible = dataclasses.replace(likelihood.possible, covariates=covariates)
    return dataclasses.replace(likelihood, possible=possible, weights=weights)


def _gauss(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the nodes and weights, by Lanczos's iteration (Golub and Welsch 1969)."""
    basis = np.sqrt(weights / weights.sum())[None, :]
    while len(basis) < _NODES:
        following = values * basis[-1]
        # Twice, or rounding would let the directions that have converged back in.
        for _ in range(2):
            following -= basis @ following @ basis
        length = np.linalg.norm(following)
        if length < _EXHAUSTED:
            break
        basis = np.vstack([basis, following / length])
    nodes, vectors = np.linalg.eigh(basis * values @ basis.T)
    return nodes, weights.sum() * vectors[0] ** 2
