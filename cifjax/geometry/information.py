"""The Fisher information of any model, by autodiff of its log-density (course notes, Eqs. 1 to 8).

`log_density(params, x)` gives the log-density of one outcome. The parameters are the floating-point
leaves of `params`, which may be any pytree or Equinox module, in `ravel_pytree`'s order.
Expectations are exact over `support`, which lists every outcome along its first axis, or else are
Monte Carlo means over `draws` from the model at `params`.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from cifjax._functions import flatten
from cifjax._kernel import ArrayLike, differentiable_if, finite, matmul, require, to_jax
from cifjax._linalg import lane_by_lane, whitener
from cifjax.exact.memory import require_memory

LogDensity: TypeAlias = Callable[[PyTree, PyTree], Array]
Form: TypeAlias = Literal["covariance", "hessian", "kl"]

# A matrix counts as singular if rounding alone would move its inverse by this share.
_MOST_ROUNDING = 0.1
# A function is identified unless its share along flat directions passes this power of a rounding.
_FLAT_POWER = 1 / 3


class _Expectation(NamedTuple):
    point: Float[Array, " k"]
    log_densities: Callable[[Array], Float[Array, " outcomes"]]
    weights: Float[Array, " outcomes"]


def fisher_information(
    log_density: LogDensity,
    params: PyTree,
    *,
    support: PyTree = None,
    draws: PyTree = None,
    form: Form = "covariance",
) -> Float[Array, "k k"]:
    """Return the Fisher matrix of one observation, over `support` or `draws`.

    It is the "covariance" of the score, the expected "hessian" of −log p, or the Hessian of "kl"
    from a moved model to this one. They are equal over a support. Over draws they differ by
    sampling error, and only the first is sure to be positive semi-definite.

    >>> coin = lambda p, x: jnp.log(jnp.where(x, p, 1 - p))
    >>> fisher_information(coin, 0.5, support=[0, 1]).tolist()
    [[4.0]]
    """
    point, log_densities, weights = _expectation(log_density, params, support, draws)
    needed = 3 * point.dtype.itemsize * point.size * (point.size + weights.size)
    require_memory(needed, f"the Fisher matrix of {point.size:,} parameters", "Use fisher_product.")

    def divergence(moved: Array) -> Array:
        log_ratios = log_densities(moved) - log_densities(point)
        return matmul(weights, jnp.exp(log_ratios) * log_ratios)

    if form == "covariance":
        scores = jax.jacfwd(log_densities)(point)
        return matmul(scores.T * weights[None, :], scores)
    if form == "hessian":
        return jax.hessian(lambda moved: -matmul(weights, log_densities(moved)))(point)
    if form == "kl":
        return jax.hessian(divergence)(point)
    raise ValueError(f"form must be covariance, hessian or kl, but is {form!r}.")


def empirical_fisher(log_density: LogDensity, params: PyTree, data: PyTree) -> Float[Array, "k k"]:
    """Return the mean outer product of the scores of `data`.

    It estimates the Fisher matrix only if the data come from the model at `params`.
    """
    return fisher_information(log_density, params, draws=data)


def fisher_product(
    log_density: LogDensity, params: PyTree, *, support: PyTree = None, draws: PyTree = None
) -> Callable[[PyTree], PyTree]:
    """Return the function v ↦ Fisher · v, which costs two gradients and forms no matrix.

    `v` is a flat vector, or a pytree like the parameters' gradient, and so is the result.
    """
    point, log_densities, weights = _expectation(log_density, params, support, draws)
    forward = jax.linearize(log_densities, point)[1]
    backward = jax.linear_transpose(forward, point)

    def product(vector: PyTree) -> PyTree:
        flat, restore = flatten(vector)
        if flat.shape != point.shape:
            raise ValueError(f"expected {point.size} numbers, but got {flat.size}.")
        return restore(*backward(weights * forward(flat.astype(point.dtype))))

    return product


def cramer_rao_bound(
    fisher: ArrayLike,
    sample_size: ArrayLike = 1,
    *,
    function: Callable[[PyTree], ArrayLike] | None = None,
    params: PyTree = None,
) -> Array:
    """Return J⁻¹ / N, the least covariance of an unbiased estimator of the parameters.

    For an estimator of `function(params)` it is ∇f J⁻¹ ∇fᵀ / N: a number, if the function is one.
    J may then be singular, if the function does not change along its flat directions.
    """
    fisher = to_jax(finite("fisher", fisher))
    size = finite("sample_size", sample_size)
    if fisher.ndim != 2 or len(fisher) != len(fisher.T):
        raise ValueError(f"fisher must be a square matrix, but has shape {fisher.shape}.")
    size = require(size > 0, size, "sample_size must be positive.")
    slopes = jnp.eye(len(fisher), dtype=fisher.dtype)
    if function is not None:
        point, restore = flatten(params)
        slopes = jax.jacobian(lambda moved: function(restore(moved)))(point).T
    flat = _flat_directions(jax.lax.stop_gradient(fisher))
    # Any generalised inverse gives the bound of what is identified.
    root = whitener(fisher + matmul(flat, flat.T))
    loadings = jnp.linalg.norm(matmul(matmul(root, flat).T, matmul(root, slopes)), axis=0)
    root = matmul(root, slopes)
    root = require(
        loadings <= np.finfo(fisher.dtype).eps ** _FLAT_POWER * jnp.linalg.norm(root, axis=0),
        root,
        "the Fisher matrix is singular: some combination of the parameters cannot be estimated.",
    )
    # The flat directions turn as the matrix changes, which this leaves out.
    root = differentiable_if(~flat.any(), root)
    return matmul(root.T, root) / jnp.asarray(size, root.dtype)


def _flat_directions(fisher: Array) -> Float[Array, "k k"]:
    """Return columns that would make up the rank of the matrix, in its own units, among zeros."""
    units = jnp.sqrt(jnp.where(fisher.diagonal() > 0, fisher.diagonal(), 1))
    scaled = fisher / jnp.outer(units, units)
    values, vectors = lane_by_lane(lambda matrix: jnp.linalg.eigh(matrix), scaled)
    null = _MOST_ROUNDING * abs(values) <= len(fisher) * np.finfo(fisher.dtype).eps
    return units[:, None] * vectors * null[None, :]


def _expectation(
    log_density: LogDensity, params: PyTree, support: PyTree, draws: PyTree
) -> _Expectation:
    if (support is None) == (draws is None):
        raise ValueError("give exactly one of support (all outcomes) and draws (from the model).")
    point, restore = flatten(params)
    outcomes = draws if support is None else support
    outcomes = jax.tree.map(to_jax, outcomes, is_leaf=lambda node: isinstance(node, list | range))

    def at(outcomes: PyTree, moved: Array) -> Array:
        model = restore(moved)
        return jax.vmap(lambda x: log_density(model, x))(outcomes)

    values = at(outcomes, point)
    if values.ndim != 1 or not values.size:
        raise ValueError(f"expected one log-density an outcome, but got the shape {values.shape}.")
    if support is None:
        weights = jnp.full_like(values, 1 / values.size)
        weights = require(jnp.isfinite(values), weights, "some draw has no finite log-density.")
        return _Expectation(point, lambda moved: at(outcomes, moved), weights)
    weights = jnp.exp(values)
    weights = require(
        abs(weights.sum() - 1) <= np.finfo(weights.dtype).eps ** (1 / 3),
        weights,
        lambda: (
            f"the probabilities of the support sum to {weights.sum():.6g}, not 1. It must list "
            "each outcome once, and the density must be normalised."
        ),
    )
    # An impossible outcome has weight 0 and a NaN score, so a possible one takes its place.
    chosen = jnp.where(values == -jnp.inf, values.argmax(), jnp.arange(values.size))
    possible = jax.tree.map(lambda leaf: leaf[chosen], outcomes)
    return _Expectation(point, lambda moved: at(possible, moved), weights)
