"""The most probable context tree. Its size depends on the data, so it cannot be traced."""

import math
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from cifjax._kernel import ArrayLike
from cifjax.coding.contexts import Level, Sequence, Symbols, as_sequence, ctw, sweep
from cifjax.exact.memory import require_memory


class Leaf(NamedTuple):
    """A `context`, oldest first, and how often a 0 and a 1 came next.

    For bytes, that is after the leading bits `prefix` of the next byte.
    """

    context: tuple[int, ...]
    prefix: tuple[int, ...]
    zeros: int
    ones: int


class ContextTree(NamedTuple):
    """The leaves that occur in the data, and the tree's log-probability given the data."""

    leaves: list[Leaf]
    log_posterior: float


def most_probable_tree(
    bits: Symbols, depth: int = 8, past: Symbols = (), *, pseudo_count: ArrayLike | None = None
) -> ContextTree:
    """Return the tree that has the most weight in `ctw`'s mixture; of equals, the smallest.

    For bytes, trees that differ only in contexts that never occur count as one.

    >>> [leaf.context for leaf in most_probable_tree([0, 1] * 20, depth=3, past=[1]).leaves]
    [(0,), (1,)]
    """
    sequence = as_sequence(bits, depth, past, pseudo_count)
    needed = 32 * len(sequence.symbols) * sequence.width * (depth + 1)
    require_memory(needed, "keeping every level of the trees", "Use less data or less depth.")
    joint, seen = jax.device_get(_maximize(sequence))
    symbols = np.asarray(sequence.symbols)
    leaves = []
    for first, stops, position, prefix, counts in zip(*seen, strict=True):
        undecided = np.ones(first.shape[1], bool)
        for level in range(depth + 1):
            starts = np.flatnonzero(first[level])
            for i in starts[stops[level, starts] & undecided[starts]]:
                context = symbols[depth + position[level, i] - level :][:level].tolist()
                known = tuple(map(int, f"{prefix[level, i]:b}"[1:]))
                leaves.append(Leaf(tuple(context), known, *counts[level, i].tolist()))
            undecided &= ~stops[level, starts][np.cumsum(first[level]) - 1]
    if not leaves and sequence.width == 1 and depth:
        joint = -math.log(2)
    length = ctw(bits, depth, past, pseudo_count=pseudo_count)
    return ContextTree(leaves, float(joint) + float(length))


@jax.jit
def _maximize(sequence: Sequence) -> tuple[Array, tuple[Array, ...]]:
    def read(level: Level) -> tuple[Array, ...]:
        return level.first, level.stop >= level.split, level.position, level.prefix, level.counts

    return sweep(sequence, read, maximize=True)
