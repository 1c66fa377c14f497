"""Empty cells in a model's margins: the usual reason, though not the only one, for no estimate."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from cifjax._kernel import matmul
from cifjax.lattice import Terms
from cifjax.lattice.terms import subset_positions
from cifjax.objectives.observations import Observations, term_sums

# Differences of counts that are not whole can be off by this share of their sum.
_ROUNDING = 4e-15


def behind_empty_cells(terms: Terms, data: Observations, free: Array) -> Bool[Array, " d"]:
    """Return the terms that can run off to make an empty cell of complete rows impossible.

    They are those in the expansion of the cell's indicator, provided that all of them are `free`.
    """
    counts = jnp.append(term_sums(data, terms, data.counts), data.size)
    held = jnp.append(~free, False)
    lost = jnp.zeros(len(terms) + 1, bool)
    for size in range(1, terms.order + 1):
        positions = subset_positions(terms, size)
        subsets = np.arange(2**size)
        # A cell's indicator expands into every subset that holds the variables that are on in it.
        expansion = ((subsets[:, None] & subsets) == subsets[:, None]) * 1.0
        signs = (-1.0) ** np.bitwise_count(subsets[:, None] ^ subsets)
        empty = matmul(counts[positions], (signs * expansion).T) <= _ROUNDING * data.size
        blocked = matmul(held[positions], expansion.T) > 0
        lost = lost.at[positions].max(matmul(empty & ~blocked, expansion) > 0)
    return lost[:-1]


def behind_empty_pair_cells(terms: Terms, data: Observations) -> Bool[np.ndarray, " d"]:
    """Return the same for pairwise terms that are all free, by the cells that were observed."""
    occurring = np.asarray(data.frequencies) > 0
    on = np.asarray(data.rows, np.float32)[occurring]
    off = (1 if data.observed is None else np.asarray(data.observed)[occurring]) - on
    first, second = terms.columns[:, 0], terms.columns[:, -1]
    never_both = (on.T @ on == 0)[first, second]
    never_neither = (off.T @ off == 0)[first, second]
    never_alone = on.T @ off == 0
    lost = never_both | never_neither
    for one, other in [(first, second), (second, first)]:
        # The indicator of a cell with the other variable off holds this one's main effect.
        empty = (first != second) & (never_alone[one, other] | never_neither)
        lost |= empty
        lost[one[empty]] = True
    return lost
