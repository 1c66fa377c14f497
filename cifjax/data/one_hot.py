"""Finding the columns that exclude each other."""

import math

import numpy as np

from cifjax.lattice.space import Sets
from cifjax.objectives import Observations

# The chance of finding a set among independent columns is below about this.
_FALSE_ALARMS = 0.01
# Nor should one be found among columns that only avoid each other, as words of different topics do,
# and so meet this share as often as independent ones.
_AVOIDANCE = 0.5
# Two columns are the answers to one question only if they cover this share of the rows. Otherwise
# their exclusion may be a finding, as for pregnant and male.
_COVER_OF_TWO = 0.95


def one_hot_sets(data: Observations) -> Sets:
    """Return sets of columns that are never on together, though chance would often have them so.

    Where such sets overlap, the one that has a column on in the most rows is taken.
    """
    table = _Table(data)
    free = table.candidates()
    found: list[tuple[int, ...]] = []
    while grown := table.grown_sets(free):
        # Answers to one question usually stand side by side, which settles a tie.
        for columns in sorted(
            grown, key=lambda columns: (-table.cover(columns), columns[-1] - columns[0], columns)
        ):
            if free[list(columns)].all():
                found.append(columns)
                free[list(columns)] = False
    return tuple(sorted(found))


def exclusive_pairs(data: Observations) -> np.ndarray:
    """Return the matrix of the pairs that are clearly never on together."""
    return _Table(data).exclusive()


def is_full(data: Observations, members: tuple[int, ...]) -> bool:
    """Return whether every row that observes all of a set has one of it on."""
    judged = np.asarray(data.frequencies) > 0
    if data.observed is not None:
        judged &= np.asarray(data.observed)[:, members].all(axis=1)
    cells = np.asarray(data.rows)[:, members][judged]
    return bool(judged.any() and cells.any(axis=1).all())


def _never_together(on: np.ndarray) -> np.ndarray:
    # After a product, NumPy's threads would spin for a while, and halve the speed of the next fit.
    bits = np.packbits(np.ascontiguousarray(np.pad(on, ((0, -len(on) % 64), (0, 0))).T), axis=1)
    words = bits.view(np.uint64)
    return np.array([~(column & words).any(axis=1) for column in words])


class _Table:
    """Which pairs are never on together, and how surprising that is."""

    def __init__(self, data: Observations) -> None:
        weights = np.asarray(data.frequencies)
        on = np.asarray(data.rows) != 0
        n = on.shape[1]
        self.size = float(weights.sum())
        self.means = np.asarray(data.means())
        # In how many rows the first of a pair is on while the second is observed.
        exposed = np.broadcast_to(self.means[:, None] * self.size, (n, n))
        both = self.size
        if data.observed is not None:
            observed = np.asarray(data.observed, np.float32)
            exposed = (on.T * weights.astype(np.float32)) @ observed
            both = np.maximum((observed.T * weights.astype(np.float32)) @ observed, 1)
        self.apart = _never_together(on[weights > 0]) & (exposed > 0) & (exposed.T > 0)
        self._exposed = exposed * self.apart
        self._expected = self._exposed * exposed.T / both
        # Any pair might have been a set, but only one of n columns can join one that stands.
        self._to_found = math.log(n**2 / _FALSE_ALARMS) / _AVOIDANCE
        self._to_join = math.log(n / _FALSE_ALARMS)

    def cover(self, members: tuple[int, ...]) -> int:
        """Return in about how many rows one of these is on."""
        return round(self.size * self.means[list(members)].sum())

    def candidates(self) -> np.ndarray:
        """Return which columns could be in a set, if all that they exclude were in it."""
        every = np.arange(len(self.means))
        return self._evidence(every, every) >= self._to_join

    def grown_sets(self, free: np.ndarray) -> set[tuple[int, ...]]:
        """Return the sets that grow from each `free` column, by the nearest or the commonest."""
        places = np.arange(len(free))
        grown: set[tuple[int, ...]] = set()
        for seed in places[free]:
            # A set that holds all that the seed excludes is the only one that it can grow into.
            if tuple(places[free & self.apart[seed] | (places == seed)]) not in grown:
                grown.add(self._grown(seed, free, abs(places - seed)))
                grown.add(self._grown(seed, free, -self.means))
        pruned = {self._pruned(np.array(members)) for members in grown}
        return {
            columns
            for columns in pruned
            if len(columns) > 2 or self.cover(columns) > _COVER_OF_TWO * self.size
        }

    def exclusive(self) -> np.ndarray:
        """Return which pairs are never on together, though chance would often have them so."""
        return self._expected >= self._to_join + math.log(len(self.means))

    def _grown(self, seed: int, free: np.ndarray, distances: np.ndarray) -> tuple[int, ...]:
        members = [seed]
        open_ = np.flatnonzero(free & self.apart[seed])
        while len(open_):
            members.append(open_[distances[open_].argmin()])
            open_ = open_[self.apart[members[-1], open_]]
        return tuple(sorted(members))

    def _pruned(self, members: np.ndarray) -> tuple[int, ...]:
        core = members
        while (weak := self._evidence(core, core) < self._to_found).any():
            core = core[~weak]
        return tuple(members[self._evidence(members, core) >= self._to_join].tolist())

    def _evidence(self, columns: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Return minus the log of the chance that each column would miss all the others."""
        among = np.ix_(columns, others)
        tries = self._exposed[among].max(axis=1, initial=0)
        taken = self._expected[among].sum(axis=1) / np.where(tries > 0, tries, 1)
        return -tries * np.log1p(-np.minimum(taken, self.size / (self.size + 1)))
