"""A likelihood that is free of each series' own base rates, however short the series.

If a variable is on in one row of a series and off in another, the odds that it is this way round
hold no base rate. They are the difference of the two cells' log-odds, each given its row, its
covariates and lags, and the rows whose lag it is. Without lags that is exact (Chamberlain 1980).
With them, a row's log-sum is taken to be linear in its lags (Bartolucci and Nigro 2012).
"""

from collections.abc import Callable, Iterator
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from cifjax._kernel import AnyArray, matmul, to_jax
from cifjax.lattice import Terms
from cifjax.objectives.design import Design
from cifjax.objectives.nodewise import Nodewise, layout
from cifjax.objectives.observations import Observations, smoothed

# In a long series, a row is set against twice so many others, which costs 3% of the precision.
_OFFSETS = 8


class Swaps(Nodewise):
    """Half of minus the log-odds' sum over the `pairs` of rows, which have the `shares`.

    Main effects have no part in it. A cell that is not `observed` holds its series' mean, and so
    does a `later` row that there is not. `apart` says of each lag whether it joins a pair's rows.
    """

    pairs: Int[AnyArray, "2 pairs"]
    observed: Bool[AnyArray, "n rows"]
    ones: Float[AnyArray, " rows"]
    later: Float[AnyArray, "lags_times_n rows"]
    apart: Bool[AnyArray, "lags pairs"]

    @classmethod
    def of(cls, terms: Terms, data: Observations) -> "Swaps":
        """Return that of rows in short series."""
        design = cast(Design, data.design)
        members = cast(np.ndarray, design.members)
        n = terms.n
        usual = series_means(data)[members]
        x = np.where(data.gaps, usual, data.rows)
        covariates = design.covariates.copy()
        lags = np.count_nonzero(design.lagged >= 0) // n
        pairs, worth = _pairs(members)
        later = np.tile(usual, (lags, 1, 1))
        apart = np.zeros((lags, len(worth)), bool)
        for lag in range(lags):
            times = cast(np.ndarray, design.times)
            stamps = members.astype(np.int64) * (times.max() + lags + 1) + times
            _, before, after = np.intersect1d(stamps + lag + 1, stamps, return_indices=True)
            later[lag, before] = x[after]
            own = design.k - (lags - lag) * n + np.arange(n)
            covariates[np.ix_(after, own)] = x[before] + design.origin[own]
            apart[lag] = abs(times[pairs[0]] - times[pairs[1]]) == lag + 1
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
            later.transpose(0, 2, 1).reshape(-1, len(x)),
            apart,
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
        lags = len(self.apart)
        variable, lag, other = np.indices((n, lags, n))
        effects = len(self.terms) + other * self.k + self.k - (lags - lag) * n + variable
        return np.hstack([layout(self.predictor)[0], effects.reshape(n, -1)])

    def _by_variable(self, function: Callable[..., Array], theta: Array) -> Array:
        n = self.terms.n
        columns = to_jax(self.columns)
        first, second = to_jax(self.pairs)

        @jax.checkpoint
        def of_variable(regression: PyTree) -> Array:
            coefficients, factors, x, observed, is_own = regression
            others = (self.ones - x).round().clip(0, n - 1)
            features = self._with_sum_terms(columns[factors].prod(axis=1), others)
            features = jnp.vstack([features, self.later])
            features = features[:, first] - features[:, second]
            # The row that is off would lose its neighbour's one in the swap.
            sign = x[first] - x[second]
            joined = jnp.repeat(self.apart, n, axis=0) * is_own[:, None] * sign[None, :]
            features = features.at[len(features) - len(joined) :].add(joined)
            offsets = self.space.log_odds(others) + jnp.zeros_like(x)
            log_odds = matmul(coefficients, features) + offsets[first] - offsets[second]
            shares = self.shares * (observed[first] & observed[second] & (sign != 0))
            return function(features, log_odds, x[first], shares)

        coefficients = jnp.append(theta, 0)[self._places]
        own = np.tile(np.eye(n), len(self.apart))
        factors = layout(self.predictor)[1]
        return jax.lax.map(of_variable, (coefficients, factors, columns[:n], self.observed, own))


def series_means(data: Observations) -> Float[np.ndarray, "series n"]:
    """Return each series' means, drawn towards those of all rows by one imagined row."""
    design = cast(Design, data.design)
    frequencies = np.asarray(data.frequencies)[:, None]
    on = by_series(design, frequencies * data.rows)
    seen = by_series(design, frequencies * ~data.gaps)
    return (on + smoothed(data.means(), data.effective_size)) / (seen + 1)


def by_series(design: Design, values: Float[np.ndarray, "rows n"]) -> Float[np.ndarray, "series n"]:
    """Return the totals of each series, and then those of new ones."""
    members = cast(np.ndarray, design.members)
    return np.transpose([np.bincount(members, column, design.series + 1) for column in values.T])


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
        return sum(jax.ops.segment_sum(halves, rows, len(loss.ones)) for rows in loss.pairs).T

    return loss._by_variable(slopes, theta)
