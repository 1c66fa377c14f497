"""Sets of variables of which at most one is on, such as the answers to one question."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Bool, Int

from cifjax._kernel import AnyArray
from cifjax.lattice.terms import Terms

# Each set's columns. No column is in two.
Sets: TypeAlias = tuple[tuple[int, ...], ...]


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
