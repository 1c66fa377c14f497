"""The default estimator, which keeps what the data can determine."""

import dataclasses

import numpy as np
from jaxtyping import Array, PRNGKeyArray

from cifjax import limits
from cifjax._kernel import TooLargeError, switch
from cifjax.estimators.approximate import fits, higher
from cifjax.estimators.approximate.base import MaybeApproximate
from cifjax.estimators.designed import (
    APPROXIMATE_DESIGNS,
    EVERY_DESIGN,
    chart_of,
    effect_count,
    pooled_spread,
    reported,
)
from cifjax.estimators.estimate import Estimate
from cifjax.estimators.estimator import Estimator, MissingCells
from cifjax.estimators.options import one_of, option
from cifjax.estimators.ridge import from_posterior
from cifjax.estimators.starts import near_start
from cifjax.exact.newton import is_solved
from cifjax.inference.choice import (
    can_list,
    is_quick,
    is_quick_given,
    require_exact_fit,
    require_exact_given,
)
from cifjax.lattice import Terms
from cifjax.learning.confident import Extras, posterior
from cifjax.notes import Note
from cifjax.objectives import Likelihood, Objective, Observations
from cifjax.objectives.conditional import likelihood_of
from cifjax.objectives.dependence import Dependence
from cifjax.objectives.design import Design
from cifjax.objectives.quadrature import solved_on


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
        return APPROXIMATE_DESIGNS if self.engine == "approximate" else EVERY_DESIGN

    def suited_to(self, terms: Terms, observations: Observations) -> Estimator:
        engine = self.engine
        if engine == "exact" and self.time_limit is not None and not is_quick(terms):
            raise ValueError(Note("exact-time-limit"))
        if engine == "auto":
            design = observations.design
            needs_exact = design is not None and design.least_sum > 0
            needs_exact |= terms.order > 2 and _can_be_exact(terms)
            engine = (
                "exact"
                if needs_exact or (terms.order <= 2 and _is_quick(terms, observations))
                else "approximate"
            )
        if engine == "exact":
            if observations.conditional:
                require_exact_given(terms, observations)
            require_exact_fit(terms)
        elif terms.order > 2:
            higher.require_in_reach(terms, observations)
        return dataclasses.replace(self, engine=engine)

    def solve(self, key: PRNGKeyArray, terms: Terms, observations: Observations) -> Estimate:
        if self.engine == "approximate" and terms.order > 2:
            return higher.auto(terms, observations, self.seed_for(key))
        if self.engine == "approximate":
            with self.on_the_clock():
                return fits.auto(terms, observations, self.refine, self.seed_for(key))
        likelihood = likelihood_of(terms, observations)
        every = np.ones(len(terms), bool)
        plain = isinstance(likelihood, Likelihood)
        near = near_start(likelihood, observations, every) if plain else None
        if observations.design is not None:
            return _under_design(likelihood, near, observations, observations.design)
        result = posterior(likelihood, observations.means(), observations.effective_size, near)
        return from_posterior(result, every)


def _can_be_exact(terms: Terms) -> bool:
    try:
        require_exact_fit(terms)
    except TooLargeError:
        # If neither engine can take them, it is the exact one that says why.
        return len(terms) > limits.HIGHER_TERMS
    return True


def _is_quick(terms: Terms, data: Observations) -> bool:
    if data.conditional:
        return is_quick_given(terms, data)
    return is_quick(terms) and can_list(terms, data)


def _under_design(
    likelihood: Objective, near: Array | None, data: Observations, design: Design
) -> Estimate:
    """Return the posterior. For dependent rows, one that takes them as independent comes first."""
    sample = (data.means(), data.effective_size, near)
    terms = likelihood.terms
    dependence = Dependence.of(data)
    size = len(terms) + effect_count(data)
    spread = None if dependence is None else np.zeros((size, size))
    extras = Extras(design.roles(terms.n).ravel(), chart_of(terms, data), spread)
    used, result = solved_on(likelihood, lambda own: posterior(own, *sample, extras))
    if dependence is not None and is_solved(result.status):
        spread = dependence.tail_widening * pooled_spread(
            likelihood, result.theta, data, dependence
        )
        result = posterior(used, *sample, extras._replace(spread=spread))
    estimate = from_posterior(result, np.ones(size, bool))
    return reported(estimate, terms, data, dependence, widened=True)
