"""The engine that sums over all states."""

import contextlib
import math
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from cifjax.data import Dataset
from cifjax.exact import TooLargeError, log_partition
from cifjax.inference.approximate import Approximate
from cifjax.inference.engine import DRAWS, Draws, Engine, Moments
from cifjax.inference.quantity import Quantity
from cifjax.lattice import Terms, superset_sums
from cifjax.models import Distribution
from cifjax.notes.progress import progress

# These take a gigabyte or two.
_MOST_COMPLETIONS = 2**24
# Up to here a table of all moments is as quick as draws are.
_TABULATED_MOMENTS = 22
# Draws come in batches of a few sizes, since each size is a program to compile.
_BATCHES = (2**13, 2**17)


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
        size = next((size for size in _BATCHES if count <= 2 * size), _BATCHES[-1])
        rows = np.empty((count, self.model.n), np.uint8)
        for start in progress("drawing", range(0, count, size), unit="batch"):
            batch = np.asarray(self.model.sample(jax.random.fold_in(key, start), size))
            if np.isnan(batch).any():
                return Approximate(self.model).sample(key, count, or_fewer=or_fewer)
            rows[start : start + size] = batch[: count - start]
        return Draws(rows, count)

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
