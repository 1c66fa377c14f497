"""Nested models, such as those of each order, as one likelihood with some terms held at zero."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from cifjax._kernel import to_jax
from cifjax.estimators.conclusion import minimum
from cifjax.estimators.starts import independent_start
from cifjax.exact import Status
from cifjax.exact.newton import is_solved
from cifjax.inference.choice import require_exact_fit, with_completions
from cifjax.lattice import Terms, term_count
from cifjax.objectives import Likelihood, Objective, Observations, Restricted
from cifjax.objectives.curvature import NULL_EIGENVALUE

# A fit of so many parameters takes seconds, whatever the rows are like.
_USUAL_PARAMETERS = 400

_value = jax.jit(Likelihood.__call__)
precision_at = jax.jit(Objective.precision)


class Nested(NamedTuple):
    """One model's `free` parameters, their values, its mean log-likelihood or NaN, and more."""

    free: np.ndarray
    parameters: np.ndarray
    log_likelihood: float
    boundary: bool


class Orders(NamedTuple):
    """The `likelihood` of the largest model, and its `rows`."""

    likelihood: Likelihood
    rows: Observations

    @classmethod
    def of(cls, rows: Observations, terms: Terms) -> "Orders":
        """Return them, or raise `TooLargeError`."""
        require_exact_fit(terms, rows)
        rows = with_completions(terms, rows)
        return cls(Likelihood.of(terms, rows), rows)

    def fitted(self, kept: np.ndarray) -> Nested:
        """Return the maximum over the terms that are `kept`, or over any such parameters."""
        predictor = self.likelihood.predictor
        free = np.pad(kept, (0, len(predictor) - len(kept)), constant_values=True)
        start = predictor.padded(independent_start(predictor.terms, self.rows), 0)
        solution = jax.device_get(minimum(Restricted(self.likelihood, free), start))
        value = -_value(self.likelihood, solution.theta) if is_solved(solution.status) else np.nan
        return Nested(free, solution.theta, float(value), solution.status == Status.BOUNDARY)

    def added_scores(self, null: Nested, larger: Nested) -> Float[np.ndarray, "rows rank"]:
        """Return the `efficient_scores` of what a larger model adds, at the null's maximum."""
        added = larger.free & ~null.free
        return efficient_scores(self.likelihood, self.rows, null.parameters, null.free, added)


def efficient_scores(
    loss: Objective, rows: Observations, parameters: np.ndarray, free: np.ndarray, added: np.ndarray
) -> Float[np.ndarray, "rows rank"]:
    """Return the rows' whitened scores for the `added` parameters, less what the `free` explain."""
    precision = np.asarray(precision_at(loss, parameters))
    inverse = inverse_root(precision[np.ix_(free, free)])
    chart = np.eye(len(added))[:, added]
    chart[free] = -inverse @ (inverse.T @ precision[np.ix_(free, added)])
    chart = chart @ inverse_root(chart.T @ precision @ chart)
    scores = loss.scores(to_jax(parameters), rows)
    return np.concatenate([np.asarray(block) @ chart for block in scores])


def usual_order(n: int, k: int) -> int:
    """Return the highest order that is fitted by default, with `k` covariates."""
    orders = range(3, n + 1)
    return max(
        [2, *(order for order in orders if term_count(n, order) + n * k <= _USUAL_PARAMETERS)]
    )


def inverse_root(matrix: np.ndarray) -> np.ndarray:
    """Return R with R Rᵀ the pseudo-inverse."""
    values, vectors = np.linalg.eigh(matrix)
    return vectors[:, values > NULL_EIGENVALUE] / np.sqrt(values[values > NULL_EIGENVALUE])
