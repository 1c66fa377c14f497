"""The one Newton solver. In θ, for an exponential family, its step is the natural gradient."""

import enum
import functools
from collections.abc import Callable
from typing import NamedTuple, TypeAlias, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Float, Int

from cifjax._kernel import AnyArray, Condition, Scalar, differentiable_if, matmul, only_if
from cifjax._linalg import inverse, lane_by_lane, triangular_inverse
from cifjax.exact.quasi_newton import Memory, QuasiNewton, blank, renewed
from cifjax.exact.saddles import safe_step

Function: TypeAlias = Callable[[Array], Array]
Direction: TypeAlias = Callable[[Array, Array], Array]
_TangentSolve: TypeAlias = Callable[[Function, Array], Array]
# θ, and then the status with the steps, and the last Hessian.
_Found: TypeAlias = tuple[Array, tuple[Array, Array | None]]
_Search: TypeAlias = Callable[[Array], _Found]

_RUNNING = -1
# Armijo's usual constant, and enough halvings to leave a step that is lost in rounding.
_SUFFICIENT_DECREASE = 1e-4
_HALVINGS = 40
# Far from the minimum the Hessian can be nearly singular, and the step absurd. The line search
# starts no further out than this in any coordinate.
_LONGEST_TRIAL = 8.0
# A cheap step is taken untried if no coordinate moves further than this. The next would undo it.
_HARMLESS_STEP = 0.05
# By bytes a number: steps in a row that gain nothing before the solver stops waiting.
# In float32 a step gains nothing well before a vanishing curvature has sunk into the rounding.
_PATIENCE = {4: 8, 8: 3}
# As powers of the rounding error: a decrement that gains nothing, and a step after which the next,
# being about its square, is of no account.
FLAT_POWER = 0.75
_SETTLED_POWER = 1 / 3
# A cheap matrix may understate a step by about this factor.
_CHEAP_MARGIN = 2
# The objective's own noise, in roundings of its terms.
_NOISE = 8
# With features of range 1, p(x)·(1 + step·(X(x) − η)) has exactly the target moments, and is
# positive if ‖step‖₁ < 1. So on the boundary the step stays longer than this, for no gain.
_DRIFTING_STEP = 0.5
# A curvature is lost if the shift for rounding is this share of it.
_LOST_SHARE = {4: 0.55, 8: 0.1}
# Enough to find the flattest direction, starting from a factor's best guess at it.
_POWER_STEPS = 4
# That shift grows by this factor until the Hessian can be factorised, but to no more roundings.
_SHIFT_GROWTH = 3
_MOST_SHIFT = 1e4


class Status(enum.IntEnum):
    """How a computation ended. Kernels return it as an integer array, lane by lane."""

    CONVERGED = 0
    BOUNDARY = 1  # the infimum is approached as θ goes to infinity, to within rounding
    NOT_CONVERGED = 2
    INFEASIBLE = 3  # the problem has no solution, even in the limit
    SINGULAR = 4  # a metric has directions of length zero

    @property
    def label(self) -> str:
        """The status as the command line writes it."""
        return self.name.lower().replace("_", "-")


def is_solved(status: AnyArray) -> Array:
    """Return whether a solver reached the minimum, or on the boundary the infimum."""
    return cast(Array, status <= Status.BOUNDARY)


class Solution(eqx.Module):
    """The last iterate, its `Status`, and the number of Newton steps taken.

    After a `quasi_newton` search, `hessian` is the exact one from just before the last step. It is
    NaN if there was none, or if that step mattered; and it has no derivative.
    """

    theta: Float[Array, " d"]
    status: Int[Array, ""]
    steps: Int[Array, ""]
    hessian: Float[Array, "d d"] | None = None


class _State(NamedTuple):
    theta: Array
    status: Array
    steps: Array
    flat_steps: Array
    factor: Array
    memory: Memory | None
    singular: Array


