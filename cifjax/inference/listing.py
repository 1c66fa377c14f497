"""Exact answers about incomplete rows, by listing their completions or those of their pieces."""

from typing import NamedTuple, TypeGuard, cast

import jax
import numpy as np

from cifjax import limits
from cifjax._kernel import to_jax
from cifjax.exact import marginals
from cifjax.exact.elimination import Elimination, entries
from cifjax.exact.partition import route_type
from cifjax.lattice import Terms, energies
from cifjax.lattice.layers import Structure
from cifjax.models import LogLinear
from cifjax.models.restricted import Machine
from cifjax.objectives.completions import Completions
from cifjax.objectives.observations import Observations, chunks
from cifjax.objectives.pieces import Pieces, Split, split

# A table's entry takes as long as so many features of a completion, or products of two features.
_FEATURES_AN_ENTRY = 5
_PRODUCTS_AN_ENTRY = 500
# No piece with more gaps has its completions listed.
_MOST_GAPS = 16


class Plan(NamedTuple):
    """Some pieces, the most gaps of those to list, and the `cost` of all in entries of a table."""

    parts: Split
    most_gaps: int
    cost: float


def goes_by_pieces(terms: Structure) -> TypeGuard[Terms]:
    """Return whether the terms are sparse enough for a row's gaps to fall into pieces."""
    return isinstance(terms, Terms) and route_type(terms) is Elimination


def plan_for(terms: Terms, data: Observations, *, matrix: bool) -> Plan:
    """Return the cheapest way to the pieces' sums, or to the `matrix` of their information."""
    parts = split(terms, np.asarray(data.rows), np.asarray(data.observed))
    if entries(terms) > limits.ENTRIES:
        return Plan(parts, terms.n, np.inf)
    size = len(terms)
    a_completion = size / _FEATURES_AN_ENTRY + matrix * size**2 / _PRODUCTS_AN_ENTRY
    a_sum = entries(terms) * (size if matrix else 1)
    gaps = parts.gaps.sum(axis=1)
    most = int(np.clip(np.log2(a_sum / a_completion), 1, _MOST_GAPS))
    cost = np.where(gaps <= most, a_completion * 2.0 ** gaps.clip(0, most), a_sum).sum()
    return Plan(parts, most, float(cost))


def completions_of(terms: Structure, data: Observations) -> Completions | Pieces:
    """Return the gaps of data that have missing cells."""
    if not goes_by_pieces(terms):
        return Completions.of(terms, np.asarray(data.rows), np.asarray(data.observed))
    plan = plan_for(terms, data, matrix=False)
    return Pieces.of(terms, np.asarray(data.rows), plan.parts, plan.most_gaps)


def row_log_weights(model: Machine, data: Observations) -> np.ndarray:
    """Return each row's log Σ exp(θ·X) over its completions."""
    theta = to_jax(model.theta)
    parts = chunks(data, model.terms, data.frequencies)
    values = np.concatenate([energies(model.terms, theta, rows) for rows, _ in parts])
    values = values[: len(data.rows)]
    if data.observed is not None:
        gaps = completions_of(model.terms, data)
        values[data.incomplete] = gaps.row_log_sums(cast(Terms, model.terms), theta)
    return values


def row_log_probs(model: Machine, data: Observations) -> np.ndarray:
    """Return each row's log-probability of its observed cells."""
    return row_log_weights(model, data) - float(model.psi())


def best_completions(
    model: Machine, data: Observations, wanted: np.ndarray, rng: np.random.Generator | None
) -> np.ndarray:
    """Return a completion of each `wanted` incomplete row: the likeliest, or a random one."""
    gaps = completions_of(model.terms, data)
    if isinstance(gaps, Pieces):
        return _by_pieces(cast(LogLinear, model), gaps, wanted, rng)
    states = np.asarray(gaps.states).reshape(-1, model.n)
    return states[_chosen(model, gaps, np.asarray(gaps.patterns)[wanted], rng)]


def _chosen(
    model: Machine, completions: Completions, wanted: np.ndarray, rng: np.random.Generator | None
) -> np.ndarray:
    """Return the place of a completion of each `wanted` pattern."""
    probs = np.asarray(completions.totals(model.terms, to_jax(model.theta))[1]).ravel()
    owners = np.asarray(completions.owners).ravel()
    first, last = (np.searchsorted(owners, wanted, side) for side in ("left", "right"))
    if rng is None:
        return np.lexsort((-probs, owners))[first]
    # Each row's probabilities sum to 1, so row k fills the running sum from k to k + 1.
    chosen = np.searchsorted(probs.cumsum(), wanted + rng.random(len(wanted)))
    return chosen.clip(first, last - 1)


def _by_pieces(
    model: LogLinear, pieces: Pieces, wanted: np.ndarray, rng: np.random.Generator | None
) -> np.ndarray:
    """Return the `wanted` rows with each piece filled. A filling is 1 nowhere that its row is 0."""
    from scipy import sparse

    owners = np.asarray(pieces.owners)
    of_rows = sparse.csr_array((np.ones(len(owners), bool), (owners, range(len(owners)))))
    row, piece = of_rows[wanted].nonzero()
    pattern = np.asarray(pieces.patterns)[piece]
    small = pattern < pieces.listed.count
    filled = np.asarray(pieces.rows, np.uint8)[wanted]
    states = sparse.csr_array(np.asarray(pieces.listed.states).reshape(-1, model.n))
    own, column = states[_chosen(model, pieces.listed, pattern[small], rng)].nonzero()
    filled[row[small][own], column] = 1
    if not small.all():
        theta = to_jax(model.theta)
        large = (own[pattern[~small] - pieces.listed.count] for own in pieces.large(theta))
        key = None if rng is None else jax.random.key(rng.integers(2**32, dtype=np.uint32))
        own, column = np.nonzero(marginals.completed(key, model.terms, theta, *large))
        filled[row[~small][own], column] = 1
    return filled
