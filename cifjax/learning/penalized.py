"""Exact fits under a Gaussian penalty, and the classical ways to select terms."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from cifjax._kernel import AnyArray, ArrayLike, Scalar, matmul, number, require, to_jax
from cifjax._linalg import whitener
from cifjax.exact.partition import as_term_vector, require_matrix_memory
from cifjax.exact.solve import independent_theta
from cifjax.lattice import Terms
from cifjax.lattice.predictor import Predictor
from cifjax.objectives import Likelihood, Objective, Penalized, Prior, Restricted
from cifjax.objectives.design import Role
from cifjax.objectives.sandwich import sandwich

# A two-sided test at 5%.
WALD_THRESHOLD = 1.96
# A standard deviation of 10 in log-odds: it matters only where no estimate would exist.
WEAK_PENALTY = 0.01


class Posterior(eqx.Module):
    """Each term's estimate, standard deviation and probability of not being zero; and a `Status`.

    `confidence` is NaN for a method that gives none. Couplings in tables, or with slopes, may have
    their `covariance`. `unshrunk` is what the data say of each term without its own prior, and the
    error of that.
    """

    theta: Float[Array, " d"]
    stderr: Float[Array, " d"]
    confidence: Float[Array, " d"]
    status: Int[Array, ""]
    covariance: Float[Array, "m m"] | None = None
    unshrunk: Float[Array, "2 d"] | None = None


class Extras(NamedTuple):
    """What a design adds: the `Role` of each effect that follows θ, and more for the errors.

    Those are of `chart` · θ. `spread` is the covariance of the mean score of dependent rows.
    """

    roles: AnyArray = np.zeros(0, np.int8)
    chart: AnyArray | None = None
    spread: AnyArray | None = None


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
    ranked = (terms.sizes > 1) & (not terms.levels.is_binary)
    eta = require((eta >= 0) & ((eta <= 1) | ranked), eta, "eta must hold means, between 0 and 1.")
    return eta, jnp.asarray(require(size > 0, size, "sample_size must be positive."), eta.dtype)


def ridge_prior(predictor: Predictor, penalty: Scalar, roles: AnyArray) -> Prior:
    """Return the `penalty` on interactions and lags, and a weak one on all else."""
    weak = jnp.append(predictor.terms.sizes == 1, roles == Role.ADJUSTMENT)
    precision = jnp.where(weak, WEAK_PENALTY, penalty)
    return Prior(precision, jnp.zeros_like(precision))


@jax.jit
def penalized(
    loss: Objective,
    means: AnyArray,
    size: Scalar,
    penalty: Scalar,
    mask: AnyArray,
    extras: Extras | None = None,
) -> Posterior:
    """Return `ridge`'s estimate from any objective, starting at the main effects' `means`."""
    roles, chart, spread = extras or Extras()
    predictor = loss.predictor
    prior = Prior(*(part.astype(means.dtype) for part in ridge_prior(predictor, penalty, roles)))
    objective = Penalized(Restricted(loss, mask), prior, size)
    start = jnp.asarray(predictor.padded(independent_theta(loss.terms, means), 0))
    solution = objective.minimum(start * mask)
    root = whitener(objective.information(solution.theta))
    reported = root if chart is None else matmul(root, chart.T)
    stderr = jnp.sqrt(jnp.square(reported).sum(axis=0) / size)
    if spread is not None:
        # For independent rows, the prior's part makes this the posterior's own deviation.
        middle = spread * (mask[:, None] & mask[None, :]) + jnp.diag(prior.precision) / size**2
        stderr = jnp.maximum(stderr, sandwich(matmul(reported.T, root), middle))
    stderr = jnp.where(mask, stderr, jnp.nan)
    tabled = reported[:, predictor.joint]
    covariance = matmul(tabled.T, tabled) / size if tabled.size else None
    no_confidence = jnp.full_like(start, jnp.nan)
    theta = solution.theta * mask
    data_share = 1 - prior.precision * jnp.square(root).sum(axis=0) / size
    unshrunk = jnp.stack([theta / data_share, stderr / jnp.sqrt(data_share)])
    return Posterior(theta, stderr, no_confidence, solution.status, covariance, unshrunk)
