"""The engine that sums over all states."""

import contextlib
import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import PRNGKeyArray

from cifjax.data import Dataset
from cifjax.exact import TooLargeError, log_partition
from cifjax.inference.approximate import Approximate
from cifjax.inference.engine import DRAWS, Draws, Engine, Moments
from cifjax.inference.quantity import Quantity
from cifjax.lattice import Terms, superset_sums
from cifjax.models import Distribution

# These take a gigabyte or two.
_MOST_COMPLETIONS = 2**24
# Up to here a table of all moments is as quick as draws are.
_TABULATED_MOMENTS = 22


class Exact(Engine):
    """Exact answers. Where couplings are so extreme that the sum underflows, they are estimates."""

    name = "exact"

    def psi(self, seed: int = 0, data: Dataset | None = None) -> Quantity:
        with contextlib.suppress(TooLargeError):
            # The transform cannot underflow, but needs a table of all states.
            for route in ("auto", "transform"):
                value = float(log_partition(self.model.terms, self.model.theta, route=route))
                if not math.isnan(value):
                    return Quantity(value)
        return Approximate(self.model).psi(seed, data)

    def sample(self, key: PRNGKeyArray, count: int, *, or_fewer: bool = False) -> Draws:
        rows = np.asarray(self.model.sample(key, count))
        if np.isnan(rows).any():
            return Approximate(self.model).sample(key, count, or_fewer=or_fewer)
        return Draws(rows.astype(np.uint8), count)

    @classmethod
    def most_completions(cls, n: int) -> float:
        return _MOST_COMPLETIONS

    def moments(self, key: PRNGKeyArray, sets: Sequence[Terms], count: int = DRAWS) -> Moments:
        if self.model.n > _TABULATED_MOMENTS:
            return super().moments(key, sets, count)
        probs = Distribution.from_model(self.model).probs()
        every_eta = np.asarray(superset_sums(probs))
        ones = np.bincount(np.bitwise_count(np.arange(probs.size)), np.asarray(probs))
        return Moments([every_eta[terms.bitmasks] for terms in sets], ones)
