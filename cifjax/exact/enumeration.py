"""The two routes that hold a probability for every state: dense, and by transform."""

import abc

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from cifjax._kernel import matmul, to_jax
from cifjax.exact.route import Route
from cifjax.exact.tables import Used, draw_indices, normalize
from cifjax.lattice import Terms, feature_matrix, state_energies, states_from_indices, superset_sums

# A state-feature matrix of this many entries stays in a CPU's cache.
_DENSE_ENTRIES = 2**16


class Enumeration(Route):
    """A route that works out every state's energy."""

    @abc.abstractmethod
    def energies(self, theta: Float[Array, " d"]) -> Float[Array, " states"]:
        """Return Fθ, for the state-feature matrix F."""

    def psi(self, theta: Array) -> Array:
        return normalize(self.energies(theta))[0]

    def sample(self, key: PRNGKeyArray, theta: Array, count: int, used: Used = None) -> Array:
        _, probs = normalize(self.energies(theta))
        return states_from_indices(draw_indices(key, probs, count, used), self.terms.levels)


class Dense(Enumeration):
    """The definition: products with the precomputed state-feature matrix, O(2^n·d) each."""

    @classmethod
    def suits(cls, terms: Terms) -> bool:
        return len(terms) * terms.levels.states <= _DENSE_ENTRIES

    def numbers_held(self) -> int:
        return 3 * len(self.terms) * self.terms.levels.states

    def energies(self, theta: Array) -> Array:
        return matmul(self._matrix(theta), theta)

    def psi_eta(self, theta: Array) -> tuple[Array, Array]:
        psi, probs = normalize(self.energies(theta))
        return psi, matmul(probs, self._matrix(theta))

    def psi_eta_fisher(self, theta: Array) -> tuple[Array, Array, Array]:
        psi, probs = normalize(self.energies(theta))
        matrix = self._matrix(theta)
        eta = matmul(probs, matrix)
        centred = matrix - eta[None, :]
        return psi, eta, matmul(centred.T * probs[None, :], centred)

    def _matrix(self, theta: Array) -> Array:
        return jnp.asarray(feature_matrix(self.terms), theta.dtype)


class Transform(Enumeration):
    """Subset sums for the energies and superset sums for all moments: O(n·2^n), any terms."""

    @classmethod
    def suits(cls, terms: Terms) -> bool:
        return True

    def numbers_held(self) -> int:
        return 4 << self.terms.n

    def energies(self, theta: Array) -> Array:
        return state_energies(self.terms, theta)

    def psi_eta(self, theta: Array) -> tuple[Array, Array]:
        psi, probs = normalize(self.energies(theta))
        return psi, superset_sums(probs)[to_jax(self.terms.bitmasks)]

    def psi_eta_fisher(self, theta: Array) -> tuple[Array, Array, Array]:
        psi, probs = normalize(self.energies(theta))
        every_eta = superset_sums(probs)
        subsets = to_jax(self.terms.bitmasks)
        eta = every_eta[subsets]
        # Zhao et al. 2014, Proposition 1.
        return psi, eta, every_eta[subsets[:, None] | subsets[None, :]] - jnp.outer(eta, eta)
