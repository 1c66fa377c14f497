"""What training needs of rows and of a model, with hidden units or without."""

from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from cifjax import exact
from cifjax._kernel import matmul
from cifjax.exact import layered
from cifjax.exact.matrix_free import fisher_product, goes_by_products
from cifjax.lattice import energies
from cifjax.lattice.layers import Layers, Structure
from cifjax.lattice.predictor import Predictor
from cifjax.objectives import Observations

Metric: TypeAlias = Float[Array, "d d"] | Callable[[Array], Array]


def moments_of(terms: Structure, theta: Array, rows: Observations) -> Float[Array, " d"]:
    """Return the rows' mean statistics, with any hidden units averaged out: the e-projection."""
    if isinstance(terms, Layers | Predictor):
        return terms.expected_sums(theta, *_arrays(rows, theta))
    return rows.moments(terms)


def mean_log_weight(terms: Structure, theta: Array, rows: Observations) -> Float[Array, ""]:
    """Return the rows' mean of log p(x) + ψ."""
    x, shares = _arrays(rows, theta)
    return matmul(shares, energies(terms, theta, x))


def exact_metric(terms: Structure, theta: Array) -> Metric:
    """Return the Fisher matrix of what is observed, or the product with it."""
    if isinstance(terms, Layers):
        return layered.visible_fisher(terms, theta)
    return (fisher_product if goes_by_products(terms) else exact.fisher_matrix)(terms, theta)


def sampled_metric(terms: Structure, theta: Array, draws: Observations) -> Metric:
    """Return the same from the model's draws."""
    if not isinstance(terms, Layers):
        return draws.astype(theta.dtype).covariance(terms)
    x, shares = _arrays(draws, theta)
    along = jax.linearize(lambda point: energies(terms, point, x), theta)[1]

    def product(vector: Array) -> Array:
        scores = along(vector)
        return terms.expected_sums(theta, x, shares * (scores - matmul(shares, scores)))

    return product


def _arrays(rows: Observations, theta: Array) -> tuple[Array, Array]:
    return jnp.asarray(rows.rows, theta.dtype), jnp.asarray(rows.shares, theta.dtype)
