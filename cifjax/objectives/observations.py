"""The one container of rows that kernels and estimators work on."""

import dataclasses
import functools
import operator
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from cifjax._kernel import AnyArray, Scalar, matmul, namespace, to_jax
from cifjax.lattice import Terms, energies, feature_sums, features
from cifjax.lattice.level_terms import LevelTerms
from cifjax.lattice.levels import Levels
from cifjax.lattice.predictor import UNMODERATED, Moderation, Predictor
from cifjax.lattice.space import Space, at_least, sum_basis, total
from cifjax.lattice.states import BATCH_FEATURES, fills_matrix, products
from cifjax.objectives.design import Design
from cifjax.objectives.gaps import Gaps

# With more terms, a few products with the covariance cost less than the matrix.
_COVARIANCE_TERMS = 256
# A product in blocks so much smaller wakes no thread of BLAS's, which would spin beside XLA's.
_ONE_THREAD = 16
# Fewer rows in a chunk would make a poor product, and more would be mostly padding.
_CHUNK_ROWS = (256, 4096)


class Observations(eqx.Module):
    """Rows of zeros and ones, and how many observations each stands for (`None`: one each).

    For an estimator that `takes_levels`, a cell may hold any level, from 0.
    A count may be 0, as in a resample. `observed` is false at the missing cells, where `rows` holds
    0; `None` means that there are none. `weights` are sampling weights. `shares` and `moments`
    take both counts and weights into account. Only an estimator that names its `designs` gets rows
    with a `design`.
    """

    rows: Float[AnyArray, "rows n"]
    counts: Float[AnyArray, " rows"] | None = None
    _: dataclasses.KW_ONLY
    observed: Bool[AnyArray, "rows n"] | None = None
    weights: Float[AnyArray, " rows"] | None = None
    completions: Gaps | None = None
    design: Design | None = None

    @property
    def conditional(self) -> bool:
        """Whether the likelihood is conditional on covariates, or on a row's sum."""
        return self.design is not None and self.design.conditional

    @property
    def in_short_series(self) -> bool:
        """Whether the rows are of series whose own base rates must be conditioned away."""
        return self.design is not None and self.design.series > 0

    @property
    def covariates(self) -> Float[np.ndarray, "rows k"]:
        """Each row's centred covariates, of which there may be none."""
        return np.zeros((len(self.rows), 0)) if self.design is None else self.design.covariates

    @property
    def moderation(self) -> Moderation:
        """Which of those the couplings depend on."""
        return UNMODERATED if self.design is None else self.design.moderation

    @property
    def space(self) -> Space:
        """The states that a row could have had."""
        return Space(potential=None if self.design is None else self.design.potential)

    def space_for(self, terms: Terms) -> Space:
        """Return the same, with the basis of any sum terms that are fitted beside these terms."""
        if self.design is None or self.design.sum_shares is None:
            return self.space
        return self.space._replace(basis=sum_basis(terms, self.design.sum_shares))

    def predictor(self, terms: Terms) -> Predictor:
        """Return the parameters that a fit of these terms has."""
        basis = self.space_for(terms).basis
        sum_terms = 0 if basis is None else basis.shape[1]
        return Predictor(terms, self.covariates.shape[1], sum_terms, self.moderation)

    def under(self, potential: AnyArray | None, **changes: np.ndarray) -> "Observations":
        """Return the rows with this added to their potential, and any changes to their design."""
        if potential is None:
            return self
        design = self.design or Design.plain(len(self.rows))
        potential = np.asarray(total(design.potential, potential))
        design = dataclasses.replace(design, potential=potential, **changes)
        return dataclasses.replace(self, design=design)

    def to_score(self) -> "Observations":
        """Return the rows for a model that has its sum terms already."""
        if self.design is None:
            return self
        return dataclasses.replace(self, design=dataclasses.replace(self.design, sum_shares=None))

    def from_sum(self, least: int) -> "Observations":
        """Return the rows as if they were included for a sum of `least`. Others count 0 times."""
        n = self.rows.shape[1]
        reached = np.sum(self.rows, axis=1) + self.gaps.sum(axis=1) >= least
        rows = dataclasses.replace(
            self, counts=reached * (1.0 if self.counts is None else self.counts)
        )
        return rows.under(at_least(n, least) if least else np.zeros(n + 1))

    @property
    def gaps(self) -> Bool[np.ndarray, "rows n"]:
        """Whether each cell is missing."""
        return (
            np.zeros(self.rows.shape, bool) if self.observed is None else ~np.asarray(self.observed)
        )

    @property
    def size(self) -> Scalar:
        """The number of observations."""
        return len(self.rows) if self.counts is None else self.counts.sum()

    @property
    def effective_size(self) -> Scalar:
        """The number of observations, or with weights Kish's (Σw)² / Σw²."""
        return self.size if self.weights is None else self.frequencies.sum()

    @property
    def frequencies(self) -> Float[AnyArray, " rows"]:
        """How many equal observations each row is worth."""
        counts = namespace(self).ones(len(self.rows)) if self.counts is None else self.counts
        if self.weights is None:
            return counts
        weighted = counts * self.weights
        return weighted * weighted.sum() / (weighted * self.weights).sum()

    @property
    def shares(self) -> Float[AnyArray, " rows"]:
        """Each row's share of the total weight."""
        return self.frequencies / self.effective_size

    @property
    def incomplete(self) -> Bool[AnyArray, " rows"]:
        """Whether each row has a missing cell."""
        if self.observed is None:
            return np.zeros(len(self.rows), bool)
        return namespace(self.observed).any(~self.observed, axis=1)

    def means(self) -> Float[AnyArray, " n"]:
        """Return each variable's mean over its observed cells; ½ if it has none."""
        library = namespace(self)
        # Unlike NumPy's product, its einsum makes no float64 copy of the rows.
        summed = functools.partial(np.einsum, "r,rn->n") if library is np else matmul
        on = summed(self.shares, self.rows)
        seen = 1 if self.observed is None else summed(self.shares, self.observed)
        return library.where(seen > 0, library.minimum(on / (seen + (seen == 0)), 1), 0.5)

    def rates(self, levels: Levels) -> Float[AnyArray, " indicators"]:
        """Return the same for the indicator of each of these levels."""
        if levels.is_binary:
            return self.means()
        observed = None if self.observed is None else self.observed[:, levels.owners]
        indicators = levels.indicators(self.rows)
        return dataclasses.replace(self, rows=indicators, observed=observed).means()

    def moments(self, terms: Terms) -> Float[Array, " d"]:
        """Return the mean of each term's feature. Incomplete rows count as zeros."""
        plain = self.weights is None and self.observed is None
        weights = self.counts if plain else self.frequencies
        shares = term_sums(self, terms, weights) / self.effective_size
        if not terms.of_bits:
            return to_jax(shares)
        # Rounding can put the mean of a constant column just above 1.
        if isinstance(shares, np.ndarray):
            return to_jax(np.minimum(shares, 1))
        return shares - jax.lax.stop_gradient(jnp.maximum(shares - 1, 0))

    def covariance(self, terms: Terms) -> Float[Array, "d d"] | Callable[[Array], Array]:
        """Return the covariance of the features: a matrix, or for many terms its product."""
        rows = to_jax(self.rows)
        shares = jnp.asarray(self.shares, rows.dtype)
        if len(terms) <= _COVARIANCE_TERMS:
            centred = features(terms, rows) - self.moments(terms)[None, :]
            return matmul(centred.T * shares[None, :], centred)

        def product(vector: Array) -> Array:
            scores = energies(terms, vector, rows)
            return feature_sums(terms, rows, shares * (scores - matmul(shares, scores)))

        return product

    def astype(self, dtype: DTypeLike) -> "Observations":
        """Return the same rows, counts and weights in another precision."""
        numbers = {"rows": self.rows, "counts": self.counts, "weights": self.weights}
        return dataclasses.replace(self, **jax.tree.map(lambda leaf: leaf.astype(dtype), numbers))

    def only(self, chosen: AnyArray) -> "Observations":
        """Return the rows at some places, or those that are true in a mask."""
        numbers = (self.rows, self.counts, self.observed, self.weights)
        rows, counts, observed, weights = jax.tree.map(lambda v: np.asarray(v)[chosen], numbers)
        observed = None if observed is None or observed.all() else observed
        design = None if self.design is None else self.design.only(np.asarray(chosen))
        return Observations(rows, counts, observed=observed, weights=weights, design=design)

    def resample(self, key: PRNGKeyArray, size: int) -> "Observations":
        """Return `size` observations drawn with replacement, by their shares."""
        chances = self.counts if self.weights is None else self.frequencies
        chosen = jax.random.choice(key, len(self.rows), (size,), p=chances)
        observed = None if self.observed is None else to_jax(self.observed)[chosen]
        return Observations(to_jax(self.rows)[chosen], observed=observed)


