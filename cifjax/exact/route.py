"""What every exact route provides."""

import abc
import dataclasses
from typing import ClassVar

from jaxtyping import Array, Float, PRNGKeyArray

from cifjax.exact.tables import Used
from cifjax.lattice import Terms, state_energies, states_from_indices


@dataclasses.dataclass(frozen=True)
class Route(abc.ABC):
    """One way to sum over all states.

    Each returns all the lower derivatives too, because they come from the same pass.
    """

    terms: Terms

    # A table's entries are numbered in 32 bits.
    most_width: ClassVar[int] = 30
    # Whether `psi_eta` has a derivative of its own, which costs less than the Fisher matrix.
    differentiates_eta: ClassVar[bool] = False
    # Without rules of our own, autodiff also follows whatever a user's statistic reads.
    has_rules: ClassVar[bool] = True

    @classmethod
    @abc.abstractmethod
    def suits(cls, terms: Terms) -> bool:
        """Return whether to take this route, if none before it in `ROUTES` suits the terms."""

    @classmethod
    def suits_matrix(cls, terms: Terms) -> bool:
        """Return the same, where the whole Fisher matrix is wanted."""
        return cls.suits(terms)

    @classmethod
    def width(cls, terms: Terms) -> int:
        """Return the number of variables whose every state takes as long to sum over."""
        return terms.levels.bits

    @classmethod
    def matrix_width(cls, terms: Terms) -> int:
        """Return the same for the Fisher matrix."""
        return cls.width(terms)

    @classmethod
    def has_dear_fisher(cls, terms: Terms) -> bool:
        """Return whether the Fisher matrix costs several times as much as a step without it."""
        return False

    @classmethod
    def planned(cls, terms: Terms, itemsize: int) -> "Route":
        """Return the route for numbers of this many bytes, or raise `ValueError` if it has none."""
        return cls(terms)

    @abc.abstractmethod
    def numbers_held(self) -> int:
        """Return about how many floats are alive at once, the Fisher matrix aside."""

    @abc.abstractmethod
    def psi(self, theta: Float[Array, " d"]) -> Array:
        """Return ψ."""

    @abc.abstractmethod
    def psi_eta(self, theta: Float[Array, " d"]) -> tuple[Array, Array]:
        """Return ψ and η."""

    @abc.abstractmethod
    def psi_eta_fisher(self, theta: Float[Array, " d"]) -> tuple[Array, Array, Array]:
        """Return ψ, η and the Fisher matrix."""

    @abc.abstractmethod
    def sample(self, key: PRNGKeyArray, theta: Array, count: int, used: Used = None) -> Array:
        """Return `count` independent states, as integers."""

    def mode(self, theta: Float[Array, " d"]) -> Array:
        """Return a most probable state, as integers; by default from a table of all."""
        return states_from_indices(state_energies(self.terms, theta).argmax(), self.terms.levels)
