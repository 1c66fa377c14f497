"""Which engine a model gets. How far the exact engine reaches is known here alone."""

import dataclasses

import numpy as np

from cifjax.data import Dataset
from cifjax.exact import TooLargeError
from cifjax.exact.memory import require_memory
from cifjax.exact.partition import choose_route, require_matrix_memory, route_type
from cifjax.inference.approximate import Approximate
from cifjax.inference.engine import Engine
from cifjax.inference.exact import Exact
from cifjax.inference.listing import completions_of
from cifjax.lattice import Terms
from cifjax.models import LogLinear
from cifjax.notes import Note
from cifjax.objectives import Observations
from cifjax.objectives.completions import distinct

# A sum over 2^36 states takes seconds on a CPU, and a fit by such sums takes minutes.
EXACT_VARIABLES = 36
# Newton's method holds a few matrices of this side, of 0.8 GB each.
EXACT_TERMS = 10_000
# Up to here the dozens of Fisher matrices that `auto` needs take seconds.
_QUICK_VARIABLES = 28
# From here an exact fit takes long enough to need a progress bar.
_SLOW_VARIABLES = 31
# `auto` holds the most: the curvature in two charts, its factors, and their working copies.
_HESSIANS = 12
_FLOAT64_BYTES = 8


def engine_for(model: LogLinear, data: Dataset | None = None) -> Engine:
    """Return the exact engine if the model's terms allow it, or else the approximate one."""
    if _width(model.terms) > EXACT_VARIABLES:
        return Approximate(model, data)
    try:
        choose_route(model.terms, _FLOAT64_BYTES)
    except TooLargeError:
        return Approximate(model, data)
    return Exact(model, data)


def is_quick(terms: Terms) -> bool:
    """Return whether an exact fit of these terms takes only seconds."""
    return _width(terms) <= _QUICK_VARIABLES


def is_slow(terms: Terms) -> bool:
    """Return whether an exact fit of these terms keeps its user waiting."""
    return _width(terms) >= _SLOW_VARIABLES


def require_exact_fit(terms: Terms) -> None:
    """Raise `TooLargeError` unless Newton's method on the exact likelihood is in reach."""
    if _width(terms) > EXACT_VARIABLES:
        raise TooLargeError(Note("too-many-variables", most=EXACT_VARIABLES, variables=terms.n))
    require_newton(terms)
    choose_route(terms, _FLOAT64_BYTES)


def require_newton(terms: Terms) -> None:
    """Raise `TooLargeError` unless a Hessian of these terms can be held and factorised."""
    if len(terms) > EXACT_TERMS:
        raise TooLargeError(
            f"Newton's method takes at most {EXACT_TERMS:,} terms, but order {terms.order} on "
            f"{terms.n} variables has {len(terms):,}. Use a lower order or fewer variables."
        )
    require_matrix_memory(terms, _FLOAT64_BYTES)


def numbers_a_fit(terms: Terms) -> int:
    """Return about how many floats a fit holds in Hessians, and in its exact sums if it has any."""
    hessians = _HESSIANS * len(terms) ** 2
    if _width(terms) > EXACT_VARIABLES:
        return hessians
    return hessians + route_type(terms).planned(terms, _FLOAT64_BYTES).numbers_held()


def can_list(data: Observations) -> bool:
    """Return whether an exact fit can sum over the completions of every row."""
    return data.observed is None or bool(Exact.listable(_gaps(data), data.rows.shape[1]).all())


def with_completions(terms: Terms, data: Observations) -> Observations:
    """Return the data with their completions listed, or raise `TooLargeError`."""
    if data.observed is None:
        return data
    gaps = _gaps(data)
    if not can_list(data):
        affordable = gaps[Exact.listable(gaps, terms.n)].max(initial=0)
        most = Exact.most_completions(terms.n)
        note = Note("too-many-gaps", gaps=gaps.max(), most=most, affordable=affordable)
        raise TooLargeError(note)
    rows = int(np.count_nonzero(gaps))
    # Each row's mean features, and two working copies.
    needed = 3 * _FLOAT64_BYTES * rows * len(terms)
    require_memory(needed, f"using {rows:,} incomplete patterns", "Leave some of them out.")
    return dataclasses.replace(data, completions=completions_of(terms, data))


def _gaps(data: Observations) -> np.ndarray:
    """Return the number of missing cells of each distinct incomplete row, and a 0."""
    incomplete = np.asarray(data.incomplete)
    observed = np.asarray(data.observed)[incomplete]
    firsts, _ = distinct(np.asarray(data.rows)[incomplete], observed)
    return np.append((~observed[firsts]).sum(axis=1), 0)


def _width(terms: Terms) -> int:
    return route_type(terms).width(terms)
