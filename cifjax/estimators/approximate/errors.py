"""Standard errors of the pseudo-likelihood, which is no likelihood and needs the sandwich."""

import numpy as np

from cifjax.lattice.predictor import Predictor
from cifjax.notes.progress import progress
from cifjax.objectives import Observations
from cifjax.objectives.dependence import Dependence
from cifjax.objectives.nodewise import Nodewise
from cifjax.objectives.observations import squared_shares
from cifjax.objectives.sandwich import sandwich, score_covariance

# All pairs of 64 variables. The joint sandwich of more would take longer than their fit.
JOINT_TERMS = 2080
# With fewer rows than this for each coefficient of a regression, the plain sandwich is too narrow
# by some 4% or more, and tests of many pairs would reject far too often.
_ROWS_A_COEFFICIENT = 20
# It keeps a term whose regression has no error at all from dividing by zero.
_TINY = 1e-12


def are_joint(predictor: Predictor) -> bool:
    """Return whether these parameters get the joint sandwich."""
    return len(predictor) <= JOINT_TERMS


def are_corrected(predictor: Predictor, rows: float) -> bool:
    """Return whether so many rows are too few for the plain sandwich."""
    pairs = predictor.terms.columns[predictor.terms.sizes == 2]
    coefficients = 1 + np.bincount(pairs.ravel(), minlength=1).max() + predictor.k
    return bool(rows < _ROWS_A_COEFFICIENT * coefficients)


def standard_errors(
    loss: Nodewise,
    data: Observations,
    theta: np.ndarray,
    penalty: float,
    dependence: Dependence | None,
) -> np.ndarray:
    """Return the sandwich of complete rows, under a ridge of this `penalty`.

    With many terms, each variable's regression has its own, and a pair takes a weighted mean of its
    two. That costs N·n³. A fit to few rows shrinks each residual's variance by the row's
    leverage, and that is undone (HC2; MacKinnon and White 1985).
    """
    shares = np.asarray(data.shares)
    each = np.asarray(squared_shares(data)) / np.maximum(shares, _TINY)
    size = float(data.effective_size)
    joint = are_joint(loss.predictor)
    corrected = are_corrected(loss.predictor, size)
    hessian = np.zeros((joint * len(theta),) * 2)
    factors = np.ones((loss.terms.n, len(shares)))
    sums = np.zeros((2, len(theta)))
    for i in progress("standard errors", range(loss.terms.n), unit="variable"):
        places, features, chances = loss.regression(i, theta)
        variances = chances * (1 - chances)
        roots = features * np.sqrt(variances * shares)
        information = roots @ roots.T + penalty / size * np.eye(len(places))
        if corrected:
            distances = (np.linalg.inv(information) @ features * features).sum(axis=0)
            factors[i] = np.maximum(1 - variances * distances * each, _TINY) ** -0.5
        if joint:
            hessian[np.ix_(places, places)] += information / 2
        else:
            scores = features * (factors[i] * (np.asarray(loss.columns)[i] - chances))
            spread = score_covariance([scores.T], data, dependence)
            stderr = sandwich(np.linalg.inv(information), spread) + _TINY
            sums[:, places] += [1 / stderr, 1 / stderr**2]
    if not joint:
        return sums[0] / sums[1]
    spread = score_covariance(loss.scores(theta, data, factors), data, dependence)
    return np.asarray(sandwich(np.linalg.inv(hessian), spread))
