"""The likelihood to second order about one point, as Markov chains measure it.

Its slope is the model's moments less the data's, and its Hessian their covariance less that of the
missing cells (Louis 1982). Chains run in pairs under the same covariates and observed cells, so
half the square of a pair's difference is that covariance, whatever the design.
"""

from collections.abc import Iterator

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from cifjax._kernel import AnyArray, matmul
from cifjax.lattice.predictor import UNMODERATED, Moderation, Predictor
from cifjax.lattice.states import products
from cifjax.objectives.objective import Objective
from cifjax.objectives.observations import Observations, blocks_of


class Expansion(Objective):
    """A quadratic with this `slope` and `hessian` at the `anchor`.

    `means` are the mean features of the chains of each kind, and then zeros. Each row has the
    `kinds` of its possible states and of its gaps.
    """

    anchor: Float[AnyArray, " parameters"]
    slope: Float[AnyArray, " parameters"]
    hessian: Float[AnyArray, "parameters parameters"]
    means: Float[AnyArray, "kinds d"]
    kinds: Int[AnyArray, "2 rows"]
    k: int = eqx.field(static=True)
    moderation: Moderation = eqx.field(static=True, default=UNMODERATED)

    @property
    def predictor(self) -> Predictor:
        return Predictor(self.terms, self.k, 0, self.moderation)

    @property
    def convex(self) -> bool:
        return True

    def __call__(self, theta: Array) -> Array:
        step = theta - self.anchor
        return matmul(step, self.slope + matmul(self.hessian, step) / 2)

    def information(self, theta: Array) -> Array:
        return jnp.asarray(self.hessian)

    def scores(self, theta: Array, data: Observations) -> Iterator[AnyArray]:
        means = np.asarray(self.means)
        for part in blocks_of(data, len(theta)):
            possible, agreeing = means[np.asarray(self.kinds)[:, part]]
            seen = products(self.terms, data.rows[part]) * ~data.incomplete[part, None]
            yield self.predictor.gradients(possible - agreeing - seen, data.covariates[part])
