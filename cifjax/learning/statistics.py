"""What training needs of rows and of a model, with hidden units or without."""

from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from cifjax import exact
from cifjax._kernel import matmul, to_jax
from cifjax.exact import layered
from cifjax.exact.matrix_free import fisher_product, goes_by_products
from cifjax.lattice import energies, features
from cifjax.lattice.layers import Layers, Structure
from cifjax.lattice.own_terms import OwnTerms
from cifjax.lattice.predictor import Predictor
from cifjax.models.family import Family, Natural, terms_of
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


def pulled_back(metric: Metric, chart: Callable[[Array], Array], point: Array) -> Metric:
    """Return a metric in θ as one in the coordinates of a chart: JᵀGJ."""
    if not callable(metric):
        tangents = jax.jacfwd(chart)(point)
        return matmul(matmul(tangents.T, metric), tangents)
    forward = jax.linearize(chart, point)[1]
    return lambda vector: jax.linear_transpose(forward, point)(metric(forward(vector)))[0]


def tangent_terms(model: Family) -> Structure:
    """Return terms with a statistic for each parameter: its score, up to a constant."""
    if isinstance(model, Natural):
        return model.structure
    terms = terms_of(model)
    tangents = jax.jacfwd(lambda vector: to_jax(model.with_vector(vector).theta))(model.vector)
    return OwnTerms.of(terms.n, lambda x: matmul(features(terms, x), tangents), None)
