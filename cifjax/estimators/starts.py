"""Where the search for an exact estimate begins."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.sparse.linalg import cg
from jaxtyping import Array

from cifjax._kernel import AnyArray, is_concrete, to_jax
from cifjax.exact import minimize
from cifjax.exact.solve import independent_theta
from cifjax.lattice import Terms
from cifjax.lattice.terms import has_every_pair
from cifjax.objectives import Centring, Likelihood, Observations
from cifjax.objectives.observations import at_even_steps, guessed, smoothed, term_rates
from cifjax.objectives.pseudo import PseudoLikelihood, Triangle, by_term

# More rows or steps would bring the start no nearer than one exact step does.
_MOST_ROWS = 8192
# It works on all pairs. Sparse terms on more variables get there sooner by exact steps.
_MOST_VARIABLES = 300
_NEWTON_STEPS = 6
_CONJUGATE_STEPS = 15
# Rounding to whole ranks has this variance. It keeps twin items' coupling finite.
_RANK_RIDGE = 1 / 12


def independent_start(terms: Terms, data: Observations) -> Array:
    """Return the θ of independent variables with the data's means."""
    return independent_theta(terms, term_rates(terms, data))


def near_start(likelihood: Likelihood, data: Observations, free: AnyArray) -> Array | None:
    """Return a θ of the `free` terms near the likelihood's maximum, if that is worth finding.

    That takes dear steps or ranks, nothing traced, and all main effects and some pairs.
    """
    terms = likelihood.terms
    if data.conditional or terms.order != 2 or terms.n > _MOST_VARIABLES:
        return None
    if not all(map(is_concrete, jax.tree.leaves((data, free)))):
        return None
    if not terms.levels.is_binary:
        ranks = has_every_pair(terms.whole) and not any(terms.levels.nominal) and np.all(free)
        return _gaussian_start(terms, jax.device_get(data)) if ranks else None
    if not likelihood.dear:
        return None
    if np.asarray(free)[terms.sizes == 1].sum() < terms.n:
        return None
    return _pseudo_start(terms, data, free)


def _gaussian_start(terms: Terms, data: Observations) -> Array:
    """Return the θ of a Gaussian with the ranks' covariance, bent to have about their margins."""
    levels = terms.levels
    chances = levels.chances(data.rates(levels), data.effective_size)
    means = chances @ np.arange(chances.shape[1])
    centred = np.where(data.gaps, 0, data.rows - means)
    covariance = (centred.T * data.shares) @ centred + _RANK_RIDGE * np.eye(terms.n)
    # What the precision has beyond that of independent variables.
    excess = np.linalg.inv(covariance) - np.diag(1 / covariance.diagonal())
    bends = excess.diagonal()[levels.owners] * np.square(levels.ranks * 1.0) / 2
    mains = levels.log_odds(chances) + levels.on_indicators(excess @ means) - bends
    return to_jax(np.append(mains, -excess[np.triu_indices(terms.n, 1)]))


def _pseudo_start(terms: Terms, data: Observations, free: AnyArray) -> Array:
    """Return roughly the pseudo-likelihood's maximum, kept finite by a ridge."""
    data = jax.device_get(data)
    means = smoothed(data.means(), data.effective_size)
    rows = guessed(data.only(at_even_steps(data.shares, _MOST_ROWS)), means, 0)
    loss = PseudoLikelihood.of(terms, Observations(rows), means, kept=np.asarray(free))
    ridge = max(_MOST_ROWS / float(data.effective_size), 1.0)
    phi = by_term(terms, _rough_minimum(loss, ridge))
    return to_jax(Centring.on(terms, np.asarray(means)).to_theta(phi))


@jax.jit
def _rough_minimum(loss: PseudoLikelihood, ridge: float) -> Triangle:
    variances = loss.means * (1 - loss.means)
    main = jnp.eye(len(variances), dtype=bool)
    scale = _MOST_ROWS * jnp.where(main, variances[:, None] / 2, jnp.outer(variances, variances))
    start = jnp.diag(jax.scipy.special.logit(loss.means))

    def objective(flat: Array) -> Array:
        phi = flat.reshape(start.shape) * loss.free
        return (loss.total(phi) + ridge * jnp.square(phi - start).sum() / 2) / _MOST_ROWS

    def direction(flat: Array, slope: Array) -> Array:
        hessian = loss.hessian(flat.reshape(start.shape))
        step, _ = cg(
            lambda vector: hessian(vector) + ridge * vector,
            -_MOST_ROWS * slope.reshape(start.shape),
            maxiter=_CONJUGATE_STEPS,
            M=lambda vector: vector / (scale + ridge),
        )
        return step.ravel()

    solution = minimize(objective, start.ravel(), direction=direction, max_steps=_NEWTON_STEPS)
    return solution.theta.reshape(start.shape)
