"""An estimator from a loss."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.sparse.linalg import cg
from jaxtyping import Array, PRNGKeyArray, PyTree

from cifjax._functions import Snapshot, flatten
from cifjax._kernel import ArrayLike, matmul, require, to_jax
from cifjax.data.design_options import acting_on
from cifjax.estimators.conclusion import of_minimum
from cifjax.estimators.estimate import Estimate, Finding, errors_of
from cifjax.estimators.estimator import Estimator
from cifjax.estimators.starts import independent_start
from cifjax.exact import Solution, Status, minimize
from cifjax.exact.memory import at_once
from cifjax.exact.newton import FLAT_POWER, is_solved
from cifjax.exact.quasi_newton import MOST_CHEAP_STEPS, QuasiNewton
from cifjax.inference.choice import require_newton
from cifjax.lattice import Terms
from cifjax.lattice.centring import Independent
from cifjax.models import Family
from cifjax.models.boltzmann import model_of
from cifjax.objectives import Observations
from cifjax.objectives.loss import WORKING_NUMBERS, Loss, RowLoss, of_row

# With more terms, a step by conjugate gradients takes far fewer products than a Hessian does.
_HESSIAN_TERMS = 256
# Newton's method needs only a rough step, which takes far fewer iterations than the most allowed.
_STEP_TOLERANCE = 0.03
_MOST_ITERATIONS = 100
# The loss's unit is its curvature at this quantile of the terms. A stiff penalty on some of them
# would otherwise make the others look flat.
_GENTLE_TERMS = 0.25
# A term that moves so far may be running off, which only Newton's method can judge.
_FAR_OFF = 8
# The working copies that autodiff makes of a chunk.
_COPIES = 16


class Minimize(Estimator):
    """The minimum of the weighted mean of `loss(model, x)`, the loss of one row `x[n]`.

    The loss is a smooth JAX function, and need not be convex: Newton's method goes from the
    independent model to a local minimum. Standard errors are the sandwich, by autodiff. Terms that
    run off or that the loss ignores give the status "boundary", and a loss with no minimum gives
    "not-converged" and no estimate. It takes up to 10,000 terms, and no missing cells. With
    `fit(data, Minimize(loss), model=…)` it fits any family's parameters. The estimate is
    differentiated implicitly, in whatever the loss reads.

    >>> from cifjax import fit
    >>> surprise = Minimize(lambda model, x: -model.log_prob(x))
    >>> result = fit([[0, 0], [0, 1], [1, 0], [1, 1]], surprise, counts=[3, 1, 1, 2])
    >>> result.status, np.exp(result.estimate[-1]).round(6).item()
    ('converged', 6.0)
    """

    loss: Loss

    def __check_init__(self) -> None:
        if not callable(self.loss):
            raise ValueError(f"loss must be a function of a model and a row, but is {self.loss!r}.")

    def suited_to(self, terms: Terms, observations: Observations) -> Estimator:
        require_newton(terms)
        return self._with_snapshot(model_of(terms, np.zeros(len(terms))))

    def _with_snapshot(self, model: Family) -> "Minimize":
        """Return the same, with programs keyed by what the loss now makes of a model like this."""
        with jax.enable_x64(True):
            row = jnp.zeros(model.structure.n)
            eqx.filter_eval_shape(lambda model: of_row(self.loss, model, row), model)
            return dataclasses.replace(self, loss=Snapshot.of(self.loss, model, row))

    def minimum(self, start: PyTree, rows: ArrayLike, counts: ArrayLike | None = None) -> PyTree:
        """Return the pytree like `start` that minimises the mean of `loss(pytree, row)`.

        This is a kernel, for any floating-point leaves and any rows. It is differentiated
        implicitly, in the rows, their `counts` and whatever the loss reads. With no minimum it
        raises `ValueError`, or under tracing gives NaN.

        >>> square = Minimize(lambda centre, row: ((centre["mean"] - row) ** 2).sum())
        >>> float(square.minimum({"mean": 0.0}, [[1.0], [2.0]])["mean"])
        1.5
        """
        point, restore = flatten(start)
        rows = jnp.asarray(rows, point.dtype)

        def mean(vector: Array) -> Array:
            losses = jax.vmap(lambda row: of_row(self.loss, restore(vector), row))(rows)
            return jnp.average(
                losses, weights=None if counts is None else jnp.asarray(counts, point.dtype)
            )

        found = minimize(mean, point)
        message = "the loss has no minimum that Newton's method could reach from this start."
        return restore(require(found.status == Status.CONVERGED, found.theta, message))

    def numbers_held(self, terms: Terms, rows: int) -> int:
        working = min(at_once(WORKING_NUMBERS), rows * terms.n**2 * len(terms))
        return _COPIES * working + rows * len(terms)

    @property
    def designs(self) -> tuple[str, ...]:
        return acting_on("errors")

    @property
    def _limitation(self) -> str:
        return "a loss is a function of one model and one whole row"

    def solve(self, key: PRNGKeyArray, terms: Terms, observations: Observations) -> Estimate:
        objective, solution = _minimum(
            self.loss, terms, dataclasses.replace(observations, design=None)
        )
        return _checked(of_minimum(objective, objective, solution, observations))


@eqx.filter_jit
def _minimum(loss: Loss, terms: Terms, data: Observations) -> tuple[RowLoss, Solution]:
    start = independent_start(terms, data)
    metric = Independent.of(terms, jax.nn.sigmoid(start[: terms.n]))
    objective = _in_nats(RowLoss.of(terms, loss, data), start, metric)
    if len(terms) <= _HESSIAN_TERMS:
        return objective, objective.minimum(_by_gradients(objective, start, metric))
    return objective, _without_matrix(objective, start, metric)


@eqx.filter_jit
def _checked(estimate: Estimate) -> Estimate:
    # A solver that was still moving must have had a flat direction to move along.
    adrift = (estimate.status == Status.BOUNDARY) & ~estimate.undetermined.any()
    failed = ~is_solved(estimate.status) | adrift
    of_design = (found for found in estimate.findings if "freedom" in found.fields)
    return Estimate(
        jnp.where(failed, jnp.nan, estimate.theta),
        jnp.where(failed, Status.NOT_CONVERGED, estimate.status),
        stderr=jnp.where(failed, jnp.nan, errors_of(estimate)),
        undetermined=estimate.undetermined,
        findings=[Finding("no-minimum", failed), Finding("loss-errors", ~failed), *of_design],
        freedom=estimate.freedom,
    )


def _in_nats(objective: RowLoss, start: Array, metric: Independent) -> RowLoss:
    """Return the objective, scaled to a log-likelihood's curvature as the solver expects."""
    signs = np.random.default_rng(0).choice([-1.0, 1.0], len(start))
    step = metric.to_theta(to_jax(signs / len(start) ** 0.5))
    bend = metric.slope(objective.products(start, step[None])[0])
    sizes = jax.lax.stop_gradient(abs(bend)) * len(start) ** 0.5
    curved = sizes > np.finfo(sizes.dtype).eps * sizes.max()
    scale = jnp.nanquantile(jnp.where(curved, sizes, jnp.nan), _GENTLE_TERMS, method="lower")
    return dataclasses.replace(objective, scale=jnp.where(scale > 0, scale, 1))


