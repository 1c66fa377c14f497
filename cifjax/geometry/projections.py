"""Nearest points in KL, and the tailoring that Confident Information First asks for."""

from cifjax._kernel import ArrayLike, to_jax
from cifjax.exact import tilting
from cifjax.exact.partition import as_term_vector
from cifjax.geometry.charts import Point, require_same_size
from cifjax.lattice import Terms
from cifjax.lattice.cuts import Order, low_terms, takes_all
from cifjax.models import BoltzmannMachine, Distribution


def m_projection(p: Point, terms: Terms) -> Distribution:
    """Return the q in the model of `terms` that minimises KL(p ‖ q). It has p's moments for them.

    Where no finite θ has those moments, q is the limit: it has zeros, and NaN derivatives.
    """
    p = Distribution.from_model(p)
    require_same_size(p.n, terms.n)
    return Distribution.from_solution(*tilting.m_projection_logits(terms, p.probs()))


def e_projection(p: Point, terms: Terms, eta: ArrayLike) -> Distribution:
    """Return the q with moments `eta` for `terms` that minimises KL(q ‖ p). It has p's other θ."""
    p = Distribution.from_model(p)
    eta = to_jax(as_term_vector("eta", terms, eta))
    require_same_size(p.n, terms.n)
    base = p.log_probs()
    return Distribution.from_solution(
        *tilting.e_projection_logits(terms, base, eta.astype(base.dtype))
    )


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
