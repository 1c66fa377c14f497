"""The order in which to sum variables out, so that the tables on the way stay small.

Two variables are neighbours if some term holds both. Summing one out leaves a table over its
neighbours, which thereby become neighbours of each other. The best order is NP-hard to find, so
several heuristics are tried.
"""

import heapq
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

Graph: TypeAlias = list[set[int]]

# No table over more variables could be held, so no effort goes into ordering those.
_HOPELESS = 40
# The fewest neighbours first is a best order for graphs this narrow.
_SURELY_BEST = 2
# The largest table sets the memory, so it counts as so many more.
_LARGEST_COUNTS = 16


class Ordering(NamedTuple):
    """The `variables` in order, the most that one table is over, and the `entries` of them all."""

    variables: Sequence[int]
    width: int
    entries: int

    @property
    def cost(self) -> int:
        """What orders are compared by."""
        return self.entries + (_LARGEST_COUNTS << self.width)


def best_ordering(n: int, terms: Iterable[tuple[int, ...]]) -> Ordering:
    """Return the cheapest of four orders: least degree, their own, by levels, and least fill."""
    graph = graph_of(n, terms)
    best = _measured(graph, _greedy(graph, _degree, _HOPELESS))
    if best.width <= _SURELY_BEST:
        return best
    others = (_measured(graph, order) for order in (range(n), _by_levels(graph)))
    best = min(best, *others, key=lambda order: order.cost)
    if best.width > _HOPELESS:
        return best
    filled = _measured(graph, _greedy(graph, _fill, best.cost.bit_length()))
    return min(best, filled, key=lambda order: order.cost)


def graph_of(n: int, terms: Iterable[tuple[int, ...]]) -> Graph:
    """Return each variable's neighbours."""
    graph: Graph = [set() for _ in range(n)]
    for term in terms:
        for variable in term:
            graph[variable].update(term)
    for variable, neighbours in enumerate(graph):
        neighbours.discard(variable)
    return graph


def scopes(graph: Graph, order: Sequence[int]) -> Iterator[set[int]]:
    """Yield the variables of each step's table, by their places in `order`. Sets are reused."""
    places = np.argsort(order).tolist()
    waiting: dict[int, set[int]] = {}
    for place, variable in enumerate(order):
        scope = waiting.pop(place, set())
        scope.discard(place)
        scope.update(later for later in map(places.__getitem__, graph[variable]) if later > place)
        yield scope
        if scope:
            parent = min(scope)
            smaller, larger = sorted([scope, waiting.get(parent, set())], key=len)
            larger |= smaller
            waiting[parent] = larger


def _measured(graph: Graph, order: Sequence[int]) -> Ordering:
    widths = [len(scope) for scope in scopes(graph, order)]
    return Ordering(order, max(widths), sum(1 << width for width in widths))


def _degree(graph: Graph, variable: int) -> int:
    return len(graph[variable])


def _fill(graph: Graph, variable: int) -> int:
    """Return twice the number of new neighbours that summing this variable out would make."""
    neighbours = graph[variable]
    return sum(len(neighbours) - 1 - len(neighbours & graph[other]) for other in neighbours)


def _greedy(graph: Graph, score: Callable[[Graph, int], int], widest: int) -> list[int]:
    """Return the order that takes the least score first, while tables are at most `widest`."""
    graph = [set(neighbours) for neighbours in graph]
    left = set(range(len(graph)))
    keys: dict[int, tuple[int, int, int]] = {}
    heap: list[tuple[int, int, int]] = []
    order = []
    changed = set(left)
    while True:
        for variable in changed:
            keys.pop(variable, None)
            if len(graph[variable]) <= widest:
                keys[variable] = (score(graph, variable), len(graph[variable]), variable)
                heapq.heappush(heap, keys[variable])
        while heap and keys.get(heap[0][-1]) != heap[0]:
            heapq.heappop(heap)
        if not heap:
            return order + sorted(left, key=lambda node: (len(graph[node]), node))
        variable = heap[0][-1]
        del keys[variable]
        left.remove(variable)
        order.append(variable)
        changed = _sum_out(graph, variable, around=score is _fill)


def _sum_out(graph: Graph, variable: int, *, around: bool) -> set[int]:
    """Join a variable's neighbours. Return them, and if asked those `around` each new pair."""
    neighbours = graph[variable]
    changed = set(neighbours)
    if around:
        for first, second in itertools.combinations(neighbours, 2):
            if second not in graph[first]:
                changed |= graph[first] & graph[second]
    for other in neighbours:
        graph[other] |= neighbours
        graph[other] -= {other, variable}
    return changed - {variable}


def _by_levels(graph: Graph) -> list[int]:
    """Return an order that sweeps across the graph, as along a grid's diagonals."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    columns = np.fromiter(itertools.chain.from_iterable(map(sorted, graph)), np.int32)
    starts = np.cumsum([0, *map(len, graph)], dtype=np.int32)
    matrix = csr_array((np.ones(len(columns), bool), columns, starts), shape=(len(graph),) * 2)
    return reverse_cuthill_mckee(matrix, symmetric_mode=True).tolist()
