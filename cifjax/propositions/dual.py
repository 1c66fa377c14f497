"""Checks of the dual structure: the α-connections, their curvature, and any closed set of terms."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from cifjax import geometry
from cifjax._kernel import einsum, matmul
from cifjax._linalg import whitener
from cifjax.lattice import Terms
from cifjax.models import Curved, Distribution, LogLinear
from cifjax.propositions import definitions as define
from cifjax.propositions.check import POINTS, Check, against, simplex

_SIZES = (3,)
# How far the surface below bends out of an exponential family.
_BEND = 0.3


def _inside(rng: np.random.Generator, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Return tables clear of the boundary, where curvature is a small difference; and α."""
    return rng.dirichlet(np.full(2**n, 2.0), POINTS), rng.uniform(-2, 2, POINTS)


def _surfaces(rng: np.random.Generator, n: int) -> tuple[np.ndarray, ...]:
    """Return the directions of a curved family with n coordinates, a point of it, and α."""
    directions = rng.normal(size=(POINTS, 2, 2**n, n))
    return directions, rng.uniform(-1, 1, (POINTS, n)), rng.uniform(-2, 2, POINTS)


def _log_probs(directions: Array, point: Array) -> Array:
    straight, bent = matmul(directions, point)
    return jax.nn.log_softmax(straight + _BEND * bent**2)


def _chart(directions: Array) -> Callable[[Array], Distribution]:
    return lambda point: Distribution.from_logits(_log_probs(directions, point))


def _connections(directions: Array, point: Array, alpha: Array) -> tuple[Array, Array]:
    chart = _chart(directions)
    primal, dual = (geometry.connection(point, sign * alpha, chart=chart) for sign in (1, -1))
    return primal, dual


def _duality(pair: tuple[Array, Array], directions: Array, point: Array, _: Array) -> tuple:
    def metric(point: Array) -> Array:
        probs = jnp.exp(_log_probs(directions, point))
        return jax.hessian(lambda moved: define.kl(probs, _log_probs(directions, moved)))(point)

    primal, dual = pair
    return primal + dual.swapaxes(1, 2), jnp.moveaxis(jax.jacfwd(metric)(point), -1, 0)


def _induced(directions: Array, point: Array, alpha: Array) -> tuple[Array, Array]:
    chart = _chart(directions)
    result = geometry.induced(
        lambda x, y: geometry.alpha_divergence(chart(x), chart(y), alpha), point
    )
    return result.connection, result.dual


def _curvature(probs: Array, alpha: Array) -> Array:
    """Return the Riemann tensor in the chart of √p, in which no α-connection vanishes."""

    def chart(roots: Array) -> Array:
        return jnp.append(1, roots**2) / (1 + jnp.square(roots).sum())

    roots = jnp.sqrt(probs[1:] / probs[0])
    frame = whitener(geometry.fisher_in_chart(chart, roots))
    tensor = geometry.curvature(roots, alpha, chart=chart)
    return einsum("abcd,ia,jb,kc,ld->ijkl", tensor, *[frame] * 4)


def _sphere(probs: Array, alpha: Array) -> Array:
    """Return the tensor of constant curvature (1 − α²)/4, in an orthonormal frame."""
    identity = np.eye(len(probs) - 1)
    half = np.einsum("jk,il->ijkl", identity, identity)
    return (1 - alpha**2) / 4 * (half - half.swapaxes(0, 1))


def _at_the_ends(probs: Array, _: Array) -> Array:
    return jax.lax.map(lambda alpha: _curvature(probs, alpha), jnp.array([-1.0, 1.0]))


def _curved(directions: Array, point: Array) -> Curved:
    """Return the same surface, within the family of all terms."""
    n = len(point)
    return Curved(
        Terms.up_to(n, n), lambda at: define.theta(jnp.exp(_log_probs(directions, at))), point
    )


def _straight(directions: Array, point: Array, _: Array) -> Array:
    """Return the e-curvature of an exponential family, in a chart where θ is not linear."""
    n = len(point)
    flat = Curved(Terms.up_to(n, n), lambda at: matmul(directions[0, 1:], jnp.sinh(at)), point)
    return geometry.embedding(flat).exponential


