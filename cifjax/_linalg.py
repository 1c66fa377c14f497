"""Factorisations that are safe under `vmap`.

On a CPU, jaxlib's batched LAPACK calls block one thread of XLA's pool while they wait for the
others, so as many independent calls as there are cores never end. Here a batch is factorised one
matrix at a time, and derivatives need only products.
"""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax.custom_batching import sequential_vmap
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from cifjax._kernel import matmul

_Result = TypeVar("_Result")
_Factors = tuple[Array, Array, Array]


def lane_by_lane(function: Callable[..., _Result], *arrays: Array) -> _Result:
    """Return `function(*arrays)`, never batched on a CPU. It has no reverse derivative."""
    return jax.lax.platform_dependent(*arrays, cpu=sequential_vmap(function), default=function)


def triangular_inverse(matrix: Float[Array, "d d"], *, lower: bool) -> Float[Array, "d d"]:
    """Return the inverse of a triangular matrix, for use within `lane_by_lane`."""
    return solve_triangular(matrix, jnp.eye(len(matrix), dtype=matrix.dtype), lower=lower)


@jax.custom_jvp
def inverse(matrix: Float[Array, "d d"]) -> Float[Array, "d d"]:
    """Return the inverse of any regular matrix."""
    return lane_by_lane(jnp.linalg.inv, matrix)


@inverse.defjvp
def _inverse_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    result = inverse(*primals)
    return result, -matmul(matmul(result, *tangents), result)


@jax.custom_jvp
def whitener(matrix: Float[Array, "d d"]) -> Float[Array, "d d"]:
    """Return W = L⁻¹ for the Cholesky factor L, so that WᵀW is the inverse; or NaN."""
    return lane_by_lane(lambda a: triangular_inverse(jnp.linalg.cholesky(a), lower=True), matrix)


@whitener.defjvp
def _whitener_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    result = whitener(*primals)
    change = matmul(matmul(result, (tangents[0] + tangents[0].T) / 2), result.T)
    return result, -matmul((jnp.tril(change) + jnp.tril(change, -1)) / 2, result)


@jax.custom_jvp
def qr(matrix: Float[Array, "m d"]) -> _Factors:
    """Return Q, R and R⁻¹, for a matrix with independent columns."""

    def factors(matrix: Array) -> _Factors:
        q, r = jnp.linalg.qr(matrix)
        return q, r, triangular_inverse(r, lower=False)

    return lane_by_lane(factors, matrix)


@qr.defjvp
def _qr_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[_Factors, _Factors]:
    q, r, back = qr(*primals)
    moved = matmul(*tangents, back)
    inside = matmul(q.T, moved)
    stretch = jnp.triu(inside) + jnp.tril(inside, -1).T
    return (q, r, back), (moved - matmul(q, stretch), matmul(stretch, r), -matmul(back, stretch))


@jax.custom_jvp
def log_determinant(matrix: Float[Array, "d d"]) -> Float[Array, ""]:
    """Return log det of a positive semi-definite matrix: −∞ where Cholesky's method fails."""
    value = 2 * jnp.log(lane_by_lane(jnp.linalg.cholesky, matrix).diagonal()).sum()
    return jnp.where(jnp.isnan(value) & jnp.isfinite(matrix).all(), -jnp.inf, value)


@log_determinant.defjvp
def _log_determinant_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    root = whitener(*primals)
    return log_determinant(*primals), (matmul(root, *tangents) * root).sum()
