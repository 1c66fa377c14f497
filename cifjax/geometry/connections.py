"""The α-connections and their curvature (Amari and Nagaoka, Methods of Information Geometry)."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cifjax._kernel import ArrayLike, einsum, number, require
from cifjax._linalg import inverse
from cifjax.geometry.manifolds import SINGULAR, Chart, Manifold, Place, Slices, as_vector

# A curvature is refused if rounding may have left it less than this share of its digits.
_DIGITS_KEPT = 1 / 3


class Induced(NamedTuple):
    """A `metric` g_ij, and a `connection` Γ_ij,k with its `dual`: ∂_i g_jk = Γ_ij,k + Γ*_ik,j."""

    metric: Float[Array, "d d"]
    connection: Float[Array, "d d d"]
    dual: Float[Array, "d d d"]


def amari_chentsov(model: Place, *, chart: Chart | None = None) -> Float[Array, "d d d"]:
    """Return T_ijk = E[∂_i log p ∂_j log p ∂_k log p], which in an exponential family is ∂³ψ.

    It is in the θ of a model, or for a `Distribution` in that of the whole simplex. With a `chart`,
    which maps a vector to a model, a `Distribution` or probabilities, give that vector as `model`.

    >>> from cifjax import Bernoulli
    >>> round(float(amari_chentsov(Bernoulli(0.25))[0, 0, 0]), 5)  # p (1 − p) (1 − 2p)
    0.09375
    """
    return _tensors(Manifold.at(model, chart)).skewness


def connection(
    model: Place, alpha: ArrayLike = 0, *, chart: Chart | None = None
) -> Float[Array, "d d d"]:
    """Return the α-connection Γ_ij,k = E[∂_i ∂_j log p ∂_k log p] + (1 − α)/2 · T_ijk.

    α = 1 vanishes in θ, α = −1 vanishes in η, and α = 0 is the metric's own. Coordinates are as for
    `amari_chentsov`.
    """
    manifold = Manifold.at(model, chart)
    return _tensors(manifold).connection(as_alpha(alpha, manifold))


def curvature(
    model: Place, alpha: ArrayLike = 0, *, chart: Chart | None = None
) -> Float[Array, "d d d d"]:
    """Return the Riemann tensor of the α-connection, R_ijkl = ⟨∇_i ∇_j ∂_k − ∇_j ∇_i ∂_k, ∂_l⟩.

    With this sign a sphere has R_ijji > 0. The metric must not be singular.
    """
    manifold = Manifold.at(model, chart)
    manifold.require_fits(4)
    return require(*_curvature(manifold, as_alpha(alpha, manifold), False), SINGULAR)


def scalar_curvature(
    model: Place, alpha: ArrayLike = 0, *, chart: Chart | None = None
) -> Float[Array, ""]:
    """Return g^il g^jk R_ijkl, which is the same in every chart.

    In θ it is (1 − α²)/4 · (T_ijk T^ijk − T_i T^i), and needs only d³ numbers. In another chart,
    and with hidden units, it needs d⁴.

    >>> from cifjax import BoltzmannMachine
    >>> round(float(scalar_curvature(BoltzmannMachine.zeros(3))), 3)
    6.0
    """
    manifold = Manifold.at(model, chart)
    manifold.require_fits(3 if manifold.is_affine else 4)
    return require(*_curvature(manifold, as_alpha(alpha, manifold), True), SINGULAR)


def induced(
    divergence: Callable[..., Array], model: Place, *, chart: Chart | None = None
) -> Induced:
    """Return the metric and dual connections of a smooth divergence D(p, q), at q = p.

    They are g_ij = −∂_i ∂'_j D, Γ_ij,k = −∂_i ∂_j ∂'_k D and Γ*_ij,k = −∂'_i ∂'_j ∂_k D, where ∂'
    moves q. The divergence is given two models. If `model` is a vector and there is no `chart`, it
    is given two vectors.

    >>> half_square = lambda x, y: ((x - y) ** 2).sum() / 2
    >>> induced(half_square, [1.0, 2.0]).metric.tolist()
    [[1.0, 0.0], [0.0, 1.0]]
    """
    if chart is None and not isinstance(model, eqx.Module):
        point = as_vector("the coordinates", model)
        between = divergence
    else:
        manifold = Manifold.at(model, chart)
        manifold.require_fits(3)
        point = manifold.point

        def between(x: Array, y: Array) -> Array:
            return divergence(manifold.member_at(x), manifold.member_at(y))

    if shape := jax.eval_shape(between, point, point).shape:
        raise ValueError(f"a divergence must give one number, but gave the shape {shape}.")
    return jax.jit(functools.partial(_induced, between))(point)


def _induced(between: Callable[[Array, Array], Array], point: Array) -> Induced:
    crossed = jax.jacfwd(jax.grad(between, 0), 1)

    def sliced(direction: Array) -> tuple[Array, Array]:
        first = jax.jvp(lambda x: crossed(x, point), (point,), (direction,))[1]
        second = jax.jvp(lambda y: crossed(point, y), (point,), (direction,))[1]
        return -first, -second.T

    directions = jnp.eye(len(point), dtype=point.dtype)
    return Induced(-crossed(point, point), *jax.lax.map(sliced, directions))


def as_alpha(alpha: ArrayLike, manifold: Manifold) -> Array:
    """Return α as one number, in the precision of the coordinates."""
    return jnp.asarray(number("alpha", alpha), manifold.point.dtype)


@eqx.filter_jit
def _tensors(manifold: Manifold) -> Slices:
    return manifold.tensors(manifold.origin)


@eqx.filter_jit
def _curvature(manifold: Manifold, alpha: Array, scalar: bool) -> tuple[Array, Array]:
    """Return whether it can be trusted, and the curvature, which is worked out in a frame."""
    framed, regular = manifold.framed()
    origin = framed.origin
    raised = inverse(framed.metric(origin))
    tensors = framed.tensors(origin)
    symbols = einsum("ijm,mn->ijn", tensors.connection(alpha), raised)
    dual = tensors.connection(-alpha)
    if scalar and framed.is_affine:
        turned = einsum("ia,kb,abm->ikm", raised, raised, dual)
        traces = (einsum("ijm,ij->m", part, raised) for part in (symbols, dual))
        result = (symbols * turned).sum() - einsum("m,m->", *traces)
    else:
        half = einsum("ikm,jlm->ijkl", symbols, dual)
        # In θ the connection's derivative is ∂⁴ψ, which is symmetric and so cancels below.
        if not framed.is_affine:
            half += _connection_slopes(framed, alpha)
        result = half - half.swapaxes(0, 1)
        if scalar:
            result = einsum("ijkl,il,jk->", result, raised, raised)
    trusted = regular & _survives_rounding(tensors, result)
    if not scalar:
        back = inverse(jnp.asarray(framed.frame))
        result = einsum("abcd,ai,bj,ck,dl->ijkl", result, back, back, back, back)
    return trusted, result


def _connection_slopes(manifold: Manifold, alpha: Array) -> Float[Array, "d d d d"]:
    def connection_at(step: Array) -> Array:
        return manifold.tensors(step).connection(alpha)

    def slope(direction: Array) -> Array:
        return jax.jvp(connection_at, (manifold.origin,), (direction,))[1]

    return jax.lax.map(slope, jnp.eye(len(manifold.point), dtype=alpha.dtype))


def _survives_rounding(tensors: Slices, result: Array) -> Array:
    """Return whether a curvature stands clear of the rounding in the products that cancel in it.

    T is symmetric, but each index is differentiated in another way, so its asymmetry is rounding.
    """
    eps = float(np.finfo(result.dtype).eps)
    largest = jnp.maximum(abs(tensors.exponential).max(), abs(tensors.skewness).max())
    asymmetry = abs(tensors.skewness - tensors.skewness.swapaxes(0, 1)).max()
    error = (eps * largest + asymmetry) * largest
    return error <= eps**_DIGITS_KEPT * jnp.maximum(1, abs(result).max())