def _by_gradients(objective: RowLoss, start: Array, metric: Independent) -> Array:
    """Return where BFGS leads from the `metric`, unless that is far off. It takes no Hessian."""
    matrix = metric.matrix()
    found = minimize(
        objective,
        start,
        hessian=lambda _: matrix,
        max_steps=MOST_CHEAP_STEPS,
        quasi_newton=QuasiNewton(enough=np.finfo(start.dtype).eps ** FLAT_POWER),
        convex=True,
    )
    return jnp.where(abs(found.theta - start).max() < _FAR_OFF, found.theta, start)


def _without_matrix(objective: RowLoss, start: Array, metric: Independent) -> Solution:
    """Return the minimum, by Newton steps that conjugate gradients solve."""

    def direction(theta: Array, slope: Array) -> Array:
        def product(vector: Array) -> Array:
            return metric.slope(objective.products(theta, metric.to_theta(vector)[None])[0])

        downhill = -metric.slope(slope)
        step = cg(product, downhill, tol=_STEP_TOLERANCE, maxiter=_MOST_ITERATIONS)[0]
        # Where the loss is not convex, Newton's step may climb.
        descends = (matmul(step, downhill) > 0) & jnp.isfinite(step).all()
        return metric.to_theta(jnp.where(descends, step, downhill))

    return minimize(objective, start, direction=direction)
