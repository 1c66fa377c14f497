"""Where mixed coordinates change from η to θ: at an order, or around any closed set of terms."""

import functools
from typing import TypeAlias

import numpy as np
from jaxtyping import Int

from cifjax._kernel import whole_number
from cifjax.lattice.clamping import holds_subsets
from cifjax.lattice.ordering import all_subsets, term_count
from cifjax.lattice.terms import Terms, absent_subsets

# All terms up to a size, or a set of terms that holds the subsets of each.
Order: TypeAlias = int | Terms


def low_count(n: int, order: Order) -> int:
    """Return how many terms lie within the cut, or raise `ValueError` if it is none."""
    if isinstance(order, list | tuple | set):
        raise ValueError(f"order must be a whole number, or a set of terms as Terms({n}, […]).")
    if not isinstance(order, Terms):
        return term_count(n, min(n, whole_number("order", order, least=1)))
    if order.n != n:
        raise ValueError(f"the terms must be on {n} variables, but are on {order.n}.")
    if not holds_subsets(order):
        term, part = next(absent_subsets(order))
        raise ValueError(f"the terms must hold their subsets, but have {term} without {part}.")
    return len(order)


def takes_all(n: int, order: Order) -> bool:
    """Return whether every term lies within the cut."""
    return low_count(n, order) == 2**n - 1


def low_terms(n: int, order: Order) -> Terms:
    """Return the terms within the cut."""
    low_count(n, order)
    return order if isinstance(order, Terms) else Terms.up_to(n, order)


def low_places(n: int, order: Order) -> Int[np.ndarray, " low"]:
    """Return their positions among all terms."""
    count = low_count(n, order)
    return _places(order) if isinstance(order, Terms) else np.arange(count)


@functools.lru_cache(maxsize=64)
def _places(terms: Terms) -> np.ndarray:
    candidates = all_subsets(terms.n)[: term_count(terms.n, terms.order)]
    # JAX remembers its conversion of a long-lived array, and int32 is the same in both modes.
    return np.flatnonzero(np.isin(candidates, terms.bitmasks)).astype(np.int32)
