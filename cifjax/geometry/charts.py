"""The four coordinate systems of Zhao et al. 2014, §2.1, by name. Each has 2^n − 1 entries."""

from typing import Literal, TypeAlias, get_args

import jax.numpy as jnp
from jaxtyping import Array, Float

from cifjax._kernel import ArrayLike, as_floats, not_negative, to_jax
from cifjax.lattice.cuts import Order
from cifjax.models import Distribution, Family, WithSumTerms

System: TypeAlias = Literal["p", "eta", "theta", "mixed"]
Point: TypeAlias = Distribution | Family | WithSumTerms

# Probabilities that should sum to 1 may pass it by this many roundings.
_ROUNDINGS = 8


def coordinates(p: Point, system: System, *, order: Order = 2) -> Float[Array, " d"]:
    """Return a point's coordinates. "p" is the probabilities of all states but the first."""
    p = Distribution.from_model(p)
    if known(system) == "p":
        return p.probs()[1:]
    return p.theta if system == "theta" else p.mixed(order if system == "mixed" else p.n)


def from_coordinates(values: ArrayLike, system: System, *, order: Order = 2) -> Distribution:
    """Return the point with these coordinates."""
    if known(system) == "p":
        values = to_jax(as_floats(values))
        first = 1 - values.sum(keepdims=True)
        rounding = (first < 0) & (first > -_ROUNDINGS * jnp.finfo(values.dtype).eps)
        first = jnp.where(rounding, not_negative(first), first)
        return Distribution.from_probs(jnp.concatenate([first, values]))
    if system == "mixed":
        return Distribution.from_mixed(values, order)
    return Distribution.from_eta(values) if system == "eta" else Distribution.from_theta(values)


def known(system: System) -> System:
    """Return `system`, if it names one."""
    if system not in get_args(System):
        raise ValueError(f"the coordinates must be p, eta, theta or mixed, but are {system!r}.")
    return system


def same_variables(p: Point, q: Point) -> tuple[Distribution, Distribution]:
    """Return the tables of two points, which must have the same number of variables."""
    p = Distribution.from_model(p)
    q = Distribution.from_model(q)
    require_same_size(p.n, q.n)
    return p, q


def require_same_size(n: int, other: int) -> None:
    """Raise `ValueError` unless two numbers of variables agree."""
    if n != other:
        raise ValueError(f"both must be on the same variables, but they have {n} and {other}.")
