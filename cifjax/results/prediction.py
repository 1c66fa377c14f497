"""What some rows show, beside what a model predicts of them."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import PRNGKeyArray

from cifjax.inference.engine import DRAWS, Engine, Moments
from cifjax.lattice import Terms
from cifjax.lattice.clamping import closure
from cifjax.lattice.level_terms import with_levels
from cifjax.lattice.levels import Levels
from cifjax.objectives import Observations
from cifjax.objectives.dependence import Dependence

# An incomplete pattern is completed once for each time that it occurs, but at most this often.
_MOST_COMPLETIONS = 64
# With more triples than this, a random few are checked.
_MOST_TRIPLES = 7500
_TRIPLES = 3000
# Dependence is measured for so many of the events that are missed the most.
_MEASURED_SHARES = 256
# It keeps the logarithm of an impossible event's share finite.
_LEAST_SHARE = 1e-12


class Shares(NamedTuple):
    """Some events' shares of the rows, and by what factor dependence grows their variances."""

    observed: np.ndarray
    predicted: np.ndarray
    inflation: np.ndarray


class Prediction(NamedTuple):
    """`complete` rows that are `worth` so many equal ones, and the moments expected of them."""

    complete: Observations
    worth: float
    moments: Moments

    @classmethod
    def of(
        cls,
        engine: Engine,
        data: Observations,
        sets: list[Terms],
        key: PRNGKeyArray,
        seed: int,
        draws: int = DRAWS,
    ) -> "Prediction":
        """Return the prediction for the data, whose gaps are drawn from the model."""
        return cls(*completed(engine, data, seed), engine.moments(key, sets, data, draws))

    def surprises(self, shares: Shares, fitted_rows: float = math.inf) -> np.ndarray:
        """Return each share's binomial likelihood-ratio χ², which also holds for rare events.

        The prediction may have the error of a fit to so many other rows. If it comes from draws,
        those are a second sample, and both are set against their pooled share.
        """
        draws = self.moments.worth
        rows = 1 / (shares.inflation * (1 / self.worth + 1 / fitted_rows))
        observed = shares.observed.clip(0, 1)
        predicted = shares.predicted.clip(_LEAST_SHARE, 1 - _LEAST_SHARE)
        if math.isinf(draws):
            return 2 * rows * _kl(observed, predicted)
        pooled = (rows * observed + draws * predicted) / (rows + draws)
        return 2 * (rows * _kl(observed, pooled) + draws * _kl(predicted, pooled))

    def of_terms(self, terms: Terms, place: int) -> Shares:
        """Return the shares of the rows with all of each term on, for the set in this `place`."""
        observed = np.asarray(self.complete.moments(terms))
        rows = np.asarray(self.complete.rows)

        def cases(some: np.ndarray) -> np.ndarray:
            cells = ((terms[i], np.maximum(terms.settings[i], 1)) for i in some)
            return np.transpose([(rows[:, term] == levels).all(axis=1) for term, levels in cells])

        return self.shares(observed, self.moments.etas[place], cases)

    def of_ones(self, levels: Levels) -> Shares:
        """Return the shares of the rows with each number of ones, or sum of the ranks."""
        return self.of_kinds(levels.sums(self.complete.rows), self.moments.ones)

    def of_kinds(self, kinds: np.ndarray, predicted: np.ndarray) -> Shares:
        """Return the shares of the rows of each kind."""
        observed = np.bincount(kinds, self.complete.shares, len(predicted))
        return self.shares(observed, predicted, lambda some: kinds[:, None] == some)

    def shares(
        self, observed: np.ndarray, predicted: np.ndarray, cases: Callable[[np.ndarray], np.ndarray]
    ) -> Shares:
        """Return the shares of some events. `cases` says in which rows some of them occur."""
        inflation = np.ones(len(observed))
        if (dependence := Dependence.of(self.complete)) is not None:
            misses = (observed - predicted) ** 2 / np.maximum(predicted, 1 / self.worth)
            some = np.argsort(-misses)[:_MEASURED_SHARES]
            inflation[some] = dependence.inflation(cases(some) * 1.0, self.complete)
            # A rare event shows too little of its own dependence.
            inflation = np.maximum(inflation, np.median(inflation[some]))
        return Shares(observed, predicted, inflation)


def _kl(p: np.ndarray, q: np.ndarray) -> np.ndarray:
    """Return the divergence between coins with these chances."""
    from scipy.special import rel_entr

    return (rel_entr(p, q) + rel_entr(1 - p, 1 - q)).clip(0)


def completed(engine: Engine, data: Observations, seed: int) -> tuple[Observations, float]:
    """Return the rows with their gaps drawn from the model, and how many they are worth."""
    worth = float(data.effective_size)
    if data.observed is None:
        return data, worth
    counts = np.asarray(data.counts)
    copies = np.where(data.incomplete, np.ceil(counts).clip(1, _MOST_COMPLETIONS), 1)
    sources = np.arange(len(copies)).repeat(copies.astype(int))
    filled = {
        "rows": engine.draw(data, sources, seed).rows,
        "counts": (counts / copies)[sources],
    }
    complete = dataclasses.replace(data.only(sources), observed=None, **filled)
    # Fewer completions than rows add noise of their own.
    noise = float((data.incomplete * data.shares**2) @ (1 / copies - 1 / counts.clip(1)).clip(0))
    return complete, 1 / (1 / worth + noise)


def checked_cells(levels: Levels, seed: int) -> list[Terms]:
    """Return the cells of all pairs; and of all triples, or a random few if those are too many.

    A term stands for its cell of ones, or with more levels for each cell that has no first level.
    """
    n = levels.n
    cells = Levels(levels.counts, tuple(count > 2 for count in levels.counts))
    each = (len(levels.owners) / n) ** 3
    pairs = Terms.up_to(n, 2)
    if math.comb(n, 3) * each <= _MOST_TRIPLES:
        return [with_levels(terms, cells) for terms in (pairs, Terms.up_to(n, 3))]
    shape = (math.ceil(_TRIPLES / each), 3)
    drawn = np.sort(np.random.default_rng(seed).integers(n, size=shape)).tolist()
    triples = {tuple(triple) for triple in drawn if len(set(triple)) == 3}
    if not levels.is_binary:
        triples |= {*closure(Terms(n, {*triples, *Terms.up_to(n, 1)})).terms}
    return [with_levels(terms, cells) for terms in (pairs, Terms(n, triples))]
