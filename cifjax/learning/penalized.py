"""Exact fits under a Gaussian penalty, and the classical ways to select terms."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from cifjax._compiling import program
from cifjax._kernel import AnyArray, ArrayLike, Scalar, number, require, to_jax
from cifjax._linalg import whitener
from cifjax.exact.partition import as_term_vector, require_matrix_memory
from cifjax.exact.solve import independent_theta
from cifjax.lattice import Terms
from cifjax.objectives import Likelihood, Objective, Penalized, Prior, Restricted

# A two-sided test at 5%.
WALD_THRESHOLD = 1.96
# A standard deviation of 10 in log-odds: it matters only where no estimate would exist.
WEAK_PENALTY = 0.01


class Posterior(eqx.Module):
    """Each term's estimate, standard deviation and probability of not being zero; and a `Status`.

    `confidence` is NaN for a method that gives none.
    """

    theta: Float[Array, " d"]
    stderr: Float[Array, " d"]
    confidence: Float[Array, " d"]
    status: Int[Array, ""]


def ridge(
    terms: Terms,
    eta: ArrayLike,
    sample_size: ArrayLike,
    penalty: ArrayLike = 1.0,
    *,
    mask: ArrayLike | None = None,
) -> Posterior:
    """Return the θ that maximises the log-likelihood less ½·`penalty`·Σθ² over the interactions.

    `eta` holds the sample's moments. Main effects have the penalty `WEAK_PENALTY`, and terms that
    are false in `mask` are zero. Standard deviations come from the curvature at the maximum.
    """
    eta, size = as_sample(terms, eta, sample_size)
    penalty = number("penalty", penalty)
    penalty = to_jax(require(penalty > 0, penalty, "penalty must be positive."))
    mask = jnp.ones(len(terms), bool) if mask is None else to_jax(mask)
    if mask.shape != eta.shape or mask.dtype != bool:
        raise ValueError(f"mask needs a Boolean for each of the {len(terms)} terms.")
    return penalized(Likelihood(terms, eta), eta, size, penalty.astype(eta.dtype), mask)


def wald_mask(
    terms: Terms, theta: AnyArray, stderr: AnyArray, threshold: Scalar
) -> Bool[Array, " d"]:
    """Return the main effects, and the interactions more than `threshold` errors from zero."""
    return (terms.sizes == 1) | (jnp.abs(theta) > threshold * stderr)


def as_sample(terms: Terms, eta: ArrayLike, sample_size: ArrayLike) -> tuple[Array, Array]:
    """Return a sample's moments and size, checked and in one dtype."""
    eta = to_jax(as_term_vector("eta", terms, eta))
    size = number("sample_size", sample_size)
    require_matrix_memory(terms, 2 * eta.dtype.itemsize)
    eta = require((eta >= 0) & (eta <= 1), eta, "eta must hold means, between 0 and 1.")
    return eta, jnp.asarray(require(size > 0, size, "sample_size must be positive."), eta.dtype)


@program
def penalized(
    loss: Objective, means: AnyArray, size: Scalar, penalty: Scalar, mask: AnyArray
) -> Posterior:
    """Return `ridge`'s estimate from any objective, starting at the main effects' `means`."""
    precision = jnp.where(loss.terms.sizes == 1, WEAK_PENALTY, penalty).astype(means.dtype)
    objective = Penalized(Restricted(loss, mask), Prior(precision, jnp.zeros_like(means)), size)
    solution = objective.minimum(independent_theta(loss.terms, means) * mask)
    variances = jnp.square(whitener(objective.information(solution.theta))).sum(axis=0) / size
    stderr = jnp.where(mask, jnp.sqrt(variances), jnp.nan)
    return Posterior(solution.theta * mask, stderr, jnp.full_like(means, jnp.nan), solution.status)
