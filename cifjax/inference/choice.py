"""Which engine a model gets. The limits of exact work are known here alone."""

from cifjax.exact import TooLargeError
from cifjax.exact.partition import choose_route, require_matrix_memory, route_type
from cifjax.inference.approximate import Approximate
from cifjax.inference.engine import Engine
from cifjax.inference.exact import Exact
from cifjax.lattice import Terms
from cifjax.models import LogLinear

# A sum over 2^36 states takes seconds on a CPU, and a fit by such sums takes minutes.
EXACT_VARIABLES = 36
# Newton's method holds a few matrices of this side, of 0.8 GB each.
EXACT_TERMS = 10_000
# Up to here the dozens of Fisher matrices that `auto` needs take seconds.
_QUICK_VARIABLES = 28
# From here an exact fit takes long enough to need a progress bar.
_SLOW_VARIABLES = 31
_FLOAT64_BYTES = 8


def engine_for(model: LogLinear) -> Engine:
    """Return the exact engine if the model's terms allow it, or else the approximate one."""
    if _width(model.terms) > EXACT_VARIABLES:
        return Approximate(model)
    try:
        choose_route(model.terms, _FLOAT64_BYTES)
    except TooLargeError:
        return Approximate(model)
    return Exact(model)


def is_quick(terms: Terms) -> bool:
    """Return whether an exact fit of these terms takes only seconds."""
    return _width(terms) <= _QUICK_VARIABLES


def is_slow(terms: Terms) -> bool:
    """Return whether an exact fit of these terms keeps its user waiting."""
    return _width(terms) >= _SLOW_VARIABLES


def require_exact_fit(terms: Terms) -> None:
    """Raise `TooLargeError` unless Newton's method on the exact likelihood is in reach."""
    if _width(terms) > EXACT_VARIABLES:
        raise TooLargeError(
            f"an exact fit takes at most {EXACT_VARIABLES} variables, but there are {terms.n:,}. "
            "Choose some with --columns. Only fit takes more, by a method such as auto or pseudo."
        )
    require_newton(terms)
    choose_route(terms, _FLOAT64_BYTES)


def require_newton(terms: Terms) -> None:
    """Raise `TooLargeError` unless a Hessian of these terms can be held and factorised."""
    if len(terms) > EXACT_TERMS:
        raise TooLargeError(
            f"an exact fit takes at most {EXACT_TERMS:,} terms, but order {terms.order} on "
            f"{terms.n} variables has {len(terms):,}. Use a lower order or fewer variables."
        )
    require_matrix_memory(terms, _FLOAT64_BYTES)


def _width(terms: Terms) -> int:
    return route_type(terms).width(terms)
