"""Which states are possible: one-hot sets, and a potential on the number of ones."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Bool, Float, Int

from cifjax._kernel import AnyArray, namespace
from cifjax.lattice.terms import Terms

# Sets of columns of which at most one is on, as with answers to one question. No column is in two.
Sets: TypeAlias = tuple[tuple[int, ...], ...]

# Each one that a state lacks costs so many nats. That leaves it no chance, and chains a way out.
_WALL = 1e4


class OneHot(NamedTuple):
    """Such sets as arrays. Set k is `members[starts[k]:starts[k + 1]]`."""

    members: Int[AnyArray, " members"]
    starts: Int[AnyArray, " sets_and_1"]
    belongs: Bool[AnyArray, "n sets"]

    @classmethod
    def of(cls, n: int, sets: Sequence[Sequence[int]]) -> "OneHot | None":
        """Return the arrays, or `None` if there are no sets."""
        if not sets:
            return None
        starts = np.cumsum([0, *map(len, sets)], dtype=np.int32)
        belongs = _labels(n, sets)[:, None] == np.arange(len(sets))
        return cls(np.concatenate(sets, dtype=np.int32), starts, belongs)


class Space(NamedTuple):
    """The sets within which chains move, and the `potential` f(Σx) that adds to a log-weight."""

    one_hot: OneHot | None = None
    potential: Float[AnyArray, " sums"] | None = None

    def log_weights(self, x: Float[AnyArray, "rows n"]) -> Float[AnyArray, " rows"] | float:
        """Return each row's f(Σx)."""
        if self.potential is None:
            return 0.0
        return namespace(self, x).asarray(self.potential)[x.sum(axis=-1).astype(int)]

    def log_odds(self, others: AnyArray) -> AnyArray | float:
        """Return what f adds to a variable's log-odds, where so many `others` are on."""
        if self.potential is None:
            return 0.0
        return namespace(self, others).diff(self.potential)[others.astype(int)]


EVERY_STATE = Space()


def at_least(n: int, least_sum: int) -> Float[np.ndarray, " sums"] | None:
    """Return the potential that rules out the states with fewer ones, if there are any."""
    return _WALL * np.minimum(np.arange(n + 1) - least_sum, 0) if least_sum else None


def within_sets(terms: Terms, sets: Sets) -> Bool[np.ndarray, " d"]:
    """Return which terms hold two variables of one set, and so are never on."""
    labels = _labels(terms.n, sets)[terms.columns]
    within = np.zeros(len(terms), bool)
    for place in range(1, terms.order):
        repeated = (labels[:, :place] == labels[:, place, None]).any(axis=1)
        within |= repeated & (labels[:, place] >= 0) & (place < terms.sizes)
    return within


def _labels(n: int, sets: Sequence[Sequence[int]]) -> np.ndarray:
    labels = np.full(n, -1)
    for label, members in enumerate(sets):
        labels[list(members)] = label
    return labels
