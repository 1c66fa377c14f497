"""How far apart two distributions are."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cifjax import exact
from cifjax._kernel import differentiable_if, matmul, not_negative, to_jax
from cifjax.geometry import charts
from cifjax.geometry.charts import Point, System
from cifjax.lattice import Terms, state_energies
from cifjax.lattice.cuts import Order
from cifjax.lattice.level_terms import require_binary, with_levels
from cifjax.lattice.own_terms import OwnTerms
from cifjax.models import Distribution, Gaussian, LogLinear
from cifjax.models.forms import flattened

# A squared angle as a power series in the squared chord, and up to where so many terms are exact.
_ANGLE_SERIES = [*(2 / (k**2 * math.comb(2 * k, k)) for k in range(12, 0, -1)), 0]
_SHORT_CHORD = 0.1


def kl(p: Point | Gaussian, q: Point | Gaussian) -> Float[Array, ""]:
    """Return KL(p ‖ q) = Σ p log(p / q), in nats; infinite if only q has some zero.

    Two log-linear models need no table: it is ψ_q − ψ_p + (θ_p − θ_q)·η_p.

    >>> certain, fair = Distribution.from_probs([1, 0]), Distribution.from_probs([0.5, 0.5])
    >>> round(float(kl(certain, fair)), 4), float(kl(fair, certain))
    (0.6931, inf)
    """
    if models := sharing_terms(p, q):
        return not_negative(_between_models(*models))
    if isinstance(p, Gaussian) and isinstance(q, Gaussian):
        ratio = to_jax(p.variance / q.variance)
        return not_negative(ratio - 1 - jnp.log(ratio) + (p.mean - q.mean) ** 2 / q.variance) / 2
    if isinstance(p, Gaussian) or isinstance(q, Gaussian):
        raise ValueError("a Gaussian can be compared only with another.")
    return _between_tables(*charts.same_variables(p, q))


def fisher_rao_distance(p: Point, q: Point, *, squared: bool = False) -> Float[Array, ""]:
    """Return the length of the shortest path in the Fisher metric, 2 arccos Σ √(p q).

    At q = p a distance has a kink: its gradient is given as 0, and its second derivatives are NaN,
    as are those of its square. The `squared` form is smooth, with twice the metric as its Hessian.
    """
    square = 4 * squared_angle(*map(amplitudes, charts.same_variables(p, q)))
    return square if squared else root(square)


def local_distance(
    p: Point, q: Point, system: System = "mixed", *, order: Order = 2, squared: bool = False
) -> Float[Array, ""]:
    """Return √(Δᵀ G Δ), for the step Δ from p to q and G at p (Zhao et al. 2014, §3.2).

    For close points it is √(2 KL) in every system. The matrix is never formed. Derivatives at q = p
    are as for `fisher_rao_distance`.
    """
    p, q = charts.same_variables(p, q)
    start, end = (charts.coordinates(point, system, order=order) for point in (p, q))

    def log_probs(values: Array) -> Array:
        return charts.from_coordinates(values, system, order=order).log_probs()

    score = jax.jvp(log_probs, (start,), ((end - start).astype(start.dtype),))[1]
    square = jnp.square(amplitudes(p) * score).sum()
    return p.require_positive("the local distance", square if squared else root(square))


def amplitudes(p: Distribution) -> Float[Array, " states"]:
    """Return √p, a point of the unit sphere, on which the Fisher metric is 4 times the usual."""
    return jnp.exp(p.log_probs() / 2)


@jax.jit
def squared_angle(start: Array, end: Array) -> Float[Array, ""]:
    """Return the square of the angle between two unit vectors, smooth even where they meet."""
    # The chord keeps its precision for close points, where the cosine is 1 to rounding.
    square = jnp.square(start - end).sum()
    short = square < _SHORT_CHORD
    angle = 2 * jnp.arcsin(jnp.sqrt(jnp.where(short, 1, square)) / 2)
    return jnp.where(short, jnp.polyval(jnp.array(_ANGLE_SERIES, square.dtype), square), angle**2)


@jax.custom_jvp
def root(square: Array) -> Array:
    """Return a length from its square. At zero its gradient is 0, and has no derivative."""
    return jnp.sqrt(square)


@root.defjvp
def _root_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (square,) = primals
    apart = square != 0
    slope = 0.5 * apart / jnp.sqrt(square + ~apart)
    return root(square), differentiable_if(apart, slope) * tangents[0]


@jax.jit
def _between_tables(p: Distribution, q: Distribution) -> Array:
    log_p = p.log_probs()
    log_q = q.log_probs()
    zero_p = log_p == -np.inf
    zero_q = log_q == -np.inf
    total = (p.probs() * (jnp.where(zero_p, 0, log_p) - jnp.where(zero_q, 0, log_q))).sum()
    infinite = (zero_q & ~zero_p).any()
    return differentiable_if(~infinite, not_negative(total)) + jnp.where(infinite, np.inf, 0)


def sharing_terms(p: object, q: object) -> tuple[LogLinear, LogLinear] | None:
    """Return both as log-linear models, if there are terms of which both are."""
    p, q = flattened(p), flattened(q)
    if not (isinstance(p, LogLinear) and isinstance(q, LogLinear)):
        return None
    own = isinstance(p.terms, OwnTerms) or isinstance(q.terms, OwnTerms)
    return None if own and p.terms != q.terms else (p, q)


def moments_under(p: Point, terms: Terms) -> Float[Array, " d"]:
    """Return the mean under p of the statistics of these terms, which need not be its own."""
    if models := sharing_terms(p, LogLinear(terms, jnp.zeros(len(terms)))):
        both, places, wanted = _union(models[0].terms, terms)
        theta = to_jax(models[0].theta)
        return exact.moments(both, jnp.zeros(len(both), theta.dtype).at[places].set(theta))[wanted]
    p = Distribution.from_model(p)
    charts.require_same_size(p.n, terms.n)
    require_binary(terms)
    zeros = jnp.zeros(len(terms), p.table.dtype)
    return jax.vjp(functools.partial(state_energies, terms), zeros)[1](p.probs())[0]


def in_one_family(p: LogLinear, q: LogLinear) -> tuple[Terms, Array, Array]:
    """Return the terms that either model has, and each one's θ for those."""
    terms, *places = _union(p.terms, q.terms)
    theta_p, theta_q = (
        jnp.zeros(len(terms), theta.dtype).at[place].set(theta)
        for place, theta in zip(places, map(to_jax, (p.theta, q.theta)), strict=True)
    )
    return terms, theta_p, theta_q


def _between_models(p: LogLinear, q: LogLinear) -> Array:
    terms, theta_p, theta_q = in_one_family(p, q)
    psi, eta = jax.value_and_grad(exact.log_partition, argnums=1)(terms, theta_p)
    return q.psi() - psi + matmul(theta_p - theta_q, eta)


@functools.lru_cache(maxsize=64)
def _union(first: Terms, second: Terms) -> tuple[Terms, np.ndarray, np.ndarray]:
    if first == second:
        every = np.arange(len(first), dtype=np.int32)
        return first, every, every
    charts.require_same_size(first.n, second.n)
    if first.levels != second.levels:
        raise ValueError("the two models need variables with the same levels.")
    terms = with_levels(Terms(first.n, {*first, *second}), first.levels)
    here, there = (
        np.flatnonzero([term in own for term in terms]).astype(np.int32)
        for own in (set(first), set(second))
    )
    return terms, here, there
