"""Standard errors of the pseudo-likelihood, which is no likelihood and so needs the sandwich."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from cifjax.lattice import Terms, pair_matrix
from cifjax.notes.progress import progress
from cifjax.objectives import Observations
from cifjax.objectives.curvature import sandwich
from cifjax.objectives.objective import squared_shares

if TYPE_CHECKING:
    from scipy.sparse import csc_array

# All pairs of 64 variables. The joint sandwich of more would take longer than their fit.
JOINT_TERMS = 2080
# With fewer rows than this for each coefficient of a regression, the plain sandwich is too narrow
# by some 4% or more, and tests of many pairs would reject far too often.
_ROWS_A_COEFFICIENT = 20
# Rows whose scores are held at once.
_CHUNK = 4096
# It keeps a term whose regression has no error at all from dividing by zero.
_TINY = 1e-12


def are_joint(terms: Terms) -> bool:
    """Return whether these terms get the joint sandwich."""
    return len(terms) <= JOINT_TERMS


def are_corrected(terms: Terms, rows: float) -> bool:
    """Return whether so many rows are too few for the plain sandwich."""
    pairs = terms.columns[terms.sizes == 2]
    coefficients = 1 + np.bincount(pairs.ravel(), minlength=1).max()
    return bool(rows < _ROWS_A_COEFFICIENT * coefficients)


def standard_errors(
    terms: Terms,
    data: Observations,
    theta: np.ndarray,
    penalty: float,
    predicted: int | None = None,
    dependence: "csc_array | None" = None,
) -> np.ndarray:
    """Return the sandwich of complete rows, under a ridge of this `penalty`.

    With many terms, each variable's regression has its own, and a pair takes a weighted mean of its
    two. That costs N·n³. A fit to few rows shrinks each residual's variance by the row's
    leverage, and that is undone (HC2; MacKinnon and White 1985). Only the first columns are
    `predicted`, if the others are covariates. Dependent rows' scores are summed by `dependence`.
    """
    from scipy.special import expit

    x = np.asarray(data.rows, float)
    weights, biases = pair_matrix(terms, theta)
    chances = expit(x @ weights + biases)
    variances = np.asarray(chances * (1 - chances))
    shares = np.asarray(data.shares)
    squares = np.asarray(squared_shares(data))
    predicted = predicted or terms.n
    residuals = np.asarray(x - chances) * (np.arange(terms.n) < predicted)
    if dependence is None:
        residuals *= np.sqrt(squares)[:, None]
    size = float(data.effective_size)
    joint = are_joint(terms)
    corrected = are_corrected(terms, size)
    # A covariate's own main effect is in no regression.
    idle = (terms.columns[:, 0] >= predicted) * 1.0
    hessian = np.diag(idle if joint else [])
    sums = np.stack([idle, idle])
    for i, own, design in _designs(terms, x, predicted):
        information = _gram(design * np.sqrt(variances[:, i] * shares)[:, None])
        information += penalty / size * np.eye(len(own))
        if corrected:
            distances = (design @ np.linalg.inv(information) * design).sum(axis=1)
            leverages = variances[:, i] * distances * squares / np.maximum(shares, _TINY)
            residuals[:, i] /= np.sqrt(np.maximum(1 - leverages, _TINY))
        if joint:
            hessian[np.ix_(own, own)] += information
        else:
            scores = design * residuals[:, i, None]
            spread = _gram(scores if dependence is None else dependence @ scores)
            stderr = sandwich(np.linalg.inv(information), spread) + _TINY
            sums[:, own] += [1 / stderr, 1 / stderr**2]
    if joint:
        return np.asarray(
            sandwich(np.linalg.inv(hessian), _joint_spread(terms, x, residuals, dependence))
        )
    return sums[0] / sums[1]


def _joint_spread(
    terms: Terms, x: np.ndarray, residuals: np.ndarray, dependence: "csc_array | None"
) -> np.ndarray:
    """Return Σ s sᵀ over the rows. A pair's score s is the sum of its two regressions'."""
    first, second = terms.columns[:, 0], terms.columns[:, -1]
    spread = np.zeros((len(terms),) * 2)
    pooled = np.zeros((1, len(terms)))
    for start in range(0, len(x), _CHUNK):
        rows = x[start : start + _CHUNK]
        own = residuals[start : start + _CHUNK]
        scores = own[:, first] * rows[:, second] + own[:, second] * rows[:, first]
        scores[:, : terms.n] = own
        if dependence is None:
            spread += _gram(scores)
        else:
            pooled = pooled + dependence[:, start : start + _CHUNK] @ scores
    return spread + _gram(pooled)


def _designs(
    terms: Terms, x: np.ndarray, predicted: int
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Yield each variable, the terms of its regression on the others, and their features."""
    first, second = terms.columns[:, 0], terms.columns[:, -1]
    for i in progress("standard errors", range(predicted), unit="variable"):
        own = np.flatnonzero((first == i) | (second == i))
        design = x[:, first[own] + second[own] - i]
        design[:, 0] = 1
        yield i, own, design


def _gram(matrix: np.ndarray) -> np.ndarray:
    return matrix.T @ matrix