def _by_gauss(directions: Array, point: Array, _: Array) -> Array:
    _, exponential, mixture = geometry.embedding(_curved(directions, point))
    products = einsum("jka,ila->ijkl", exponential, mixture)
    dual = products.transpose(1, 0, 3, 2)
    return jnp.stack([own - own.swapaxes(0, 1) for own in (dual, products)])


def _intrinsic(directions: Array, point: Array, _: Array) -> Array:
    chart = _chart(directions)
    ends = jnp.array([-1.0, 1.0])
    return jax.lax.map(lambda alpha: geometry.curvature(point, alpha, chart=chart), ends)


def _chain_and_triple(n: int) -> Terms:
    """Return a set that is closed under subsets, and is not all terms up to an order."""
    chain = {(i, i + 1) for i in range(n - 1)}
    return Terms(n, {*Terms.up_to(n, 1), *chain, (0, 2), (0, 1, 2)})


def _with_members(rng: np.random.Generator, n: int) -> tuple[np.ndarray, ...]:
    return *simplex(rng, n), rng.normal(size=(POINTS, len(_chain_and_triple(n))))


def _tailored(probs: Array, _: Array) -> Array:
    terms = _chain_and_triple(define.variables(probs))
    return geometry.tailor(Distribution.from_probs(probs), terms).probs()


def _triangle(q: Array, probs: Array, theta: Array) -> tuple[Array, Array]:
    n = define.variables(probs)
    places = np.array([Terms.up_to(n, n).index(term) for term in _chain_and_triple(n)])
    other = define.log_probs(jnp.zeros(2**n - 1).at[places].set(theta))
    return define.kl(probs, jnp.log(q)) + define.kl(q, other), define.kl(probs, other)


def _skewness(probs: Array, _: Array) -> Array:
    n = define.variables(probs)
    return geometry.amari_chentsov(LogLinear(Terms.up_to(n, n), define.theta(probs)))


def _third_moments(probs: Array, _: Array) -> Array:
    scores = define.features(define.variables(probs)) - define.eta(probs)[None, :]
    return einsum("x,xi,xj,xk->ijk", probs, scores, scores, scores)


CHECKS = (
    Check(
        "amari-chentsov",
        "ψ's third derivatives are the third moments of the scores",
        _skewness,
        against(_third_moments),
        points=_inside,
        sizes=_SIZES,
    ),
    Check(
        "duality",
        "the connections at α and −α are dual: ∂_i g_jk = Γ_ij,k + Γ*_ik,j, on a curved family",
        _connections,
        _duality,
        points=_surfaces,
        sizes=_SIZES,
    ),
    Check(
        "induced-connections",
        "the α-divergence induces those two connections",
        _connections,
        against(_induced),
        points=_surfaces,
        sizes=_SIZES,
    ),
    Check(
        "flatness",
        "the simplex has no curvature at α = ±1",
        _at_the_ends,
        lambda tensors, *_: (tensors, jnp.zeros_like(tensors)),
        scale=1,
        points=_inside,
        sizes=_SIZES,
    ),
    Check(
        "constant-curvature",
        "at any α, its curvature is (1 − α²)/4 everywhere and in every plane",
        _curvature,
        against(_sphere),
        points=_inside,
        sizes=_SIZES,
    ),
    Check(
        "flat-embedding",
        "an exponential family has no e-curvature, in whatever parameters",
        _straight,
        lambda tensor, *_: (tensor, jnp.zeros_like(tensor)),
        scale=1,
        points=_surfaces,
        sizes=_SIZES,
    ),
    Check(
        "gauss",
        "a curved family's own curvature at α = ±1 follows from its e- and m-curvatures",
        _by_gauss,
        against(_intrinsic),
        points=_surfaces,
        sizes=_SIZES,
    ),
    Check(
        "pythagoras-terms",
        "KL(p ‖ r) = KL(p ‖ q) + KL(q ‖ r), for q tailored to a closed set of terms and r in it",
        _tailored,
        _triangle,
        points=_with_members,
        sizes=(4, 5),
    ),
)
