"""Exact maximum likelihood."""

import dataclasses

import equinox as eqx
import numpy as np
from jaxtyping import PRNGKeyArray

from cifjax.data.design_options import without_curves
from cifjax.estimators.estimate import Estimate
from cifjax.estimators.estimator import Estimator, MissingCells
from cifjax.estimators.newton import maximum_likelihood
from cifjax.estimators.options import option
from cifjax.estimators.trained import Descent, Trained, check_optimizer
from cifjax.inference.choice import require_exact_fit
from cifjax.lattice import Terms
from cifjax.learning import MaximumLikelihood, Rule
from cifjax.notes import Note
from cifjax.objectives import Observations


class ML(Trained):
    """The maximum by Newton's method, which is natural gradient here; or steps towards it."""

    optimizer: str | Descent = option(
        default="natural",
        type=str,
        check=check_optimizer,
        help="sgd, adam or natural (default), which is Newton's method",
    )
    start: np.ndarray | None = eqx.field(default=None, kw_only=True)

    def __check_init__(self) -> None:
        for name in ("learning_rate", "steps"):
            if not self.takes_steps and getattr(self, name) is not None:
                raise ValueError(Note("newton-options", option=name))

    @property
    def takes_steps(self) -> bool:
        return self.plain or self.optimizer != "natural"

    @property
    def missing_cells(self) -> MissingCells:
        return "refused" if self.takes_steps else "listed"

    @property
    def designs(self) -> tuple[str, ...]:
        return super().designs if self.takes_steps else without_curves()

    @property
    def takes_short_series(self) -> bool:
        return not self.takes_steps

    @property
    def takes_levels(self) -> bool:
        return not self.takes_steps

    def rule_for(self, rows: int) -> Rule:
        return MaximumLikelihood()

    def suited_to(self, terms: Terms, observations: Observations) -> Estimator:
        if self.takes_steps:
            return super().suited_to(terms, observations)
        require_exact_fit(terms, observations)
        return self

    def wants_rows(self, size: int) -> bool:
        return False

    def numbers_held(self, terms: Terms, rows: int) -> int:
        return 0

    def for_resamples(self, seed: int, start: np.ndarray) -> Estimator:
        return dataclasses.replace(self, start=start)

    def solve(self, key: PRNGKeyArray, terms: Terms, observations: Observations) -> Estimate:
        if self.takes_steps:
            return super().solve(key, terms, observations)
        return maximum_likelihood(terms, observations, start=self.start)
