"""What a Hessian says: a step that descends, which terms have an estimate, and their errors."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from cifjax._kernel import Condition, matmul, only_if
from cifjax._linalg import lane_by_lane, triangular_inverse

# The solver stops on the boundary once the vanishing states hold about 1e-12. A cell seen once in
# N observations holds 1/N, so this cut lies between the two for any N up to a billion or so.
NULL_EIGENVALUE = 1e-10
# A term's part in a flat direction is rounding if it is less than this.
_NULL_LOADING = 1e-4
# An eigenvalue this far below zero is no rounding error.
_SADDLE_EIGENVALUE = -1e-7
# The first share of a remedy to try. Thirty doublings then reach all of it.
_LEAST_REMEDY = 2.0**-30


class Inverse(NamedTuple):
    """A Hessian's pseudo-inverse, which is NaN at a saddle point, and its `flat` directions.

    Those are orthonormal columns among zero ones. The terms that they move are `undetermined`.
    """

    matrix: Float[Array, "d d"]
    flat: Float[Array, "d d"]
    undetermined: Bool[Array, " d"]

    def seen_in(self, chart: Float[Array, "d d"]) -> "Inverse":
        """Return what gives `chart` · θ its sandwich. The matrix is then no longer symmetric."""
        loadings = jnp.linalg.norm(matmul(chart, self.flat), axis=1)
        return Inverse(matmul(chart, self.matrix), self.flat, loadings > _NULL_LOADING)


def invert(hessian: Float[Array, "d d"], suspect: Condition) -> Inverse:
    """Return the inverse. Flat directions are looked for only if they are `suspect`."""
    inverse, flat = _inverted(hessian, jnp.asarray(suspect))
    return Inverse(
        inverse, flat, jnp.linalg.norm(jax.lax.stop_gradient(flat), axis=1) > _NULL_LOADING
    )


@jax.custom_jvp
def _inverted(hessian: Array, suspect: Array) -> tuple[Array, Array]:
    def singular(hessian: Array) -> tuple[Array, Array]:
        values, vectors = jnp.linalg.eigh(hessian)
        null = (values < NULL_EIGENVALUE)[None, :]
        inverse = matmul(jnp.where(null, 0, vectors / values[None, :]), vectors.T)
        inverse = jnp.where(values[0] < _SADDLE_EIGENVALUE, jnp.nan, inverse)
        return inverse, jnp.where(null, vectors, 0)

    def either(hessian: Array, suspect: Array) -> tuple[Array, Array]:
        root = triangular_inverse(jnp.linalg.cholesky(hessian), lower=True)
        regular = matmul(root.T, root), jnp.zeros_like(hessian)
        # The inverse's trace is at least one over the least eigenvalue.
        clear = jnp.square(root).sum() < 1 / NULL_EIGENVALUE
        return only_if(suspect & ~clear, lambda: singular(hessian), regular)

    return lane_by_lane(either, hessian, suspect)


@_inverted.defjvp
def _inverted_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple:
    inverse, flat = _inverted(*primals)
    # Flat directions turn as the Hessian changes, which this leaves out.
    change = -matmul(matmul(inverse, tangents[0]), inverse) * jnp.where(flat.any(), jnp.nan, 1)
    return (inverse, flat), (change, 0 * change)


def positive_part(hessian: Array) -> Float[Array, "d d"]:
    """Return the nearest matrix that has no negative eigenvalue. It has no derivative."""

    def clipped(hessian: Array) -> Array:
        values, vectors = jnp.linalg.eigh(hessian)
        return matmul(vectors * jnp.maximum(values, 0)[None, :], vectors.T)

    return lane_by_lane(clipped, hessian)


def made_positive(hessian: Array, remedy: Array) -> Float[Array, "d d"]:
    """Return `hessian` plus a share of `remedy` that makes it positive, as all of it must."""
    dtype = hessian.dtype
    rounding = np.finfo(dtype).eps * len(hessian) ** 0.5 * jnp.eye(len(hessian), dtype=dtype)
    base, part = jax.lax.stop_gradient((hessian + rounding, remedy))

    def indefinite(share: Array) -> Array:
        factor = lane_by_lane(jnp.linalg.cholesky, base + share * part)
        return jnp.isnan(factor[-1, -1]) & (share < 1)

    def doubled(share: Array) -> Array:
        return jnp.maximum(2 * share, _LEAST_REMEDY)

    share = jax.lax.while_loop(indefinite, doubled, jnp.zeros((), dtype))
    # Twice what is needed, so that no direction is left with a curvature near zero by chance.
    return hessian + jnp.minimum(2 * share, 1) * remedy
