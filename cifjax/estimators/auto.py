"""The default estimator, which keeps what the data can determine."""

import dataclasses

import numpy as np
from jaxtyping import PRNGKeyArray

from cifjax._kernel import switch
from cifjax.estimators.approximate import fits
from cifjax.estimators.approximate.base import MaybeApproximate, require_pairs
from cifjax.estimators.estimate import Estimate
from cifjax.estimators.estimator import Estimator, MissingCells
from cifjax.estimators.options import one_of, option
from cifjax.estimators.ridge import from_posterior
from cifjax.estimators.starts import near_start
from cifjax.inference.choice import can_list, is_quick, require_exact_fit
from cifjax.lattice import Terms
from cifjax.learning.confident import posterior
from cifjax.notes import Note
from cifjax.objectives import Likelihood, Observations


class Auto(MaybeApproximate):
    """The posterior under a spike-and-slab prior that is learned from the data."""

    engine: str = option(
        default="auto",
        type=str,
        check=one_of("auto", "exact", "approximate"),
        help="exact or approximate (default: exact where that takes seconds)",
    )
    refine: bool = option(
        default=True,
        type=bool,
        check=switch,
        help="match the moments of an approximate fit (default yes)",
    )

    @property
    def traceable(self) -> bool:
        return self.engine != "approximate"

    @property
    def missing_cells(self) -> MissingCells:
        return "masked" if self.engine == "approximate" else "listed"

    def suited_to(self, terms: Terms, observations: Observations) -> Estimator:
        engine = self.engine
        if engine == "exact" and self.time_limit is not None and not is_quick(terms):
            raise ValueError(Note("exact-time-limit"))
        if engine == "auto":
            quick = is_quick(terms) and can_list(terms, observations)
            engine = "exact" if quick or terms.order > 2 else "approximate"
        if engine == "exact":
            require_exact_fit(terms)
        else:
            require_pairs(terms)
        return dataclasses.replace(self, engine=engine)

    def solve(self, key: PRNGKeyArray, terms: Terms, observations: Observations) -> Estimate:
        if self.engine == "approximate":
            with self.on_the_clock():
                return fits.auto(terms, observations, self.refine, self.seed_for(key))
        likelihood = Likelihood.of(terms, observations)
        every = np.ones(len(terms), bool)
        near = near_start(likelihood, observations, every)
        result = posterior(likelihood, observations.means(), observations.effective_size, near)
        return from_posterior(result, every)
