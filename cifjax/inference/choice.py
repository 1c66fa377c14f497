"""Which engine a model gets. How far the exact engine reaches is known here alone."""

import dataclasses

import jax
import numpy as np

from cifjax import limits
from cifjax.exact import TooLargeError
from cifjax.exact.elimination import Elimination
from cifjax.exact.layered import listed_units
from cifjax.exact.memory import gigabytes, require_memory
from cifjax.exact.partition import choose_route, require_matrix_memory, route_type
from cifjax.inference.approximate import Approximate
from cifjax.inference.engine import Engine
from cifjax.inference.exact import Exact
from cifjax.inference.listing import goes_by_pieces, in_pieces, quickest, whole_rows
from cifjax.lattice import Terms
from cifjax.models import LogLinear
from cifjax.models.restricted import Machine
from cifjax.models.summed import WithSumTerms
from cifjax.notes import Note
from cifjax.objectives import Likelihood, Observations
from cifjax.objectives.gaps import distinct
from cifjax.objectives.quadrature import condensed
from cifjax.objectives.sums import goes_by_table, sum_width

# The dozens of factorisations that `auto` needs take seconds, for a matrix of this side.
_QUICK_TERMS = 1000
# And as many passes over incomplete rows that cost so many entries of a table.
_QUICK_ENTRIES = 3e7
# From here an exact fit takes long enough to need a progress bar.
_SLOW_VARIABLES = 31
# `auto` holds the most: the curvature in two charts, its factors, and their working copies.
_HESSIANS = 12
_FLOAT64_BYTES = 8
# With covariates, a value takes a multiply-add for each state of each sum. A fit takes half a
# minute with so many.
_QUICK_TILTS = 2**31
# Such a fit holds so many copies of each sum's halves and moments.
_TILT_COPIES = 6


def engine_for(
    model: Machine, data: Observations | None = None, effects: np.ndarray | None = None
) -> Engine:
    """Return the exact engine if the model's terms allow it, or else the approximate one."""
    if isinstance(model, WithSumTerms):
        exact = model.n <= limits.TABLE_VARIABLES
    elif isinstance(model, LogLinear):
        exact = route_type(model.terms).width(model.terms) <= limits.EXACT_VARIABLES
        try:
            choose_route(model.terms, _FLOAT64_BYTES)
        except TooLargeError:
            exact = False
    else:
        exact = (model.n + model.terms.hidden) << listed_units(model.terms) <= limits.EXACT_UNITS
    return (Exact if exact else Approximate)(model, data, effects)


def is_quick(terms: Terms, data: Observations) -> bool:
    """Return whether an exact fit by dozens of Fisher matrices takes at most a minute or so."""
    n = terms.n
    k = data.covariates.shape[1]
    binary = terms.levels.is_binary
    predictor = data.predictor(terms)
    few = len(predictor) - predictor.m <= _QUICK_TERMS
    few |= binary and n <= limits.QUICK_VARIABLES and not k
    if not (few and sum_width(terms) <= limits.QUICK_VARIABLES):
        return False
    if data.conditional:
        if not can_be_exact(terms, data):
            return False
        with jax.enable_x64(True):
            likelihood = condensed(Likelihood.of(terms, with_completions(terms, data)))
        sums = len(likelihood.possible.covariates)
        if goes_by_table(predictor, data.space.potential):
            sums += sum(map(len, likelihood.shares))
            # A Hessian takes about n/2 products, and one more for each covariate.
            return (sums << n) * (1 + k / n) <= _QUICK_TILTS
        # With slopes, each sum has a Fisher matrix of its own.
        each = len(predictor) ** 2 if np.any(data.space.potential) else len(terms)
        if (sums << sum_width(terms)) * (each if predictor.couplings else 1) > _QUICK_TILTS:
            return False
    if data.observed is None:
        return True
    whole = bool(whole_rows(terms, data, limits.COMPLETIONS).listed.all())
    if not goes_by_pieces(terms, data) or (whole and binary and n <= limits.QUICK_VARIABLES):
        return whole
    return in_pieces(terms, data, matrix=True).cost <= _QUICK_ENTRIES


