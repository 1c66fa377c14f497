"""The way to sum over each incomplete row's gaps exactly, and what that costs."""

from typing import NamedTuple, cast

import numpy as np

from cifjax import limits
from cifjax._kernel import to_jax
from cifjax.exact.elimination import Elimination, entries
from cifjax.exact.partition import route_type
from cifjax.lattice import Terms, energies
from cifjax.lattice.layers import Structure
from cifjax.lattice.space import Space
from cifjax.models.restricted import Machine
from cifjax.models.summed import potential_of
from cifjax.objectives.gaps import Gaps, Pieces
from cifjax.objectives.observations import Observations, blocks_of
from cifjax.objectives.pieces import split

# A table's entry takes as long as so many features of a completion, or products of two features.
_FEATURES_AN_ENTRY = 5
_PRODUCTS_AN_ENTRY = 500
# A sum over a table takes as long for so many states, and each order, as a completion's feature.
_STATES_A_FEATURE = 32
_SUMS_A_TABLE = 100
# A list cannot underflow, so it is kept unless the table saves so many features.
_WORTH_A_TABLE = 2**14
# No piece with more gaps has its completions listed.
_MOST_GAPS = 16
_MOST_BITS = 64
# The blocks sum so many states in the time of an entry.
_STATES_AN_ENTRY = 256


class Listing(NamedTuple):
    """Some pieces, which of them are `listed`, and the `cost` of all in entries of a table."""

    pieces: Pieces
    listed: np.ndarray
    cost: float

    def gaps(self, terms: Structure, data: Observations, *, table: bool = False) -> Gaps:
        """Return their sums. Those that are not listed go by a `table`, or else separately."""
        predictor = data.predictor(cast(Terms, terms))
        return Gaps.of(predictor, self.pieces, self.listed, data.space, table=table)


def goes_by_pieces(terms: Structure, data: Observations) -> bool:
    """Return whether the model is sparse enough for a row's gaps to fall into pieces.

    With more than two levels, each row is one piece, whose way is chosen by its cost too.
    """
    sparse = isinstance(terms, Terms) and route_type(terms) is Elimination
    return (sparse or not terms.levels.is_binary) and data.space.potential is None


def in_pieces(terms: Terms, data: Observations, *, matrix: bool) -> Listing:
    """Return the cheapest way to the pieces' sums, or to the `matrix` of their information."""
    cells = (np.asarray(data.rows), data.gaps, data.covariates)
    size = len(terms)
    if terms.levels.is_binary:
        pieces = split(terms, *cells)
        a_pass = entries(terms)
        a_sum = a_pass * (size if matrix else 1)
    else:
        pieces = Pieces.whole(*cells)
        a_pass = 2.0 ** min(route_type(terms).width(terms), _MOST_BITS) / _STATES_AN_ENTRY
        a_sum = a_pass * (size if matrix else 1) + matrix * size**3 / _PRODUCTS_AN_ENTRY
    gaps = _bits(terms, pieces)
    if a_pass > limits.ENTRIES:
        return Listing(pieces, gaps > 0, np.inf)
    a_completion = size / _FEATURES_AN_ENTRY + matrix * size**2 / _PRODUCTS_AN_ENTRY
    most = int(np.clip(np.log2(a_sum / a_completion), 1, _MOST_GAPS))
    cost = np.where(gaps <= most, a_completion * 2.0 ** gaps.clip(0, most), a_sum).sum()
    return Listing(pieces, gaps <= most, float(cost))


def whole_rows(terms: Structure, data: Observations, most_completions: float) -> Listing:
    """Return each row as one piece. Those with the fewest gaps are listed, up to so many states."""
    pieces = Pieces.whole(np.asarray(data.rows), data.gaps, data.covariates)
    gaps = np.ceil(_bits(terms, pieces)).astype(int).clip(0, _MOST_BITS)
    totals = np.cumsum(np.bincount(gaps)[1:] * 2.0 ** np.arange(1, gaps.max(initial=0) + 1))
    return Listing(pieces, gaps <= (totals <= most_completions).sum(), 0.0)


def _bits(terms: Structure, pieces: Pieces) -> np.ndarray:
    """Return log₂ of each piece's number of completions."""
    return pieces.gaps @ np.log2(terms.levels.counts)


def quickest(listing: Listing, terms: Terms) -> Listing:
    """Return a listing of whole rows, less those that a table of all states sums sooner."""
    gaps = listing.pieces.gaps.sum(axis=1)
    by_list = 2.0**gaps * len(terms)
    by_table = 2**terms.n * terms.order / _STATES_A_FEATURE
    listed = by_list <= by_table
    # The table itself takes as long to make as some sums over it.
    saved = (by_list - by_table)[~listed].sum() - _SUMS_A_TABLE * by_table
    return listing._replace(listed=listed) if saved > _WORTH_A_TABLE else listing


def log_weights(model: Machine, rows: np.ndarray) -> np.ndarray:
    """Return log p + ψ of complete rows, by a program that serves any number of them."""
    theta = to_jax(model.theta)
    parts = blocks_of(Observations(rows), len(model.terms))
    size = parts[0].stop
    blocks = (np.pad(rows[part], ((0, size - len(rows[part])), (0, 0))) for part in parts)
    values = np.concatenate([energies(model.terms, theta, x.astype(float)) for x in blocks])[
        : len(rows)
    ]
    return values + np.asarray(Space(potential=potential_of(model)).log_weights(rows))
