"""Newton's step where the Hessian may have negative or null eigenvalues."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from cifjax._kernel import matmul, only_if
from cifjax._linalg import lane_by_lane

# In roundings of the largest eigenvalue: a curvature that is null, and a slope along it.
_NULL_CURVATURE = 1e3
_NULL_SLOPE = 16


def safe_step(
    hessian: Float[Array, "d d"], slope: Array, factor: Array, step: Array
) -> tuple[Array, Bool[Array, ""], Bool[Array, ""]]:
    """Return a step that descends, whether it leaves a saddle, and whether the Hessian is singular.

    That is Newton's `step`, if Cholesky's `factor` is sound. Otherwise each eigenvalue counts by
    its size plus the slope's length, which converges quickly even to a whole valley of minima (Li,
    Fukushima, Qi and Yamashita 2004). At a saddle it goes down the most negative curvature.
    """
    eps = float(np.finfo(slope.dtype).eps)

    def by_eigenvalues(hessian: Array, slope: Array) -> tuple[Array, Array, Array]:
        values, vectors = jnp.linalg.eigh(hessian)
        rounding = eps * (1 + abs(values).max())
        parts = matmul(slope, vectors)
        null = abs(values) <= _NULL_CURVATURE * rounding
        parts = jnp.where(null & (abs(parts) <= _NULL_SLOPE * rounding), 0, parts)
        length = jnp.linalg.norm(parts)
        moves = -parts / (abs(values) + length + _NULL_CURVATURE * rounding)
        # Near a valley, the curvature along it is off zero by about the slope.
        saddle = values[0] < -(eps ** (1 / 3) * abs(values).max() + length**0.5)
        moves = moves.at[0].add(saddle * jnp.where(parts[0] > 0, -1, 1).astype(moves.dtype))
        return matmul(vectors, moves), saddle, abs(values).min() <= eps**0.5 * abs(values).max()

    sound = (factor.diagonal() ** 2 > eps**0.5 * abs(hessian.diagonal())).all() & (
        hessian.diagonal() > 0
    ).all()
    usual = (step, jnp.bool_(False), jnp.bool_(False))
    return only_if(~sound, lambda: lane_by_lane(by_eigenvalues, hessian, slope), usual)
