"""What the likelihood needs of a sample's incomplete rows."""

import abc

import equinox as eqx
from jaxtyping import Array, Float, Int

from cifjax._kernel import AnyArray
from cifjax.lattice import Terms


class Gaps(eqx.Module):
    """The rows at some `places` of a sample, as *patterns* whose sums are worked out once each.

    With a share for each row, Σ share · log Σ exp(θ·X) over their completions is
    θ·`known_moments` + `by_pattern` · `log_sums`.
    """

    places: eqx.AbstractVar[Int[Array, " rows"]]

    @property
    @abc.abstractmethod
    def size(self) -> int:
        """The number of completions that are listed."""

    @abc.abstractmethod
    def by_pattern(self, values: Float[AnyArray, " all_rows"]) -> Float[Array, " patterns"]:
        """Return each pattern's total of a number that every row has, complete or not."""

    def known_moments(self, terms: Terms, shares: Float[AnyArray, " all_rows"]) -> Array | float:
        """Return the part of the rows' moments that no pattern accounts for."""
        return 0.0

    @abc.abstractmethod
    def log_sums(self, terms: Terms, theta: Array) -> Float[Array, " patterns"]:
        """Return each pattern's log Σ exp(θ·X)."""

    @abc.abstractmethod
    def row_log_sums(self, terms: Terms, theta: Array) -> Float[Array, " rows"]:
        """Return the same for each row."""

    @abc.abstractmethod
    def lost(self, terms: Terms, theta: Array, shares: Array) -> Float[Array, "d d"]:
        """Return the missing cells' information, their conditional covariance (Louis 1982)."""

    @abc.abstractmethod
    def expected(self, terms: Terms, theta: Array, weights: AnyArray) -> tuple[Array, Array]:
        """Return each row's mean features given its cells, and its weight; equal rows as one."""

    @abc.abstractmethod
    def row_expected(self, terms: Terms, theta: Array) -> Float[Array, "rows d"]:
        """Return those mean features for each row apart."""
