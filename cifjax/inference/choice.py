"""Which engine a model gets. How far the exact engine reaches is known here alone."""

import dataclasses
from typing import cast

import jax
import numpy as np

from cifjax import limits
from cifjax.data import Dataset
from cifjax.exact import TooLargeError
from cifjax.exact.elimination import Elimination
from cifjax.exact.layered import listed_units
from cifjax.exact.memory import gigabytes, require_memory
from cifjax.exact.partition import choose_route, require_matrix_memory, route_type
from cifjax.inference.approximate import Approximate
from cifjax.inference.engine import Engine
from cifjax.inference.exact import Exact
from cifjax.inference.listing import completions_of, goes_by_pieces, plan_for
from cifjax.lattice import Terms
from cifjax.models import LogLinear
from cifjax.models.restricted import Machine
from cifjax.notes import Note
from cifjax.objectives import Observations
from cifjax.objectives.completions import distinct
from cifjax.objectives.conditional import Conditional, Strata
from cifjax.objectives.design import Design
from cifjax.objectives.gaps import Gaps
from cifjax.objectives.pieces import Pieces
from cifjax.objectives.quadrature import condensed

# So do as many factorisations of a matrix of this side.
_QUICK_TERMS = 1000
# And as many passes over incomplete rows that cost so many entries of a table.
_QUICK_ENTRIES = 3e7
# From here an exact fit takes long enough to need a progress bar.
_SLOW_VARIABLES = 31
# `auto` holds the most: the curvature in two charts, its factors, and their working copies.
_HESSIANS = 12
_FLOAT64_BYTES = 8
# With covariates, a value takes a multiply-add for each state of each sum. A fit takes half a
# minute with the first of these, and a quarter of an hour with the second.
_QUICK_TILTS = 2**31
# Such a fit holds so many copies of each sum's halves and moments.
_TILT_COPIES = 6


def engine_for(model: Machine, data: Dataset | None = None) -> Engine:
    """Return the exact engine if the model's terms allow it, or else the approximate one."""
    if not isinstance(model, LogLinear):
        units = (model.n + model.terms.hidden) << listed_units(model.terms)
        return (Exact if units <= limits.EXACT_UNITS else Approximate)(model, data)
    if route_type(model.terms).width(model.terms) > limits.EXACT_VARIABLES:
        return Approximate(model, data)
    try:
        choose_route(model.terms, _FLOAT64_BYTES)
    except TooLargeError:
        return Approximate(model, data)
    return Exact(model, data)


def is_quick(terms: Terms) -> bool:
    """Return whether an exact fit of these terms takes only seconds."""
    few = len(terms) <= _QUICK_TERMS or terms.n <= limits.QUICK_VARIABLES
    return few and fit_width(terms) <= limits.QUICK_VARIABLES


def is_slow(terms: Terms) -> bool:
    """Return whether an exact fit of these terms keeps its user waiting."""
    return fit_width(terms) >= _SLOW_VARIABLES


def require_exact_fit(terms: Terms) -> None:
    """Raise `TooLargeError` unless Newton's method on the exact likelihood is in reach."""
    if fit_width(terms) > limits.EXACT_VARIABLES:
        if goes_by_pieces(terms):
            memory = gigabytes(Elimination(terms).numbers_held() * _FLOAT64_BYTES)
            note = Note("too-wide-terms", terms=len(terms), width=terms.width, memory=memory)
            raise TooLargeError(note)
        raise TooLargeError(
            Note("too-many-variables", most=limits.EXACT_VARIABLES, variables=terms.n)
        )
    require_newton(terms)
    choose_route(terms, _FLOAT64_BYTES, matrix=True)


def can_tilt(n: int, sums: int) -> bool:
    """Return whether so many sums over all states, each under its own field, are in reach."""
    return n <= limits.TABLE_VARIABLES and sums << n <= limits.TABLE_PRODUCTS


def is_quick_given(terms: Terms, data: Observations) -> bool:
    """Return whether an exact fit of the conditional likelihood takes at most a minute or so."""
    n = terms.n
    k = cast(Design, data.design).k
    if not can_tilt(n, len(Strata.of(data).held)) or len(terms) + n * k > _QUICK_TERMS:
        return False
    with jax.enable_x64(True):
        sums = len(condensed(Conditional.of(terms, data)).weights)
    # A Hessian takes about n/2 products, and one more for each covariate.
    return (sums << n) * (1 + k / n) <= _QUICK_TILTS


