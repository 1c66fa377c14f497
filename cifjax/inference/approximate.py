"""The engine for any model: annealing for its sums, and Markov chains for its draws."""

import functools
import math

import jax
from jaxtyping import PRNGKeyArray

from cifjax import limits
from cifjax._kernel import seed_key
from cifjax.inference import annealing
from cifjax.inference.engine import Draws, Engine
from cifjax.inference.markov import Sampler
from cifjax.inference.quantity import Quantity
from cifjax.notes import Note
from cifjax.objectives import Observations
from cifjax.objectives.gaps import Gaps
from cifjax.sampling.guide import Guide, can_guide

# A completion's energy takes n² multiply-adds, so past so many variables fewer are listed.
_VARIABLES = 20


class Approximate(Engine):
    """Estimates, in time and memory that have nothing of size 2^n."""

    name = "approximate"

    def psi(self, seed: int = 0, data: Observations | None = None) -> Quantity:
        return annealing.estimate_psi(self.model, seed, data, self._guide)

    def second_opinion(
        self, psi: Quantity, mean: float, data: Observations, seed: int = 0
    ) -> tuple[Note, ...]:
        if psi.exact or data.conditional or not math.isfinite(mean):
            return ()
        return (annealing.other_side(self.model, psi.value, mean, data, seed, self._guide),)

    def sample(self, key: PRNGKeyArray, count: int, *, or_fewer: bool = False) -> Draws:
        # A fit measures its moments and its misses by the same draws.
        asked = (jax.random.key_data(key).tobytes(), count, or_fewer)
        if asked not in self._latest:
            sampler = self._sampler.branch(key)
            rows = sampler.draw(sampler.affordable(count) if or_fewer else count)
            worth = len(rows) / sampler.correlation_time
            self._latest.clear()
            self._latest[asked] = Draws(rows, worth, sampler.mixed, (sampler.note,))
        return self._latest[asked]

    def exact_sums(self, given: Observations, *, drawing: bool) -> Gaps | None:
        return self._listed(given, limits.COMPLETIONS * min(1, _VARIABLES / self.model.n) ** 2)

    @functools.cached_property
    def _latest(self) -> dict[tuple[bytes, int, bool], Draws]:
        return {}

    @functools.cached_property
    def _sampler(self) -> Sampler:
        """Chains that have found how to mix, which is dear. All draws branch off from them."""
        return Sampler(seed_key(0), self.model, data=self.data)

    @property
    def _guide(self) -> Guide | None:
        """What lets the chains mix, if they need a guide and have found one."""
        return self._sampler.guide if can_guide(self.model.terms) else None
