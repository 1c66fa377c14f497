"""Standard errors of the pseudo-likelihood, which is no likelihood and so needs the sandwich."""

from typing import NamedTuple

import numpy as np

from cifjax.lattice import Terms, pair_matrix
from cifjax.models import LogLinear
from cifjax.notes.progress import progress

JOINT_TERMS = 2080  # all pairs of 64 variables


class Table(NamedTuple):
    """Complete rows, their weights and squared weights, and a factor for each term's error."""

    rows: np.ndarray
    frequencies: np.ndarray
    squares: np.ndarray
    widening: np.ndarray


def note(terms: Terms) -> str:
    """Return which errors these terms get."""
    if len(terms) <= JOINT_TERMS:
        return "Standard errors are the pseudo-likelihood's sandwich."
    return "Standard errors come from each variable's own sandwich, and err on the wide side."


def standard_errors(
    table: Table, model: LogLinear, penalty: float, undetermined: np.ndarray
) -> np.ndarray:
    """Return the root of the diagonal of H⁻¹ J H⁻¹, for the Hessian H and the scores' spread J.

    With many terms, each variable's regression has its own, and a pair takes a weighted mean of its
    two. That costs N·n³.
    """
    from scipy.special import expit

    terms, x = model.terms, table.rows.astype(float)
    weights, biases = map(np.asarray, pair_matrix(terms, np.asarray(model.theta)))
    chances = expit(x @ weights + biases)
    errors = (x - chances) * np.sqrt(table.squares)[:, None]
    spreads = np.sqrt(chances * (1 - chances) * table.frequencies[:, None])
    first, second = terms.columns[:, 0], terms.columns[:, -1]
    joint = len(terms) <= JOINT_TERMS
    hessian, sums = np.zeros((len(terms) * joint,) * 2), np.zeros((2, len(terms)))
    for i in progress("standard errors", range(terms.n), unit="variable"):
        own = np.flatnonzero((first == i) | (second == i))
        design = x[:, first[own] + second[own] - i]
        design[:, 0] = 1
        information = _gram(design * spreads[:, i, None]) + penalty * np.eye(len(own))
        if joint:
            hessian[np.ix_(own, own)] += information
        else:
            stderr = _sandwich(information, _gram(design * errors[:, i, None])) + 1e-12
            sums[:, own] += [1 / stderr, 1 / stderr**2]
    if joint:
        middle, pair = 0 * hessian, first != second
        for start in range(0, len(x), 2048):
            rows, own = x[start : start + 2048], errors[start : start + 2048]
            middle += _gram(
                own[:, first] * np.where(pair, rows[:, second], 1)
                + pair * own[:, second] * rows[:, first]
            )
        stderr = _sandwich(hessian, middle)
    else:
        stderr = sums[0] / sums[1]
    return np.where(undetermined, np.nan, stderr * table.widening)


def _gram(matrix: np.ndarray) -> np.ndarray:
    return matrix.T @ matrix


def _sandwich(hessian: np.ndarray, middle: np.ndarray) -> np.ndarray:
    inverse = np.linalg.inv(hessian)
    return np.sqrt(np.maximum((inverse @ middle * inverse).sum(axis=1), 0))
