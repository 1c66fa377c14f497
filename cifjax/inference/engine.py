"""What every engine answers about a model. Its methods are called in JAX's 64-bit mode."""

import abc
import dataclasses
import math
from collections.abc import Sequence
from typing import ClassVar, Literal, NamedTuple, TypeAlias

import numpy as np
from jaxtyping import PRNGKeyArray

from cifjax.data import MISSING, Dataset
from cifjax.inference import annealing
from cifjax.inference.listing import best_completions, row_log_weights
from cifjax.inference.quantity import Quantity
from cifjax.lattice import Terms
from cifjax.models.restricted import Machine
from cifjax.notes import Note
from cifjax.objectives import Observations
from cifjax.objectives.completions import distinct

EngineName: TypeAlias = Literal["exact", "approximate"]

# Draws that stand in for a model: they give a share to within 0.001.
DRAWS = 200_000
# Past this mean variance of the rows' log-sums, their correction for bias is not small.
_MOST_ROW_VARIANCE = 0.1


class Draws(NamedTuple):
    """Rows from a model, and how many independent ones they are `worth`."""

    rows: np.ndarray
    worth: float
    trusted: bool = True
    notes: tuple[Note, ...] = ()


class Moments(NamedTuple):
    """A model's η for each of some term sets, and the law of its number of `ones`.

    They are as accurate as those of `worth` independent draws, which is infinite if they are exact.
    """

    etas: list[np.ndarray]
    ones: np.ndarray
    worth: float = math.inf
    trusted: bool = True
    notes: tuple[Note, ...] = ()


class Filled(NamedTuple):
    """Rows without gaps, and which of them had too many to try every completion."""

    rows: np.ndarray
    approximate: np.ndarray


@dataclasses.dataclass(frozen=True)
class Engine(abc.ABC):
    """How a model answers ψ, moments, conditionals and samples, each with its accuracy.

    Any `data` that the model is meant for help chains to find its modes.
    """

    model: Machine
    data: Dataset | None = None

    name: ClassVar[EngineName]

    @abc.abstractmethod
    def psi(self, seed: int = 0, data: Dataset | None = None) -> Quantity:
        """Return ψ. Rows of `data` serve to check an estimate."""

    @abc.abstractmethod
    def sample(self, key: PRNGKeyArray, count: int, *, or_fewer: bool = False) -> Draws:
        """Return `count` rows, `or_fewer` if so many would take long."""

    @classmethod
    @abc.abstractmethod
    def most_completions(cls, n: int) -> float:
        """Return how many completions of rows of `n` variables it lists, in all."""

    @classmethod
    def listable(cls, gaps: np.ndarray, n: int) -> np.ndarray:
        """Return which rows, with so many missing cells each, have their completions listed."""
        gaps = gaps.clip(0, np.iinfo(np.int64).bits)
        totals = np.cumsum(np.bincount(gaps)[1:] * 2.0 ** np.arange(1, gaps.max() + 1))
        return gaps <= (totals <= cls.most_completions(n)).sum()

    def moments(self, key: PRNGKeyArray, sets: Sequence[Terms], count: int = DRAWS) -> Moments:
        """Return the moments of up to `count` draws."""
        rows, worth, trusted, notes = self.sample(key, count, or_fewer=True)
        draws = Observations(rows)
        ones = np.bincount(rows.sum(axis=1, dtype=int), minlength=self.model.n + 1) / len(rows)
        notes += (Note("drawn-moments", draws=len(rows)),)
        etas = [np.asarray(draws.moments(terms)) for terms in sets]
        return Moments(etas, ones, worth, trusted, notes)

    def log_likelihood(
        self, psi: Quantity, data: Dataset, seed: int = 0
    ) -> tuple[np.ndarray, Quantity]:
        """Return each pattern's log-probability of its observed cells, and their mean."""
        model = self.model
        listed = self._listed(data)
        sums = np.empty(len(data.counts))
        if listed.any():
            sums[listed] = row_log_weights(model, data.only(listed).observations())
        if not listed.all():
            log_sums, errors, _ = annealing.anneal_rows(model, data.patterns[~listed], seed)
            # The logarithm of an unbiased estimate is low by about half its variance.
            sums[~listed] = log_sums + errors**2 / 2
            shares = data.shares[~listed]
            poor = "some rows' chains disagree" if shares @ errors**2 > _MOST_ROW_VARIANCE else ""
            stderr = math.hypot(psi.stderr, np.linalg.norm(shares * errors))
            psi = psi._replace(exact=False, stderr=stderr, doubt=psi.doubt or poor)
        return sums - psi.value, psi._replace(value=float(data.shares @ sums - psi.value))

    def second_opinion(
        self, psi: Quantity, mean: float, data: Dataset, seed: int = 0
    ) -> tuple[Note, ...]:
        """Return a check on the `mean` log-likelihood of `data`, if the engine needs one."""
        return ()

    def fill(self, data: Dataset, wanted: np.ndarray, seed: int | None) -> Filled:
        """Return a completion of each `wanted` pattern: the likeliest, or with a `seed` a draw.

        Every pattern of `data` must have a gap.
        """
        model = self.model
        listed = self._listed(data)
        few = listed[wanted]
        rows = np.empty((len(wanted), model.n), np.uint8)
        if few.any():
            places = (listed.cumsum() - 1)[wanted[few]]
            rng = None if seed is None else np.random.default_rng(seed)
            rows[few] = best_completions(model, data.only(listed).observations(), places, rng)
        if len(rest := data.patterns[wanted[~few]]):
            if seed is None:
                rows[~few] = annealing.search_rows(model, rest)
            else:
                rows[~few] = annealing.anneal_rows(model, rest, seed).states
        return Filled(rows, ~few)

    def _listed(self, data: Dataset) -> np.ndarray:
        gaps = (data.patterns == MISSING).sum(axis=1)
        if data.weights is None or not gaps.any():
            return self.listable(gaps, self.model.n)
        firsts, patterns = distinct(data.patterns, data.patterns != MISSING)
        return self.listable(gaps[firsts], self.model.n)[patterns]
