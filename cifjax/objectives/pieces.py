"""Incomplete rows of a sparse model, piece by piece.

Given the observed cells, pieces are independent, and each depends on its neighbours' values alone.
So a row's cost is the sum of its pieces', not their product, and equal pieces of different rows are
one pattern.
"""

import itertools

import numpy as np

from cifjax.lattice import Terms
from cifjax.objectives.gaps import Pieces, distinct


def split(terms: Terms, rows: np.ndarray, missing: np.ndarray, covariates: np.ndarray) -> Pieces:
    """Return the pieces of these rows."""
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    places = np.flatnonzero(missing.any(axis=1))
    ends = [terms.columns[:, pair] for pair in itertools.combinations(range(terms.order), 2)]
    first, second = np.unique(np.vstack([np.zeros((0, 2), int), *ends]), axis=0).T
    row, column = np.nonzero(missing[places])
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
    on = (rows[cells] == 1) & ~missing[cells]
    states = sparse.csr_array((on[on], (near[on], neighbour[on])), gaps.shape)

    both = sparse.csr_array(sparse.hstack([gaps, states])).sorted_indices()
    keys = (both.indices[start:stop].tobytes() for start, stop in itertools.pairwise(both.indptr))
    strata = distinct(covariates)[1][places[owners]].tolist()
    firsts: dict[tuple[bytes, int], int] = {}
    same = np.fromiter(
        map(firsts.setdefault, zip(keys, strata, strict=True), itertools.count()), int, count
    )
    kept, numbers = np.unique(same, return_inverse=True)
    order = np.argsort(owners, kind="stable")
    slots = np.arange(count) - np.searchsorted(owners[order], owners[order])
    patterns = np.full((len(rows), slots.max(initial=0) + 1), -1, np.int32)
    patterns[places[owners[order]], slots] = numbers[order]
    sources = places[owners[kept]]
    return Pieces(patterns, states[kept].toarray(), gaps[kept].toarray(), covariates[sources])
