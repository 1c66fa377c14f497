"""Which sums the incomplete rows of a sample need.

A row's log-sum is its energy with 0 in its gaps, plus what each of its *pieces* adds to that. A
piece is all of its gaps, or in a sparse model a set of them that terms connect.
"""

from collections.abc import Iterator
from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Shaped

from cifjax._kernel import AnyArray, namespace
from cifjax.lattice.predictor import Predictor
from cifjax.lattice.space import Space
from cifjax.objectives.completions import Completions
from cifjax.objectives.sums import Separate, Sums, Tilted, padded


class Pieces(NamedTuple):
    """The distinct patterns of the pieces, and which of them each row has, padded with −1.

    A pattern has its `gaps`, the `states` of the cells that those depend on, and `covariates`.
    """

    patterns: Int[np.ndarray, "rows most"]
    states: Shaped[np.ndarray, "patterns n"]
    gaps: Bool[np.ndarray, "patterns n"]
    covariates: Float[np.ndarray, "patterns k"]

    @classmethod
    def whole(cls, rows: np.ndarray, gaps: np.ndarray, covariates: np.ndarray) -> "Pieces":
        """Return each incomplete row as one piece."""
        places = np.flatnonzero(gaps.any(axis=1))
        states = rows[places].astype(np.uint8)
        strata = distinct(covariates[places])[1]
        keys = [states, np.packbits(gaps[places], axis=1), strata[:, None].view(np.uint8)]
        firsts, numbers = distinct(np.hstack(keys))
        patterns = np.full((len(rows), 1), -1, np.int32)
        patterns[places, 0] = numbers
        return cls(patterns, states[firsts], gaps[places[firsts]], covariates[places[firsts]])


class Gaps(eqx.Module):
    """The `sums` of all patterns in turn, their `states`, and each row's `patterns` or −1."""

    sums: tuple[Sums, ...]
    states: Shaped[AnyArray, "patterns n"]
    patterns: Int[AnyArray, "rows most"]

    @classmethod
    def of(
        cls, predictor: Predictor, pieces: Pieces, listed: np.ndarray, space: Space, *, table: bool
    ) -> "Gaps":
        """Return them with some patterns `listed`, and the others by a `table` or separately."""
        sums: list[Sums] = []
        states = [pieces.states[:0]]
        # The last number is for the padding.
        numbers = np.full(len(listed) + 1, -1, np.int32)
        for chosen in (chosen for chosen in (listed, ~listed) if chosen.any()):
            numbers[:-1][chosen] = sum(map(len, states)) + np.arange(chosen.sum())
            on, gaps, covariates = (padded(values[chosen]) for values in pieces[1:])
            states.append(on)
            if chosen is listed:
                sums.append(Completions.of(predictor, covariates, on, gaps, space))
                continue
            held = np.stack([(on == 0) & ~gaps, on], axis=1)
            held = held > 0 if predictor.levels.is_binary else held
            held[chosen.sum() :] = False
            sums.append(Tilted(covariates, held, space) if table else Separate(covariates, held))
        return cls(tuple(sums), np.concatenate(states), numbers[pieces.patterns])

    @property
    def covariates(self) -> Float[AnyArray, "patterns k"]:
        """Those of every pattern."""
        return namespace(self).concatenate([sums.covariates for sums in self.sums])

    def parts(self) -> Iterator[tuple[Sums, slice]]:
        """Yield each of the sums, and which of the patterns it has."""
        start = 0
        for sums in self.sums:
            yield sums, slice(start, start := start + len(sums.covariates))

    def by_pattern(self, values: Float[AnyArray, " rows"]) -> Float[AnyArray, " patterns"]:
        """Return each pattern's total of a number that every row has."""
        pieces = self.patterns.ravel() + 1, values.repeat(self.patterns.shape[1])
        if namespace(pieces) is np:
            return np.bincount(*pieces, len(self.states) + 1)[1:]
        return jax.ops.segment_sum(pieces[1], pieces[0], len(self.states) + 1)[1:]

    def by_row(self, values: AnyArray, rows: slice = slice(None)) -> AnyArray:
        """Return each row's total of something that every pattern has."""
        patterns = self.patterns[rows]
        library = namespace(values, patterns)
        values = library.concatenate([values, library.zeros_like(values[:1])])
        if library is np:
            return sum((values[column] for column in patterns.T), values[-1])
        return jax.lax.fori_loop(
            1,
            patterns.shape[1],
            lambda k, total: total + values[library.asarray(patterns)[:, k]],
            values[patterns[:, 0]],
        )

    def drawn(
        self, predictor: Predictor, parameters: Array, rows: np.ndarray, seed: int | None
    ) -> Int[np.ndarray, "wanted n"]:
        """Return a filling of each of these rows' pieces, with 0 in the other cells."""
        patterns = np.asarray(self.patterns)[rows]
        filled = np.zeros((len(rows), self.states.shape[1]), np.uint8)
        for sums, part in self.parts():
            row, piece = np.nonzero((patterns >= part.start) & (patterns < part.stop))
            if len(row):
                states = sums.draw(predictor, parameters, patterns[row, piece] - part.start, seed)
                piece, column = np.nonzero(states)
                filled[row[piece], column] = states[piece, column]
        return filled


def distinct(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first of each kind of equal rows, in their order, and each row's kind."""
    if not rows.size:
        return np.zeros(min(1, len(rows)), int), np.zeros(len(rows), int)
    keys = np.ascontiguousarray(rows).view(f"V{rows.shape[1] * rows.itemsize}").ravel()
    _, firsts, kinds = np.unique(keys, return_index=True, return_inverse=True)
    return np.sort(firsts), np.argsort(np.argsort(firsts))[kinds]
