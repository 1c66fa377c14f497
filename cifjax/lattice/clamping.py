"""Giving some variables their values. A term then loses those, and its θ passes to what is left."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from cifjax import limits
from cifjax._kernel import AnyArray, TooLargeError, namespace, to_jax
from cifjax.lattice.level_terms import LevelTerms, with_levels
from cifjax.lattice.terms import Terms, absent_subsets


class Closure(NamedTuple):
    """Some terms with all their subsets, and the `places` of the original ones among those.

    `without[I, j]` is the place of term I less its j-th variable; the empty one comes after all.
    """

    terms: Terms
    places: Int[np.ndarray, " d"]
    without: Int[np.ndarray, "closed order"]


@functools.lru_cache(maxsize=16)
def closure(terms: Terms) -> Closure:
    """Return the least set of terms that stays the same whichever variables are given."""
    if isinstance(terms, LevelTerms):
        return Closure(terms, np.arange(len(terms)), np.zeros((len(terms), terms.order), np.int32))
    found = set(terms)
    new = found
    while new:
        new = {part for term in new for part in _parts(term) if part} - found
        found |= new
        if max(len(found), 2**terms.order - 1) > limits.TERMS:
            raise TooLargeError(
                f"these terms have more than {limits.TERMS:,} subsets, the limit here."
            )
    closed = terms if len(found) == len(terms) else Terms(terms.n, found)
    position = {term: place for place, term in enumerate([*closed, ()])}
    without = np.zeros((len(closed), terms.order), np.int32)
    for row, term in zip(without, closed, strict=True):
        row[: len(term)] = [position[part] for part in _parts(term)]
    return Closure(closed, np.array([position[term] for term in terms], np.int32), without)


@functools.lru_cache(maxsize=16)
def holds_subsets(terms: Terms) -> bool:
    """Return whether every subset of a term is a term."""
    return not any(absent_subsets(terms))


def clamped(
    terms: Terms, theta: Float[Array, " d"], x: Float[Array, " n"], given: Bool[Array, " n"]
) -> tuple[Float[Array, " closed"], Float[Array, ""]]:
    """Return a θ of the `closure`, and a constant, whose sum is the energy with x's `given` cells.

    That θ is 0 for every term with a given variable. Both `x` and `given` may be traced.
    """
    if isinstance(terms, LevelTerms):
        levels = terms.levels
        cells = to_jax(levels.scores(x)), given[levels.score_owners]
        couplings, constant = clamped(terms.scored, to_jax(terms.scored_theta(theta)), *cells)
        mains = jnp.where(given[levels.owners], 0, theta[: terms.mains])
        constant += ((theta[: terms.mains] - mains) * levels.indicators(x)).sum()
        return to_jax(terms.from_scored(mains, couplings)), constant
    closed, places, without = closure(terms)
    theta = jnp.zeros(len(closed) + 1, theta.dtype).at[places].set(theta)
    # From the last variable back, so that the earlier ones keep their places in the term.
    for place in reversed(range(terms.order)):
        columns = closed.columns[:, place]
        moves = given[columns] & (closed.sizes > place)
        moved = jnp.where(moves, theta[:-1] * x[columns], 0)
        theta = jnp.where(jnp.append(moves, False), 0, theta).at[without[:, place]].add(moved)
    return theta[:-1], theta[-1]


def reduced(
    terms: Terms, theta: AnyArray, columns: tuple[int, ...], values: AnyArray
) -> tuple[Terms, AnyArray]:
    """Return the terms and θ of the other variables, renumbered, once `columns` have `values`."""
    if isinstance(terms, LevelTerms):
        return _reduced_levels(terms, theta, columns, values)
    rest, targets = _rest(terms, columns)
    library = namespace(theta, values)
    sources = np.full(terms.n, len(columns))
    sources[list(columns)] = range(len(columns))
    one = library.ones(1, theta.dtype)
    # A short term's repeated column would double its derivative in the value.
    places = np.where(np.arange(terms.order) < terms.sizes[:, None], sources[terms.columns], -1)
    factors = library.append(values, one).astype(theta.dtype)[places]
    moved = theta * factors.prod(axis=1)
    if library is np:
        return rest, np.bincount(targets, moved, len(rest) + 1)[:-1].astype(theta.dtype)
    return rest, jnp.zeros(len(rest) + 1, moved.dtype).at[targets].add(moved)[:-1]


def _reduced_levels(
    terms: LevelTerms, theta: AnyArray, columns: tuple[int, ...], values: AnyArray
) -> tuple[Terms, AnyArray]:
    levels = terms.levels
    own = [np.flatnonzero(levels.score_owners == column).tolist() for column in columns]
    given = tuple(score for scores in own for score in scores)
    scores = levels.of(columns).scores(values)
    couplings = reduced(terms.scored, terms.scored_theta(theta), given, scores)[1]
    others = levels.of(sorted(set(range(terms.n)) - set(columns)))
    rest = LevelTerms(_rest(terms.whole, columns)[0], others)
    mains = theta[np.flatnonzero(~np.isin(levels.owners, columns))]
    return with_levels(rest.whole, others), rest.from_scored(mains, couplings)


@functools.lru_cache(maxsize=16)
def _rest(terms: Terms, columns: tuple[int, ...]) -> tuple[Terms, np.ndarray]:
    """Return what is left of the terms, with all main effects, and where each term has gone."""
    numbers = {old: new for new, old in enumerate(sorted(set(range(terms.n)) - set(columns)))}
    parts = [tuple(numbers[column] for column in term if column in numbers) for term in terms]
    rest = Terms(len(numbers), {*parts, *((column,) for column in numbers.values())} - {()})
    position = {term: place for place, term in enumerate([*rest, ()])}
    return rest, np.array([position[part] for part in parts], np.int32)


def _parts(term: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    return (term[:place] + term[place + 1 :] for place in range(len(term)))
