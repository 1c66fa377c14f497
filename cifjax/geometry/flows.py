"""The end of a differential equation's path, with derivatives in both modes."""

from collections.abc import Callable
from typing import TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PyTree

from cifjax._kernel import matmul

Field: TypeAlias = Callable[[Array], Array]

# The error of a step, as a power of the rounding error.
_TOLERANCE_POWER = 0.7
# The step's control does not see derivatives, which may curve where the path itself is straight.
_LONGEST_STEP = 1 / 6
# A path that needs shorter steps, or more, is running into the boundary.
_SHORTEST_STEP = 1e-7
_MOST_STEPS = 400


def flow(field: Field, start: Array) -> Array:
    """Return y(1), where y(0) = `start` and dy/dt = field(y); NaN if the path ends before that."""
    return _flow((eqx.filter_closure_convert(field, start), start))


def _integrate(problem: tuple[Field, Array]) -> Array:
    import diffrax

    field, start = problem
    tolerance = float(np.finfo(start.dtype).eps) ** _TOLERANCE_POWER
    control = diffrax.PIDController(
        tolerance, tolerance, dtmin=_SHORTEST_STEP, dtmax=_LONGEST_STEP, force_dtmin=False
    )
    first, last, step = (jnp.asarray(time, start.dtype) for time in (0, 1, _LONGEST_STEP))
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(lambda time, state, _: field(state)),
        diffrax.Dopri8(),
        first,
        last,
        step,
        start,
        stepsize_controller=control,
        adjoint=diffrax.ForwardMode(),
        max_steps=_MOST_STEPS,
        throw=False,
    )
    arrived = solution.result == diffrax.RESULTS.successful
    return jnp.asarray(solution.ys)[0] * jnp.where(arrived, 1, jnp.nan).astype(start.dtype)


_flow = eqx.filter_custom_jvp(_integrate)


@_flow.def_jvp
def _flow_jvp(primals: PyTree, tangents: PyTree) -> tuple[Array, Array]:
    """Form the whole Jacobian forwards, since a product with it can also be run backwards."""
    (problem,) = primals
    moves = jax.tree.map(lambda _, tangent: tangent is not None, problem, tangents[0])
    moving, fixed = eqx.partition(problem, moves)
    flat, restore = ravel_pytree(moving)

    def end_twice(flat: Array) -> tuple[Array, Array]:
        end = _integrate(eqx.combine(restore(flat), fixed))
        return end, end

    jacobian, end = jax.jacfwd(end_twice, has_aux=True)(flat)
    return end, matmul(jacobian, ravel_pytree(tangents)[0]).astype(end.dtype)