def minimize(
    objective: Function,
    start: Float[Array, " d"],
    *,
    hessian: Function | None = None,
    direction: Direction | None = None,
    floor: Array | float = -np.inf,
    max_steps: Array | int = 200,
    quasi_newton: QuasiNewton | None = None,
    tangent_solve: _TangentSolve | None = None,
    convex: bool = False,
) -> Solution:
    """Return a local minimiser of a smooth `objective`, by Newton steps with a line search.

    It goes downhill from saddles, and stops anywhere in a valley of minima. If the Hessian is known
    to be `convex`, that is spared, and a curvature that is lost in rounding means a `BOUNDARY`.

    The objective should be a mean over observations, in nats, since tolerances follow from the
    dtype alone. A value below `floor` ends the search as `INFEASIBLE`. The solution is
    differentiated implicitly, to any order, in whatever the objective closes over; its
    derivatives are NaN unless it has `CONVERGED` to a single point. Give `hessian` if there is a
    quicker way to it than autodiff. Where no such matrix fits, give `direction(theta, slope)`,
    which approximates Newton's step; derivatives are then NaN, unless `tangent_solve` is given, as
    for `jax.lax.custom_root`. Where the `hessian` costs many gradients, give `quasi_newton` too.
    """
    # It is then traced once, however often it is used.
    objective = jax.jit(functools.partial(objective))
    if direction is not None and tangent_solve is None:
        state = _iterate(objective, None, direction, start, floor, max_steps, None, True)
        return Solution(differentiable_if(jnp.bool_(False), state.theta), state.status, state.steps)

    def search(start: Array) -> _Found:
        state = _iterate(
            objective, hessian, direction, start, floor, max_steps, quasi_newton, convex
        )
        # custom_root cannot carry integers through differentiation.
        counts = jnp.stack([state.status, state.steps, state.singular]).astype(start.dtype)
        return state.theta, (counts, _last_hessian(state))

    start = jax.lax.stop_gradient(start)
    if tangent_solve is None:
        explicit = (eqx.filter_closure_convert(function, start) for function in (objective, search))
        theta, (counts, last) = _searched(*explicit, start)
    else:
        theta, (counts, last) = _root(objective, search, start, tangent_solve)
    status, steps, singular = counts.astype(jnp.int32)
    if last is not None:
        # Through θ, since to custom_root this is a constant, whose derivative is zero.
        last += differentiable_if(jnp.bool_(False), 0 * theta[0])
    single = (status == Status.CONVERGED) & (singular == 0)
    return Solution(differentiable_if(single, theta), status, steps, last)


def by_inverse(linear: Function, vector: Array) -> Array:
    """Return the x with `linear(x) = vector`, for `jax.lax.custom_root`."""
    return matmul(inverse(jax.jacfwd(linear)(jnp.zeros(vector.shape, vector.dtype))), vector)


def _root(
    objective: Function, search: _Search, start: Array, tangent_solve: _TangentSolve = by_inverse
) -> _Found:
    slope = jax.grad(objective)
    return jax.lax.custom_root(slope, start, lambda _, x: search(x), tangent_solve, has_aux=True)


@eqx.filter_custom_jvp
def _searched(objective: Function, search: _Search, start: Array) -> _Found:
    """Return `_root`'s result. That takes twice as long to trace, and is only for derivatives."""
    return search(start)


_searched.def_jvp(functools.partial(eqx.filter_jvp, _root))


def _last_hessian(state: _State) -> Array | None:
    if state.memory is None:
        return None
    moved = jnp.abs(state.theta - state.memory.theta).max()
    near = moved <= np.finfo(moved.dtype).eps ** _SETTLED_POWER
    return jnp.where(state.memory.exact & near, state.memory.matrix, jnp.nan)


