"""ψ and its derivatives: the choice of route, and the rules that make `jax.hessian` one pass."""

import functools
import math
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from cifjax._kernel import (
    AnyArray,
    ArrayLike,
    TooLargeError,
    finite,
    is_concrete,
    matmul,
    whole_number,
)
from cifjax.exact import layered
from cifjax.exact.blocks import Blocks
from cifjax.exact.careful import CarefulBlocks
from cifjax.exact.chunks import Chunks
from cifjax.exact.elimination import Elimination
from cifjax.exact.enumeration import Dense, Transform
from cifjax.exact.level_blocks import CarefulLevelBlocks, LevelBlocks
from cifjax.exact.level_elimination import LevelElimination
from cifjax.exact.memory import gigabytes, memory_limit, require_memory
from cifjax.exact.route import Route
from cifjax.exact.tables import Used
from cifjax.exact.tiles import Tiles
from cifjax.lattice import Terms, state_energies
from cifjax.lattice.layers import Layers, Structure
from cifjax.lattice.own_terms import OwnTerms

# Every route by name, in order of preference.
ROUTES: dict[str, type[Route]] = {
    "dense": Dense,
    "elimination": Elimination,
    "blocks": Tiles,
    "transform": Transform,
}
# The same where a variable has more than two levels.
LEVEL_ROUTES: dict[str, type[Route]] = {
    "dense": Dense,
    "elimination": LevelElimination,
    "blocks": LevelBlocks,
    "transform": LevelElimination,
}
_CAREFUL: dict[type[Route], type[Route]] = {Blocks: CarefulBlocks, LevelBlocks: CarefulLevelBlocks}
# A key of `ROUTES`, or "auto".
RouteName: TypeAlias = str

# With more terms than this, η is differentiated without forming the Fisher matrix.
_MATRIX_TERMS = 2048
# By bytes a number: couplings whose sizes sum to less cannot make the blocks' products underflow.
_SAFE_NATS = {4: 40, 8: 600}
# A count of draws is rounded up to a multiple of a power of two within these bounds.
_PADDED_STEPS = (2**13, 2**18)


def log_partition(
    terms: Structure, theta: ArrayLike, *, route: RouteName = "auto"
) -> Float[Array, ""]:
    """Return ψ(θ) = log Σ_x exp(Σ_I θ_I X_I(x)) (Zhao et al. 2014, Equation 2).

    `jax.grad` gives η and `jax.hessian` the Fisher matrix, each in one pass over the states.
    `route` is chosen from the terms: "dense" for few states, "elimination" where they are sparse
    (time n·2^`terms.width` at any n, and a pass for each column of the Hessian), "blocks" for
    pairs (2^n multiply-adds, in bounded memory), and otherwise "transform" (time n·2^n, memory
    2^n). Where couplings conflict by some 650 nats (55 in float32), "blocks" gives NaN. "auto" then
    takes a slower sum, except in tiles and for a traced float64 θ.

    >>> terms = Terms.up_to(2, order=2)
    >>> jax.grad(lambda theta: log_partition(terms, theta))(jnp.zeros(3)).tolist()
    [0.5, 0.5, 0.25]
    """
    if isinstance(terms, Layers):
        return layered.psi(terms, _of_layers(terms, theta, route))
    chosen, theta = _prepare(terms, theta, route)
    return (_psi if chosen.has_rules else _plain_psi)(chosen, theta)


def moments(terms: Structure, theta: ArrayLike, *, route: RouteName = "auto") -> Float[Array, " d"]:
    """Return η = ∇ψ, the expectation of each term's feature (Equations 1 and 3)."""
    if isinstance(terms, Layers):
        return jax.grad(layered.psi, argnums=1)(terms, _of_layers(terms, theta, route))
    chosen, theta = _prepare(terms, theta, route)
    return (
        _psi_eta(chosen, theta)[1] if chosen.has_rules else jax.grad(_plain_psi, 1)(chosen, theta)
    )


def logits(terms: Structure, theta: Array) -> Float[Array, " states"]:
    """Return log p + ψ of every state, or raise `TooLargeError`."""
    if isinstance(terms, Layers):
        return layered.visible_table(terms, theta)
    if terms.levels.is_binary:
        choose_route(terms, theta.dtype.itemsize, "transform")
    else:
        require_memory(
            4 * terms.n * terms.levels.states * theta.dtype.itemsize,
            "a table of all states",
            "Use fewer variables.",
        )
    return _logits(terms, theta)


