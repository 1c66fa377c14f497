"""The divergences that induce dual connections: the α-divergences, and Bregman's."""

import math
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cifjax._kernel import ArrayLike, differentiable_if, matmul, not_negative, number, to_jax
from cifjax.geometry.charts import Point, same_variables
from cifjax.geometry.divergences import in_one_family, sharing_terms
from cifjax.geometry.manifolds import as_vector
from cifjax.models import Distribution, ExponentialFamily, Gaussian, LogLinear

# (exp(x) − 1) / x as a power series, to rounding for |x| < 1.
_GROWTH_SERIES = [1 / math.factorial(k + 1) for k in range(18, -1, -1)]
# Past this, two log-linear models are compared through ψ, with no table.
_TABLE_VARIABLES = 20
# Over a shorter share of the way from p to q, ψ's slope is a mean by Gauss and Legendre's rule,
# since its difference would cancel.
_SHORT_SHARE = 0.01
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(6)


def alpha_divergence(
    p: Point | Gaussian, q: Point | Gaussian, alpha: ArrayLike
) -> Float[Array, ""]:
    """Return 4/(1 − α²) · (1 − Σ p^((1−α)/2) q^((1+α)/2)), which induces the α-connection.

    It is KL(p ‖ q) at α = −1 and KL(q ‖ p) at α = 1, and is smooth in α through both.

    >>> certain, fair = Distribution.from_probs([1, 0]), Distribution.from_probs([0.5, 0.5])
    >>> [round(float(alpha_divergence(certain, fair, alpha)), 4) for alpha in (-1, 0, 1)]
    [0.6931, 1.1716, inf]
    """
    alpha = to_jax(number("alpha", alpha))
    if isinstance(p, Gaussian) and isinstance(q, Gaussian):
        # ψ cancels far from the origin, and the divergence does not depend on where that is.
        moved = Gaussian(q.mean - p.mean, q.variance)
        return _in_family(Gaussian(0 * p.mean, p.variance), to_jax(moved.theta), alpha)
    if isinstance(p, Gaussian) or isinstance(q, Gaussian):
        raise ValueError("a Gaussian can be compared only with another.")
    models = sharing_terms(p, q)
    if models and (models[0].n > _TABLE_VARIABLES or not models[0].terms.levels.is_binary):
        terms, theta_p, theta_q = in_one_family(*models)
        return _in_family(LogLinear(terms, theta_p), theta_q, alpha)
    return _between_tables(*same_variables(p, q), alpha)


def bregman(potential: Callable[[Array], Array], x: ArrayLike, y: ArrayLike) -> Float[Array, ""]:
    """Return F(x) − F(y) − ∇F(y)·(x − y), for a convex `potential` F of a vector.

    With a model's `log_partition` it is KL from the model at y to the model at x.

    >>> float(bregman(lambda x: (x**2).sum(), [1.0, 2.0], [0.0, 0.0]))
    5.0
    """
    x = as_vector("x", x)
    y = as_vector("y", y, x)
    value, slope = jax.value_and_grad(potential)(y)
    return potential(x) - value - matmul(slope, x - y)


def _nearer_first(first: Array, second: Array, alpha: Array) -> tuple[Array, Array, Array]:
    """Return both, swapped if α > 0, and the second's exponent, which is then at most ½."""
    swapped = alpha > 0
    exponent = (1 + jnp.where(swapped, -alpha, alpha).astype(first.dtype)) / 2
    return jnp.where(swapped, second, first), jnp.where(swapped, first, second), exponent


def _growth(x: Array) -> Array:
    """Return (exp(x) − 1) / x."""
    small = abs(x) < 1
    series = jnp.polyval(jnp.array(_GROWTH_SERIES, x.dtype), jnp.where(small, x, 0))
    large = jnp.where(small, 1, x)
    return jnp.where(small, series, jnp.expm1(large) / large)


@jax.jit
def _between_tables(p: Distribution, q: Distribution, alpha: Array) -> Array:
    log_p, log_q, exponent = _nearer_first(p.log_probs(), q.log_probs(), alpha)
    zero_p = log_p == -np.inf
    zero_q = log_q == -np.inf
    both = ~zero_p & ~zero_q
    ratio = jnp.where(both, log_q, 0) - jnp.where(both, log_p, 0)
    # (p^(1−b) q^b − p) / b, from whichever of those two is larger, so that nothing overflows.
    tilt = exponent * ratio
    larger = jnp.exp(log_p + jnp.where(tilt > 0, tilt, 0))
    changes = larger * ratio * _growth(jnp.where(tilt > 0, -tilt, tilt))
    # Where only q is zero, that is −p / b.
    lost = jnp.where(zero_q, jnp.exp(log_p), 0).sum()
    total = (lost / jnp.where(exponent > 0, exponent, 1) - changes.sum()) / (1 - exponent)
    infinite = (zero_q & ~zero_p).any() & (exponent <= 0)
    return differentiable_if(~infinite, not_negative(total)) + jnp.where(infinite, np.inf, 0)


@eqx.filter_jit
def _in_family(p: ExponentialFamily, theta_q: Array, alpha: Array) -> Array:
    """Return it by log Σ p^(1−b) q^b = ψ(θ_p + b Δ) − (1 − b) ψ(θ_p) − b ψ(θ_q)."""
    start, end, exponent = _nearer_first(to_jax(p.theta), theta_q, alpha)

    def along(share: Array) -> Array:
        return p.log_partition(start + share * (end - start))

    short = abs(exponent) < _SHORT_SHARE
    nodes, weights = (jnp.asarray(array / 2, exponent.dtype) for array in (_NODES + 1, _WEIGHTS))
    slopes = jax.lax.map(jax.grad(along), nodes * jnp.where(short, exponent, 0))
    long = jnp.where(short, 1, exponent)
    first = p.log_partition(start)
    slope = jnp.where(short, matmul(weights, slopes), (along(long) - first) / long)
    gap = p.log_partition(end) - first - slope
    total = gap * _growth(-exponent * gap) / (1 - exponent)
    # Beyond α = ±1 the line may leave a Gaussian's θ, and the sum then diverges.
    infinite = ~jnp.isfinite(slope) & jnp.isfinite(first + exponent + end.sum())
    return jnp.where(infinite, np.inf, not_negative(total))
