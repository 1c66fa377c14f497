"""Estimators that choose some interactions, and then fit those exactly."""

import dataclasses

import equinox as eqx
import numpy as np

from cifjax._kernel import AnyArray, Condition
from cifjax.estimators.estimate import Estimate, Finding, with_findings
from cifjax.estimators.newton import OnExactLikelihood, maximum_likelihood
from cifjax.estimators.ridge import shrunk
from cifjax.lattice import Terms
from cifjax.objectives import Observations


class Selection(OnExactLikelihood):
    """A choice of terms, fitted by maximum likelihood, or under a `penalty` if that is not 0."""

    penalty: float = eqx.field(default=0.0, kw_only=True)
    start: np.ndarray | None = eqx.field(default=None, kw_only=True)

    def for_resamples(self, seed: int, start: np.ndarray) -> "Selection":
        return dataclasses.replace(self, start=start)

    def fitted(self, terms: Terms, data: Observations, kept: AnyArray) -> Estimate:
        """Return the estimate of the terms that are `kept`."""
        if self.penalty:
            return shrunk(terms, data, self.penalty, kept)
        return maximum_likelihood(terms, data, kept, self.start)

    def refitted(self, terms: Terms, data: Observations, kept: AnyArray, chooser: str) -> Estimate:
        """Return the same, with a note on what the `chooser` kept."""
        estimate = self.fitted(terms, data, kept)
        return with_findings(estimate, selected("refitted", True, chooser, terms, kept))


def selected(kind: str, holds: Condition, chooser: str, terms: Terms, kept: AnyArray) -> Finding:
    """Return the finding of how many interactions were kept."""
    interactions = terms.sizes > 1
    count = (kept & interactions).sum()
    return Finding(kind, holds, chooser=chooser, kept=count, interactions=interactions.sum())
