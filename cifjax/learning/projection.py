"""Learning hidden units by alternating the e- and m-projections."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, PyTree

from cifjax import exact
from cifjax._kernel import matmul, whole_number
from cifjax.exact.partition import require_matrix_memory
from cifjax.lattice.layers import Structure
from cifjax.learning.rules import Chart, MaximumLikelihood, Rule
from cifjax.objectives import Observations


class IterativeProjection(Rule):
    """Complete the data by q(x, h) = data(x)·p(h | x), and move to the model with q's moments.

    That is EM. Each step of `train` is one such round, by at most `steps` Newton steps, and the KL
    from the data never rises. With a `sampler`, such as `PersistentContrastiveDivergence()`, a
    round is instead `steps` of `train`'s own steps with q held, and there is no such promise.
    """

    sampler: Rule | None
    steps: int = eqx.field(static=True)

    def __init__(self, sampler: Rule | None = None, *, steps: int = 50) -> None:
        if not isinstance(sampler, Rule | None):
            raise ValueError(f"sampler must be a Rule or None, but is {sampler!r}.")
        self.sampler = sampler
        self.steps = whole_number("steps", steps, least=1)

    @property
    def _holds(self) -> int:
        return 1 if self.sampler is None else self.steps

    def _whole_step(
        self, terms: Structure, theta: Array, eta: Array, mask: Array, chart: Chart | None
    ) -> Array | None:
        if self.sampler is not None:
            return None
        require_matrix_memory(terms, theta.dtype.itemsize)

        def cross_entropy(moved: Array) -> Array:
            free = jnp.where(mask, moved, 0)
            held = jnp.square(moved - free).sum()
            natural = free if chart is None else chart(free)
            return exact.log_partition(terms, natural) - matmul(natural, eta) + held

        found = exact.minimize(cross_entropy, theta, max_steps=self.steps, convex=chart is None)
        return found.theta - theta

    def init(self, key: PRNGKeyArray, terms: Structure, data: Observations) -> PyTree:
        return self._inner.init(key, terms, data)

    def draw(
        self, key: PRNGKeyArray, terms: Structure, theta: Array, batch: Observations, state: PyTree
    ) -> tuple[Observations, PyTree]:
        return self._inner.draw(key, terms, theta, batch, state)

    def model_moments(
        self, key: PRNGKeyArray, terms: Structure, theta: Array, batch: Observations, state: PyTree
    ) -> tuple[Array, PyTree]:
        return self._inner.model_moments(key, terms, theta, batch, state)

    @property
    def _inner(self) -> Rule:
        return MaximumLikelihood() if self.sampler is None else self.sampler
