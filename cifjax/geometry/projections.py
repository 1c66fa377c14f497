"""Nearest points in KL, and the tailoring that Confident Information First asks for."""

import functools
from collections.abc import Callable
from typing import TypeVar, cast, overload

import jax
from jaxtyping import Array

from cifjax._kernel import ArrayLike, matmul, require, to_jax
from cifjax.exact import minimize, tilting
from cifjax.exact.newton import is_solved
from cifjax.exact.partition import as_term_vector
from cifjax.geometry.charts import Point, require_same_size
from cifjax.geometry.divergences import kl, moments_under
from cifjax.lattice import Terms, state_energies
from cifjax.lattice.cuts import Order, low_terms, takes_all
from cifjax.lattice.own_terms import OwnTerms
from cifjax.models import BoltzmannMachine, Distribution, Family

_Family = TypeVar("_Family", bound=Family)


@overload
def m_projection(p: Point, terms: Terms) -> Distribution: ...
@overload
def m_projection(p: Point, terms: _Family) -> _Family: ...
def m_projection(p: Point, terms: Terms | Family) -> Distribution | Family:
    """Return the q in the model of `terms` that minimises KL(p ‖ q). It has p's moments for them.

    Where no finite θ has those moments, q is the limit: it has zeros, and NaN derivatives. Given a
    model in place of the terms, it returns the nearest member of that one's family, starting from
    it.
    """
    if isinstance(terms, Family):
        if not isinstance(terms.structure, Terms):
            return _nearest(terms, lambda member: kl(p, member))
        eta = moments_under(p, terms.structure)
        return _nearest(terms, lambda member: member.psi() - matmul(to_jax(member.theta), eta))
    p = Distribution.from_model(p)
    require_same_size(p.n, terms.n)
    return Distribution.from_solution(*tilting.m_projection_logits(terms, p.probs()))


@overload
def e_projection(p: Point, terms: Terms | Family, eta: ArrayLike) -> Distribution: ...
@overload
def e_projection(p: Point, terms: _Family) -> _Family: ...
def e_projection(
    p: Point, terms: Terms | Family, eta: ArrayLike | None = None
) -> Distribution | Family:
    """Return the q with moments `eta` for `terms` that minimises KL(q ‖ p). It has p's other θ.

    A model stands for its terms. With no `eta`, q is instead the member of that model's family that
    minimises it, starting from the model. For independent variables, that is the mean field.
    """
    if eta is None:
        if not isinstance(terms, Family):
            raise ValueError(
                "e_projection needs the moments eta, or else a model in place of terms."
            )
        return _nearest(terms, lambda member: kl(member, p))
    p = Distribution.from_model(p)
    terms = cast(Terms, terms.structure) if isinstance(terms, Family) else terms
    eta = to_jax(as_term_vector("eta", terms, eta))
    require_same_size(p.n, terms.n)
    base = p.log_probs()
    if isinstance(terms, OwnTerms):
        # The tilt is the energy's linear part, without the family's own base.
        tilt = jax.linearize(functools.partial(state_energies, terms), 0 * eta)[1]
        found = minimize(
            lambda at: jax.nn.logsumexp(base + tilt(at)) - matmul(at, eta), 0 * eta, convex=True
        )
        return Distribution.from_solution(base + tilt(found.theta), found.status)
    return Distribution.from_solution(
        *tilting.e_projection_logits(terms, base, eta.astype(base.dtype))
    )


def _nearest(start: _Family, divergence: Callable[[_Family], Array]) -> _Family:
    found = minimize(lambda vector: divergence(start.with_vector(vector)), start.vector)
    message = "no nearest member of this family was found. Start from another."
    return start.with_vector(require(is_solved(found.status), found.theta, message))


def tailor(p: Point, order: Order = 2) -> Distribution:
    """Return p with its η kept up to `order`, and its θ above that zero (Zhao et al. 2014, §3.1).

    `order` may also be any `Terms` that holds the subsets of its terms, such as CD-CIF's choice.

    >>> parity = Distribution.from_probs([0.25, 0, 0, 0.25, 0, 0.25, 0.25, 0])
    >>> tailor(parity, order=2).probs().round(4).tolist() == [0.125] * 8
    True
    """
    p = Distribution.from_model(p)
    return p if takes_all(p.n, order) else m_projection(p, low_terms(p.n, order))


def to_boltzmann(p: Point) -> BoltzmannMachine:
    """Return the Boltzmann machine whose distribution is `tailor(p, order=2)` (§4.2)."""
    tailored = tailor(p, order=2)
    machine = BoltzmannMachine.zeros(tailored.n)
    return machine.with_theta(tailored.theta[: len(machine.terms)])
