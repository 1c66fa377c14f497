"""The engine that sums over all states."""

import contextlib
import functools
import math
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from cifjax import limits
from cifjax._compiling import program
from cifjax._kernel import to_jax
from cifjax.data import Dataset
from cifjax.exact import TooLargeError, log_partition
from cifjax.exact.layered import visible_table
from cifjax.exact.partition import choose_route, sample_on_host
from cifjax.exact.tables import normalize
from cifjax.inference.approximate import Approximate
from cifjax.inference.engine import DRAWS, Draws, Engine, Moments
from cifjax.inference.listing import goes_by_pieces, plan_for
from cifjax.inference.quantity import Quantity
from cifjax.lattice import Terms, state_energies, superset_sums
from cifjax.lattice.layers import Structure

# Up to here a table of all moments is as quick as draws are.
_TABULATED_MOMENTS = 22
# Draws that stand in for a model have at most so many cells.
_MOST_CELLS = 2**26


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
        count = min(count, _MOST_CELLS // self.model.n) if or_fewer else count
        rows = sample_on_host(key, self.model.terms, self.model.theta, count)
        if np.isnan(rows).any():
            return Approximate(self.model).sample(key, count, or_fewer=or_fewer)
        return Draws(rows.astype(np.uint8), count)

    @classmethod
    def most_completions(cls, n: int) -> float:
        return limits.COMPLETIONS

    def moments(self, key: PRNGKeyArray, sets: Sequence[Terms], count: int = DRAWS) -> Moments:
        if self.model.n > _TABULATED_MOMENTS:
            return super().moments(key, sets, count)
        own = self.model.terms
        if isinstance(own, Terms):
            choose_route(own, np.dtype(float).itemsize, "transform")
        probs, every_eta = jax.device_get(_tables(own, to_jax(self.model.theta)))
        ones = np.bincount(np.bitwise_count(np.arange(probs.size)), probs)
        return Moments([every_eta[terms.bitmasks] for terms in sets], ones)

    def _listed(self, data: Dataset) -> np.ndarray:
        terms = self.model.terms
        if data.incomplete.any() and goes_by_pieces(terms):
            cost = plan_for(terms, data.observations(), matrix=False).cost
            if cost <= limits.ENTRIES:
                return np.ones(len(data.counts), bool)
        return super()._listed(data)


@functools.partial(program, static_argnums=0)
def _tables(terms: Structure, theta: Array) -> tuple[Array, Array]:
    """Return every state's probability, and every subset's moment."""
    if isinstance(terms, Terms):
        probs = normalize(state_energies(terms, theta))[1]
    else:
        probs = normalize(visible_table(terms, theta))[1]
    return probs, superset_sums(probs)
