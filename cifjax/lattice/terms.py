"""The set of interactions that a model has."""

import bisect
import functools
import itertools
import math
import numbers
import operator
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, cast

import numpy as np

from cifjax import limits
from cifjax._kernel import ArrayLike, TooLargeError, whole_number
from cifjax.lattice.graph import Ordering, best_ordering
from cifjax.lattice.levels import Levels
from cifjax.lattice.ordering import term_count

if TYPE_CHECKING:
    import networkx


class Terms:
    """A set of non-empty subsets of `n` variables; hashable, so static under `jit`.

    Whatever order they are given in, terms are held by size and then lexicographically, and
    every vector over them (θ, η) follows that order. `terms.index((0, 1))` gives a position.

    >>> list(Terms(3, [(1, 0), (2,), (0,)]))
    [(0,), (2,), (0, 1)]
    """

    def __init__(self, n: int, subsets: Iterable[Iterable[int]]) -> None:
        n = whole_number("n", n, least=1)
        terms = sorted((_term(n, subset) for subset in subsets), key=lambda t: (len(t), t))
        if not terms:
            raise ValueError("a model needs at least one term, such as (0,).")
        for term, following in itertools.pairwise(terms):
            if term == following:
                raise ValueError(f"the term {term} is given twice; give each term once.")
        self._hold(n, terms)

    def _hold(self, n: int, terms: Iterable[tuple[int, ...]]) -> None:
        self._n = n
        self._terms = tuple(terms)
        self._hash = hash((self._terms, self.levels))

    @staticmethod
    def up_to(n: int, order: int = 2) -> "Terms":
        """Return every term of at most `order` variables: 2 gives a Boltzmann machine's."""
        n = whole_number("n", n, least=1)
        return _up_to(n, min(n, whole_number("order", order, least=1)))

    @staticmethod
    def from_graph(n: int, edges: "Iterable[Iterable[int]] | networkx.Graph") -> "Terms":
        """Return the main effects of `n` variables, and a pair for each edge.

        `edges` lists pairs of columns, or is a networkx graph. If its nodes are not all columns,
        as a grid's are not, it must have `n`. Whole numbers then take the columns in ascending
        order, and other nodes in the graph's own.

        >>> chain = Terms.from_graph(3, [(0, 1), (2, 1)])
        >>> list(chain), chain.width
        ([(0,), (1,), (2,), (0, 1), (1, 2)], 1)
        """
        n = whole_number("n", n, least=1)
        pairs = {_edge(n, edge) for edge in _edges(n, edges)}
        return Terms(n, [*((i,) for i in range(n)), *pairs])

    def where(self, mask: ArrayLike) -> "Terms":
        """Return the terms at which a Boolean `mask`, such as CD-CIF's, is true.

        >>> list(Terms.up_to(2).where([True, False, True]))
        [(0,), (0, 1)]
        """
        mask = np.asarray(mask)
        if mask.shape != (len(self),) or mask.dtype != bool:
            raise ValueError(
                f"mask needs a Boolean for each of the {len(self)} terms, but has shape "
                f"{mask.shape} and dtype {mask.dtype}."
            )
        return Terms(self.n, itertools.compress(self, mask))

    @property
    def n(self) -> int:
        """The number of variables."""
        return self._n

    @property
    def levels(self) -> Levels:
        """The variables' levels: two each, unless the terms are those of a fit that had more."""
        return Levels.binary(self.n)

    @property
    def of_bits(self) -> bool:
        """Whether each statistic is the product of some binary variables."""
        return self.levels.is_binary

    @property
    def whole(self) -> "Terms":
        """Each term once. With more levels, a term is listed for each of its parameters."""
        return self

    @functools.cached_property
    def wholes(self) -> np.ndarray:
        """The position of each parameter's term among those."""
        return np.arange(len(self), dtype=np.int32)

    @functools.cached_property
    def settings(self) -> tuple[tuple[int, ...], ...]:
        """For each parameter, the level that it is for in each variable, or 0 if it serves all."""
        return tuple((0,) * len(term) for term in self)

    @functools.cached_property
    def tabled(self) -> np.ndarray:
        """The positions of the couplings that are in a table, since a variable is nominal."""
        return np.zeros(0, np.int32)

    @property
    def mains(self) -> int:
        """The number of main effects, which come first."""
        return bisect.bisect(self._terms, 1, key=len)

    @property
    def order(self) -> int:
        """The size of the largest term."""
        return len(self._terms[-1])

    @property
    def width(self) -> int:
        """The w for which an exact sum takes at most about n·2^w steps.

        It is 0 for independent variables, 1 for a tree, k for a k × k grid and n − 1 for all pairs.
        It comes from the best of a few heuristic orders, so it may exceed the graph's treewidth.
        """
        return elimination_order(self).width

    @functools.cached_property
    def sizes(self) -> np.ndarray:
        """The size of each term."""
        return _frozen(np.array([len(term) for term in self], np.int32))

    @functools.cached_property
    def columns(self) -> np.ndarray:
        """A `[terms, order]` array of variables; a short term repeats its last, as x·x = x."""
        order = self.order
        return _frozen(np.array([t + t[-1:] * (order - len(t)) for t in self], np.int32))

    @functools.cached_property
    def bitmasks(self) -> np.ndarray:
        """The index of the state in which exactly each term's variables are 1."""
        if self.n > 63:
            raise ValueError(f"states are numbered for at most 63 variables, not {self.n}.")
        bits = np.int64(1) << (self.n - 1 - self.columns.astype(np.int64))
        return _frozen(np.bitwise_or.reduce(bits, axis=1))

    def index(self, term: Iterable[int]) -> int:
        """Return the position of `term` in θ and η."""
        key = _term(self.n, term)
        if key not in self._positions:
            raise ValueError(f"{key} is not one of these terms.")
        return self._positions[key]

    @functools.cached_property
    def _positions(self) -> dict[tuple[int, ...], int]:
        return {term: position for position, term in reversed(list(enumerate(self)))}

    def __len__(self) -> int:
        return len(self._terms)

    def __iter__(self) -> Iterator[tuple[int, ...]]:
        return iter(self._terms)

    def __getitem__(self, position: int) -> tuple[int, ...]:
        return self._terms[position]

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (
            type(other) is type(self)
            and isinstance(other, Terms)
            and (self.levels, self._terms) == (other.levels, other._terms)
        )

    def __repr__(self) -> str:
        if len(self) == term_count(self.n, self.order):
            return f"Terms.up_to({self.n}, order={self.order})"
        return f"Terms({self.n}, {list(self)})"