def _iterate(
    objective: Function,
    hessian: Function | None,
    matrix_free: Direction | None,
    start: Array,
    floor: Array | float,
    max_steps: Array | int,
    quasi_newton: QuasiNewton | None,
    convex: bool,
) -> _State:
    eps = float(np.finfo(start.dtype).eps)
    # The size of the rounding error in a Hessian's eigenvalues. Adding it keeps a singular
    # Hessian factorable; it slows steps along flat directions, and moves no solution.
    rounding = eps * len(start) ** 0.5
    patience = _PATIENCE[start.dtype.itemsize]

    def gradient(theta: Array) -> tuple[Array, tuple[Array, Array]]:
        value, slope = jax.value_and_grad(objective)(theta)
        return slope, (value, slope)

    def step_by(curvature: Array, slope: Array) -> tuple[Array, Array]:
        factor = _cholesky(curvature, rounding)
        return -lane_by_lane(lambda a, b: cho_solve((a, True), b), factor, slope), factor

    def is_last(enough: Scalar, slope: Array, curvature: Array) -> Array:
        direction = _CHEAP_MARGIN * step_by(curvature, slope)[0]
        decrement = -matmul(slope, direction)
        flat = (enough < decrement) & (decrement <= eps**FLAT_POWER)
        return flat & (jnp.abs(direction).max() <= eps**_SETTLED_POWER)

    def newton(state: _State) -> tuple[Array, Array, Array, Condition, _State]:
        if matrix_free is not None:
            value, slope = gradient(state.theta)[1]
            return value, slope, matrix_free(state.theta, slope), np.False_, state
        if quasi_newton is not None and state.memory is not None:
            value, slope = gradient(state.theta)[1]
            exact = hessian or jax.hessian(objective)
            ends = functools.partial(is_last, quasi_newton.enough, slope)
            memory = renewed(
                state.memory, quasi_newton, exact, state.theta, slope, state.steps, ends
            )
            state = state._replace(memory=memory)
            curvature = memory.matrix
        elif hessian is None:
            curvature, (value, slope) = jax.jacfwd(gradient, has_aux=True)(state.theta)
        else:
            curvature = hessian(state.theta)
            value, slope = gradient(state.theta)[1]
        direction, factor = step_by(curvature, slope)
        if convex:
            return value, slope, direction, np.False_, state._replace(factor=factor)
        direction, saddle, singular = safe_step(curvature, slope, factor, direction)
        return value, slope, direction, saddle, state._replace(singular=singular)

    def step(state: _State) -> _State:
        value, slope, direction, saddle, state = newton(state)
        decrement = -matmul(slope, direction)
        noise = _NOISE * eps * (1 + jnp.abs(value) + jnp.abs(state.theta).sum())
        cheap = np.False_ if state.memory is None else ~state.memory.exact
        longest = jnp.abs(direction).max()
        untried = longest <= jnp.where(cheap, _HARMLESS_STEP, eps**_SETTLED_POWER)
        length = only_if(
            True if quasi_newton is None else ~untried,
            lambda: _line_search(objective, state.theta, direction, value + noise, decrement),
            jnp.ones_like(decrement),
        )

        flat = (decrement <= eps**FLAT_POWER) & ~(cheap | saddle)
        flat_steps = jnp.where(flat, state.flat_steps + 1, 0)
        settled = (flat_steps > 0) & (longest <= eps**_SETTLED_POWER)
        if quasi_newton is not None:
            settled |= decrement <= quasi_newton.enough
        drifting = jnp.abs(direction).sum() >= _DRIFTING_STEP
        outcomes = [
            (value < floor - noise, Status.INFEASIBLE),
            (settled | ((flat_steps >= patience) & ~drifting), Status.CONVERGED),
            (flat_steps >= patience, Status.BOUNDARY),
            (((length == 0) & ~cheap) | (state.steps + 1 >= max_steps), Status.NOT_CONVERGED),
        ]
        status = jnp.select(
            [holds for holds, _ in outcomes], [jnp.int32(code) for _, code in outcomes], _RUNNING
        )
        theta = jnp.where(length > 0, state.theta + length * direction, state.theta)
        return state._replace(
            theta=theta, status=status, steps=state.steps + 1, flat_steps=flat_steps
        )

    identity = jnp.eye(len(start) if matrix_free is None else 1, dtype=start.dtype)
    memory = None if quasi_newton is None else blank(quasi_newton, start)
    first = _State(
        start, jnp.int32(_RUNNING), jnp.int32(0), jnp.int32(0), identity, memory, jnp.bool_(False)
    )
    last = jax.lax.while_loop(lambda state: state.status == _RUNNING, step, first)
    # A direction whose curvature has sunk into the rounding no longer shows in the step.
    whitener = lane_by_lane(lambda a: triangular_inverse(a, lower=True), last.factor)
    singular = rounding * _largest_variance(whitener) >= _LOST_SHARE[start.dtype.itemsize]
    hidden = (last.status == Status.CONVERGED) & singular
    return last._replace(status=jnp.where(hidden, jnp.int32(Status.BOUNDARY), last.status))


def _largest_variance(whitener: Array) -> Array:
    """Return about the largest eigenvalue of the inverse Hessian, and no more."""
    lengths = jnp.square(whitener).sum(axis=1)
    # That is within a factor of the dimension, which float64 can spare.
    if whitener.dtype == np.float64:
        return lengths.max()
    vector = whitener[lengths.argmax()]
    for _ in range(_POWER_STEPS):
        vector = matmul(matmul(whitener, vector / jnp.linalg.norm(vector)), whitener)
    return jnp.linalg.norm(vector)


def _cholesky(hessian: Array, rounding: float) -> Array:
    """Return the factor of `hessian + shift·I`, for the least shift from `rounding` that works."""
    identity = jnp.eye(len(hessian), dtype=hessian.dtype)

    def failed(carry: tuple[Array, Array]) -> Array:
        factor, shift = carry
        return jnp.isnan(factor[-1, -1]) & (shift <= _MOST_SHIFT * rounding)

    def attempt(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        _, shift = carry
        return lane_by_lane(jnp.linalg.cholesky, hessian + shift * identity), _SHIFT_GROWTH * shift

    first = (jnp.full_like(hessian, jnp.nan), jnp.asarray(rounding, hessian.dtype))
    return jax.lax.while_loop(failed, attempt, first)[0]


def _line_search(
    objective: Function, theta: Array, direction: Array, ceiling: Array, decrement: Array
) -> Array:
    """Return a step length that meets Armijo's condition, or 0. A NaN trial counts as too far."""

    def trial(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        length, _, tries = carry
        length = length / 2
        value = objective(theta + length * direction)
        return length, value <= ceiling - _SUFFICIENT_DECREASE * length * decrement, tries + 1

    longest = jnp.minimum(1, _LONGEST_TRIAL / jnp.abs(direction).max())
    length, accepted, _ = jax.lax.while_loop(
        lambda carry: ~carry[1] & (carry[2] < _HALVINGS) & jnp.isfinite(decrement),
        trial,
        (2 * longest, jnp.bool_(False), jnp.int32(0)),
    )
    return jnp.where(accepted, length, 0)
