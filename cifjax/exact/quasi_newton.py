"""How the solver saves on a Hessian that costs many gradients.

Values and gradients stay exact, so the minimum is the same. Only the matrix of a step is replaced:
by BFGS's update of the last one, or by a sketch once that is outdated. The exact Hessian comes
last, to judge the solution, or sooner if the cheap steps do not get there.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from cifjax._kernel import Scalar, matmul, only_if

# A matrix is outdated by a step of this squared length in its own metric, unless the slope fell
# to this share.
_LONG_STEP = 0.02
_AS_FORESEEN = 0.1
# A regular problem takes about half as many cheap steps, and one on the boundary never ends.
MOST_CHEAP_STEPS = 30
# An update needs the slope to have changed along the step by this share of what was expected.
_LEAST_BEND = 0.01


class QuasiNewton(NamedTuple):
    """A cheap, positive `sketch(theta)` of the Hessian, and what else spares the exact one.

    Without a sketch, the Hessian itself replaces an outdated matrix. `known` is a Hessian near
    the start, or NaN. A step whose decrement is no more than `enough` ends the search as converged.
    """

    sketch: Callable[[Array], Array] | None = None
    known: Float[Array, "d d"] | None = None
    enough: Scalar = -np.inf


class Memory(NamedTuple):
    """The matrix of the last step, where that began, and whether steps are `exact` by now."""

    matrix: Float[Array, "d d"]
    theta: Float[Array, " d"]
    slope: Float[Array, " d"]
    exact: Bool[Array, ""]


def blank(quasi_newton: QuasiNewton, start: Array) -> Memory:
    """Return the memory before the first step."""
    unknown = jnp.full(2 * start.shape, jnp.nan, start.dtype)
    matrix = unknown if quasi_newton.known is None else quasi_newton.known
    return Memory(matrix, start, jnp.zeros_like(start), jnp.bool_(False))


def renewed(
    memory: Memory,
    quasi_newton: QuasiNewton,
    hessian: Callable[[Array], Array],
    theta: Array,
    slope: Array,
    steps: Array,
    is_last: Callable[[Array], Array],
) -> Memory:
    """Return the memory for a step from `theta`, after so many `steps`.

    `is_last(matrix)` says whether a step by that matrix would leave only the exact one to take.
    """
    step = theta - memory.theta
    change = slope - memory.slope
    refused = (steps > 0) & (step == 0).all()
    exact = memory.exact | refused | (steps >= MOST_CHEAP_STEPS)
    foreseen = jnp.linalg.norm(slope) <= _AS_FORESEEN * jnp.linalg.norm(memory.slope)
    outdated = jnp.isnan(memory.matrix[0, 0]) | ((matmul(step, change) > _LONG_STEP) & ~foreseen)
    matrix = _updated(memory.matrix, step, change)
    if (sketch := quasi_newton.sketch) is not None:
        matrix = only_if(outdated & ~exact, lambda: sketch(theta), matrix)
        outdated = False
    exact |= is_last(matrix)
    matrix = only_if(exact | outdated, lambda: hessian(theta), matrix)
    return Memory(matrix, theta, slope, exact)


def _updated(matrix: Array, step: Array, change: Array) -> Array:
    """Return the positive matrix nearby that maps this step to this change in slope (BFGS)."""
    expected = matmul(matrix, step)
    bend = matmul(step, change)
    expected_bend = matmul(step, expected)
    update = jnp.outer(change, change) / bend - jnp.outer(expected, expected) / expected_bend
    return jax.lax.select(bend > _LEAST_BEND * expected_bend, matrix + update, matrix)
