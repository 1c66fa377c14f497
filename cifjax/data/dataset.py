"""The data set type."""

import dataclasses
from typing import TypeAlias

import jax
import numpy as np

from cifjax.lattice import Terms, feature_sums

# The labels coded 0 and 1. A constant column may leave one of them unknown.
Levels: TypeAlias = tuple[str | None, str | None]

_feature_sums = jax.jit(feature_sums, static_argnums=0)


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """Named binary variables, as the distinct patterns observed and a count for each.

    Patterns are in state order, so a table of counts and its rows give the same data set.
    """

    variables: tuple[str, ...]
    levels: tuple[Levels, ...]
    patterns: np.ndarray
    counts: np.ndarray
    notes: tuple[str, ...] = ()

    @classmethod
    def from_rows(
        cls,
        variables: tuple[str, ...],
        levels: tuple[Levels, ...],
        rows: np.ndarray,
        counts: np.ndarray,
        notes: tuple[str, ...] = (),
    ) -> "Dataset":
        """Return the data set of 0/1 `rows`, merging equal ones and dropping those never seen."""
        rows, counts = rows[counts > 0], counts[counts > 0]
        packed = np.ascontiguousarray(np.packbits(rows, axis=1))
        keys = packed.view(f"S{packed.shape[1]}").ravel()
        _, first, pattern = np.unique(keys, return_index=True, return_inverse=True)
        totals = np.bincount(pattern, weights=counts).astype(np.int64)
        return cls(variables, levels, rows[first].astype(np.uint8), totals, notes)

    @property
    def n(self) -> int:
        """The number of variables."""
        return len(self.variables)

    @property
    def size(self) -> int:
        """The number of observations."""
        return int(self.counts.sum())

    def rows(self) -> np.ndarray:
        """Return one 0/1 row for each observation."""
        return np.repeat(self.patterns, self.counts, axis=0)

    def term_counts(self, terms: Terms) -> np.ndarray:
        """Return, for each term, the number of observations in which all its variables are 1."""
        # Chunks of one size bound the memory, and share one compiled program.
        chunk = int(np.clip(2**22 // len(terms), 256, 4096))
        padding = -len(self.counts) % chunk
        patterns = np.pad(self.patterns, ((0, padding), (0, 0))).reshape(-1, chunk, self.n)
        counts = np.pad(self.counts, (0, padding)).reshape(-1, chunk)
        total = np.zeros(len(terms))
        with jax.enable_x64(True):
            for rows, weights in zip(patterns, counts, strict=True):
                total += np.asarray(_feature_sums(terms, rows.astype(float), weights.astype(float)))
        return total

    def moments(self, terms: Terms) -> np.ndarray:
        """Return the sample's η."""
        return self.term_counts(terms) / self.size

    def entropy(self) -> float:
        """Return the entropy of the observed frequencies, in nats."""
        shares = self.counts / self.size
        return float(-shares @ np.log(shares))
