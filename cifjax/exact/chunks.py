"""The route for a user's own statistics: their state-feature matrix, whole or chunk by chunk."""

from collections.abc import Callable
from typing import cast

import jax
from jaxtyping import Array, Float

from cifjax import limits
from cifjax._kernel import matmul
from cifjax.exact.enumeration import Enumeration
from cifjax.exact.tables import normalize
from cifjax.lattice import Terms, all_states, states_from_indices
from cifjax.lattice.own_terms import OwnTerms
from cifjax.lattice.states import in_chunks

# A matrix of so many entries is kept, and is a constant of each program.
_KEPT_ENTRIES = 2**20


class Chunks(Enumeration):
    """It holds a number for each state, and each pass works out one chunk's features at a time."""

    most_width = limits.LISTED_VARIABLES
    has_rules = False

    @classmethod
    def suits(cls, terms: Terms) -> bool:
        return True

    def numbers_held(self) -> int:
        return (4 << self.terms.n) + 3 * min(_KEPT_ENTRIES, len(self.terms) << self.terms.n)

    def energies(self, theta: Array) -> Array:
        return self._each(lambda _, features, base: matmul(features, theta) + base, theta).ravel()

    def psi_eta(self, theta: Array) -> tuple[Array, Array]:
        return jax.value_and_grad(self.psi)(theta)

    def psi_eta_fisher(self, theta: Array) -> tuple[Array, Array, Array]:
        psi, eta = self.psi_eta(theta)
        probs = normalize(self.energies(theta))[1]

        def second(places: Array, features: Array, _: Array) -> Array:
            centred = features - eta[None, :]
            return matmul(centred.T * probs[places][None, :], centred)

        return psi, eta, self._each(second, theta, total=True)

    def mode(self, theta: Array) -> Array:
        return states_from_indices(self.energies(theta).argmax(), self.terms.n)

    def _each(self, function: Callable[..., Array], theta: Array, *, total: bool = False) -> Array:
        """Return a function of each chunk's places, features and base; or its `total`."""
        terms = cast(OwnTerms, self.terms)
        if len(terms) << terms.n <= _KEPT_ENTRIES:
            return function(slice(None), *terms.tables(all_states(terms.n), theta.dtype))

        def of_chunk(places: Array, x: Float[Array, "size n"]) -> Array:
            return function(places, terms.features(x), terms.log_base(x))

        return in_chunks(of_chunk, terms, theta.dtype, total=total)
