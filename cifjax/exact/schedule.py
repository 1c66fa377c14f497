"""Elimination as a list of steps of one shape, which a single `scan` can run.

A *table* adds up at most two earlier tables and some terms, and sums one variable out. Its index
has a bit for each variable left, the soonest to go being the most significant. A *step* computes
2^`bits` of its entries, so a large table takes many steps and a small one is padded. Tables live
in one buffer until they are used. Steps come in *legs*, and a gradient holds one leg at a time.
"""

import dataclasses
import functools
import heapq
import math
from typing import NamedTuple

import numpy as np

from cifjax.lattice import Terms
from cifjax.lattice.graph import graph_of, scopes
from cifjax.lattice.terms import elimination_order

# A step has at most 2^this entries, which stay in a CPU's cache, unless steps would be too many.
_CACHED_BITS = 12
_MOST_STEPS = 2**17
# Up to so many entries are held for the gradient, before any are computed twice instead.
_ONE_LEG = 2**25


@dataclasses.dataclass(eq=False)
class _Table:
    """`scope` and `summed` are places in the order. Without `summed`, it only adds its inputs."""

    scope: list[int]
    summed: int | None
    inputs: list["_Table"]
    terms: list[tuple[int, list[int]]]
    # Its share of all the work, with that of its inputs; and where it is in the buffer.
    weight: int = 0
    start: int = 0

    def __post_init__(self) -> None:
        self.weight = (1 << len(self.scope)) + sum(source.weight for source in self.inputs)


class Steps(NamedTuple):
    """Each step's table, where it reads and writes, and its terms. All are `[legs, steps, …]`.

    `reads` has each input's first entry, and then the step's first with the variable off and on.
    `terms` are places in θ, where `len(terms)` stands for 0. ψ is the sum of the tables' first
    entries, since each is subtracted when its table is read. A root is over no variable.
    """

    table: np.ndarray
    reads: np.ndarray
    writes: np.ndarray
    terms: np.ndarray
    is_first: np.ndarray
    is_merge: np.ndarray
    is_root: np.ndarray


class Choices(NamedTuple):
    """Each variable, those of its table from the least bit up, and that table's place in the leg.

    All are `[legs, variables, …]`. The variable `n` is padding.
    """

    variable: np.ndarray
    scope: np.ndarray
    start: np.ndarray


class Schedule(NamedTuple):
    """All the steps. A step's entries are a matrix, and `rows` and `columns` are by table.

    Those give what each adds to the index of an input, as `[tables, inputs, rows or columns]`.
    `masks` has the bits that each of a table's terms needs on.
    """

    steps: Steps
    choices: Choices
    rows: np.ndarray
    columns: np.ndarray
    masks: np.ndarray
    buffer: int

    @property
    def shape(self) -> tuple[int, int]:
        """A step's rows and columns."""
        return self.rows.shape[-1], self.columns.shape[-1]


class Layout(NamedTuple):
    """The tables in order, and the sizes that follow from them."""

    tables: list[_Table]
    bits: int
    buffer: int
    legs: list[list[_Table]]

    def steps_of(self, table: _Table) -> int:
        """Return how many steps a table takes."""
        return 1 << max(len(table.scope) - self.bits, 0)

    @property
    def leg_steps(self) -> int:
        """The steps of the longest leg."""
        return max(sum(map(self.steps_of, leg)) for leg in self.legs)


@functools.lru_cache(maxsize=16)
def layout(terms: Terms, overhead: int) -> Layout:
    """Return the layout, where starting a step costs as much as `overhead` entries."""
    placed = _postorder(_roots(terms))
    tables = [table for table, _ in placed]
    bits = _best_bits([len(table.scope) for table in tables], overhead)
    sizes = {table: 1 << max(len(table.scope), bits) for table in tables}
    # Tables at odd and even depths have a stack each, so none overwrites its own inputs.
    tops = [0, 0]
    peaks = [0, 0]
    for table, side in placed:
        table.start = tops[side]
        tops[1 - side] -= sum(sizes[source] for source in table.inputs)
        tops[side] += sizes[table]
        peaks[side] = max(peaks[side], tops[side])
        tops[side] -= 0 if table.scope else sizes[table]
    # The buffer begins with a zero, for absent inputs, and ends with room for idle steps.
    for table, side in placed:
        table.start += (1 << bits) + side * peaks[0]
    buffer = sum(peaks) + (2 << bits)
    return Layout(tables, bits, buffer, _legs(sizes, buffer))


