"""The default estimator, which keeps what the data can determine."""

import dataclasses

import numpy as np
from jaxtyping import PRNGKeyArray

from cifjax import limits
from cifjax._kernel import OptionError, switch
from cifjax.data.design_options import DESIGNS
from cifjax.estimators.approximate import fits, higher, series
from cifjax.estimators.approximate.base import MaybeApproximate
from cifjax.estimators.conclusion import of_posterior
from cifjax.estimators.estimate import Estimate
from cifjax.estimators.estimator import Estimator, MissingCells
from cifjax.estimators.options import one_of, option
from cifjax.estimators.starts import near_start
from cifjax.inference.choice import can_be_exact, is_quick, require_exact_fit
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

    @property
    def designs(self) -> tuple[str, ...]:
        return tuple(DESIGNS)

    @property
    def takes_short_series(self) -> bool:
        return True

    @property
    def takes_levels(self) -> bool:
        return True

    def suited_to(self, terms: Terms, observations: Observations) -> Estimator:
        exact = self.engine == "exact"
        if exact and self.time_limit is not None and not is_quick(terms, observations):
            raise ValueError(Note("exact-time-limit"))
        if self.engine == "auto" and terms.order > 2:
            # If neither engine can take them, it is the exact one that says why.
            exact = can_be_exact(terms, observations) or len(terms) > limits.HIGHER_TERMS
        elif self.engine == "auto":
            exact = is_quick(terms, observations)
        if exact:
            require_exact_fit(terms, observations)
        else:
            higher.require_in_reach(terms, observations)
        return dataclasses.replace(self, engine="exact" if exact else "approximate")

    def for_interactions(self) -> Estimator:
        # Matching the moments takes most of an approximate fit's time.
        return dataclasses.replace(self, refine=False)

    def solve(self, key: PRNGKeyArray, terms: Terms, observations: Observations) -> Estimate:
        if observations.in_short_series:
            if self.engine == "exact":
                reason = "a fit to short series conditions their base rates away"
                raise OptionError("engine", f"cannot be exact, since {reason}.")
            return series.auto(terms, observations)
        if self.engine == "approximate":
            engine = fits if higher.by_products(terms, observations) else higher
            with self.on_the_clock():
                return engine.auto(terms, observations, self.refine, self.seed_for(key))
        likelihood = Likelihood.of(terms, observations)
        near = near_start(likelihood, observations, np.ones(len(terms), bool))
        sample = (observations.rates(terms.levels), observations.effective_size, near)
        return of_posterior(
            lambda loss, extras: posterior(loss, *sample, extras), likelihood, observations
        )