@functools.lru_cache(maxsize=64)
def elimination_order(terms: Terms) -> Ordering:
    """Return the order in which to sum the variables out."""
    if has_every_pair(terms):
        return Ordering(range(terms.n), terms.n - 1, 2**terms.n - 1)
    return best_ordering(terms.n, terms)


def has_every_pair(terms: Terms) -> bool:
    """Return whether each pair of variables is a term."""
    singles, pairs = (bisect.bisect(terms, size, key=len) for size in (1, 2))
    return pairs - singles == math.comb(terms.n, 2)


def absent_subsets(terms: Terms) -> Iterator[tuple[tuple[int, ...], tuple[int, ...]]]:
    """Yield a term with each of its subsets of one variable fewer that is no term."""
    known = {*terms, ()}
    for term in terms:
        for part in itertools.combinations(term, len(term) - 1):
            if part not in known:
                yield term, part


@functools.lru_cache(maxsize=8)
def subset_positions(terms: Terms, size: int) -> np.ndarray:
    """Return where the subsets of each term of this `size` are: `[terms of that size, 2^size]`.

    Subsets are in state order. The empty one has the position `len(terms)`, and all the others
    must be terms.
    """
    of_size = np.flatnonzero(terms.sizes == size)
    columns = terms.columns[of_size, :size]
    singles = np.flatnonzero(terms.sizes == 1)
    of_variable = np.full(terms.n, len(terms))
    of_variable[terms.columns[singles, 0]] = singles
    positions = np.full((len(of_size), 2**size), len(terms), np.int32)
    positions[:, -1] = of_size
    for subset in range(1, 2**size - 1):
        members = columns[:, [bit == "1" for bit in f"{subset:0{size}b}"]]
        if subset.bit_count() == 1:
            positions[:, subset] = of_variable[members[:, 0]]
        else:
            positions[:, subset] = [terms.index(term) for term in members.tolist()]
    return _frozen(positions)


def _term(n: int, subset: Iterable[int]) -> tuple[int, ...]:
    try:
        term = tuple(sorted(map(operator.index, subset)))
    except TypeError:
        raise ValueError(
            f"a term is a tuple of column numbers, such as (0,) or (0, 1), but got {subset!r}."
        ) from None
    if not term or term[0] < 0 or term[-1] >= n or len(set(term)) < len(term):
        raise ValueError(
            f"a term holds one or more different columns from 0 to {n - 1}, but got {term}."
        )
    return term


def _edge(n: int, edge: Iterable[int]) -> tuple[int, ...]:
    pair = _term(n, edge)
    if len(pair) != 2:
        raise ValueError(f"an edge is two columns, but got {pair}. Terms(n, …) takes any terms.")
    return pair


def _edges(n: int, edges: "Iterable[Iterable[int]] | networkx.Graph") -> Iterable[Iterable[int]]:
    """Return a graph's edges by column. networkx is slow to import, so it is known by its form."""
    if not isinstance(edges, Iterable):
        raise ValueError(f"edges must be a list of pairs or a networkx graph, but are {edges!r}.")
    if not hasattr(edges, "edges"):
        return edges
    graph = cast("networkx.Graph", edges)
    numbered = all(isinstance(node, numbers.Integral) for node in graph)
    if numbered and all(0 <= node < n for node in graph):
        return graph.edges()
    if len(graph) != n:
        raise ValueError(
            f"the graph's nodes are not columns from 0 to {n - 1}, so it must have {n} of them, "
            f"but it has {len(graph)}."
        )
    columns = {node: column for column, node in enumerate(sorted(graph) if numbered else graph)}
    return [(columns[first], columns[second]) for first, second in graph.edges()]


@functools.lru_cache(maxsize=64)
def _up_to(n: int, order: int) -> Terms:
    sizes = range(1, order + 1)
    if any(total > limits.TERMS for total in itertools.accumulate(math.comb(n, k) for k in sizes)):
        raise TooLargeError(
            f"order {order} on {n} variables is past the limit of {limits.TERMS:,} terms. "
            "Use a lower order or fewer variables."
        )
    # These are in order already, and checking millions of them would take seconds.
    terms = object.__new__(Terms)
    terms._hold(n, (term for size in sizes for term in itertools.combinations(range(n), size)))
    return terms


def _frozen(array: np.ndarray) -> np.ndarray:
    array.setflags(write=False)
    return array