@functools.lru_cache(maxsize=16)
def schedule(terms: Terms, overhead: int) -> Schedule:
    """Return the arrays that run the `layout`."""
    plan = layout(terms, overhead)
    tables = plan.tables
    width = max(1, plan.bits, *(len(table.scope) for table in tables))
    inputs = max(1, *(len(table.inputs) for table in tables))
    slots = max(1, *(len(table.terms) for table in tables))
    # One more table is the idle one. The last of the strides is that of the summed variable.
    strides = np.zeros((len(tables) + 1, inputs, width + 1), np.int32)
    sources = np.zeros((len(tables) + 1, inputs), np.int32)
    places = np.full((len(tables) + 1, slots), len(terms), np.int32)
    masks = np.zeros((len(tables) + 1, slots), np.int32)
    for number, table in enumerate(tables):
        bit_of = {column: bit for bit, column in enumerate(reversed(table.scope))}
        for slot, source in enumerate(table.inputs):
            sources[number, slot] = source.start
            for bit, column in enumerate(reversed(source.scope)):
                strides[number, slot, bit_of.get(column, width)] = 1 << bit
        for slot, (place, others) in enumerate(table.terms):
            places[number, slot] = place
            masks[number, slot] = sum(1 << bit_of[column] for column in others)

    def offsets(index: np.ndarray, steps: np.ndarray) -> np.ndarray:
        parts = ((index >> bit & 1) * steps[..., bit] for bit in range(width))
        return functools.reduce(np.add, parts)

    table, part = _numbered(plan)
    first = (part << plan.bits)[..., None]
    off = sources[table] + offsets(first, strides[table])
    wanted = masks[table] >> plan.bits << plan.bits
    starts = np.array(
        [*(table.start for table in tables), plan.buffer - (1 << plan.bits)], np.int32
    )
    steps = Steps(
        table,
        np.stack([sources[table], off, off + strides[table, :, -1]], axis=-1),
        starts[table] + first[..., 0],
        np.where(first & wanted == wanted, places[table], len(terms)),
        (part == 0) & (table < len(tables)),
        np.array([*(table.summed is None for table in tables), False])[table],
        np.array([*(not table.scope for table in tables), False])[table],
    )
    low = (plan.bits + 1) // 2
    rows = offsets(np.arange(0, 1 << plan.bits, 1 << low, dtype=np.int32), strides[:, :, None])
    columns = offsets(np.arange(1 << low, dtype=np.int32), strides[:, :, None])
    masks &= (1 << plan.bits) - 1
    return Schedule(steps, _choices(terms, plan), rows, columns, masks, plan.buffer)


def _roots(terms: Terms) -> list[_Table]:
    """Return the last table of each connected part. A term goes with its first variable."""
    order = elimination_order(terms).variables
    places = np.argsort(order).tolist()
    buckets: list[list[tuple[int, list[int]]]] = [[] for _ in order]
    for position, term in enumerate(terms):
        first, *others = sorted(places[column] for column in term)
        buckets[first].append((position, others))
    children: list[list[_Table]] = [[] for _ in order]
    roots = []
    for place, scope in enumerate(scopes(graph_of(terms.n, terms), order)):
        table = _Table(sorted(scope), place, _merged(children[place]), buckets[place])
        (children[min(scope)] if scope else roots).append(table)
    return roots


def _merged(tables: list[_Table]) -> list[_Table]:
    """Return at most two tables with the same sum. The smallest and most alike are added first."""
    heap = [(len(table.scope), table.scope, number, table) for number, table in enumerate(tables)]
    heapq.heapify(heap)
    while len(heap) > 2:
        first, second = (heapq.heappop(heap)[-1] for _ in range(2))
        scope = sorted({*first.scope, *second.scope})
        # Among equals it comes first, so that few of them are held at once.
        number = len(heap) - len(tables)
        heapq.heappush(heap, (len(scope), scope, number, _Table(scope, None, [first, second], [])))
    return [entry[-1] for entry in heap]


def _postorder(roots: list[_Table]) -> list[tuple[_Table, int]]:
    """Return each table after its inputs, with its depth's parity. The heavier input goes first."""
    found = []
    pending = [(root, 0) for root in roots]
    while pending:
        table, side = pending.pop()
        found.append((table, side))
        pending += [
            (source, 1 - side) for source in sorted(table.inputs, key=lambda source: -source.weight)
        ]
    return found[::-1]


def _best_bits(widths: list[int], overhead: int) -> int:
    counts = np.bincount(widths)
    least = (sum(1 << width for width in widths) // _MOST_STEPS).bit_length()
    most = max(least, _CACHED_BITS, overhead.bit_length() + 2)

    def cost(bits: int) -> float:
        steps = counts @ 2.0 ** np.maximum(np.arange(len(counts)) - bits, 0)
        return float(steps * (overhead + 2.0**bits))

    return min(range(min(least, max(widths)), most + 1), key=cost)


def _legs(sizes: dict[_Table, int], buffer: int) -> list[list[_Table]]:
    """Split the tables so that a buffer for each leg takes about as much as one leg's entries."""
    total = sum(sizes.values())
    count = math.isqrt(total // buffer) if total > _ONE_LEG else 1
    legs: list[list[_Table]] = [[] for _ in range(max(count, 1))]
    done = 0
    for table, size in sizes.items():
        legs[(done + size // 2) * len(legs) // (total + 1)].append(table)
        done += size
    return [leg for leg in legs if leg]


def _numbered(plan: Layout) -> tuple[np.ndarray, np.ndarray]:
    """Return each step's table, and which part of it the step is."""
    table = np.full((len(plan.legs), plan.leg_steps), len(plan.tables), np.int32)
    part = np.zeros_like(table)
    done = 0
    for row, leg in enumerate(plan.legs):
        counts = np.array([plan.steps_of(table) for table in leg])
        owners = np.arange(len(leg)).repeat(counts)
        table[row, : len(owners)] = done + owners
        part[row, : len(owners)] = np.arange(len(owners)) - (counts.cumsum() - counts)[owners]
        done += len(leg)
    return table, part


def _choices(terms: Terms, plan: Layout) -> Choices:
    order, width, _ = elimination_order(terms)
    shape = (
        len(plan.legs),
        max(sum(table.summed is not None for table in leg) for leg in plan.legs),
    )
    variable = np.full(shape, terms.n, np.int32)
    scope = np.full((*shape, width), terms.n, np.int32)
    start = np.zeros(shape, np.int32)
    for row, leg in enumerate(plan.legs):
        column = 0
        steps = 0
        for table in leg:
            if table.summed is not None:
                variable[row, column] = order[table.summed]
                scope[row, column, : len(table.scope)] = [
                    order[place] for place in table.scope[::-1]
                ]
                start[row, column] = steps
                column += 1
            steps += plan.steps_of(table)
    return Choices(variable, scope, start)
