"""A free potential on the sum, without a sum over the states."""

import dataclasses
import functools

import jax
import numpy as np
from jaxtyping import Array, Float

from cifjax.estimators.estimate import Estimate
from cifjax.inference.approximate import Approximate
from cifjax.inference.engine import Placed
from cifjax.inference.rare_sums import beyond
from cifjax.lattice import Terms
from cifjax.lattice.space import WALL, identified
from cifjax.models import LogLinear
from cifjax.objectives import Observations
from cifjax.objectives.pseudo import PseudoLikelihood, Triangle

# The pseudo-likelihood settles the potential of the sums that so many rows have.
_COMMON_ROWS = 5
# A step changes no log-odds by more.
_LONGEST_STEP = 1.0


def newton_step(
    objective: PseudoLikelihood, phi: Triangle, basis: np.ndarray, potential: np.ndarray
) -> Float[np.ndarray, " sums"]:
    """Return the objective's free `potential` after a step along the basis, with θ as it is."""
    slopes, curvatures = jax.device_get(_by_others(objective, phi, len(basis) - 1))
    steps = np.diff(basis, axis=0)
    terms = np.linalg.lstsq(basis, potential)[0]
    hessian = (steps.T * curvatures) @ steps + np.eye(len(terms))
    change = basis @ np.linalg.solve(hessian, slopes @ steps - terms)
    return potential + change / max(1, abs(np.diff(change)).max() / _LONGEST_STEP)


def with_rare_sums(at: Placed, potential: np.ndarray) -> Float[np.ndarray, " sums"]:
    """Return the potential, with each sum outside the common ones given the mass of its rows."""
    sums = np.asarray(at.rows.rows).sum(axis=1).astype(int)
    seen = np.bincount(sums, at.rows.frequencies, len(potential))
    mode = int(seen.argmax())
    rare = np.flatnonzero(seen < min(_COMMON_ROWS, seen[mode]))
    lowest = rare[rare < mode].max(initial=-1) + 1
    highest = rare[rare > mode].min(initial=len(seen)) - 1
    every = beyond(at, beyond(at, potential, lowest, -1), highest, 1)
    # The rows say nothing of the sums below a least one.
    return np.where(np.asarray(at.rows.space.potential) > -WALL / 2, every, potential)


def settled(estimate: Estimate, terms: Terms, complete: Observations) -> Estimate:
    """Return the estimate with the potential of its rare sums, if it has a potential."""
    if estimate.potential is None:
        return estimate
    effects = None if estimate.effects is None else estimate.effects.values
    at = Approximate(LogLinear(terms, estimate.theta), effects=effects).at(complete)
    potential = with_rare_sums(at, estimate.potential)
    return in_basis(dataclasses.replace(estimate, potential=potential), terms, complete)


def in_basis(estimate: Estimate, terms: Terms, data: Observations) -> Estimate:
    """Return the same model, with whatever its terms can carry of its potential passed to them."""
    if estimate.potential is None or data.design is None or data.design.sum_shares is None:
        return estimate
    theta = np.asarray(estimate.theta)
    theta, potential = identified(terms, theta, estimate.potential, data.design.sum_shares)
    return dataclasses.replace(estimate, theta=theta, potential=potential)


@functools.partial(jax.jit, static_argnums=2)
def _by_others(objective: PseudoLikelihood, phi: Triangle, n: int) -> tuple[Array, Array]:
    """Return the score and the information of f(s + 1) − f(s), for each s."""
    others = objective.others[:, :n].astype(int).ravel()
    scores = objective.residuals(phi) * objective.frequencies[:, None]
    slopes, curvatures = (
        jax.ops.segment_sum(cells[:, :n].ravel(), others, n) / 2
        for cells in (scores, objective.variances(phi))
    )
    return slopes, curvatures
