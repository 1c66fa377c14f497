"""From η back to θ: the exact maximum-likelihood fit."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from cifjax._kernel import AnyArray, ArrayLike, matmul, namespace, to_jax, whole_number
from cifjax.exact.matrix_free import goes_by_products, search_by_products
from cifjax.exact.newton import Solution, minimize
from cifjax.exact.partition import (
    RouteName,
    as_term_vector,
    fisher_matrix,
    log_partition,
    require_matrix_memory,
    route_type,
)
from cifjax.lattice import Terms
from cifjax.lattice.own_terms import OwnTerms

# A constant column starts here, where Newton's method still has a curvature to go by.
_LEAST_MEAN = 1e-3


def match_moments(
    terms: Terms, eta: ArrayLike, *, route: RouteName = "auto", max_steps: int = 200
) -> Solution:
    """Return the θ whose moments are `eta`, with a status.

    It minimises the cross-entropy ψ(θ) − θ·η, so for a sample's moments it is the
    maximum-likelihood estimate. The status is `BOUNDARY` where only a limit of models has these
    moments, and `INFEASIBLE` where no distribution has them. Each step costs one Fisher matrix,
    or for many sparse terms some dozens of products with it.
    """
    eta = jnp.asarray(as_term_vector("eta", terms, eta))
    if not goes_by_products(terms, route):
        require_matrix_memory(terms, eta.dtype.itemsize)
    return _match_moments(terms, eta, route, whole_number("max_steps", max_steps, least=1))


def independent_theta(terms: Terms, eta: AnyArray) -> Array:
    """Return a starting point: no interactions, and the means of `eta`."""
    if isinstance(terms, OwnTerms):
        return jnp.zeros_like(eta)
    if not (levels := terms.levels).is_binary:
        mains = levels.log_odds(levels.chances(eta[: terms.mains], 1 / _LEAST_MEAN))
        return to_jax(namespace(mains).pad(mains, (0, len(terms) - terms.mains)))
    means = jnp.clip(to_jax(eta), _LEAST_MEAN, 1 - _LEAST_MEAN)
    return jnp.where(terms.sizes == 1, jax.scipy.special.logit(means), 0)


@functools.partial(jax.jit, static_argnums=(0, 2, 3))
def _match_moments(terms: Terms, eta: Array, route: RouteName, max_steps: int) -> Solution:
    def cross_entropy(theta: Array) -> Array:
        return log_partition(terms, theta, route=route) - matmul(theta, eta)

    start = independent_theta(terms, eta)
    floor = -np.inf if isinstance(terms, OwnTerms) else 0
    search = functools.partial(
        minimize, cross_entropy, start, floor=floor, max_steps=max_steps, convex=True
    )
    if goes_by_products(terms, route):
        return search_by_products(search, terms, eta, route)
    if route_type(terms, route).differentiates_eta:
        return search(hessian=functools.partial(fisher_matrix, terms, route=route))
    return search()
