"""The exact maximum-likelihood estimate, and which terms have none."""

import dataclasses

import jax
import numpy as np

from cifjax.analysis.estimate import Estimate
from cifjax.analysis.observed import likelihood_of, score_covariance
from cifjax.data import Dataset
from cifjax.exact import Status, TooLargeError
from cifjax.exact.likelihood import Likelihood, maximize
from cifjax.exact.partition import choose_route, require_matrix_memory
from cifjax.lattice import Terms, term_count

MOST_VARIABLES = 36
MOST_TERMS = 10_000

# The solver stops on the boundary once the vanishing states hold about 1e-12. A cell seen once in
# N observations holds 1/N, so this cut lies between the two for any N up to a billion or so.
_NULL_EIGENVALUE = 1e-10
_NULL_LOADING = 1e-4
_RETRY_VARIABLES = 24

_information = jax.jit(Likelihood.information)


def check_size(n: int, order: int) -> None:
    """Raise `TooLargeError` unless an exact fit of all terms up to `order` is within the limits."""
    if n > MOST_VARIABLES:
        raise TooLargeError(
            f"an exact fit takes at most {MOST_VARIABLES} variables, but there are {n:,}. "
            "Choose some with --columns, or use --method pcd."
        )
    if (count := term_count(n, min(n, order))) > MOST_TERMS:
        raise TooLargeError(
            f"an exact fit takes at most {MOST_TERMS:,} terms, but order {order} on "
            f"{n} variables has {count:,}. Use a lower order or fewer variables."
        )
    choose_route(Terms.up_to(n, order), itemsize=8)
    require_matrix_memory(Terms.up_to(n, order), itemsize=8)


def maximum_likelihood(data: Dataset, terms: Terms) -> Estimate:
    """Return the estimate, with standard errors from the observed information or the sandwich."""
    likelihood, means = likelihood_of(data, terms), data.means()[terms.columns[:, 0]]
    solution = maximize(likelihood, means)
    if solution.status == Status.NOT_CONVERGED and terms.n <= _RETRY_VARIABLES:
        # On very few rows θ grows until the three-block route underflows. This route cannot.
        likelihood = dataclasses.replace(likelihood, route="transform")
        solution = maximize(likelihood, means)
    theta, status = np.asarray(solution.theta), int(solution.status)
    if status > Status.BOUNDARY:
        return Estimate.failed(theta)

    values, vectors = np.linalg.eigh(np.asarray(_information(likelihood, theta)))
    if values[0] < -1e-7:
        return Estimate.failed(theta, "The fit stopped at a saddle point. Try the method auto.")
    # Missing cells can leave a direction flat at a finite θ too.
    null = (values < _NULL_EIGENVALUE) & (status == Status.BOUNDARY or data.incomplete.any())
    undetermined = np.linalg.norm(vectors[:, null], axis=1) > _NULL_LOADING
    covariance = (vectors[:, ~null] / values[~null]) @ vectors[:, ~null].T
    if data.sampling is None:
        variances = covariance.diagonal() / data.size
    else:
        variances = (covariance @ score_covariance(data, likelihood, theta) * covariance).sum(
            axis=1
        )
    stderr = np.where(undetermined, np.nan, np.sqrt(np.maximum(variances, 0)))
    notes = ()
    if null.any() and data.shares.min() < 10 * _NULL_EIGENVALUE:
        notes = ("A cell with under 1e-10 of the observations cannot be told from an empty one.",)
    label = "boundary" if null.any() or status == Status.BOUNDARY else "converged"
    free = np.ones(len(terms), bool)
    return Estimate(theta, stderr, label, free, undetermined, vectors[:, null], notes)
