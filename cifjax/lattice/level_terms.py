"""The terms of variables with more than two levels."""

import functools
import itertools
import math
import operator

import numpy as np
from jaxtyping import Float, Int

from cifjax import limits
from cifjax._kernel import AnyArray, ArrayLike, TooLargeError, namespace
from cifjax.lattice.levels import Levels
from cifjax.lattice.terms import Terms, absent_subsets


class LevelTerms(Terms):
    """Some `whole` terms, each of which is listed once for each of its parameters.

    A variable has a main effect for each level but its first. An interaction has a coupling for
    each product of its variables' scores: one if they are ordinal, and otherwise a table.
    """

    def __init__(self, whole: Terms, levels: Levels) -> None:
        if whole.n != levels.n or whole.mains < whole.n or any(absent_subsets(whole)):
            raise ValueError("terms with levels need every main effect, and their own subsets.")
        own = [np.flatnonzero(levels.score_owners == i).tolist() for i in range(levels.n)]
        choices = [[own[i] for i in term] for term in whole if len(term) > 1]
        if sum(math.prod(map(len, scores)) for scores in choices) > limits.TERMS:
            raise TooLargeError(f"these terms are past the limit of {limits.TERMS:,} couplings.")
        self._whole = whole
        self._levels = levels
        self._products = [product for scores in choices for product in itertools.product(*scores)]
        owners = levels.score_owners.tolist()
        mains = [(variable,) for variable in levels.owners.tolist()]
        interactions = [tuple(owners[score] for score in product) for product in self._products]
        self._hold(whole.n, [*mains, *interactions])

    @property
    def whole(self) -> Terms:
        return self._whole

    @property
    def levels(self) -> Levels:
        return self._levels

    @functools.cached_property
    def settings(self) -> tuple[tuple[int, ...], ...]:
        levels = self.levels.score_levels.tolist()
        mains = ((rank,) for rank in self.levels.ranks.tolist())
        binary = np.take(self.levels.counts, self.levels.owners) == 2
        mains = [(0,) if alone else own for own, alone in zip(mains, binary, strict=True)]
        return (*mains, *(tuple(levels[score] for score in product) for product in self._products))

    @functools.cached_property
    def wholes(self) -> Int[np.ndarray, " d"]:
        return np.cumsum(
            [0, *itertools.starmap(operator.ne, itertools.pairwise(self))], dtype=np.int32
        )

    @functools.cached_property
    def tabled(self) -> Int[np.ndarray, " m"]:
        nominal = np.take(self.levels.nominal, self.columns).any(axis=1)
        return np.flatnonzero(nominal & (self.sizes > 1)).astype(np.int32)

    @functools.cached_property
    def scored(self) -> Terms:
        """The interactions as terms of the scores, after a main effect for each of those."""
        singles = ((score,) for score in range(self.levels.width))
        return Terms(self.levels.width, [*singles, *self._products])

    @functools.cached_property
    def places(self) -> Int[np.ndarray, " interactions"]:
        """Where each interaction's coupling is among those."""
        return np.array([self.scored.index(product) for product in self._products], np.int32)

    def scored_theta(self, theta: Float[AnyArray, " d"]) -> Float[AnyArray, " scored"]:
        """Return the θ of the `scored` terms, with 0 for their main effects."""
        couplings = theta[self.mains :][np.argsort(self.places)]
        return namespace(theta).pad(couplings, (self.levels.width, 0))

    def from_scored(self, mains: AnyArray, theta: AnyArray) -> Float[AnyArray, " d"]:
        """Return θ, from main effects and a θ of the `scored` terms, whose own add to those."""
        mains = mains + self.levels.on_indicators(theta[: self.levels.width])
        return namespace(mains).concatenate([mains, theta[self.places]]).astype(theta.dtype)

    def where(self, mask: ArrayLike) -> Terms:
        """Return the whole terms of which any parameter is true in the `mask`."""
        return with_levels(self.whole.where(np.bincount(self.wholes, mask) > 0), self.levels)

    @property
    def width(self) -> int:
        return self.whole.width

    @property
    def bitmasks(self) -> np.ndarray:  # pyright: ignore[reportIncompatibleVariableOverride]
        raise ValueError(ONLY_BINARY)

    def __repr__(self) -> str:
        return f"LevelTerms({self.whole}, {self.levels})"


ONLY_BINARY = "this is only for binary variables, and these have more than two levels."


@functools.lru_cache(maxsize=64)
def with_levels(whole: Terms, levels: Levels) -> Terms:
    """Return the terms of variables with these levels, which may all be binary."""
    return whole if levels.is_binary else LevelTerms(whole, levels)


def require_binary(terms: object) -> None:
    """Raise `ValueError` if these terms have more than two levels."""
    if isinstance(terms, LevelTerms):
        raise ValueError(ONLY_BINARY)
