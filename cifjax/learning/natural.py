"""The gradient in any metric (course notes, Equation 10), as an optax transformation."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Int, PyTree

from cifjax._kernel import (
    ArrayLike,
    as_floats,
    differentiable_if,
    matmul,
    number,
    only_if,
    owned,
    require,
    to_jax,
    whole_number,
)
from cifjax._linalg import lane_by_lane
from cifjax.exact import Status
from cifjax.exact.matrix_free import Linear, Product

# A matrix, a diagonal, or the product with a gradient.
_Value: TypeAlias = ArrayLike | Callable[[PyTree], PyTree]
# One of the first two, a function of the parameters that gives any of them, or a name in `train`.
Metric: TypeAlias = str | ArrayLike | Callable[[PyTree], _Value]

# A step's curvature is real if it is this many roundings above zero.
_ROUNDINGS = 16


class NaturalState(NamedTuple):
    """The `Status` of the last step: `CONVERGED`, `SINGULAR` or `NOT_CONVERGED`."""

    status: Int[Array, ""]


def natural_gradient(
    learning_rate: optax.ScalarOrSchedule,
    metric: Metric = "exact",
    *,
    damping: ArrayLike = 0.0,
    max_length: ArrayLike | None = None,
) -> optax.GradientTransformationExtraArgs:
    """Return descent along `scale_by_inverse_metric`'s direction.

    In an exponential family's θ, with the Fisher metric and a rate of 1, it is Newton's method.

    >>> optimizer, start = natural_gradient(1.0, metric=[2.0, 4.0]), jnp.zeros(2)
    >>> optimizer.update(jnp.ones(2), optimizer.init(start), start)[0].tolist()
    [-0.5, -0.25]
    """
    return optax.chain(
        scale_by_inverse_metric(metric, damping=damping, max_length=max_length),
        optax.scale_by_learning_rate(learning_rate),
    )


def scale_by_inverse_metric(
    metric: Metric = "exact",
    *,
    damping: ArrayLike = 0.0,
    max_length: ArrayLike | None = None,
    iterations: int = 100,
) -> optax.GradientTransformationExtraArgs:
    """Replace a gradient g by (M + damping·I)⁻¹ g, keeping its sign.

    `metric` is a matrix or a diagonal, in `ravel_pytree`'s order. Or it is a function of the
    parameters that returns one of those, or returns the product v ↦ Mv on gradients, which takes
    at most `iterations` of conjugate gradients. Within `train`, "exact" and "sampled" name the
    model's Fisher matrix. `max_length` shortens the result to that length in the metric, which
    moves a model by a KL of about half its square.

    A singular matrix or diagonal gives the least-norm step, and the status `SINGULAR`. A singular
    product gives the least-norm step if M⁻¹g exists, and otherwise no step and `SINGULAR`.
    Derivatives are NaN in a singular matrix, and wherever conjugate gradients fall short.
    """
    iterations = whole_number("iterations", iterations, least=1)
    metric = metric if isinstance(metric, str) or callable(metric) else owned(metric)
    damping = number("damping", damping)
    damping = require(damping >= 0, damping, "damping must not be negative.")
    if max_length is not None:
        max_length = number("max_length", max_length)
        max_length = require(max_length > 0, max_length, "max_length must be positive.")

    def update(
        updates: PyTree,
        state: PyTree,
        params: PyTree = None,
        *,
        fishers: Mapping[str, Callable[[], _Value]] | None = None,
        learned: Array | None = None,
        **_: object,
    ) -> tuple[PyTree, NaturalState]:
        gradient, restore = ravel_pytree(updates)
        shift = jnp.asarray(damping, gradient.dtype)
        # Parameters that are held fixed leave the metric too, or the step would count on them.
        free = jnp.ones_like(gradient) if learned is None else learned.astype(gradient.dtype)
        value = _evaluate(metric, params, fishers)
        if callable(value):

            def product(vector: Array) -> Array:
                return free * ravel_pytree(value(restore(free * vector)))[0] + shift * vector

            def guide(vector: Array) -> Array:
                return free * value.rough_inverse(vector) if isinstance(value, Product) else vector

            step, status = _by_conjugate_gradients(product, guide, free * gradient, iterations)
        else:
            step, status = _directly(to_jax(as_floats(value)), free * gradient, shift, free)
        if max_length is not None:
            limit = jnp.asarray(max_length, step.dtype)
            step = step * limit * jax.lax.rsqrt(jnp.maximum(matmul(step, gradient), limit**2))
        status = jnp.where(jnp.isnan(step).any(), Status.NOT_CONVERGED, status)
        return restore(step), NaturalState(status.astype(jnp.int32))

    return optax.GradientTransformationExtraArgs(lambda params: NaturalState(jnp.int32(0)), update)


def _evaluate(
    metric: Metric, params: PyTree, fishers: Mapping[str, Callable[[], _Value]] | None
) -> _Value:
    if isinstance(metric, str):
        if fishers is None:
            raise ValueError(
                "outside train, pass metric: an array, or a function of the params. In train, a "
                "wrapper such as optax.MultiSteps must be the outermost, and given as it is: optax "
                "drops the Fisher matrix on the way into one that is not."
            )
        if metric not in fishers:
            raise ValueError(f"metric must be {' or '.join(fishers)}, but is {metric!r}.")
        return fishers[metric]()
    if callable(metric) and params is None:
        raise ValueError("this metric depends on the parameters, so pass them to update.")
    return metric(params) if callable(metric) else metric


def _directly(metric: Array, gradient: Array, shift: Array, free: Array) -> tuple[Array, Array]:
    metric = metric.astype(gradient.dtype)
    if metric.shape == gradient.shape:
        diagonal = metric + shift
        flat = diagonal <= 0
        step = jnp.where(flat, 0, gradient / jnp.where(flat, 1, diagonal))
        return step, jnp.where(flat.any(), Status.SINGULAR, Status.CONVERGED)
    if metric.shape != 2 * gradient.shape:
        raise ValueError(
            f"the metric of {gradient.size} parameters must have shape {gradient.shape} or "
            f"{2 * gradient.shape}, but has {metric.shape}."
        )
    filler = jax.lax.stop_gradient((free * metric.diagonal()).max())
    matrix = jnp.outer(free, free) * metric + jnp.diag(shift + (1 - free) * filler)
    step, singular = jax.lax.custom_linear_solve(
        lambda vector: matmul(matrix, vector),
        gradient,
        lambda _, vector: lane_by_lane(_least_norm, matrix, vector),
        symmetric=True,
        has_aux=True,
    )
    # A least-norm step also turns with the flat directions, which that derivative leaves out.
    step += differentiable_if(singular == 0, 0 * matrix[0, 0])
    return step, jnp.where(singular > 0, Status.SINGULAR, Status.CONVERGED)


def _least_norm(matrix: Array, vector: Array) -> tuple[Array, Array]:
    """Return the solution, and how many directions were left out of it."""
    eps = np.finfo(matrix.dtype).eps

    def by_eigenvalues() -> tuple[Array, Array]:
        values, basis = jnp.linalg.eigh(matrix)
        null = values <= len(matrix) * eps * values[-1]
        parts = jnp.where(null, 0, matmul(vector, basis) / values)
        return matmul(basis, parts), null.sum().astype(vector.dtype)

    factor = jnp.linalg.cholesky(matrix)
    regular = (factor.diagonal() ** 2 > eps**0.5 * matrix.diagonal()).all()
    none = jnp.zeros((), vector.dtype)
    return only_if(~regular, by_eigenvalues, (cho_solve((factor, True), vector), none))


def _by_conjugate_gradients(
    product: Linear, guide: Linear, gradient: Array, iterations: int
) -> tuple[Array, Array]:
    eps = float(np.finfo(gradient.dtype).eps)
    # Just over half of the digits are asked for, and just under half count as solved.
    asked = eps**0.6
    enough = eps**0.4
    step = jax.scipy.sparse.linalg.cg(product, gradient, tol=asked, maxiter=iterations, M=guide)[0]
    reached = product(step)
    size = matmul(gradient, gradient)
    typical = matmul(gradient, product(gradient))
    # With no solution the iterates run off along a flat direction, divide by zero or never start.
    curved = matmul(step, reached) * size >= _ROUNDINGS * eps * typical * matmul(step, step)
    curved &= (typical > 0) | (size == 0)
    lost = ~(curved & jnp.isfinite(step).all()) & ~jnp.isnan(typical)
    solved = jnp.square(reached - gradient).sum() <= enough**2 * size
    status = jnp.select([lost, solved], [Status.SINGULAR, Status.CONVERGED], Status.NOT_CONVERGED)
    step = jnp.where(lost, 0, jnp.where(jnp.isnan(typical), jnp.nan, step))
    # Reverse mode would lose a NaN that it had to pass through the iterations.
    return step + differentiable_if(status == Status.CONVERGED, 0 * typical), status
