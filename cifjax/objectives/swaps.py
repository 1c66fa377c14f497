"""A likelihood that is free of each series' own base rates, however short the series.

If a variable is on in one row of a series and off in another, the odds that it is this way round
hold no base rate. They are the difference of the two cells' log-odds, each given its row, its
covariates and lags, and the rows whose lag it is. Without lags that is exact (Chamberlain 1980).
With them, a later row counts by its surprise: its cells less their means. Bartolucci and Nigro
(2012) take those to be the series' own, which would bias the pairs by the products of lags. Here
they also follow the row's covariates and other lags, to first order.

An ordinal variable's two levels are swapped in the same way, by the difference of their ranks.
"""

import dataclasses
from collections.abc import Callable, Iterator
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from cifjax._kernel import AnyArray, matmul, to_jax
from cifjax.lattice import Terms
from cifjax.lattice.levels import Levels
from cifjax.objectives.design import Design
from cifjax.objectives.nodewise import Nodewise, layout
from cifjax.objectives.observations import Observations

# In a long series, a row is set against twice so many others, which costs 3% of the precision.
_OFFSETS = 8


class Later(NamedTuple):
    """For each lag and variable, the `surprises` of the row that has each row as that lag.

    They are 0 unless `seen`. A variable's `deviations` from its series' mean move their means by
    its `effects` times the covariance, which is the `correlations` under the series' own `spreads`.
    `apart` says whether a lag joins the two rows of a pair.
    """

    surprises: Float[AnyArray, "lags n rows"]
    seen: Bool[AnyArray, "lags n rows"]
    deviations: Float[AnyArray, "n rows"]
    spreads: Float[AnyArray, "n rows"]
    correlations: Float[AnyArray, "n n"]
    effects: Float[AnyArray, "n lags n"]
    apart: Bool[AnyArray, "lags pairs"]


class Swaps(Nodewise):
    """Half of minus the log-odds' sum over the `pairs` of rows, which have the `shares`.

    Main effects have no part in it. A cell that is not `observed` holds its series' mean. `ones`
    are the rows' sums.
    """

    pairs: Int[AnyArray, "2 pairs"]
    observed: Bool[AnyArray, "n rows"]
    ones: Float[AnyArray, " rows"]
    later: Later

    @classmethod
    def of(cls, terms: Terms, data: Observations, effects: np.ndarray | None = None) -> "Swaps":
        """Return that of rows in short series, given rough `effects` of the scaled covariates."""
        design = cast(Design, data.design)
        members = design.own_series
        tops = np.array(terms.levels.counts) - 1
        usual = _series_means(data, members, terms.levels)
        x = np.where(data.gaps, usual, data.rows)
        pairs, worth = _pairs(members)
        covariates, later = _along(data, x, usual, tops, pairs, effects)
        shares = np.asarray(data.shares)
        totals = np.bincount(members, shares)[members[pairs[0]]]
        space = data.space_for(terms)
        # Under a least sum, no gap may seem to force a cell on.
        ones = (data.rows + data.gaps if np.any(space.potential) else x).sum(axis=1).round()
        return cls(
            terms,
            np.vstack([x.T, covariates.T, np.ones((1, len(x)))]),
            2 * worth * shares[pairs].prod(axis=0) / np.where(totals > 0, totals, 1),
            space,
            design.k,
            1 / data.effective_size,
            pairs,
            ~data.gaps.T,
            ones,
            later,
        )

    def scores(
        self, theta: AnyArray, data: Observations, factors: np.ndarray | None = None
    ) -> Iterator[np.ndarray]:
        """Yield the rows' scores. Each has half of those of its pairs."""
        shares = np.asarray(data.shares)
        by_variable = np.asarray(_row_slopes(self, to_jax(theta)))
        scores = np.zeros((len(theta) + 1, len(shares)))
        for places, slopes in zip(self._places, by_variable, strict=True):
            np.add.at(scores, places, slopes)
        yield (scores[:-1] / np.where(shares > 0, shares, 1)).T

    @property
    def _places(self) -> Int[np.ndarray, "n width"]:
        """Each variable's parameters, and then the effects of its lags on every variable."""
        n = self.terms.n
        lags = len(self.later.apart)
        variable, lag, other = np.indices((n, lags, n))
        effects = len(self.terms) + other * self.k + self.k - (lags - lag) * n + variable
        return np.hstack([self._layout[0] + self.terms.mains - n, effects.reshape(n, -1)])

    @property
    def _layout(self) -> tuple[np.ndarray, np.ndarray]:
        """That of one main effect a variable. Any more would cancel just as it does."""
        return layout(dataclasses.replace(self.predictor, terms=self.terms.whole))

    def _by_variable(self, function: Callable[..., Array], theta: Array) -> Array:
        n = self.terms.n
        columns = to_jax(self.columns)
        later = self.later
        first, second = to_jax(self.pairs)

        @jax.checkpoint
        def of_variable(regression: PyTree) -> Array:
            coefficients, factors, x, observed, is_own, deviations, effects = regression
            others = (self.ones - x).round().clip(0, n - 1)
            features = self._with_sum_terms(columns[factors].prod(axis=1), others)
            # The cell that is swapped must have no part in what it is set against.
            pushes = effects[:, :, None] * (later.spreads * deviations[None, :])[None]
            moves = later.spreads[None] * jax.vmap(matmul, (None, 0))(later.correlations, pushes)
            surprises = later.surprises + later.seen * moves
            features = jnp.vstack([features, surprises.reshape(-1, len(x))])
            features = features[:, first] - features[:, second]
            # The row that is off would lose its neighbour's one in the swap.
            sign = x[first] - x[second]
            joined = jnp.repeat(later.apart, n, axis=0) * is_own[:, None] * sign[None, :]
            features = features.at[len(features) - len(joined) :].add(joined)
            features *= abs(sign)[None, :]
            offsets = self.space.log_odds(others) + jnp.zeros_like(x)
            log_odds = matmul(coefficients, features) + offsets[first] - offsets[second]
            shares = self.shares * (observed[first] & observed[second] & (sign != 0))
            return function(features, log_odds, (sign > 0) * 1.0, shares)

        coefficients = jnp.append(theta, 0)[self._places]
        own = np.tile(np.eye(n), len(later.apart))
        factors = self._layout[1]
        cells = (columns[:n], self.observed, own, later.deviations, later.effects)
        return jax.lax.map(of_variable, (coefficients, factors, *cells))


