"""From the interactions that a user names, or that make the best tree, to a model's `Terms`."""

import functools
import itertools
import numbers
import os
import re
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import jax
import numpy as np

from cifjax import limits
from cifjax._kernel import OptionError, TooLargeError
from cifjax.data.columns import matches, position
from cifjax.data.term_lists import read_terms
from cifjax.exact import log_partition, match_moments
from cifjax.lattice import Terms, feature_matrix
from cifjax.lattice.level_terms import with_levels
from cifjax.lattice.levels import Levels
from cifjax.notes import Note, message_of
from cifjax.objectives import Observations

# Each is "a:b", or the names or positions of its variables. A `Path` is a file of them.
NamedTerms: TypeAlias = str | Iterable[str | Iterable[str | int]] | os.PathLike[str]

# Less information than this, in nats, is rounding.
_NO_INFORMATION = 1e-13
# The table is turned into floats so many cells at a time.
_CHUNK_CELLS = 2**22


def named_terms(
    variables: Sequence[str], terms: NamedTerms, probe: Callable[[Terms], object], notes: list[str]
) -> Terms:
    """Return those interactions, their subsets, and all main effects.

    A long list takes long to go through, so its start is shown to a `probe`, which may refuse it.
    """
    place = functools.cache(functools.partial(_place, variables))
    with_colons = [name for name in variables if ":" in name]
    subsets: set[tuple[int, ...]] = {(i,) for i in range(len(variables))}
    if isinstance(terms, str) and os.path.isfile(terms) and not matches(variables, terms):
        raise ValueError(Note("terms-as-path"))
    if isinstance(terms, os.PathLike):
        terms = read_terms(terms, variables, notes)
    elif isinstance(terms, Terms) and terms.n == len(variables):
        terms = ([variables[i] for i in term] for term in terms)
    elif (edges := getattr(terms, "edges", None)) is not None:
        # A networkx graph would list its nodes.
        terms = edges()
    if not isinstance(terms, Iterable):
        raise OptionError("terms", f'must be a list such as ["a:b"], but is {terms!r}.')
    for count, term in enumerate([terms] if isinstance(terms, str) else terms, 1):
        if isinstance(term, str):
            term = [term] if with_colons and matches(with_colons, term) else term.split(":")
        if not isinstance(term, Iterable):
            raise OptionError("terms", f'are each like "a:b" or (0, 1), but one is {term!r}.')
        columns = sorted(set(map(place, term)))
        if 2 ** len(columns) > limits.EXACT_TERMS:
            raise TooLargeError(f"a term of {len(columns)} variables has too many subsets.")
        few = len(subsets) <= limits.EXACT_TERMS
        for size in range(2, len(columns) + 1):
            subsets.update(itertools.combinations(columns, size))
        if few and len(subsets) > limits.EXACT_TERMS:
            try:
                probe(Terms(len(variables), subsets))
            except TooLargeError as error:
                lines = [f"the first {count:,} terms are too many already:", message_of(error)]
                raise TooLargeError(Note("lines", lines=lines)) from None
        if len(subsets) > limits.TERMS:
            raise TooLargeError(
                f"these terms and their subsets are past the limit of {limits.TERMS:,}."
            )
    return Terms(len(variables), subsets)


def best_tree(data: Observations, levels: Levels) -> Terms:
    """Return the tree with the most mutual information along its edges (Chow and Liu 1968).

    A pair counts in the rows that have both cells. Pairs with no information are left out.
    """
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import minimum_spanning_tree

    gains = _informations(data) if levels.is_binary else _gains(data, levels)
    # A dense array would lose its small entries, which SciPy takes for absent edges.
    costs = csr_array(-np.triu(gains, 1) * (gains > _NO_INFORMATION))
    return Terms.from_graph(levels.n, np.transpose(minimum_spanning_tree(costs).nonzero()).tolist())


def _gains(data: Observations, levels: Levels) -> np.ndarray:
    """Return what each pair's couplings add to its likelihood, which for ranks is not all of it."""
    from scipy.special import entr

    gains = np.zeros((levels.n,) * 2)
    cells = np.asarray(data.rows, int)
    for pair in itertools.combinations(range(levels.n), 2):
        own = levels.of(pair)
        shares = data.shares * ~data.gaps[:, pair].any(axis=1)
        if (seen := shares.sum()) > 0:
            table = np.bincount(cells[:, pair] @ [own.counts[1], 1], shares / seen, own.states)
            terms = with_levels(Terms.up_to(2), own)
            eta = table @ feature_matrix(terms)
            with jax.enable_x64(True):
                theta = np.asarray(match_moments(terms, eta).theta)
                loss = float(log_partition(terms, theta)) - theta @ eta
            margins = [table.reshape(own.counts).sum(axis=axis) for axis in (0, 1)]
            gains[pair] = seen * (entr(np.concatenate(margins)).sum() - loss)
    return gains


def _informations(data: Observations) -> np.ndarray:
    from scipy.special import entr

    n = data.rows.shape[1]
    cells = np.zeros((2, 2, n, n))
    shares = np.asarray(data.shares)
    step = max(1, _CHUNK_CELLS // n)
    for part in (slice(start, start + step) for start in range(0, len(shares), step)):
        on = np.asarray(data.rows[part], float)
        both = np.stack([(1 if data.observed is None else data.observed[part]) - on, on])
        cells += (both * shares[part, None]).mT[:, None] @ both[None]
    margins = entr(cells.sum(axis=0)).sum(axis=0) + entr(cells.sum(axis=1)).sum(axis=0)
    return margins - entr(cells).sum(axis=(0, 1)) - entr(cells.sum(axis=(0, 1)))


def _place(variables: Sequence[str], name: str | int) -> int:
    """Return the place of a name. A whole number is a position, unless columns are numbered."""
    if not isinstance(name, numbers.Integral) or any(map(str.isdigit, variables)):
        return position(variables, name)
    of_array = all(re.fullmatch(r"x\d+", name) for name in variables)
    places = [int(name[1:]) for name in variables] if of_array else range(len(variables))
    if name not in places:
        raise OptionError("terms", f"has the position {name}, which is that of no variable.")
    return places.index(int(name))