def blocks_of(data: Observations, width: int) -> list[slice]:
    """Return the rows in blocks that bound the memory of so many numbers each. JAX's are one."""
    if namespace(data) is not np:
        return [slice(None)]
    size = int(np.clip(BATCH_FEATURES // width, *_CHUNK_ROWS))
    return [slice(start, start + size) for start in range(0, len(data.rows), size)]


def term_sums(data: Observations, terms: Terms, weights: AnyArray | None) -> Float[AnyArray, " d"]:
    """Return, for each term, the total of `weights` over the complete rows that have it all on.

    With more levels, a row counts by its feature.
    """
    library = namespace(data, weights)
    if data.observed is not None:
        weights = library.where(data.incomplete, 0.0, 1.0 if weights is None else weights)
    if library is not np:
        return feature_sums(terms, to_jax(data.rows), None if weights is None else to_jax(weights))
    weights = np.ones(len(data.rows)) if weights is None else weights
    if not terms.of_bits:
        return _other_sums(terms, data.rows, weights)
    sums = np.zeros(len(terms))
    by_product = fills_matrix(terms)
    for part in blocks_of(data, _ONE_THREAD * terms.n**2 if by_product else len(terms)):
        if by_product:
            x = data.rows[part].astype(float)
            sums += ((x.T * weights[part]) @ x)[terms.columns[:, 0], terms.columns[:, -1]]
        else:
            on = np.ascontiguousarray(data.rows[part].T != 0)
            sums += (
                functools.reduce(operator.and_, map(on.__getitem__, terms.columns.T))
                @ weights[part]
            )
    return sums


def _other_sums(terms: Terms, rows: AnyArray, weights: AnyArray) -> np.ndarray:
    levels = terms.levels
    scores = Observations(levels.scores(rows))
    if isinstance(terms, LevelTerms) and (
        fills_matrix(terms.scored) or levels.score_table.max() == 1
    ):
        couplings = term_sums(scores, terms.scored, weights)[terms.places]
        return np.append(np.einsum("r,rn->n", weights, levels.indicators(rows)), couplings)
    parts = blocks_of(scores, len(terms))
    return np.sum([weights[part] @ products(terms, rows[part]) for part in parts], axis=0)


def seen_together(data: Observations) -> Bool[AnyArray, "n n"]:
    """Return which pairs of variables some observation has both of."""
    if data.observed is None:
        return np.ones((data.rows.shape[1],) * 2, bool)
    observed = (data.observed & (data.frequencies > 0)[:, None]).astype(np.float32)
    return observed.T @ observed > 0


def seen_terms(terms: Terms, data: Observations) -> Bool[AnyArray, " d"]:
    """Return the terms of which every two variables are observed together."""
    if data.observed is None:
        return np.ones(len(terms), bool)
    pairs = seen_together(data)[terms.columns[:, :, None], terms.columns[:, None, :]]
    return namespace(pairs).all(pairs, axis=(1, 2))


def observed_shares(terms: Terms, data: Observations) -> Float[AnyArray, " d"]:
    """Return the share of the weight in which all of each term's variables are observed."""
    if data.observed is None:
        return np.ones(len(terms))
    seen = Observations(data.observed * 1.0, data.counts, weights=data.weights)
    return seen.moments(terms.whole)[terms.wholes]


def term_rates(terms: Terms, data: Observations) -> Float[AnyArray, " d"]:
    """Return a vector over the terms that has the mean of each main effect's feature."""
    places = terms.columns[:, 0] if terms.levels.is_binary else np.arange(len(terms)) % terms.mains
    return data.rates(terms.levels)[places]


def squared_shares(data: Observations) -> Float[AnyArray, " rows"]:
    """Return Σ w² / (Σ w)², where the upper sum is over the observations of each row."""
    counts = 1 if data.counts is None else data.counts + (data.counts == 0)
    return data.shares**2 / counts


def guessed(data: Observations, means: AnyArray, seed: int) -> Float[np.ndarray, "rows n"]:
    """Return the rows with each gap on by its variable's mean: where chains over the gaps start."""
    rows = np.array(data.rows)
    gaps = data.gaps
    places = gaps.any(axis=1)
    drawn = np.random.default_rng(seed).random((places.sum(), len(means))) < np.asarray(means)
    rows[places] = np.where(gaps[places], drawn, rows[places])
    return rows


def at_even_steps(shares: AnyArray, count: int) -> np.ndarray:
    """Return the places of `count` rows at even steps through the weight, which stand for all."""
    return np.searchsorted(np.cumsum(shares), (np.arange(count) + 0.5) / count)


def smoothed(means: AnyArray, size: Scalar) -> AnyArray:
    """Return the means of `size` observations and of half an imagined one at each value."""
    return (size * means + 0.5) / (size + 1)
