"""Maximum pseudo-likelihood."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from cifjax._kernel import OptionError, switch
from cifjax.data.design_options import without_curves
from cifjax.estimators.approximate import fits, higher, series
from cifjax.estimators.approximate.base import MaybeApproximate
from cifjax.estimators.estimate import Estimate, Finding
from cifjax.estimators.estimator import Estimator, MissingCells
from cifjax.estimators.options import not_negative, option
from cifjax.exact import Status
from cifjax.exact.newton import is_solved
from cifjax.lattice import Terms
from cifjax.notes import Note
from cifjax.objectives import Observations, Penalized, Prior
from cifjax.objectives.nodewise import Nodewise


class Pseudo(MaybeApproximate):
    """The maximum of the product of each variable's probability given the others.

    If it is `plain`, Newton's method has the whole Hessian, and the `penalty`, which must then be
    positive, is on every θ. That can be traced, but takes complete rows and gives no errors.
    """

    penalty: float = option(
        default=0.0, type=float, check=not_negative, help="a pair's prior precision (default 0)"
    )
    refine: bool = option(
        default=False, type=bool, check=switch, help="match the moments afterwards (default no)"
    )
    plain: bool = eqx.field(default=False, kw_only=True)

    @property
    def traceable(self) -> bool:
        return self.plain

    @property
    def missing_cells(self) -> MissingCells:
        return "refused" if self.plain else "masked"

    @property
    def designs(self) -> tuple[str, ...]:
        return without_curves()

    @property
    def takes_short_series(self) -> bool:
        return True

    @property
    def takes_levels(self) -> bool:
        return not self.plain

    def suited_to(self, terms: Terms, observations: Observations) -> Estimator:
        higher.require_in_reach(terms, observations)
        if (
            self.refine
            and (observations.covariates.size or terms.order > 2)
            and terms.levels.is_binary
        ):
            raise ValueError(Note("no-refining"))
        return self

    def numbers_held(self, terms: Terms, rows: int) -> int:
        return 4 * rows * terms.n * (len(terms) if self.plain else 1)

    def solve(self, key: PRNGKeyArray, terms: Terms, observations: Observations) -> Estimate:
        if observations.in_short_series:
            if self.refine:
                reason = "a fit to short series conditions their base rates away"
                raise OptionError("refine", f"cannot match the moments, since {reason}.")
            return series.maximum(terms, observations, self.penalty, np.ones(len(terms), bool))
        if not self.plain:
            seed = self.seed_for(key)
            engine = fits if higher.by_products(terms, observations) else higher
            with self.on_the_clock():
                return engine.pseudo_likelihood(
                    terms, observations, self.penalty, self.refine, seed
                )
        zeros = jnp.zeros(len(terms))
        loss = Nodewise.of(terms, observations)
        objective = Penalized(loss, Prior(zeros + self.penalty, zeros), observations.effective_size)
        solution = objective.minimum(zeros)
        failed = ~is_solved(solution.status)
        return Estimate(
            solution.theta,
            jnp.where(failed, Status.NOT_CONVERGED, Status.CONVERGED),
            may_miss_moments=True,
            findings=[Finding("pseudo-failed", failed)],
            engine="approximate",
        )