def _series_means(
    data: Observations, members: np.ndarray, levels: Levels
) -> Float[np.ndarray, "rows n"]:
    """Return the means of each row's series, drawn towards those of all by one imagined row."""
    frequencies = np.asarray(data.frequencies)[:, None]
    on, seen = (
        by_series(members, members.max() + 1, frequencies * cells)[members]
        for cells in (data.rows, ~data.gaps)
    )
    chances = levels.chances(data.rates(levels), data.effective_size)
    return (on + chances @ np.arange(chances.shape[1])) / (seen + 1)


def by_series(
    members: Int[np.ndarray, " rows"], count: int, values: Float[np.ndarray, "rows m"]
) -> Float[np.ndarray, "count m"]:
    """Return the totals of each series."""
    return np.reshape([np.bincount(members, column, count) for column in values.T], (-1, count)).T


def _along(
    data: Observations,
    x: np.ndarray,
    usual: np.ndarray,
    tops: np.ndarray,
    pairs: np.ndarray,
    effects: np.ndarray | None,
) -> tuple[Float[np.ndarray, "rows k"], Later]:
    """Return the covariates with the cells `x` as their lags, and what the later rows say."""
    design = cast(Design, data.design)
    members = design.own_series
    n = x.shape[1]
    columns = np.flatnonzero(design.lagged >= 0).reshape(-1, n)
    times = members if design.times is None else design.times
    stamps = members.astype(np.int64) * (times.max() + len(columns) + 1) + times
    lags = np.arange(1, len(columns) + 1)
    steps = [np.intersect1d(stamps + lag, stamps, return_indices=True)[1:] for lag in lags]
    covariates = design.covariates.copy()
    for own, (before, after) in zip(columns, steps, strict=True):
        covariates[np.ix_(after, own)] = x[before] + design.origin[own]
    effects = np.zeros((n, design.k)) if effects is None else effects
    lengths = np.bincount(members)
    within = (
        covariates - by_series(members, len(lengths), covariates)[members] / lengths[members, None]
    )
    within[:, columns] = covariates[:, columns] - design.origin[columns] - usual[:, None]
    spreads = np.sqrt(usual * (1 - usual / tops))
    correlations = _correlations(data, x - usual, spreads, within)
    moves = spreads * ((spreads * (within @ effects.T)) @ correlations)
    surprises = np.zeros((len(lags), n, len(x)))
    seen = np.zeros(surprises.shape, bool)
    for lag, (before, after) in enumerate(steps):
        seen[lag][:, before] = ~data.gaps[after].T
        surprises[lag][:, before] = (x - usual - moves)[after].T
    moving = ((x - usual).T, spreads.T, correlations, effects[:, columns].swapaxes(0, 2))
    apart = abs(times[pairs[0]] - times[pairs[1]]) == lags[:, None]
    return covariates, Later(seen * surprises, seen, *moving, apart)


def _correlations(
    data: Observations, deviations: np.ndarray, spreads: np.ndarray, within: np.ndarray
) -> Float[np.ndarray, "n n"]:
    """Return the variables' covariance over their `spreads`, on the way between a lag's values.

    By Simpson's rule, a third is that given the covariates, and the rest that within a series.
    """
    roots = np.sqrt(np.asarray(data.shares))[:, None] * ~data.gaps
    free = roots * deviations
    given = free - roots * (within @ np.linalg.lstsq(roots.max(axis=1)[:, None] * within, free)[0])
    scales = (roots * spreads).T @ (roots * spreads) + 1 / data.effective_size
    return (given.T @ given + 2 * free.T @ free) / 3 / scales


def _pairs(members: np.ndarray) -> tuple[Int[np.ndarray, "2 pairs"], Float[np.ndarray, " pairs"]]:
    """Return pairs of rows at even distances round each series, and how many each stands for."""
    order = members.argsort(kind="stable")
    starts = np.searchsorted(members[order], members[order])
    lengths = np.bincount(members)[members[order]]
    counts = np.minimum(lengths // 2, _OFFSETS)
    row, turn = np.nonzero(np.arange(_OFFSETS) < counts[:, None])
    spacing = (lengths // 2)[row] / counts[row]
    offsets = 1 + ((turn + 0.5) * spacing).astype(int)
    partners = starts[row] + (row - starts[row] + offsets) % lengths[row]
    return order[np.array([row, partners])], spacing / (1 + (2 * offsets == lengths[row]))


@jax.jit
def _row_slopes(loss: Swaps, theta: Array) -> Float[Array, "n width rows"]:
    def slopes(features: Array, log_odds: Array, x: Array, shares: Array) -> Array:
        halves = features.T * ((jax.nn.sigmoid(log_odds) - x) * shares / 4)[:, None]
        first, second = (jax.ops.segment_sum(halves, rows, len(loss.ones)) for rows in loss.pairs)
        return (first + second).T

    return loss._by_variable(slopes, theta)
