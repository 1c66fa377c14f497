"""Each variable given all the others, which needs no sum over states."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from cifjax.lattice import Terms
from cifjax.lattice.level_terms import LevelTerms
from cifjax.lattice.space import Space
from cifjax.models import LogLinear, RestrictedBoltzmannMachine
from cifjax.models.restricted import Machine
from cifjax.models.summed import WithSumTerms

# With more than this share of all pairs, a dense product is quicker than a sparse one.
_DENSE_SHARE = 0.05
# The products of larger terms are formed for so many rows at a time.
_CHUNK = 2048


def log_odds_of(model: Machine) -> Callable[[np.ndarray], Float[np.ndarray, "rows n"]]:
    """Return the function from rows to each cell's log-odds, given the rest of its row.

    A cell may hold a probability in place of 0 or 1. With more levels, the function goes from the
    rows' scores to the log-odds of each indicator.
    """
    if isinstance(terms := model.terms, LevelTerms):
        theta = np.asarray(model.theta, float)
        fields = _of_terms(terms.scored, np.asarray(terms.scored_theta(theta)))
        return lambda scores: theta[: terms.mains] + terms.levels.on_indicators(fields(scores))
    if isinstance(model, WithSumTerms):
        by_terms = log_odds_of(model.base)
        space = Space(potential=np.asarray(model.potential))
        return lambda x: by_terms(x) + space.log_odds((x.sum(axis=1, keepdims=True) - x).round())
    if isinstance(model, LogLinear):
        return _of_terms(model.terms, np.asarray(model.theta, float))
    return lambda x: _with_units(model, np.asarray(x, float))


def _of_terms(terms: Terms, theta: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    from scipy.sparse import csr_array

    n = terms.n
    singles = terms.sizes == 1
    biases = np.bincount(terms.columns[singles, 0], theta[singles], n)
    pairs = terms.sizes == 2
    upper = csr_array((theta[pairs], (terms.columns[pairs, 0], terms.columns[pairs, -1])), (n, n))
    weights = upper + upper.T
    weights = weights.toarray() if weights.nnz > _DENSE_SHARE * n**2 else weights
    larger = []
    for size in np.unique(terms.sizes[terms.sizes > 2]):
        of_size = terms.sizes == size
        columns = terms.columns[of_size, :size]
        for place in range(size):
            places = (np.arange(len(columns)), columns[:, place])
            effects = csr_array((theta[of_size], places), (len(columns), n))
            larger.append((np.delete(columns, place, axis=1), effects))

    def log_odds(x: np.ndarray) -> np.ndarray:
        x = np.asarray(x, float)
        result = x @ weights + biases
        for start in range(0, len(x) if larger else 0, _CHUNK):
            part = slice(start, start + _CHUNK)
            for others, effects in larger:
                result[part] += x[part][:, others].prod(axis=2) @ effects
        return result

    return log_odds


def _with_units(model: RestrictedBoltzmannMachine, x: np.ndarray) -> np.ndarray:
    weights = np.asarray(model.weights, float)
    inputs = x @ weights + np.asarray(model.hidden_biases)
    result = np.tile(np.asarray(model.visible_biases, float), (len(x), 1))
    if model.pairs is not None:
        result += x @ np.asarray(model.pairs)
    for i, row in enumerate(weights):
        off = inputs - np.outer(x[:, i], row)
        result[:, i] += (np.logaddexp(0, off + row) - np.logaddexp(0, off)).sum(axis=1)
    return result
