"""The engine for any model: annealing for its sums, and Markov chains for its draws."""

from jaxtyping import PRNGKeyArray

from cifjax.data import Dataset
from cifjax.inference import annealing
from cifjax.inference.engine import Draws, Engine
from cifjax.inference.markov import Sampler
from cifjax.inference.quantity import Quantity

# A completion's energy takes n² multiply-adds, and so many of so many variables take seconds.
_COMPLETIONS = 2**24
_VARIABLES = 20


class Approximate(Engine):
    """Estimates, in time and memory that have nothing of size 2^n."""

    name = "approximate"

    def psi(self, seed: int = 0, data: Dataset | None = None) -> Quantity:
        return annealing.estimate_psi(self.model, seed, data)

    def sample(self, key: PRNGKeyArray, count: int, *, or_fewer: bool = False) -> Draws:
        sampler = Sampler(key, self.model)
        rows = sampler.draw(sampler.affordable(count) if or_fewer else count)
        return Draws(rows, len(rows) / sampler.correlation_time, sampler.mixed, (sampler.note,))

    @classmethod
    def most_completions(cls, n: int) -> float:
        return _COMPLETIONS * min(1, _VARIABLES / n) ** 2
