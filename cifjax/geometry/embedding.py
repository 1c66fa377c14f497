"""How a family bends within the flat one around it (Amari 1985, chapter 4; Efron 1975)."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from cifjax._kernel import einsum, not_negative, require
from cifjax._linalg import inverse
from cifjax.geometry.divergences import root
from cifjax.geometry.manifolds import SINGULAR, Chart, Manifold, Place


class Embedding(NamedTuple):
    """A family's `metric`, and the parts of ∂_i ∂_j θ and of ∂_i ∂_j η that are normal to it.

    Those are its `exponential` and `mixture` embedding curvatures. The first is a vector in θ and
    the second in η, so their inner product is a plain sum over the last axis.
    """

    metric: Float[Array, "d d"]
    exponential: Float[Array, "d d outer"]
    mixture: Float[Array, "d d outer"]


def embedding(model: Place, *, chart: Chart | None = None) -> Embedding:
    """Return the embedding of a `Curved` model in the family of its terms.

    Coordinates are as for `amari_chentsov`. A chart of tables lies in the simplex, with log p as
    its θ. By Gauss's equation, the `curvature` at α = 1 is ⟨Hᵉ_jk, Hᵐ_il⟩ − ⟨Hᵉ_ik, Hᵐ_jl⟩.
    """
    regular, found, _ = _embedding(Manifold.at(model, chart, by_terms=True))
    return Embedding(*(require(regular, tensor, SINGULAR) for tensor in found))


def statistical_curvature(
    model: Place, *, chart: Chart | None = None, squared: bool = False
) -> Float[Array, ""]:
    """Return Efron's γ, the length of the exponential embedding curvature, in any chart the same.

    It is zero only for a flat family. With one parameter, the maximum-likelihood estimate loses γ²
    observations' worth of information. The `squared` form is smooth at zero.

    >>> from cifjax import Curved, Terms
    >>> parabola = Curved(Terms.up_to(2, 1), lambda u: jnp.array([u, u**2]), 0.0)
    >>> round(float(statistical_curvature(parabola)), 4)
    4.0
    """
    regular, _, square = _embedding(Manifold.at(model, chart, by_terms=True))
    return require(regular, square if squared else root(square), SINGULAR)


@eqx.filter_jit
def _embedding(manifold: Manifold) -> tuple[Array, Embedding, Array]:
    """Return whether the metric is regular, the embedding, and γ²."""
    origin = manifold.origin
    dual = jax.grad(manifold.psi)

    def both(step: Array) -> tuple[Array, Array]:
        return (theta := manifold.natural(step)), dual(theta)

    theta, eta = both(origin)
    tangents, cotangents = jax.jacfwd(both)(origin)
    bend, dual_bend = jax.jacfwd(jax.jacfwd(both))(origin)
    metric = einsum("ai,aj->ij", tangents, cotangents)
    raised = inverse(metric)

    def normal(bend: Array, along: Array, against: Array) -> Array:
        within = einsum("ak,kl,bl,bij->aij", along, raised, against, bend)
        return jnp.moveaxis(bend - within, 0, -1)

    exponential = normal(bend, tangents, cotangents)
    if manifold.outer is None:
        # A constant added to log p changes no distribution.
        exponential -= einsum("ija,a->ij", exponential, eta)[:, :, None]
    lowered = jax.vmap(jax.vmap(jax.linearize(dual, theta)[1]))(exponential)
    square = not_negative(einsum("ija,kla,ik,jl->", exponential, lowered, raised, raised))
    found = Embedding(metric, exponential, normal(dual_bend, cotangents, tangents))
    return manifold.framed()[1], found, square
