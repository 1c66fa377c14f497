"""Where each moment lies in the three-block route's flat table. NumPy only, at trace time.

The table is a run of panels. A panel holds E[X_I X_J] for the small subsets I and J of two
blocks, and may be repeated with each single variable of the third block as one more factor.
"""

import functools
from typing import NamedTuple

import numpy as np

from cifjax.lattice import Terms


class Panel(NamedTuple):
    """The moments of at most `degrees` variables in `blocks`, and exactly one in `third`."""

    blocks: tuple[int, int]
    degrees: tuple[int, int]
    third: int | None = None


def block_sizes(n: int) -> tuple[int, int, int]:
    """Return the numbers of variables in a, b and c, which are consecutive."""
    return (n + 1) // 3, n // 3, (n + 2) // 3


def panels(order: int) -> tuple[Panel, ...]:
    """Return panels that between them hold every moment up to `order`, which is 2 or 4."""
    if order == 2:
        return Panel((0, 1), (2, 1)), Panel((0, 2), (1, 2)), Panel((1, 2), (2, 1))
    return (
        *(Panel((0, 1), degrees) for degrees in [(4, 1), (1, 4), (2, 2)]),
        *(Panel((0, 2), degrees) for degrees in [(3, 1), (1, 4), (2, 2)]),
        *(Panel((1, 2), degrees) for degrees in [(3, 1), (1, 3), (2, 2)]),
        # Four variables that touch all three blocks have exactly one in c, or else one in a.
        Panel((0, 1), (2, 2), third=2),
        Panel((1, 2), (1, 2), third=0),
    )


def monomials(size: int, degree: int) -> np.ndarray:
    """Return a block's state-feature matrix for the subsets up to `degree`, the empty one too."""
    subsets = _subsets(size, degree)
    return (np.arange(2**size)[:, None] & subsets) == subsets


def term_positions(terms: Terms, *, order: int) -> np.ndarray:
    """Return the position of each η_I in the table of that `order`."""
    return _positions(terms.n, terms.bitmasks, order)


@functools.lru_cache(maxsize=16)
def union_positions(terms: Terms) -> np.ndarray:
    """Return the position of each η_{I ∪ J} in the table of order 4."""
    return _positions(terms.n, terms.bitmasks[:, None] | terms.bitmasks, 4)


def _subsets(size: int, degree: int) -> np.ndarray:
    return np.flatnonzero(np.bitwise_count(np.arange(2**size)) <= degree)


def _positions(n: int, bitmasks: np.ndarray, order: int) -> np.ndarray:
    sizes = block_sizes(n)
    parts = np.unravel_index(bitmasks.ravel(), [2**size for size in sizes])
    counts = [np.bitwise_count(part) for part in parts]
    positions = np.full(bitmasks.size, -1, np.int32)
    offset = 0
    for (i, j), (degree_i, degree_j), third in panels(order):
        other = 3 - i - j
        # The third block's variables go from its first, which is the highest bit.
        singles = np.array([0]) if third is None else 1 << np.arange(sizes[other])[::-1]
        rows = _subsets(sizes[i], degree_i)
        columns = _subsets(sizes[j], degree_j)
        shape = (len(singles), len(rows), len(columns))
        held = (counts[i] <= degree_i) & (counts[j] <= degree_j)
        held &= counts[other] == (third is not None)
        index = (
            np.searchsorted(-singles, -parts[other][held]),
            np.searchsorted(rows, parts[i][held]),
            np.searchsorted(columns, parts[j][held]),
        )
        positions[held] = offset + np.ravel_multi_index(index, shape)
        offset += np.prod(shape)
    return positions.reshape(bitmasks.shape)