def fisher_matrix(
    terms: Terms, theta: ArrayLike, *, route: RouteName = "auto"
) -> Float[Array, "d d"]:
    """Return ∇²ψ, the Fisher matrix in θ. It is `jax.hessian` of ψ, less a product with I."""
    chosen, theta = _prepare(terms, theta, route, matrix=True)
    require_matrix_memory(terms, theta.dtype.itemsize)
    return _psi_eta_fisher(chosen, theta)[2]


def sample(
    key: PRNGKeyArray, terms: Structure, theta: ArrayLike, count: int, *, route: RouteName = "auto"
) -> Float[Array, "count n"]:
    """Return `count` exact, independent draws, in θ's dtype; NaN wherever ψ is."""
    count = whole_number("count", count, least=0)
    theta = jnp.asarray(as_term_vector("theta", terms, theta))
    require_memory(
        3 * count * terms.n * theta.dtype.itemsize, f"drawing {count:,} states", "Draw fewer."
    )
    if isinstance(terms, Layers):
        return layered.sample(key, terms, _of_layers(terms, theta, route), count)
    return _sample(key, *_prepare(terms, theta, route), count)


def mode(terms: Terms, theta: ArrayLike, *, route: RouteName = "auto") -> Float[Array, " n"]:
    """Return a most probable state, in θ's dtype. Couplings of any strength give the right one."""
    return _mode(*_prepare(terms, theta, route))


def sample_on_host(key: PRNGKeyArray, terms: Structure, theta: ArrayLike, count: int) -> np.ndarray:
    """Return `sample`'s draws, from a program that serves many counts."""
    step = int(np.clip(2 ** (count - 1).bit_length(), *_PADDED_STEPS))
    padded = step * math.ceil(max(count, 1) / step)
    if isinstance(terms, Layers):
        return np.asarray(sample(key, terms, theta, padded))[:count]
    return np.asarray(_sample(key, *_prepare(terms, theta, "auto"), padded, count))[:count]


def route_type(terms: Terms, name: RouteName = "auto", *, matrix: bool = False) -> type[Route]:
    """Return the named route, or for "auto" the first that suits the terms, or their `matrix`."""
    if isinstance(terms, OwnTerms):
        return Chunks
    routes = ROUTES if terms.levels.is_binary else LEVEL_ROUTES
    if name == "auto" and matrix:
        return next(route for route in routes.values() if route.suits_matrix(terms))
    if name == "auto":
        return next(route for route in routes.values() if route.suits(terms))
    if name not in routes:
        raise ValueError(f"route must be auto or one of {', '.join(routes)}, but is {name!r}.")
    return routes[name]


def choose_route(
    terms: Terms, itemsize: int, name: RouteName = "auto", *, matrix: bool = False
) -> Route:
    """Return the route for these terms, or raise `TooLargeError` if it cannot fit."""
    kind = route_type(terms, name, matrix=matrix)
    route = kind.planned(terms, itemsize)
    width = kind.matrix_width(terms) if matrix else kind.width(terms)
    needed = route.numbers_held() * itemsize
    if width <= kind.most_width and needed <= memory_limit():
        return route
    if kind is Chunks and width > kind.most_width:
        raise TooLargeError(
            f"statistics of one's own are summed for at most {kind.most_width} variables, and "
            f"these are {terms.n}. Use gibbs, sampling.anneal, or a method such as pcd or pseudo."
        )
    work = f"the exact sum over {terms.n} variables at order {terms.order} and width {terms.width}"
    advice = (
        f"Use fewer variables{', order 2' * (terms.order > 2)} or sparser terms, such as a tree; "
        "or estimate it, with cifjax.sampling or the approximate engine."
    )
    if width > kind.most_width and kind is not Elimination and terms.levels.is_binary:
        table = gigabytes(itemsize << terms.n)
        raise TooLargeError(
            f"{work} is past the limit of {kind.most_width} variables: a table of its states would "
            f"need {table} of memory. {advice}"
        )
    require_memory(needed, work, advice)
    raise TooLargeError(f"{work} would take as long as one over 2^{width} states. {advice}")


