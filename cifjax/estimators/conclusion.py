"""From an objective's minimum to an estimate: its status, its errors, and the terms with none."""

import functools

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array

from cifjax._compiling import program
from cifjax._kernel import AnyArray, Condition, to_jax
from cifjax.estimators.estimate import Estimate, Finding
from cifjax.exact import Solution, Status
from cifjax.exact.newton import is_solved
from cifjax.objectives import Objective
from cifjax.objectives.curvature import invert, sandwich


@functools.partial(program, jit=eqx.filter_jit)
def concluded(
    objective: Objective,
    solution: Solution,
    spread: Array,
    *,
    suspect: bool,
    free: AnyArray | None = None,
    unseen: Condition = False,
    hessian: Array | None = None,
    chart: AnyArray | None = None,
) -> Estimate:
    """Return a solution of the `free` terms, with the sandwich of the scores' `spread`.

    A `spread` that is one number stands for that multiple of the Hessian, as a likelihood's is.
    Terms along a flat direction have no estimate, nor have the `unseen` ones. Flat directions are
    looked for on the boundary, and wherever they are `suspect`. Give the `hessian` if it is known.
    With a `chart`, the errors and the terms with no estimate are those of `chart` · θ.
    """
    free = jnp.ones(len(solution.theta), bool) if free is None else free
    hessian = objective.information(solution.theta) if hessian is None else hessian
    inverse = invert(hessian, suspect | (solution.status == Status.BOUNDARY))
    if chart is not None:
        spread = spread if spread.ndim else spread * hessian
        inverse = inverse.seen_in(to_jax(chart))
    stopped = ~is_solved(solution.status)
    saddle = ~stopped & jnp.isnan(inverse.matrix).any()
    failed = stopped | saddle
    undetermined = (inverse.undetermined | unseen) & free & ~failed
    if spread.ndim:
        stderr = sandwich(inverse.matrix, spread)
    else:
        stderr = jnp.sqrt(jnp.maximum(inverse.matrix.diagonal(), 0) * spread)
    return Estimate(
        jnp.nan_to_num(solution.theta),
        jnp.where(failed, Status.NOT_CONVERGED, solution.status),
        stderr=jnp.where(failed | undetermined | ~free, jnp.nan, stderr),
        kept=free,
        undetermined=undetermined,
        limits=inverse.flat * ~failed,
        findings=[Finding("newton-failed", stopped), Finding("saddle-point", saddle)],
    )
