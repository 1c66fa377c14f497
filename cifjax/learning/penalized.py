"""Exact fits under a Gaussian penalty, and the classical ways to select terms."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from cifjax import exact
from cifjax._kernel import matmul, number, require, to_jax
from cifjax._linalg import whitener
from cifjax.exact.likelihood import Likelihood
from cifjax.exact.partition import as_term_vector, require_matrix_memory
from cifjax.exact.solve import independent_theta
from cifjax.lattice import Terms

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
    terms: Terms, eta: Any, sample_size: Any, penalty: Any = 1.0, *, mask: Any = None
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


def wald_mask(terms: Terms, theta: Any, stderr: Any, threshold: Any) -> Bool[Array, " d"]:
    """Return the main effects, and the interactions more than `threshold` errors from zero."""
    return (terms.sizes == 1) | (jnp.abs(theta) > threshold * stderr)


def as_sample(terms: Terms, eta: Any, sample_size: Any) -> tuple[Array, Array]:
    """Return a sample's moments and size, checked and in one dtype."""
    eta, size = to_jax(as_term_vector("eta", terms, eta)), number("sample_size", sample_size)
    require_matrix_memory(terms, 2 * eta.dtype.itemsize)
    eta = require((eta >= 0) & (eta <= 1), eta, "eta must hold means, between 0 and 1.")
    return eta, jnp.asarray(require(size > 0, size, "sample_size must be positive."), eta.dtype)


@jax.jit
def penalized(loss: Likelihood, means: Array, size: Any, penalty: Any, mask: Any) -> Posterior:
    """Return `ridge`'s estimate from any likelihood, starting at the main effects' `means`."""
    terms = loss.terms
    weights = jnp.where(mask, jnp.where(terms.sizes == 1, WEAK_PENALTY, penalty) / size, 1)

    def objective(theta: Array) -> Array:
        return loss(mask * theta) + matmul(weights, theta**2) / 2

    def curvature(theta: Array) -> Array:
        return jnp.outer(mask, mask) * loss.curvature(mask * theta) + jnp.diag(weights)

    solution = exact.minimize(objective, mask * independent_theta(terms, means), hessian=curvature)
    variances = jnp.square(whitener(curvature(solution.theta))).sum(axis=0) / size
    stderr, none = jnp.where(mask, jnp.sqrt(variances), jnp.nan), jnp.full_like(means, jnp.nan)
    return Posterior(mask * solution.theta, stderr, none, solution.status)
