"""The likelihood in a family's own parameters, which is that of its terms pulled back."""

import functools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from cifjax._kernel import AnyArray, matmul
from cifjax.lattice import Terms
from cifjax.lattice.own_terms import OwnTerms
from cifjax.models.family import Family
from cifjax.objectives.likelihood import Likelihood
from cifjax.objectives.objective import Objective
from cifjax.objectives.observations import Observations
from cifjax.objectives.sums import Partition

# With so many terms for each parameter, products with the Hessian in θ cost less than all of it.
_TERMS_A_PARAMETER = 50


class Pulled(Objective):
    """A function of the `model`'s vector, followed by the effects of any covariates.

    Those add to the main effects where the covariates are at their `origin`, since a family need
    not have main effects that could take up a shift.
    """

    inner: Likelihood
    model: Family
    origin: Float[AnyArray, " k"]
    places: Int[np.ndarray, " d"]

    @classmethod
    def of(cls, model: Family, data: Observations) -> "Pulled":
        """Return that of these rows, which hold the completions of any gaps for `terms_to_fit`."""
        origin = np.zeros(0) if data.design is None else data.design.origin
        terms, places = terms_to_fit(model.structure, len(origin) > 0)
        return cls(terms, Likelihood.of(terms, data), model, origin, places)

    @property
    def start(self) -> Array:
        """The model's own vector, and no effects."""
        return jnp.pad(self.model.vector, (0, self.terms.levels.width * len(self.origin)))

    @property
    def bends_down(self) -> bool:
        return True

    def natural(self, parameters: Array) -> Array:
        """Return the parameters of the inner likelihood."""
        vector, effects = jnp.split(parameters, [len(self.model.vector)])
        own = self.model.with_vector(vector).theta
        theta = jnp.zeros(len(self.terms), parameters.dtype).at[self.places].set(own)
        if not len(effects):
            return theta
        field = self.terms.levels.on_indicators(
            -matmul(effects.reshape(-1, len(self.origin)), self.origin)
        )
        return jnp.append(theta.at[: len(field)].add(field), effects)

    def __call__(self, theta: Array) -> Array:
        return self.inner(self.natural(theta))

    def fisher(self, theta: Array, at: Array | None = None) -> Float[Array, "k k"]:
        """Return JᵀHJ, for the inner likelihood's Hessian H here, or `at` its own parameters."""
        natural, tangent = jax.linearize(self.natural, theta)
        natural = natural if at is None else at
        plain = isinstance(self.inner.possible, Partition) and not self.inner.agreeing
        if plain and _TERMS_A_PARAMETER * len(theta) < len(natural) and self.terms.of_bits:
            return jax.hessian(lambda step: self.inner(natural + tangent(step)))(0 * theta)
        tangents = jax.jacfwd(tangent)(theta)
        return matmul(matmul(tangents.T, self.inner.information(natural)), tangents)

    def information(self, theta: Array) -> Array:
        slope = jax.grad(self.inner)(self.natural(theta))
        return self.fisher(theta) + jax.hessian(lambda at: matmul(slope, self.natural(at)))(theta)

    def scores(self, theta: Array, data: Observations) -> Iterator[AnyArray]:
        tangents = jax.jacfwd(self.natural)(theta)
        return (matmul(block, tangents) for block in self.inner.scores(self.natural(theta), data))


@functools.lru_cache(maxsize=16)
def terms_to_fit(terms: Terms, adjusted: bool) -> tuple[Terms, np.ndarray]:
    """Return the terms, with all main effects if those are `adjusted`; and their own places."""
    if isinstance(terms, OwnTerms):
        wider = terms.to_fit(mains=adjusted)
        return wider, np.arange(wider.mains, len(wider), dtype=np.int32)
    if not (adjusted and terms.of_bits):
        return terms, np.arange(len(terms), dtype=np.int32)
    wider = Terms(terms.n, {*terms, *Terms.up_to(terms.n, 1)})
    return wider, np.fromiter(map(wider.index, terms), np.int32)
