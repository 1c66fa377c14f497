"""Jeffreys' prior, √det J, and its integral."""

import functools
import math
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import betaln
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from cifjax import exact
from cifjax._kernel import ArrayLike, matmul, whole_number
from cifjax._linalg import log_determinant
from cifjax.exact.partition import require_matrix_memory
from cifjax.geometry import fisher_information
from cifjax.geometry.information import LogDensity
from cifjax.lattice import Terms

# Nodes on each side of a box, by its dimension: odd, so that every other one is a grid too.
_NODES = {1: 1921, 2: 481, 3: 121}
# A side reaches to within this power of the rounding error from its ends.
_REACH = 0.8
# If one node in so many, at either end, adds more than this to the logarithm, it has not died out.
_EDGE = 20
_MOST_TAIL = 0.01
# How far the proposal is narrowed. A few pilot draws at each choose one.
_NARROWINGS = (1.0, 0.8, 0.65, 0.5, 0.4, 0.3)
_PILOT_DRAWS = 8
# With fewer effective draws, the standard error is itself a poor estimate.
_TRUSTED_DRAWS = 20


class Integral(eqx.Module):
    """The logarithm of an integral, and roughly how far off that may be."""

    log_value: Float[Array, ""]
    error: Float[Array, ""]


def log_jeffreys(
    log_density: LogDensity, params: PyTree, *, support: PyTree = None, draws: PyTree = None
) -> Float[Array, ""]:
    """Return ½ log det J, Jeffreys' prior before normalising; −∞ where J is singular.

    The arguments are those of `geometry.fisher_information`.
    """
    fisher = fisher_information(log_density, params, support=support, draws=draws)
    return log_determinant(fisher) / 2


def jeffreys_normalizer(
    log_prior: Callable[[Array], Array], lower: ArrayLike, upper: ArrayLike
) -> Integral:
    """Return ∫ exp(`log_prior`) over a box of 1 to 3 parameters, whose sides may be infinite.

    `log_prior` takes a vector. Each side is stretched over the whole line, where the trapezoid
    rule converges geometrically; the error is the change on halving the nodes. Where the integrand
    has not died out towards an end, the prior is improper, and the result is infinite.
    """
    lower, upper = (np.atleast_1d(np.asarray(end, float)) for end in (lower, upper))
    if lower.shape != upper.shape or lower.ndim > 1 or not (lower < upper).all():
        raise ValueError("lower and upper need a number for each parameter, with lower < upper.")
    if len(lower) not in _NODES:
        raise ValueError("quadrature takes 1 to 3 parameters. For a Terms, use fisher_volume.")
    reach = -_REACH * math.log(np.finfo(jnp.result_type(float)).eps)
    line = np.linspace(-reach, reach, _NODES[len(lower)])
    sides = [_stretched(line, *ends) for ends in zip(lower, upper, strict=True)]
    places, slopes = (np.meshgrid(*part, indexing="ij") for part in zip(*sides, strict=True))
    points = jnp.asarray(np.stack(places, axis=-1).reshape(-1, len(lower)))
    logs = jax.lax.map(log_prior, points, batch_size=len(line)).reshape(places[0].shape)
    logs += jnp.asarray(np.log(np.array(slopes) * (line[1] - line[0])).sum(axis=0))

    def total(nodes: slice) -> Array:
        return jax.nn.logsumexp(logs[(nodes,) * len(lower)])

    value = total(slice(None))
    edge = len(line) // _EDGE
    coarse = total(slice(None, None, 2)) + len(lower) * math.log(2)
    tails = value - total(slice(edge, -edge))
    error = jnp.abs(value - coarse) + tails
    return Integral(jnp.where(tails > _MOST_TAIL, jnp.inf, value), error)


def fisher_volume(key: PRNGKeyArray, terms: Terms, *, draws: int = 256) -> Integral:
    """Return ∫√det J over a log-linear model, which is always finite, by importance sampling.

    The error is the standard error. Where a few draws carry all the weight, as past some dozens
    of terms, the estimate tends to be low, and the error is its gap to the mean log weight.
    """
    require_matrix_memory(terms, itemsize=8)
    return _fisher_volume(key, terms, whole_number("draws", draws, least=2))


@functools.partial(jax.jit, static_argnums=(1, 2))
def _fisher_volume(key: PRNGKeyArray, terms: Terms, draws: int) -> Integral:
    # Along one spin coupling h, √det J is sech(h) to the power of 1 plus the number of pairs of
    # terms whose product is that one. The proposal is the product of these, widened.
    masks = terms.bitmasks
    products = np.sort((masks[:, None] ^ masks)[np.triu_indices(len(terms), 1)])
    pairs = np.searchsorted(products, masks, "right") - np.searchsorted(products, masks)
    inside = (masks[:, None] & masks) == masks[:, None]
    to_theta = jnp.asarray(inside * (-2.0) ** terms.sizes[:, None] * (-1.0) ** terms.sizes)

    def log_weight(key: PRNGKeyArray, narrowing: Array) -> Array:
        half = (1 + narrowing * jnp.asarray(pairs, float)) / 2
        up, down = jax.random.loggamma(key, jnp.stack([half, half]))
        log_proposal = half * (up + down - 2 * jnp.logaddexp(up, down)) - betaln(half, half)
        fisher = exact.fisher_matrix(terms, matmul(to_theta, (up - down) / 2))
        stretch = int((terms.sizes - 1).sum()) * math.log(2)
        # The blocks route gives NaN only far out in the tails, where the volume is nil.
        return log_determinant(jnp.nan_to_num(fisher)) / 2 + stretch - log_proposal.sum()

    def log_weights(key: PRNGKeyArray, narrowings: Array) -> Array:
        keys = jax.random.split(key, len(narrowings))
        return jax.lax.map(lambda item: log_weight(*item), (keys, narrowings))

    key_pilot, key_draws = jax.random.split(key)
    narrowings = jnp.array(_NARROWINGS)
    pilot = log_weights(key_pilot, narrowings.repeat(_PILOT_DRAWS)).reshape(-1, _PILOT_DRAWS)
    logs = log_weights(key_draws, jnp.full(draws, narrowings[jnp.median(pilot, axis=1).argmax()]))
    value = jax.nn.logsumexp(logs) - math.log(draws)
    effective = 1 / jnp.square(jax.nn.softmax(logs)).sum()
    stderr = jnp.sqrt(jnp.maximum(1 / effective - 1 / draws, 0))
    gap = value - jnp.mean(logs, where=jnp.isfinite(logs))
    return Integral(value, jnp.where(effective >= _TRUSTED_DRAWS, stderr, gap))


def _stretched(line: np.ndarray, low: float, high: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the points of an interval that a line maps to, and the map's slopes."""
    if np.isfinite(low) and np.isfinite(high):
        return low + (high - low) / (1 + np.exp(-line)), (high - low) / (2 + 2 * np.cosh(line))
    if np.isfinite(low) or np.isfinite(high):
        return (low + np.exp(line) if np.isfinite(low) else high - np.exp(line)), np.exp(line)
    return np.sinh(line), np.cosh(line)