def is_slow(terms: Terms) -> bool:
    """Return whether an exact fit of these terms keeps its user waiting."""
    return sum_width(terms) >= _SLOW_VARIABLES


def can_be_exact(terms: Terms, data: Observations) -> bool:
    """Return whether Newton's method on the exact likelihood is in reach."""
    try:
        require_exact_fit(terms, data)
    except TooLargeError:
        return False
    return True


def require_exact_fit(terms: Terms, data: Observations | None = None) -> None:
    """Raise `TooLargeError` unless Newton's method on the exact likelihood is in reach."""
    if sum_width(terms) > limits.EXACT_VARIABLES:
        if route_type(terms) is Elimination:
            memory = gigabytes(Elimination(terms).numbers_held() * _FLOAT64_BYTES)
            note = Note("too-wide-terms", terms=len(terms), width=terms.width, memory=memory)
            raise TooLargeError(note)
        most = limits.EXACT_VARIABLES
        if not terms.levels.is_binary:
            raise TooLargeError(Note("too-many-states", most=most, bits=sum_width(terms)))
        raise TooLargeError(Note("too-many-variables", most=most, variables=terms.n))
    require_newton(terms)
    choose_route(terms, _FLOAT64_BYTES, matrix=True)
    if data is not None and data.conditional:
        _require_sums(terms, data)


def _require_sums(terms: Terms, data: Observations) -> None:
    """Raise `TooLargeError` unless the sums that the rows' covariates call for are in reach."""
    n = terms.n
    predictor = data.predictor(terms)
    table = goes_by_table(predictor, data.space.potential)
    if table and n > limits.TABLE_VARIABLES:
        raise TooLargeError(Note("too-many-given", most=limits.TABLE_VARIABLES, variables=n))
    sums = len(distinct(data.covariates)[0])
    sums += len(whole_rows(terms, data, 0).listed) if table else 0
    most = max(1, limits.TABLE_PRODUCTS >> (n if table else sum_width(terms)))
    if predictor.couplings:
        most = most // len(terms) if data.space.potential is None else limits.COMPLETIONS >> n
    if sums > most:
        raise TooLargeError(Note("too-many-sums", sums=sums, most=most, variables=n))
    size = len(predictor)
    if size > limits.EXACT_TERMS:
        raise TooLargeError(Note("too-many-parameters", parameters=size, most=limits.EXACT_TERMS))
    a_sum = table * 2 ** -(-n // 2) + n**2 + len(terms)
    numbers = _HESSIANS * size**2 + _TILT_COPIES * sums * a_sum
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
    if sum_width(terms) > limits.EXACT_VARIABLES:
        return hessians
    return hessians + route_type(terms, matrix=True).planned(terms, _FLOAT64_BYTES).numbers_held()


def with_completions(terms: Terms, data: Observations) -> Observations:
    """Return the data with the sums over their gaps, or raise `TooLargeError`."""
    if data.observed is None:
        return data
    table = data.conditional and goes_by_table(data.predictor(terms), data.space.potential)
    if goes_by_pieces(terms, data):
        listing = in_pieces(terms, data, matrix=True)
    else:
        listing = whole_rows(terms, data, 0 if table else limits.COMPLETIONS)
    gaps = listing.pieces.gaps.sum(axis=1)
    if listing.cost > limits.ENTRIES:
        times = listing.cost / limits.ENTRIES
        raise TooLargeError(Note("too-many-pieces", gaps=gaps.max(), times=times))
    if not (table or listing.cost or listing.listed.all()):
        facts = {"gaps": gaps.max(), "affordable": gaps[listing.listed].max(initial=0)}
        raise TooLargeError(Note("too-many-gaps", most=limits.COMPLETIONS, **facts))
    by_list = isinstance(terms, Terms) and not (table or listing.cost)
    if by_list and goes_by_table(data.predictor(terms), None):
        listing = quickest(listing, terms)
        table = True
    # Each pattern's mean features, and two working copies.
    needed = 3 * _FLOAT64_BYTES * len(gaps) * len(terms)
    require_memory(needed, f"using {len(gaps):,} incomplete patterns", "Leave some of them out.")
    return dataclasses.replace(data, completions=listing.gaps(terms, data, table=table))