def require_exact_given(terms: Terms, data: Observations) -> None:
    """Raise `TooLargeError` unless Newton's method on the conditional likelihood is in reach."""
    n = terms.n
    if n > limits.TABLE_VARIABLES:
        raise TooLargeError(Note("too-many-given", most=limits.TABLE_VARIABLES, variables=n))
    sums = len(Strata.of(data).held)
    if not can_tilt(n, sums):
        raise TooLargeError(
            Note("too-many-sums", sums=sums, most=limits.TABLE_PRODUCTS >> n, variables=n)
        )
    size = len(terms) + n * cast(Design, data.design).k
    if size > limits.EXACT_TERMS:
        raise TooLargeError(Note("too-many-parameters", parameters=size, most=limits.EXACT_TERMS))
    numbers = _HESSIANS * size**2 + _TILT_COPIES * sums * (2 ** -(-n // 2) + n**2 + len(terms))
    require_memory(_FLOAT64_BYTES * numbers, f"an exact fit of {sums:,} sums", "Use fewer rows.")


def require_newton(terms: Terms) -> None:
    """Raise `TooLargeError` unless a Hessian of these terms can be held and factorised."""
    if len(terms) > limits.EXACT_TERMS:
        raise TooLargeError(
            f"Newton's method takes at most {limits.EXACT_TERMS:,} terms, but order "
            f"{terms.order} on {terms.n} variables has {len(terms):,}. Use a lower order or fewer "
            "variables."
        )
    require_matrix_memory(terms, _FLOAT64_BYTES)


def numbers_a_fit(terms: Terms) -> int:
    """Return about how many floats a fit holds in Hessians, and in its exact sums if it has any."""
    hessians = _HESSIANS * len(terms) ** 2
    if fit_width(terms) > limits.EXACT_VARIABLES:
        return hessians
    return hessians + route_type(terms, matrix=True).planned(terms, _FLOAT64_BYTES).numbers_held()


def can_list(terms: Terms, data: Observations) -> bool:
    """Return whether the incomplete rows leave a fit by many Fisher matrices in reach."""
    if data.observed is None:
        return True
    whole = bool(Exact.listable(_gaps(data), terms.n).all())
    if not goes_by_pieces(terms) or (whole and terms.n <= limits.QUICK_VARIABLES):
        return whole
    return plan_for(terms, data, matrix=True).cost <= _QUICK_ENTRIES


def with_completions(terms: Terms, data: Observations) -> Observations:
    """Return the data with their completions listed, or raise `TooLargeError`."""
    if data.observed is None or data.conditional:
        return data
    gaps = _in_pieces(terms, data) if goes_by_pieces(terms) else _whole(terms, data)
    return dataclasses.replace(data, completions=gaps)


def _whole(terms: Terms, data: Observations) -> Gaps:
    """Return the completions of whole rows, or raise `TooLargeError`."""
    gaps = _gaps(data)
    listable = Exact.listable(gaps, terms.n)
    if not listable.all():
        most = Exact.most_completions(terms.n)
        affordable = gaps[listable].max(initial=0)
        note = Note("too-many-gaps", gaps=gaps.max(), most=most, affordable=affordable)
        raise TooLargeError(note)
    _require_room(terms, int(np.count_nonzero(gaps)))
    return completions_of(terms, data)


def _in_pieces(terms: Terms, data: Observations) -> Gaps:
    """Return the same for sparse terms."""
    plan = plan_for(terms, data, matrix=True)
    if plan.cost > limits.ENTRIES:
        gaps = plan.parts.gaps.sum(axis=1).max()
        raise TooLargeError(Note("too-many-pieces", gaps=gaps, times=plan.cost / limits.ENTRIES))
    _require_room(terms, len(plan.parts.gaps))
    return Pieces.of(terms, np.asarray(data.rows), plan.parts, plan.most_gaps)


def _require_room(terms: Terms, patterns: int) -> None:
    # Each pattern's mean features, and two working copies.
    needed = 3 * _FLOAT64_BYTES * patterns * len(terms)
    require_memory(needed, f"using {patterns:,} incomplete patterns", "Leave some of them out.")


def _gaps(data: Observations) -> np.ndarray:
    """Return the number of missing cells of each distinct incomplete row, and a 0."""
    incomplete = np.asarray(data.incomplete)
    observed = np.asarray(data.observed)[incomplete]
    firsts, _ = distinct(np.asarray(data.rows)[incomplete], observed)
    return np.append((~observed[firsts]).sum(axis=1), 0)


def fit_width(terms: Terms) -> int:
    """Return the number of variables whose full fit takes as long as that of these terms."""
    return route_type(terms, matrix=True).matrix_width(terms)
