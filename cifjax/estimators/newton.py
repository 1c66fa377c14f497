"""From an objective's minimum to an estimate; and the exact maximum-likelihood one."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from cifjax._kernel import AnyArray, Condition, is_concrete, matmul, only_if, to_jax
from cifjax.estimators.estimate import Estimate, Finding
from cifjax.estimators.estimator import Estimator, MissingCells
from cifjax.exact import Solution, Status
from cifjax.exact.blocks import Blocks
from cifjax.exact.solve import independent_theta
from cifjax.inference.choice import is_slow, require_exact_fit
from cifjax.lattice import Terms
from cifjax.notes.progress import progress
from cifjax.objectives import Likelihood, Observations, Restricted
from cifjax.objectives.curvature import NULL_EIGENVALUE, invert, sandwich
from cifjax.objectives.objective import Watch
from cifjax.objectives.observations import seen_together

# Up to here, a fit by tables of all states takes at most minutes.
_RETRY_VARIABLES = 24
# A share of the sample this small may be what made an eigenvalue null.
_TINY_SHARE = 10 * NULL_EIGENVALUE
# For the progress bar: how many steps a fit takes, and the decrement at which it is done.
_USUAL_STEPS = 8
_LAST_DECREMENT = 1e-12


class OnExactLikelihood(Estimator):
    """An estimator that takes Newton steps on the exact likelihood, and so has its limits."""

    @property
    def missing_cells(self) -> MissingCells:
        return "listed"

    def suited_to(self, terms: Terms, observations: Observations) -> Estimator:
        require_exact_fit(terms)
        return self


def independent_start(terms: Terms, data: Observations) -> Array:
    """Return the θ of independent variables with the data's means."""
    return independent_theta(terms, to_jax(data.means()[terms.columns[:, 0]]))


def maximum_likelihood(
    terms: Terms, data: Observations, free: AnyArray | None = None, start: AnyArray | None = None
) -> Estimate:
    """Return the estimate of the `free` terms, with errors from the information or the sandwich."""
    free = np.ones(len(terms), bool) if free is None else free
    start = independent_start(terms, data) if start is None else start
    # Such a term can have curvature, but only from fitting the noise among other variables.
    unseen = np.zeros(len(terms), bool)
    if data.observed is not None:
        pairs = seen_together(data)[terms.columns[:, :, None], terms.columns[:, None, :]]
        unseen = ~to_jax(pairs).all(axis=(1, 2))

    def by(likelihood: Likelihood) -> Estimate:
        objective = Restricted(likelihood, free)
        with _watching(likelihood) as watch:
            solution = jax.block_until_ready(_minimum(objective, start, watch))
        spread = None if data.weights is None else likelihood.score_spread(solution.theta, data)
        # Missing cells can leave a direction flat at a finite θ too.
        suspect = data.observed is not None
        return concluded(objective, solution, data.size * np.ones(()), spread, unseen, suspect)

    likelihood = Likelihood.of(terms, data)
    estimate = by(likelihood)
    if Blocks.suits(terms) and terms.n <= _RETRY_VARIABLES:
        # On very few rows θ grows until the three-block route underflows. This route cannot.
        safe = dataclasses.replace(likelihood, route="transform")
        estimate = only_if(estimate.status == Status.NOT_CONVERGED, lambda: by(safe), estimate)
    tiny = ((data.shares > 0) & (data.shares < _TINY_SHARE)).any()
    doubt = Finding("tiny-cell", only_if(tiny, estimate.undetermined.any, np.False_))
    return dataclasses.replace(estimate, findings=(*estimate.findings, doubt), engine="exact")


@eqx.filter_jit
def concluded(
    objective: Restricted,
    solution: Solution,
    size: AnyArray,
    spread: Array | None,
    unseen: AnyArray,
    suspect: Condition,
) -> Estimate:
    """Return a solution with its errors: the sandwich of `spread`, or else a likelihood's.

    Terms along a flat direction have no estimate, nor have the `unseen` ones. Flat directions are
    looked for on the boundary, and wherever they are `suspect`.
    """
    hessian = objective.information(solution.theta)
    inverse = invert(hessian, suspect | (solution.status == Status.BOUNDARY))
    stopped = solution.status > Status.BOUNDARY
    saddle = ~stopped & jnp.isnan(inverse.matrix).any()
    failed = stopped | saddle
    undetermined = (inverse.undetermined | unseen) & objective.free & ~failed
    if spread is None:
        stderr = jnp.sqrt(jnp.maximum(inverse.matrix.diagonal(), 0) / size)
    else:
        stderr = sandwich(inverse.matrix, spread)
    return Estimate(
        jnp.nan_to_num(solution.theta),
        jnp.where(failed, Status.NOT_CONVERGED, solution.status),
        stderr=jnp.where(failed | undetermined | ~objective.free, jnp.nan, stderr),
        kept=objective.free,
        undetermined=undetermined,
        limits=inverse.flat * ~failed,
        findings=[Finding("newton-failed", stopped), Finding("saddle-point", saddle)],
    )


@eqx.filter_jit
def _minimum(objective: Restricted, start: AnyArray, watch: Watch | None) -> Solution:
    return objective.minimum(to_jax(start) * objective.free, watch)


@contextlib.contextmanager
def _watching(likelihood: Likelihood) -> Iterator[Watch | None]:
    """Yield what moves a progress bar at each Newton step, if this is one long fit."""
    n = likelihood.terms.n
    if not (is_slow(likelihood.terms) and is_concrete(likelihood.eta)):
        yield None
        return
    # A step is some 8 + n/3 products of 2^n multiply-adds, and one more gives the errors.
    seconds = _seconds_a_multiply_add() * 2.0**n * (8 + n / 3) * (_USUAL_STEPS + 1)
    length = f"{seconds / 60:.0f} minutes" if seconds > 120 else f"{seconds:.0f} seconds"
    with progress(f"exact fit, about {length}", total=_USUAL_STEPS, unit="step", delay=0) as bar:

        def watch(decrement: Array) -> None:
            bar.total = max(bar.total or 0, bar.n + 1 + int(decrement > _LAST_DECREMENT))
            bar.update()

        yield watch


def _seconds_a_multiply_add() -> float:
    square = jnp.ones((1024, 1024))
    times = []
    # The first product includes its compilation.
    for _ in range(3):
        start = time.perf_counter()
        matmul(square, square).block_until_ready()
        times.append(time.perf_counter() - start)
    return min(times) / len(square) ** 3
