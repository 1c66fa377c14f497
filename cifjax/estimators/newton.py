"""The exact maximum-likelihood estimate, by Newton's method."""

import dataclasses
import functools

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array

from cifjax import limits
from cifjax._compiling import program
from cifjax._kernel import AnyArray, is_concrete, only_if, to_jax
from cifjax.estimators.conclusion import concluded
from cifjax.estimators.designed import chart_of, dependent_errors, extended, pooled_spread, reported
from cifjax.estimators.duration import announced
from cifjax.estimators.estimate import Estimate, Finding
from cifjax.estimators.estimator import Estimator, MissingCells
from cifjax.estimators.starts import independent_start, near_start
from cifjax.exact import Solution, Status
from cifjax.exact.blocks import Blocks
from cifjax.inference.choice import require_exact_fit
from cifjax.lattice import Terms
from cifjax.objectives import Likelihood, Observations, Restricted
from cifjax.objectives.conditional import Conditional, likelihood_of
from cifjax.objectives.curvature import NULL_EIGENVALUE
from cifjax.objectives.dependence import Dependence
from cifjax.objectives.observations import seen_together
from cifjax.objectives.quadrature import solved_on

# A share of the sample this small may be what made an eigenvalue null.
_TINY_SHARE = 10 * NULL_EIGENVALUE


class OnExactLikelihood(Estimator):
    """An estimator that takes Newton steps on the exact likelihood, and so has its limits."""

    @property
    def missing_cells(self) -> MissingCells:
        return "listed"

    def suited_to(self, terms: Terms, observations: Observations) -> Estimator:
        require_exact_fit(terms)
        return self


def maximum_likelihood(
    terms: Terms, data: Observations, free: AnyArray | None = None, start: AnyArray | None = None
) -> Estimate:
    """Return the estimate of the `free` terms, with errors from the information or the sandwich."""
    free = np.ones(len(terms), bool) if free is None else free
    likelihood = likelihood_of(terms, data)
    dependence = Dependence.of(data)
    if isinstance(likelihood, Conditional):
        start = extended(independent_start(terms, data), data, 0)
    else:
        start = near_start(likelihood, data, free) if start is None else start
        start = independent_start(terms, data) if start is None else start
    # Such a term can have curvature, but only from fitting the noise among other variables.
    unseen = np.zeros(len(terms), bool)
    if data.observed is not None:
        pairs = seen_together(data)[terms.columns[:, :, None], terms.columns[:, None, :]]
        unseen = ~to_jax(pairs).all(axis=(1, 2))
    free = extended(free, data, True)
    unseen = extended(unseen, data, False)

    def by(likelihood: Likelihood | Conditional) -> Estimate:
        with announced(likelihood):
            used, solution = solved_on(
                likelihood, lambda own: _minimum(Restricted(own, free), start)
            )
            jax.block_until_ready(solution)
        objective = Restricted(used, free)
        if data.weights is None:
            spread = to_jax(1 / data.size)
        else:
            spread = likelihood.score_spread(solution.theta, data)
        # Missing cells can leave a direction flat at a finite θ too.
        suspect = data.observed is not None or data.conditional
        hessian = _reusable(solution) if objective.convex else None
        conclude = functools.partial(
            concluded,
            objective,
            solution,
            suspect=suspect,
            free=free,
            unseen=unseen,
            hessian=hessian,
            chart=chart_of(terms, data),
        )
        estimate = conclude(spread)
        if dependence is not None:
            pooled = conclude(to_jax(pooled_spread(likelihood, solution.theta, data, dependence)))
            interactions = np.asarray(extended(terms.sizes > 1, data, False))
            stderr = dependent_errors(
                np.asarray(pooled.stderr), np.asarray(estimate.stderr), interactions, data
            )
            estimate = dataclasses.replace(estimate, stderr=stderr)
        return reported(estimate, terms, data, dependence)

    estimate = by(likelihood)
    if (
        isinstance(likelihood, Likelihood)
        and Blocks.suits(terms)
        and terms.n <= limits.TABLE_VARIABLES
    ):
        # On very few rows θ grows until the three-block route underflows. This route cannot.
        safe = dataclasses.replace(likelihood, route="transform")
        estimate = only_if(estimate.status == Status.NOT_CONVERGED, lambda: by(safe), estimate)
    tiny = ((data.shares > 0) & (data.shares < _TINY_SHARE)).any()
    mistaken = only_if(tiny, estimate.undetermined.any, np.False_)
    doubt = Finding("tiny-cell", mistaken, share=NULL_EIGENVALUE)
    return dataclasses.replace(estimate, findings=(*estimate.findings, doubt), engine="exact")


def _reusable(solution: Solution) -> Array | None:
    """Return the solver's last Hessian, if it has one and no derivative is being taken."""
    hessian = solution.hessian
    if hessian is None or not is_concrete(hessian) or np.isnan(hessian).any():
        return None
    return hessian


@functools.partial(program, jit=eqx.filter_jit)
def _minimum(objective: Restricted, start: AnyArray) -> Solution:
    return objective.minimum(to_jax(start) * objective.free)
