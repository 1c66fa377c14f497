"""Variables with more than two levels, and the two sets of numbers that stand for them.

A cell holds its level, from 0. Main effects go by *indicators*, one for each level but the first.
Interactions and covariates go by *scores*: an ordinal variable's rank, or a nominal one's
indicators. For binary variables, both are the cells themselves.
"""

import dataclasses
import functools
import math
from collections.abc import Iterable

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from cifjax._kernel import AnyArray, Scalar, matmul, namespace


@dataclasses.dataclass(frozen=True)
class Levels:
    """Each variable's number of levels, and whether those are `nominal` or else in order."""

    counts: tuple[int, ...]
    nominal: tuple[bool, ...]

    @staticmethod
    @functools.lru_cache(maxsize=64)
    def binary(n: int) -> "Levels":
        """Return those of `n` binary variables."""
        return Levels((2,) * n, (False,) * n)

    def of(self, places: Iterable[int]) -> "Levels":
        """Return those of some of the variables."""
        places = list(places)
        return Levels(tuple(self.counts[i] for i in places), tuple(self.nominal[i] for i in places))

    @property
    def n(self) -> int:
        """The number of variables."""
        return len(self.counts)

    @functools.cached_property
    def is_binary(self) -> bool:
        """Whether every variable has two levels."""
        return set(self.counts) <= {2}

    @functools.cached_property
    def states(self) -> int:
        """The number of states."""
        return math.prod(self.counts)

    @property
    def bits(self) -> int:
        """The fewest binary variables that have as many states."""
        return (self.states - 1).bit_length()

    @functools.cached_property
    def owners(self) -> Int[np.ndarray, " indicators"]:
        """The variable of each indicator."""
        return np.arange(self.n, dtype=np.int32).repeat(np.array(self.counts, int) - 1)

    @functools.cached_property
    def ranks(self) -> Int[np.ndarray, " indicators"]:
        """The level of each indicator."""
        ranks = 1 + np.arange(len(self.owners)) - np.searchsorted(self.owners, self.owners)
        return ranks.astype(np.uint8)

    @functools.cached_property
    def score_owners(self) -> Int[np.ndarray, " scores"]:
        """The variable of each score."""
        return self.owners[self._leads]

    @functools.cached_property
    def score_levels(self) -> Int[np.ndarray, " scores"]:
        """The level that each score indicates, or 0 for a rank."""
        return (self.ranks * np.take(self.nominal, self.owners))[self._leads].astype(np.uint8)

    @property
    def width(self) -> int:
        """The number of scores."""
        return len(self.score_owners)

    @functools.cached_property
    def score_table(self) -> Float[np.ndarray, "indicators scores"]:
        """The scores that each indicator's level has."""
        table = np.zeros((len(self.owners), self.width))
        steps = np.where(np.take(self.nominal, self.owners), 1, self.ranks)
        table[np.arange(len(table)), self._leads.cumsum() - 1] = steps
        return table

    @functools.cached_property
    def possible(self) -> Bool[np.ndarray, "n most"]:
        """Which levels each variable has, of as many as any has."""
        return np.arange(max(self.counts)) < np.array(self.counts)[:, None]

    def indicators(self, x: Shaped[AnyArray, "*batch n"]) -> Shaped[AnyArray, "*batch indicators"]:
        """Return the indicators of some rows, in their dtype. A NaN stays one."""
        if self.is_binary:
            return x
        cells = x[..., self.owners]
        return (cells == np.broadcast_to(self.ranks, cells.shape)) + 0 * cells

    def scores(self, x: Shaped[AnyArray, "*batch n"]) -> Shaped[AnyArray, "*batch scores"]:
        """Return their scores."""
        if not any(self.nominal):
            return x
        cells = x[..., self.score_owners]
        levels = np.broadcast_to(self.score_levels, cells.shape)
        return namespace(x).where(levels > 0, (cells == levels) + 0 * cells, cells)

    def on_indicators(self, fields: AnyArray) -> Float[AnyArray, "*batch indicators"]:
        """Return what these coefficients of the scores add to the main effects."""
        return fields if self.is_binary else _product(fields, self.score_table.T)

    def on_scores(self, values: AnyArray) -> Float[AnyArray, "*batch scores"]:
        """Return the transpose of that: the scores' means, from those of the indicators."""
        return values if self.is_binary else _product(values, self.score_table)

    def by_level(self, values: AnyArray) -> Float[AnyArray, "*batch n most"]:
        """Return a value for each indicator as a table, with 0 for first levels and absent ones."""
        places = np.full(self.possible.shape, len(self.owners))
        places[self.owners, self.ranks] = np.arange(len(self.owners))
        library = namespace(values)
        padded = library.concatenate([values, library.zeros_like(values[..., :1])], axis=-1)
        return padded[..., places]

    def logits(self, log_odds: AnyArray) -> Float[AnyArray, "*batch n most"]:
        """Return the same for log-odds against the first level, with −∞ for absent levels."""
        table = self.by_level(log_odds)
        return namespace(table).where(np.broadcast_to(self.possible, table.shape), table, -np.inf)

    def chances(self, rates: AnyArray, size: Scalar) -> Float[AnyArray, "n most"]:
        """Return each level's share of `size` rows, and of half an imagined row at each level.

        `rates` are the means of the indicators.
        """
        table = self.by_level(rates)
        first = np.arange(table.shape[1])[None, :] == 0
        table = table + first * (1 - table.sum(axis=1, keepdims=True)).clip(0)
        table = self.possible * (size * table + 0.5)
        return table / table.sum(axis=1, keepdims=True)

    def log_odds(self, chances: Float[AnyArray, "n most"]) -> Float[AnyArray, " indicators"]:
        """Return the main effects of independent variables with these chances."""
        return namespace(chances).log(chances[self.owners, self.ranks] / chances[self.owners, 0])

    def sums(self, x: AnyArray) -> Int[np.ndarray, " rows"]:
        """Return each row's sum of the ranks, in which a nominal variable has no part."""
        return np.asarray(x)[:, ~np.array(self.nominal)].sum(axis=1, dtype=int)

    @functools.cached_property
    def _leads(self) -> np.ndarray:
        return (self.ranks == 1) | np.take(self.nominal, self.owners)


def as_levels(variables: "int | Levels") -> Levels:
    """Return the levels, where a number stands for so many binary variables."""
    return variables if isinstance(variables, Levels) else Levels.binary(variables)


def _product(values: AnyArray, table: np.ndarray) -> AnyArray:
    if isinstance(values, np.ndarray):
        return values @ table
    return matmul(values, table.astype(values.dtype))
