"""The change from the coefficients φ of centred features Π(x_i − μ_i) to θ.

Moving a centred interaction leaves the margins nearly alone, so priors and steps are set in φ.
"""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from cifjax._kernel import AnyArray, matmul, namespace, to_jax
from cifjax._linalg import inverse
from cifjax.lattice.level_terms import LevelTerms
from cifjax.lattice.states import all_states
from cifjax.lattice.terms import Terms, subset_positions

# A rarer level's contrast is not stretched further, or its few rows could build a mode of their
# own.
_LEAST_VARIANCE = 0.04


class Centring(eqx.Module):
    """The identity, plus a factor Π(−μ_i) from each term to each of its smaller subsets.

    The product is over the variables that the subset lacks. Centring on −μ is the inverse.
    """

    subsets: Int[AnyArray, " entries"]
    supersets: Int[AnyArray, " entries"]
    factors: Float[AnyArray, " entries"]

    @classmethod
    def on(cls, terms: Terms, means: Float[AnyArray, " n"]) -> "Centring":
        """Return the centring on these means, for terms that hold their own subsets."""
        library = namespace(means)
        subsets = [np.zeros(0, np.int32)]
        supersets = [np.zeros(0, np.int32)]
        factors = [means[:0]]
        for size in range(2, terms.order + 1):
            positions = subset_positions(terms, size)
            lacked = all_states(size)[None, 1:-1] == 0
            negated = -means[terms.columns[positions[:, -1], :size]]
            subsets.append(positions[:, 1:-1].ravel())
            supersets.append(positions[:, -1].repeat(2**size - 2))
            factors.append(library.where(lacked, negated[:, None, :], 1).prod(axis=2).ravel())
        return cls(np.concatenate(subsets), np.concatenate(supersets), library.concatenate(factors))

    def to_theta(self, phi: Float[AnyArray, " d"]) -> Float[AnyArray, " d"]:
        """Return θ, or a step in θ."""
        return self._moved(phi, self.supersets, self.subsets)

    def slope(self, gradient: Float[AnyArray, " d"]) -> Float[AnyArray, " d"]:
        """Return a gradient in θ as one in φ."""
        return self._moved(gradient, self.subsets, self.supersets)

    def matrix(self, size: int) -> Float[Array, "d d"]:
        """Return the matrix of `to_theta`, for so many terms."""
        identity = jnp.eye(size, dtype=self.factors.dtype)
        return identity.at[self.subsets, self.supersets].set(self.factors)

    def _moved(self, values: AnyArray, sources: AnyArray, targets: AnyArray) -> AnyArray:
        added = (self.factors * values[sources]).astype(values.dtype)
        if namespace(added) is np:
            return values + np.bincount(targets, added, len(values))
        return to_jax(values).at[targets].add(added)


def level_chart(terms: LevelTerms, chances: Float[Array, "n most"]) -> Float[Array, "d d"]:
    """Return the matrix from φ to θ, for scores that are centred and spread like a fair coin.

    A rank is divided by twice its standard deviation under even chances. A nominal variable gets
    Helmert's contrasts, which are uncorrelated under its own `chances`, so that a prior on a table
    of couplings has no reference level.
    """
    levels = terms.levels
    owners, own = levels.score_owners, levels.score_levels
    means = levels.on_scores(chances[levels.owners, levels.ranks])
    # Each level's share of the levels up to it.
    newest = (chances / chances.cumsum(axis=1))[owners, own]
    variances = jnp.where(
        own > 0, chances[owners, own] * (1 - newest), (np.take(levels.counts, owners) ** 2 - 1) / 12
    )
    variances = jnp.maximum(variances, _LEAST_VARIANCE)
    later = (owners[:, None] == owners) & (own[:, None] > own)
    contrasts = (np.eye(len(own)) + later * newest[None, :]) / (2 * jnp.sqrt(variances))[None, :]
    scored = terms.scored
    wholes = terms.wholes[terms.mains :]
    scaling = jnp.asarray(wholes[:, None] == wholes, chances.dtype)
    for place, scores in enumerate(scored.columns[terms.places].T):
        real = (scored.sizes[terms.places] > place)[:, None]
        scaling *= jnp.where(real, contrasts[scores][:, scores], 1)
    centring = matmul(Centring.on(scored, means).matrix(len(scored))[:, terms.places], scaling)
    on_mains = levels.on_indicators(centring[: levels.width].T).T
    couplings = jnp.vstack([on_mains, centring[terms.places]])
    return jnp.hstack([jnp.eye(len(terms), terms.mains, dtype=chances.dtype), couplings])


class Independent(eqx.Module):
    """The Fisher matrix of independent variables, which is diagonal in centred features.

    It is the preconditioner of conjugate gradients on an exact sum, or on a user's loss.
    """

    centring: Centring
    variances: Float[Array, " d"]

    @classmethod
    def of(cls, terms: Terms, means: Float[Array, " n"]) -> "Independent":
        """Return that of these means, for terms that hold their own subsets."""
        distinct = np.arange(terms.order)[None, :] < terms.sizes[:, None]
        variances = jnp.where(distinct, (means * (1 - means))[terms.columns], 1).prod(axis=1)
        return cls(Centring.on(terms, means), variances)

    def matrix(self) -> Float[Array, "d d"]:
        """Return the matrix itself, in θ."""
        to_phi = inverse(self.centring.matrix(len(self.variances)))
        return matmul(to_phi.T * self.variances[None, :], to_phi)

    def to_theta(self, whitened: Array) -> Array:
        """Return a step in θ, from coordinates in which this matrix is the identity."""
        return to_jax(self.centring.to_theta(whitened / jnp.sqrt(self.variances)))

    def slope(self, gradient: Array) -> Array:
        """Return a gradient in θ, in those coordinates."""
        return to_jax(self.centring.slope(gradient)) / jnp.sqrt(self.variances)
