"""What the estimators that can take an approximate fit share."""

import dataclasses

import equinox as eqx
import numpy as np
from jaxtyping import PRNGKeyArray

from cifjax._kernel import seed_of
from cifjax.estimators.estimator import Estimator
from cifjax.lattice import Terms


class MaybeApproximate(Estimator):
    """An estimator that can take a fit that draws its own random numbers. A `seed` fixes those."""

    seed: int | None = eqx.field(default=None, kw_only=True)

    def for_resamples(self, seed: int, start: np.ndarray) -> Estimator:
        # With the same random numbers in each, resamples differ by their data alone.
        return dataclasses.replace(self, seed=seed)

    def seed_for(self, key: PRNGKeyArray) -> int:
        """Return the seed of a fit."""
        return seed_of(key) if self.seed is None else self.seed


def require_pairs(terms: Terms) -> None:
    """Raise `ValueError` if a term is more than a pair."""
    if terms.order > 2:
        raise ValueError(f"the pseudo-likelihood takes pairs, but the order is {terms.order}.")
