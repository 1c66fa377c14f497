"""An estimator from a loss."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.sparse.linalg import cg
from jaxtyping import Array, PRNGKeyArray

from cifjax._kernel import matmul, to_jax
from cifjax.estimators.conclusion import concluded
from cifjax.estimators.estimate import Estimate, Finding
from cifjax.estimators.estimator import Estimator
from cifjax.estimators.starts import independent_start
from cifjax.exact import Solution, Status, minimize
from cifjax.exact.memory import at_once
from cifjax.exact.newton import is_solved
from cifjax.inference.choice import require_newton
from cifjax.lattice import Terms
from cifjax.objectives import Centring, Observations
from cifjax.objectives.loss import WORKING_NUMBERS, Loss, RowLoss, Snapshot

# With more terms, a step by conjugate gradients takes far fewer products than a Hessian does.
_HESSIAN_TERMS = 256
# Newton's method needs only a rough step, which takes far fewer iterations than the most allowed.
_STEP_TOLERANCE = 0.03
_MOST_ITERATIONS = 100
# The loss's unit is its curvature at this quantile of the terms. A stiff penalty on some of them
# would otherwise make the others look flat.
_GENTLE_TERMS = 0.25
# The working copies that autodiff makes of a chunk.
_COPIES = 16


class Minimize(Estimator):
    """The minimum of the weighted mean of `loss(model, x)`, the loss of one row `x[n]`.

    The loss is a smooth JAX function, and need not be convex: Newton's method goes from the
    independent model to a local minimum. Standard errors are the sandwich, by autodiff. Terms that
    run off or that the loss ignores give the status "boundary", and a loss with no minimum gives
    "not-converged" and no estimate. It takes up to 10,000 terms, and no missing cells.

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
        return dataclasses.replace(self, loss=Snapshot.of(self.loss, terms))

    def numbers_held(self, terms: Terms, rows: int) -> int:
        working = min(at_once(WORKING_NUMBERS), rows * terms.n**2 * len(terms))
        return _COPIES * working + rows * len(terms)

    def solve(self, key: PRNGKeyArray, terms: Terms, observations: Observations) -> Estimate:
        return _estimate(self.loss, terms, observations)


class _Independent(eqx.Module):
    """The Fisher matrix of independent variables, which is diagonal in centred features."""

    centring: Centring
    variances: Array

    @classmethod
    def of(cls, terms: Terms, means: Array) -> "_Independent":
        distinct = np.arange(terms.order) < terms.sizes[:, None]
        variances = jnp.where(distinct, (means * (1 - means))[terms.columns], 1).prod(axis=1)
        return cls(Centring.on(terms, means), variances)

    def to_theta(self, whitened: Array) -> Array:
        """Return a step in θ, from coordinates in which this matrix is the identity."""
        return to_jax(self.centring.to_theta(whitened / jnp.sqrt(self.variances)))

    def slope(self, gradient: Array) -> Array:
        """Return a gradient in θ, in those coordinates."""
        return to_jax(self.centring.slope(gradient)) / jnp.sqrt(self.variances)


@eqx.filter_jit
def _estimate(loss: Loss, terms: Terms, data: Observations) -> Estimate:
    start = independent_start(terms, data)
    metric = _Independent.of(terms, jax.nn.sigmoid(start[: terms.n]))
    objective = _in_nats(RowLoss.of(terms, loss, data), start, metric)
    if len(terms) <= _HESSIAN_TERMS:
        solution = objective.minimum(start)
    else:
        solution = _without_matrix(objective, start, metric)
    spread = objective.score_spread(solution.theta, data)
    estimate = concluded(objective, solution, spread, suspect=True)
    # A solver that was still moving must have had a flat direction to move along.
    adrift = (estimate.status == Status.BOUNDARY) & ~estimate.undetermined.any()
    failed = ~is_solved(estimate.status) | adrift
    return Estimate(
        jnp.where(failed, jnp.nan, estimate.theta),
        jnp.where(failed, Status.NOT_CONVERGED, estimate.status),
        stderr=jnp.where(failed, jnp.nan, jnp.asarray(estimate.stderr)),
        undetermined=estimate.undetermined,
        findings=[Finding("no-minimum", failed), Finding("loss-errors", ~failed)],
    )


def _in_nats(objective: RowLoss, start: Array, metric: _Independent) -> RowLoss:
    """Return the objective, scaled to a log-likelihood's curvature as the solver expects."""
    signs = np.random.default_rng(0).choice([-1.0, 1.0], len(start))
    step = metric.to_theta(to_jax(signs / len(start) ** 0.5))
    bend = metric.slope(objective.products(start, step[None])[0])
    sizes = jax.lax.stop_gradient(abs(bend)) * len(start) ** 0.5
    curved = sizes > np.finfo(sizes.dtype).eps * sizes.max()
    scale = jnp.nanquantile(jnp.where(curved, sizes, jnp.nan), _GENTLE_TERMS, method="lower")
    return dataclasses.replace(objective, scale=jnp.where(scale > 0, scale, 1))


def _without_matrix(objective: RowLoss, start: Array, metric: _Independent) -> Solution:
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