def require_matrix_memory(terms: Structure, itemsize: int) -> None:
    """Raise `TooLargeError` unless a Fisher matrix and its working copies fit."""
    require_memory(
        5 * len(terms) ** 2 * itemsize,
        f"the Fisher matrix of {len(terms):,} terms",
        "Use a lower order or fewer variables.",
    )


def as_term_vector(name: str, terms: Structure, values: ArrayLike) -> AnyArray:
    """Return `values` as floats, requiring one finite entry a term."""
    if not isinstance(terms, Structure):
        raise ValueError(f"expected a Terms, such as Terms.up_to(n), but got {type(terms)}.")
    values = finite(name, values)
    if values.shape != (len(terms),):
        raise ValueError(
            f"{name} needs one entry for each of the {len(terms)} terms, but has shape "
            f"{values.shape}. For a batch, use jax.vmap."
        )
    return values


def _of_layers(layers: Layers, theta: ArrayLike, name: RouteName) -> Array:
    if name != "auto":
        raise ValueError(f"a machine with hidden units has one route, auto, but got {name!r}.")
    return jnp.asarray(as_term_vector("theta", layers, theta))


def _prepare(
    terms: Terms, theta: ArrayLike, name: RouteName, *, matrix: bool = False
) -> tuple[Route, Array]:
    array = jnp.asarray(as_term_vector("theta", terms, theta))
    route = choose_route(terms, array.dtype.itemsize, name, matrix=matrix)
    if name == "auto" and type(route) in _CAREFUL and _may_underflow(terms, theta, array.dtype):
        route = _CAREFUL[type(route)](terms)
    return route, array


def _may_underflow(terms: Terms, theta: ArrayLike, dtype: np.dtype) -> bool:
    """Return whether the blocks' products may. Traced float64 is spared compiling the remedy."""
    if all(map(is_concrete, jax.tree.leaves(theta))):
        ranges = np.where(terms.sizes > 1, (max(terms.levels.counts) - 1) ** 2, 1)
        return (ranges * abs(np.asarray(theta))).sum() > _SAFE_NATS[dtype.itemsize]
    return dtype == np.float32


@functools.partial(jax.jit, static_argnums=(1, 3))
def _sample(key: PRNGKeyArray, route: Route, theta: Array, count: int, used: Used = None) -> Array:
    theta = jax.lax.stop_gradient(theta)
    states = route.sample(key, theta, count, used).astype(theta.dtype)
    return jnp.where(jnp.isfinite(route.psi(theta)), states, jnp.nan)


@functools.partial(jax.jit, static_argnums=0)
def _mode(route: Route, theta: Array) -> Array:
    theta = jax.lax.stop_gradient(theta)
    return jnp.where(jnp.isfinite(theta).all(), route.mode(theta).astype(theta.dtype), jnp.nan)


@functools.partial(jax.jit, static_argnums=0)
def _psi_eta_fisher(route: Route, theta: Array) -> tuple[Array, Array, Array]:
    return route.psi_eta_fisher(theta)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _psi_eta_rule(route: Route, theta: Array) -> tuple[Array, Array]:
    return route.psi_eta(theta)


@_psi_eta_rule.defjvp
def _psi_eta_jvp(
    route: Route, primals: tuple[Array], tangents: tuple[Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    if route.differentiates_eta or len(route.terms) > _MATRIX_TERMS:
        return jax.jvp(route.psi_eta, primals, tangents)
    psi, eta, fisher = _psi_eta_fisher(route, *primals)
    return (psi, eta), (matmul(eta, *tangents), matmul(fisher, *tangents))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _psi_rule(route: Route, theta: Array) -> Array:
    return route.psi(theta)


@_psi_rule.defjvp
def _psi_jvp(route: Route, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    psi, eta = _psi_eta(route, *primals)
    return psi, matmul(eta, *tangents)


_logits = jax.jit(state_energies, static_argnums=0)
_plain_psi = jax.jit(lambda route, theta: route.psi(theta), static_argnums=0)
_psi = jax.jit(_psi_rule, static_argnums=0)
_psi_eta = jax.jit(_psi_eta_rule, static_argnums=0)
