"""The likelihood of a sample. An incomplete row counts through the sum over its completions."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cifjax._kernel import is_concrete, matmul
from cifjax.exact import fisher_matrix, log_partition, moments
from cifjax.exact.blocks import BLOCKS_FROM
from cifjax.exact.partition import RouteName
from cifjax.exact.sketch import fisher_sketch, is_dear, sketch_pays
from cifjax.lattice import Terms, features
from cifjax.objectives.curvature import made_positive
from cifjax.objectives.gaps import Gaps
from cifjax.objectives.objective import Objective, squared_shares, weighted_gram
from cifjax.objectives.observations import Observations


class Likelihood(Objective):
    """The mean −log p of a sample's observed cells.

    `eta` is the known part of the sample's moments, and `shares` are the incomplete
    patterns'. It holds no complete row, so samples of all sizes share a compiled program.
    """

    eta: Float[Array, " d"]
    completions: Gaps | None = None
    shares: Float[Array, " incomplete"] | None = None
    route: RouteName = eqx.field(static=True, default="auto")

    @classmethod
    def of(cls, terms: Terms, data: Observations) -> "Likelihood":
        """Return the likelihood of `data`, which must hold the completions of any gaps."""
        eta = data.moments(terms)
        # In a batch, a gather gives small Fisher matrices four times as fast as the dense product.
        route = "auto" if is_concrete(eta) or terms.n >= BLOCKS_FROM else "transform"
        if data.observed is None:
            return cls(terms, eta, route=route)
        if data.completions is None:
            raise ValueError("the likelihood of incomplete rows needs their completions.")
        shares = data.completions.by_pattern(data.shares)
        eta += data.completions.known_moments(terms, data.shares)
        return cls(terms, eta, data.completions, shares, route)

    def __call__(self, theta: Array) -> Array:
        loss = log_partition(self.terms, theta, route=self.route) - matmul(theta, self.eta)
        if self.completions is None or self.shares is None:
            return loss
        return loss - matmul(self.shares, self.completions.log_sums(self.terms, theta))

    @property
    def floor(self) -> float:
        return 0

    @property
    def convex(self) -> bool:
        return self.completions is None

    @property
    def dear(self) -> bool:
        return is_dear(self.terms, self.route)

    @property
    def sketches(self) -> bool:
        return sketch_pays(self.terms, self.route)

    def sketch(self, theta: Array) -> Array:
        return self._positive(fisher_sketch(self.terms, theta, self.route), theta)

    def information(self, theta: Array) -> Array:
        """Return the Hessian, which is the observed information of one row."""
        return fisher_matrix(self.terms, theta, route=self.route) - self._lost(theta)

    def curvature(self, theta: Array) -> Array:
        """Return `information`, with just enough of the lost part put back to leave it positive.

        Away from its minimum the loss need not be convex. With all of it, the step is EM's.
        """
        return self._positive(fisher_matrix(self.terms, theta, route=self.route), theta)

    def scores(self, theta: Array, rows: Array) -> Array:
        return moments(self.terms, theta, route=self.route)[None, :] - features(self.terms, rows)

    def row_scores(self, theta: Array, data: Observations) -> np.ndarray:
        scores = super().row_scores(theta, data)
        if self.completions is not None:
            eta = moments(self.terms, theta, route=self.route)
            means = self.completions.row_expected(self.terms, theta)
            scores[np.asarray(self.completions.places)] = eta[None, :] - means
        return scores

    def score_spread(self, theta: Array, data: Observations) -> Array:
        spread = super().score_spread(theta, data)
        if self.completions is None:
            return spread
        means, weights = self.completions.expected(self.terms, theta, squared_shares(data))
        eta = moments(self.terms, theta, route=self.route)
        return spread + weighted_gram(eta[None, :] - means, weights)

    def _positive(self, complete: Array, theta: Array) -> Array:
        if self.completions is None:
            return complete
        lost = self._lost(theta)
        return made_positive(complete - lost, lost)

    def _lost(self, theta: Array) -> Array:
        if self.completions is None or self.shares is None:
            return jnp.zeros((), theta.dtype)
        return self.completions.lost(self.terms, theta, self.shares)
