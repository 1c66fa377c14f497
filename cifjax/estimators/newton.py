"""The exact maximum-likelihood estimate, by Newton's method."""

import dataclasses

import jax
import numpy as np
from jaxtyping import Array

from cifjax import limits
from cifjax._kernel import AnyArray, is_concrete, only_if
from cifjax.data.design_options import without_curves
from cifjax.estimators.approximate import series
from cifjax.estimators.conclusion import minimum, of_minimum
from cifjax.estimators.duration import announced
from cifjax.estimators.estimate import Estimate, Finding, with_findings
from cifjax.estimators.estimator import Estimator, MissingCells
from cifjax.estimators.starts import independent_start, near_start
from cifjax.exact import Solution, Status
from cifjax.exact.blocks import Blocks
from cifjax.inference.choice import require_exact_fit
from cifjax.lattice import Terms
from cifjax.objectives import Likelihood, Observations, Restricted
from cifjax.objectives.curvature import NULL_EIGENVALUE
from cifjax.objectives.observations import seen_terms
from cifjax.objectives.quadrature import solved_on
from cifjax.objectives.sums import Partition

# A share of the sample this small may be what made an eigenvalue null.
_TINY_SHARE = 10 * NULL_EIGENVALUE


class OnExactLikelihood(Estimator):
    """An estimator that takes Newton steps on the exact likelihood, and so has its limits."""

    @property
    def missing_cells(self) -> MissingCells:
        return "listed"

    @property
    def designs(self) -> tuple[str, ...]:
        return without_curves()

    @property
    def takes_short_series(self) -> bool:
        return True

    def suited_to(self, terms: Terms, observations: Observations) -> Estimator:
        require_exact_fit(terms, observations)
        return self


def maximum_likelihood(
    terms: Terms, data: Observations, free: AnyArray | None = None, start: AnyArray | None = None
) -> Estimate:
    """Return the estimate of the `free` terms, with errors from the information or the sandwich."""
    free = np.ones(len(terms), bool) if free is None else free
    if data.in_short_series:
        return series.maximum(terms, data, 0.0, free)
    likelihood = Likelihood.of(terms, data)
    predictor = likelihood.predictor
    # A θ that was reported is at the covariates' origin, which may be far from the rows.
    start = near_start(likelihood, data, free) if start is None or predictor.k else start
    start = predictor.padded(independent_start(terms, data) if start is None else start, 0)
    free = predictor.padded(free, True)
    # Such a term can have curvature, but only from fitting the noise among other variables.
    unseen = predictor.padded(~seen_terms(terms, data), False)
    # Missing cells, and covariates, can leave a direction flat at a finite θ too.
    suspect = data.observed is not None or data.conditional

    def by(likelihood: Likelihood) -> Estimate:
        with announced(likelihood):
            used, solution = solved_on(
                likelihood, lambda loss: minimum(Restricted(loss, free), start)
            )
            jax.block_until_ready(solution)
        return of_minimum(
            likelihood,
            Restricted(used, free),
            solution,
            data,
            likelihood=True,
            suspect=suspect,
            free=free,
            unseen=unseen,
            hessian=_reusable(solution) if used.convex else None,
        )

    estimate = by(likelihood)
    by_blocks = Blocks.suits(terms) and terms.levels.is_binary
    if not data.conditional and by_blocks and terms.n <= limits.TABLE_VARIABLES:
        # On very few rows θ grows until the three-block route underflows. This route cannot.
        safe = dataclasses.replace(likelihood, possible=Partition(route="transform"))
        estimate = only_if(estimate.status == Status.NOT_CONVERGED, lambda: by(safe), estimate)
    tiny = ((data.shares > 0) & (data.shares < _TINY_SHARE)).any()
    mistaken = only_if(tiny, estimate.undetermined.any, np.False_)
    estimate = with_findings(estimate, Finding("tiny-cell", mistaken, share=NULL_EIGENVALUE))
    return dataclasses.replace(estimate, engine="exact")


def _reusable(solution: Solution) -> Array | None:
    """Return the solver's last Hessian, if it has one and no derivative is being taken."""
    hessian = solution.hessian
    if hessian is None or not is_concrete(hessian) or np.isnan(hessian).any():
        return None
    return hessian
