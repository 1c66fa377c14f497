"""The Fisher matrix as a product, for sparse terms too many to form it."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.sparse.linalg import cg
from jaxtyping import Array, Float

from cifjax._kernel import differentiable_if, matmul
from cifjax.exact.newton import Solution, Status
from cifjax.exact.partition import RouteName, mode, moments, route_type
from cifjax.lattice import Terms, features
from cifjax.lattice.centring import Independent
from cifjax.lattice.clamping import holds_subsets

Linear = Callable[[Array], Array]

# Past so many terms, or a matrix as dear as that of all pairs of so many variables, products win.
_MOST_TERMS = 2048
_MOST_WIDTH = 30
# Means are kept this far from 0 and 1 in the rough inverse, which only guides the iterations.
_LEAST_MEAN = 1e-6
# Conjugate gradients leave this share of an equation unsolved: for a step, and to find a flat
# direction. They give up after so many products.
_STEP_RESIDUAL = 1e-3
_PROBE_RESIDUAL = 1e-5
_MOST_PRODUCTS = 500
# For a derivative, as powers of the rounding error: the share that they aim at, and may leave.
_ASKED_POWER = 0.75
_ENOUGH_POWER = 0.5
# A product's error, in roundings. A curvature below it is lost.
_ROUNDINGS = 4


def goes_by_products(terms: Terms, route: RouteName = "auto") -> bool:
    """Return whether to solve with the Fisher matrix by conjugate gradients, and not form it."""
    kind = route_type(terms, route, matrix=True)
    dear = len(terms) > _MOST_TERMS or kind.matrix_width(terms) > _MOST_WIDTH
    return kind.differentiates_eta and dear and terms.of_bits


@dataclasses.dataclass(frozen=True)
class Product:
    """The product with a positive matrix, and a `rough_inverse` to precondition it."""

    times: Linear
    rough_inverse: Linear

    def __call__(self, vector: Array) -> Array:
        return self.times(vector)


def fisher_product(terms: Terms, theta: Float[Array, " d"], route: RouteName = "auto") -> Product:
    """Return the product with the Fisher matrix at θ."""
    eta, times = jax.linearize(lambda point: moments(terms, point, route=route), theta)
    return Product(times, rough_inverse(terms, eta))


def rough_inverse(terms: Terms, eta: Float[Array, " d"]) -> Linear:
    """Return the product with the inverse Fisher matrix, were the variables independent.

    Centred features are then uncorrelated. Terms that lack their subsets get only a diagonal.
    """
    eta = jnp.clip(jax.lax.stop_gradient(eta), _LEAST_MEAN, 1 - _LEAST_MEAN)
    if not holds_subsets(terms):
        return lambda vector: vector / (eta * (1 - eta))
    singles = np.flatnonzero(terms.sizes == 1)
    means = jnp.zeros(terms.n, eta.dtype).at[terms.columns[singles, 0]].set(eta[singles])
    metric = Independent.of(terms, means)
    return lambda vector: metric.to_theta(metric.slope(vector))


def search_by_products(
    search: Callable[..., Solution], terms: Terms, eta: Array, route: RouteName
) -> Solution:
    """Return the `search` of `minimize` for the θ with the moments `eta`, without any matrix.

    A matrix would show a flat direction, and a floor far below takes long to reach. So the last
    point is probed for the one, and each step is tried as a proof that nothing has these moments.
    """
    eps = float(jnp.finfo(eta.dtype).eps)
    rounding = _ROUNDINGS * eps
    target = jax.lax.stop_gradient(eta)
    guide = rough_inverse(terms, target)

    @jax.jit
    def solved(theta: Array, vector: Array, residual: float) -> Array:
        fisher = fisher_product(terms, theta, route)
        limits = {"tol": residual, "maxiter": _MOST_PRODUCTS}
        return cg(lambda v: fisher(v) + rounding * v, vector, M=guide, **limits)[0]

    @jax.jit
    def disproves(step: Array) -> Array:
        # No mean of the features can exceed their maximum.
        excess = matmul(step, target - features(terms, mode(terms, step, route=route)))
        return excess > eps**_ENOUGH_POWER * jnp.abs(step).sum()

    def direction(theta: Array, slope: Array) -> Array:
        step = solved(theta, -slope, _STEP_RESIDUAL)
        return jnp.where(disproves(step), jnp.nan, step)

    def solve_exactly(times: Linear, vector: Array) -> Array:
        found = cg(times, vector, M=guide, tol=eps**_ASKED_POWER, maxiter=4 * _MOST_PRODUCTS)[0]
        miss = jnp.linalg.norm(times(found) - vector)
        return jnp.where(miss <= eps**_ENOUGH_POWER * jnp.linalg.norm(vector), found, jnp.nan)

    implicit = functools.partial(jax.lax.custom_linear_solve, solve=solve_exactly, symmetric=True)
    solution = search(direction=direction, tangent_solve=implicit)
    theta = jax.lax.stop_gradient(solution.theta)

    def inverse_step(vector: Array, _: None) -> tuple[Array, Array]:
        found = solved(theta, vector / jnp.linalg.norm(vector), _PROBE_RESIDUAL)
        return found, found

    # Two steps of inverse iteration. After a failure, the first is the search's own last step.
    converged = solution.status == Status.CONVERGED
    noise = np.random.default_rng(0).normal(size=len(terms)).astype(eta.dtype)
    first = jnp.where(converged, noise, target - moments(terms, theta, route=route))
    step, flattest = jax.lax.scan(inverse_step, first, length=2)[1]
    outcomes = {
        Status.BOUNDARY: converged & (2 * rounding * jnp.linalg.norm(flattest) >= 1),
        Status.INFEASIBLE: (solution.status == Status.NOT_CONVERGED) & disproves(step),
    }
    status = jnp.select([*outcomes.values()], [*map(jnp.int32, outcomes)], solution.status)
    theta = differentiable_if(status == Status.CONVERGED, solution.theta)
    return Solution(theta, status, solution.steps)
