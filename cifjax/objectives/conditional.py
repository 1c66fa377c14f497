"""The likelihood given each row's covariates, and given that its sum is large enough."""

from typing import NamedTuple, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from cifjax._kernel import AnyArray, matmul, to_jax
from cifjax.exact.tilts import Tilts
from cifjax.lattice import Terms
from cifjax.objectives.curvature import made_positive
from cifjax.objectives.design import Design
from cifjax.objectives.likelihood import Likelihood
from cifjax.objectives.objective import Objective, squared_shares, weighted_gram
from cifjax.objectives.observations import Observations

# From so many multiply-adds a value, it pays to spare Hessians.
_DEAR_WORK = 2**27
# Sums with no weight pad their number to one of a few, so that samples share a compiled program.
_LEAST_SUMS = 4
_SIZES_A_DOUBLING = 8


class Strata(NamedTuple):
    """The distinct sums that a sample needs: one for each `covariates`, then each incomplete row's.

    A sum has some variables `held` off or on. Each row has its `own`, and each incomplete row its
    `completing` one.
    """

    covariates: Float[np.ndarray, "sums k"]
    held: Bool[np.ndarray, "sums 2 n"]
    own: np.ndarray
    completing: np.ndarray

    @classmethod
    def of(cls, data: Observations) -> "Strata":
        """Return those of data that have a design."""
        covariates, own = np.unique(
            cast(Design, data.design).covariates, axis=0, return_inverse=True
        )
        incomplete = np.asarray(data.incomplete)
        n = data.rows.shape[1]
        on = np.asarray(data.rows)[incomplete] == 1
        off = ~on if data.observed is None else np.asarray(data.observed)[incomplete] & ~on
        keys = np.column_stack([own[incomplete], off, on])
        keys, completing = np.unique(keys, axis=0, return_inverse=True)
        held = np.vstack([np.zeros((len(covariates), 2 * n), bool), keys[:, 1:] == 1])
        every = np.vstack([covariates, covariates[keys[:, 0]]])
        return cls(padded(every), padded(held).reshape(-1, 2, n), own, completing + len(covariates))


class Conditional(Objective):
    """The mean −log p of a sample's observed cells, given its covariates and its `least_sum`.

    The parameters are θ, and then each variable's effects of the covariates. The value is
    Σ weight · log-sum − parameters · `known`. An incomplete row's sum has a negative weight.
    """

    known: Float[Array, " d"]
    covariates: Float[Array, "sums k"]
    held: Bool[Array, "sums 2 n"]
    weights: Float[Array, " sums"]
    least_sum: int = eqx.field(static=True)
    complete: bool = eqx.field(static=True)

    @classmethod
    def of(cls, terms: Terms, data: Observations) -> "Conditional":
        """Return the likelihood of data that have a design."""
        design = cast(Design, data.design)
        strata = Strata.of(data)
        shares = np.asarray(data.shares)
        incomplete = np.asarray(data.incomplete)
        weights = np.bincount(strata.own, shares, len(strata.held))
        weights -= np.bincount(strata.completing, shares[incomplete], len(weights))
        effects = (np.asarray(data.rows).T * (shares * ~incomplete)) @ design.covariates
        known = np.append(data.moments(terms), effects)
        return cls(
            terms,
            known=to_jax(known),
            covariates=to_jax(strata.covariates),
            held=to_jax(strata.held),
            weights=to_jax(weights),
            least_sum=design.least_sum,
            complete=not incomplete.any(),
        )

    def __call__(self, theta: Array) -> Array:
        return matmul(self.weights, self._tilts(theta).log_sums) - matmul(theta, self.known)

    @property
    def floor(self) -> float:
        return 0

    @property
    def convex(self) -> bool:
        return self.complete

    @property
    def dear(self) -> bool:
        return len(self.weights) << self.terms.n >= _DEAR_WORK

    def information(self, theta: Array) -> Array:
        return self._covariances(theta, self.weights[None, :])[0]

    def curvature(self, theta: Array) -> Array:
        if self.complete:
            return self.information(theta)
        both = jnp.stack([self.weights, jnp.maximum(-self.weights, 0)])
        information, lost = self._covariances(theta, both)
        return made_positive(information, lost)

    def row_scores(self, theta: Array, data: Observations) -> np.ndarray:
        strata = Strata.of(data)
        means = np.asarray(_means(self, theta))
        seen = np.asarray(data.rows, float)[:, self.terms.columns].prod(axis=2)
        seen[np.asarray(data.incomplete)] = means[strata.completing]
        scores = means[strata.own] - seen
        covariates = cast(Design, data.design).covariates
        effects = scores[:, : self.terms.n, None] * covariates[:, None, :]
        return np.hstack([scores, effects.reshape(len(scores), -1)])

    def score_spread(self, theta: Array, data: Observations) -> Array:
        return weighted_gram(to_jax(self.row_scores(theta, data)), squared_shares(data))

    def _tilts(self, theta: Array) -> Tilts:
        size = len(self.terms)
        fields = matmul(self.covariates, theta[size:].reshape(self.terms.n, -1).T)
        return Tilts.of(self.terms, theta[:size], fields, self.held, self.least_sum)

    def _covariances(self, theta: Array, weights: Float[Array, "m sums"]) -> Float[Array, "m d d"]:
        """Return the features' covariances, summed with each row of the `weights`."""
        n = self.terms.n
        size = len(self.terms)
        subsets = self.terms.bitmasks
        pairs = subsets[:n, None] | subsets[:n]
        wanted, places = np.unique(np.append(subsets, pairs), return_inverse=True)
        tilts = self._tilts(theta)
        moments = tilts.moments(wanted)
        eta = moments[:, places[:size]]
        means = eta[:, :n]
        products = (means[:, :, None] * means[:, None, :]).reshape(-1, n * n)
        among_variables = moments[:, places[size:]] - products
        masks = to_jax(subsets)

        def with_terms(own: Array, count: int) -> Array:
            second = tilts.mixed_moments(own)[masks[:, None] | masks[None, :count]]
            return second - matmul(eta.T * own[None, :], eta[:, :count])

        def with_covariate(own: Array) -> tuple[Array, Array]:
            return with_terms(own, n), matmul(self.covariates.T * own[None, :], among_variables)

        def summed(own: Array) -> Array:
            if size == len(theta):
                return with_terms(own, size)
            crossed, effects = jax.lax.map(with_covariate, self.covariates.T * own[None, :])
            crossed = crossed.transpose(1, 2, 0).reshape(size, -1)
            effects = effects.reshape(*effects.shape[:2], n, n).transpose(2, 0, 3, 1)
            effects = effects.reshape(len(theta) - size, -1)
            return jnp.block([[with_terms(own, size), crossed], [crossed.T, effects]])

        return jax.lax.map(summed, weights)


def padded(sums: np.ndarray) -> np.ndarray:
    """Return something of each sum, followed by zeros for those that only pad."""
    step = max(_LEAST_SUMS, 2 ** len(sums).bit_length() // _SIZES_A_DOUBLING // 2)
    return np.concatenate([sums, np.zeros((-len(sums) % step, *sums.shape[1:]), sums.dtype)])


def likelihood_of(terms: Terms, data: Observations) -> Likelihood | Conditional:
    """Return the exact likelihood that the data's design calls for."""
    return (Conditional if data.conditional else Likelihood).of(terms, data)


@jax.jit
def _means(objective: Conditional, theta: AnyArray) -> Float[Array, "sums terms"]:
    return objective._tilts(to_jax(theta)).moments(objective.terms.bitmasks)
