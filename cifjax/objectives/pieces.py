"""Incomplete rows of a sparse model, piece by piece.

A *piece* is a set of one row's gaps that terms connect. Given the observed cells, pieces are
independent, and each depends on its neighbours' values alone. So a row's cost is the sum of its
pieces', not their product, and equal pieces of different rows are one pattern. A small pattern has
its completions listed, and a large one is summed by elimination.
"""

import functools
import itertools
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from cifjax._kernel import AnyArray, to_jax
from cifjax.exact import marginals
from cifjax.lattice import Terms, energies, feature_sums, features
from cifjax.lattice.states import BATCH_FEATURES
from cifjax.objectives.completions import Completions
from cifjax.objectives.gaps import Gaps


class Split(NamedTuple):
    """The incomplete rows' `places`; each piece's row among those, and its pattern.

    Patterns are in order of their number of `gaps`. Their `states` are 0 but at their neighbours.
    """

    places: Int[np.ndarray, " rows"]
    owners: Int[np.ndarray, " pieces"]
    patterns: Int[np.ndarray, " pieces"]
    states: Bool[np.ndarray, "patterns n"]
    gaps: Bool[np.ndarray, "patterns n"]


def split(terms: Terms, rows: np.ndarray, observed: np.ndarray) -> Split:
    """Return the pieces of these rows."""
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    places = np.flatnonzero(~observed.all(axis=1))
    ends = [terms.columns[:, pair] for pair in itertools.combinations(range(terms.order), 2)]
    first, second = np.unique(np.vstack([np.zeros((0, 2), int), *ends]), axis=0).T
    row, column = np.nonzero(~observed[places])
    # Gaps are numbered from 1, since a sparse array holds no zeros.
    numbers = sparse.csc_array((np.arange(len(row)) + 1, (row, column)), (len(places), terms.n))
    here = numbers[:, first].multiply(numbers[:, second] > 0).tocsc().sorted_indices()
    there = numbers[:, second].multiply(numbers[:, first] > 0).tocsc().sorted_indices()
    joined = sparse.coo_array((np.ones(here.nnz), (here.data - 1, there.data - 1)), 2 * row.shape)
    count, piece = connected_components(joined, directed=False)
    owners = np.zeros(count, np.int32)
    owners[piece] = row

    gaps = sparse.csr_array((np.ones(len(row), bool), (piece, column)), (count, terms.n))
    graph = sparse.csr_array((np.ones(len(first), bool), (first, second)), (terms.n, terms.n))
    near, neighbour = (gaps @ (graph + graph.T)).nonzero()
    cells = (places[owners[near]], neighbour)
    on = (rows[cells] == 1) & observed[cells]
    states = sparse.csr_array((on[on], (near[on], neighbour[on])), gaps.shape)

    both = sparse.csr_array(sparse.hstack([gaps, states])).sorted_indices()
    keys = (both.indices[start:stop].tobytes() for start, stop in itertools.pairwise(both.indptr))
    firsts: dict[bytes, int] = {}
    same = np.fromiter(map(firsts.setdefault, keys, itertools.count()), int, count)
    kept = np.unique(same)
    kept = kept[np.argsort(np.diff(gaps.indptr)[kept], kind="stable")]
    pattern_of = np.zeros(count, np.int32)
    pattern_of[kept] = range(len(kept))
    return Split(places, owners, pattern_of[same], states[kept].toarray(), gaps[kept].toarray())


class Pieces(Gaps):
    """A `Split`, with the `rows` themselves, which hold 0 in their gaps.

    The first patterns are `listed`, and the others have masks of what is `observed`. A piece adds
    to its row's log-sum its pattern's, less the energy of that pattern's state.
    """

    places: Int[Array, " rows"]
    rows: Bool[Array, "rows n"]
    owners: Int[Array, " pieces"]
    patterns: Int[Array, " pieces"]
    states: Bool[Array, "patterns n"]
    listed: Completions
    observed: Bool[Array, "large n"]

    @classmethod
    def of(cls, terms: Terms, rows: np.ndarray, parts: Split, most_gaps: int) -> "Pieces":
        """Return the pieces of these rows, with those of at most `most_gaps` listed."""
        small = int((parts.gaps.sum(axis=1) <= most_gaps).sum())
        listed = Completions.of(terms, parts.states[:small], ~parts.gaps[:small])
        return cls(
            places=to_jax(parts.places),
            rows=to_jax(rows[parts.places] == 1),
            owners=to_jax(parts.owners),
            patterns=to_jax(parts.patterns),
            states=to_jax(parts.states),
            listed=listed,
            observed=to_jax(~parts.gaps[small:]),
        )

    @property
    def size(self) -> int:
        return self.listed.size

    def by_pattern(self, values: AnyArray) -> Array:
        shares = to_jax(values)[self.places][self.owners]
        return jax.ops.segment_sum(shares, self.patterns, len(self.states))

    @eqx.filter_jit
    def known_moments(self, terms: Terms, shares: AnyArray) -> Array:
        own = feature_sums(terms, self.rows.astype(shares.dtype), shares[self.places])
        return own - feature_sums(terms, self.states.astype(shares.dtype), self.by_pattern(shares))

    def log_sums(self, terms: Terms, theta: Array) -> Array:
        sums = [self.listed.log_sums(terms, theta)]
        if len(self.observed):
            sums.append(marginals.log_sums(terms, theta, *self.large(theta)))
        return jnp.concatenate(sums)

    @eqx.filter_jit
    def row_log_sums(self, terms: Terms, theta: Array) -> Array:
        added = self.log_sums(terms, theta) - energies(
            terms, theta, self.states.astype(theta.dtype)
        )
        known = energies(terms, theta, self.rows.astype(theta.dtype))
        return known.at[self.owners].add(added[self.patterns])

    def lost(self, terms: Terms, theta: Array, shares: Array) -> Array:
        def add(total: Array, pattern: tuple[Array, Array, Array]) -> tuple[Array, None]:
            *row, share = pattern
            return total + share * jax.hessian(marginals.log_sum, 1)(terms, theta, *row), None

        small = self.listed.count
        total = self.listed.lost(terms, theta, shares[:small])
        if not len(self.observed):
            return total
        return jax.lax.scan(add, total, (*self.large(theta), shares[small:]))[0]

    def expected(self, terms: Terms, theta: Array, weights: AnyArray) -> tuple[Array, Array]:
        return self.row_expected(terms, theta), to_jax(weights)[self.places]

    def row_expected(self, terms: Terms, theta: Array) -> Array:
        means = [self.listed.row_means(terms, self.listed.totals(terms, theta)[1])]
        if len(self.observed):
            slope = functools.partial(jax.grad(marginals.log_sum, 1), terms, theta)
            means.append(marginals.by_row(terms, slope, *self.large(theta)))
        added = jnp.concatenate(means) - features(terms, self.states.astype(theta.dtype))
        rows = features(terms, self.rows.astype(theta.dtype))
        step = max(1, BATCH_FEATURES // len(terms))
        for start in range(0, len(self.owners), step):
            part = slice(start, start + step)
            rows = rows.at[self.owners[part]].add(added[self.patterns[part]])
        return rows

    def large(self, theta: Array) -> tuple[Float[Array, "large n"], Bool[Array, "large n"]]:
        """Return the states of the patterns that are not listed, in θ's dtype, and their masks."""
        return self.states[self.listed.count :].astype(theta.dtype), self.observed
