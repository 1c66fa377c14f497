"""The exact maximum-likelihood estimate, and which terms have none."""

import jax
import numpy as np

from cifjax import exact
from cifjax.analysis.estimate import Estimate
from cifjax.data import Dataset
from cifjax.exact import Status, TooLargeError
from cifjax.exact.partition import RouteName, choose_route, require_matrix_memory
from cifjax.lattice import Terms

MOST_VARIABLES = 36
MOST_TERMS = 10_000

# The solver stops on the boundary once the vanishing states hold about 1e-12. A cell seen once in
# N observations holds 1/N, so this cut lies between the two for any N up to a billion or so.
_NULL_EIGENVALUE = 1e-10
_NULL_LOADING = 1e-4
_RETRY_VARIABLES = 24


def check_size(terms: Terms) -> None:
    """Raise `TooLargeError` unless an exact fit of these terms is within the limits."""
    if terms.n > MOST_VARIABLES:
        raise TooLargeError(
            f"an exact fit takes at most {MOST_VARIABLES} variables, but there are {terms.n}. "
            "Choose some with --columns, or use --method pcd."
        )
    if len(terms) > MOST_TERMS:
        raise TooLargeError(
            f"an exact fit takes at most {MOST_TERMS:,} terms, but order {terms.order} on "
            f"{terms.n} variables has {len(terms):,}. Use a lower order or fewer variables."
        )
    choose_route(terms, itemsize=8)
    require_matrix_memory(terms, itemsize=8)


def maximum_likelihood(data: Dataset, terms: Terms) -> Estimate:
    """Return the estimate, with standard errors from the inverse Fisher matrix."""
    check_size(terms)
    eta = data.moments(terms)
    theta, status, fisher = _solve(terms, eta, "auto")
    if status == Status.NOT_CONVERGED and terms.n <= _RETRY_VARIABLES:
        # On very few rows θ grows until the three-block route underflows. This route cannot.
        theta, status, fisher = _solve(terms, eta, "transform")
    free = np.ones(len(terms), bool)
    if status not in (Status.CONVERGED, Status.BOUNDARY):
        return Estimate.failed(theta)

    values, vectors = np.linalg.eigh(fisher)
    null = (values < _NULL_EIGENVALUE) & (status == Status.BOUNDARY)
    undetermined = np.linalg.norm(vectors[:, null], axis=1) > _NULL_LOADING
    variance = np.square(vectors[:, ~null]) @ (1 / values[~null]) / data.size
    stderr = np.where(undetermined, np.nan, np.sqrt(variance))
    notes = ()
    if null.any() and data.size * _NULL_EIGENVALUE > 0.1:
        notes = ("A cell with under 1e-10 of the observations cannot be told from an empty one.",)
    label = Status(int(status)).label
    return Estimate(theta, stderr, label, free, undetermined, vectors[:, null], notes)


def _solve(terms: Terms, eta: np.ndarray, route: RouteName) -> tuple[np.ndarray, ...]:
    solution = exact.match_moments(terms, eta, route=route)
    fisher = exact.fisher_matrix(terms, solution.theta, route=route)
    return jax.device_get((solution.theta, solution.status, fisher))
