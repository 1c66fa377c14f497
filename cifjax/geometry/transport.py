"""Along the geodesics of an α-connection: where they lead, and what they carry."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cifjax._kernel import ArrayLike, matmul, number, require
from cifjax._linalg import inverse
from cifjax.exact.newton import by_inverse, minimize
from cifjax.geometry.connections import as_alpha
from cifjax.geometry.flows import flow
from cifjax.geometry.manifolds import SINGULAR, Chart, Manifold, Member, Place, as_vector

_LEAVES = (
    "this geodesic leaves the family, or comes too near its boundary for this precision. Use a "
    "shorter velocity."
)
_NOT_FOUND = (
    "no geodesic was found between these points. There may be none, or it may come too near the "
    "boundary for this precision."
)
# Newton's method needs about five shots once it is near.
_MOST_SHOTS = 30
# A shot has arrived if it misses by no more than this power of the rounding error.
_MISS_POWER = 0.5


def exponential_map(
    model: Place, velocity: ArrayLike, alpha: ArrayLike = 0, *, chart: Chart | None = None
) -> Member | Float[Array, " d"]:
    """Return where the α-geodesic with this starting `velocity` is at time 1.

    The velocity is in θ, and the result is a model of the same kind. With a `chart`, as for
    `amari_chentsov`, both are in its coordinates. diffrax integrates g ẍ = −Γ(ẋ, ẋ).
    """
    manifold = Manifold.at(model, chart)
    velocity = as_vector("velocity", velocity, manifold.point)
    regular, end, _ = _travel(manifold, velocity[None], as_alpha(alpha, manifold))
    end = _checked(regular, end, _LEAVES)
    return manifold.member_at(end) if chart is None else end


def parallel_transport(
    model: Place,
    velocity: ArrayLike,
    vector: ArrayLike,
    alpha: ArrayLike = 0,
    *,
    chart: Chart | None = None,
) -> Float[Array, " d"]:
    """Return `vector` once the α-connection has carried it along `exponential_map`'s geodesic.

    α = 1 keeps its θ components, α = −1 its η components, and α = 0 its length.
    """
    manifold = Manifold.at(model, chart)
    velocity = as_vector("velocity", velocity, manifold.point)
    vector = as_vector("vector", vector, manifold.point)
    regular, _, carried = _travel(
        manifold, jnp.stack([velocity, vector]), as_alpha(alpha, manifold)
    )
    return _checked(regular, carried[1], _LEAVES)


def logarithmic_map(
    p: Place, q: Place, alpha: ArrayLike = 0, *, chart: Chart | None = None
) -> Float[Array, " d"]:
    """Return the velocity with which `exponential_map` leads from `p` to `q`, of the same family.

    It is found by Newton's method on the end of the path, and differentiated implicitly.
    """
    start = Manifold.at(p, chart)
    end = Manifold.at(q, chart)
    if _family(start) != _family(end):
        raise ValueError("both points must be of one family: the same kind, with the same terms.")
    target = end.point.astype(start.point.dtype)
    return _checked(*_shoot(start, target, as_alpha(alpha, start)), _NOT_FOUND)


def alpha_geodesic(
    p: Place, q: Place, t: ArrayLike, alpha: ArrayLike = 0, *, chart: Chart | None = None
) -> Member | Float[Array, " d"]:
    """Return the point at time `t` on the α-geodesic from `p` (0) to `q` (1), within their family.

    On the whole simplex, α = 1, 0 and −1 are `geodesic`'s "e", "fisher-rao" and "m", which need no
    integration. For many times, find the `logarithmic_map` once and scale it.
    """
    velocity = logarithmic_map(p, q, alpha, chart=chart)
    scaled = jnp.asarray(number("t", t), velocity.dtype) * velocity
    return exponential_map(p, scaled, alpha, chart=chart)


def _family(manifold: Manifold) -> tuple[object, ...]:
    member = manifold.member
    return manifold.point.shape, getattr(member, "terms", type(member))


def _checked(regular: Array, values: Array, failure: str) -> Array:
    values = require(regular, values, SINGULAR)
    return require(jnp.isfinite(values), values, failure)


def _path_end(framed: Manifold, vectors: Array, alpha: Array) -> Array:
    """Return the step at time 1, above the `vectors`, of which the first is the velocity."""

    def field(state: Array) -> Array:
        step = state[0]
        velocity = state[1]
        turning = matmul(state[1:], framed.slices(step, velocity).connection(alpha))
        return jnp.vstack([velocity, -matmul(turning, inverse(framed.metric(step)))])

    return flow(field, jnp.vstack([framed.origin, vectors]))


@eqx.filter_jit
def _travel(manifold: Manifold, vectors: Array, alpha: Array) -> tuple[Array, Array, Array]:
    """Return whether the metric is regular, the coordinates reached, and the vectors there."""
    framed, regular = manifold.framed()
    frame = jnp.asarray(framed.frame)
    end = _path_end(framed, matmul(vectors, inverse(frame).T), alpha)
    return regular, framed.coordinates(end[0]), matmul(end[1:], frame.T)


@eqx.filter_jit
def _shoot(manifold: Manifold, target: Array, alpha: Array) -> tuple[Array, Array]:
    """Return whether the metric is regular, and the velocity that reaches the coordinates."""
    framed, regular = manifold.framed()
    frame = jnp.asarray(framed.frame)
    goal = matmul(inverse(frame), target - framed.point)
    straightened = _straightened(framed, alpha)

    def reached(velocity: Array) -> Array:
        return _path_end(framed, velocity[None], alpha)[0]

    def miss(velocity: Array) -> Array:
        return straightened(reached(velocity)) - straightened(goal)

    def newton(velocity: Array, slope: Array) -> Array:
        jacobian, value = jax.jacfwd(lambda guess: (miss(guess),) * 2, has_aux=True)(velocity)
        return -matmul(inverse(jacobian), value)

    def solve(_: Callable, start: Array) -> Array:
        def squared(velocity: Array) -> Array:
            return jnp.square(miss(velocity)).sum() / 2

        return minimize(squared, start, direction=newton, max_steps=_MOST_SHOTS).theta

    velocity = jax.lax.custom_root(miss, framed.origin, solve, by_inverse)
    allowed = float(np.finfo(goal.dtype).eps) ** _MISS_POWER * (1 + abs(goal).max())
    arrived = abs(reached(velocity) - goal).max() <= allowed
    return regular, matmul(frame, velocity) * jnp.where(arrived, 1, jnp.nan).astype(goal.dtype)


def _straightened(framed: Manifold, alpha: Array) -> Callable[[Array], Array]:
    """Return a blend of θ and η, as a function of the step, that nearly straightens α-geodesics.

    At α = ±1 in an exponential family they are exactly so, and the first shot arrives.
    """
    share = jnp.clip((1 - alpha) / 2, 0, 1)
    tangents = jax.jacfwd(framed.natural)(framed.origin)

    def blend(step: Array) -> Array:
        eta = matmul(jax.grad(framed.psi)(framed.natural(step)), tangents)
        return (1 - share) * step + share * eta

    return blend
