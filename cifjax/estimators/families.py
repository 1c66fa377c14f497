"""Any method, in the parameters of a family of one's own."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from cifjax._kernel import AnyArray, matmul, to_jax
from cifjax.data.design_options import acting_on
from cifjax.estimators.auto import Auto
from cifjax.estimators.estimate import Effects, Estimate, Finding
from cifjax.estimators.estimator import Estimator, MissingCells
from cifjax.estimators.methods import as_estimator
from cifjax.estimators.minimize import Minimize
from cifjax.estimators.ml import ML
from cifjax.estimators.pseudo import Pseudo
from cifjax.estimators.trained import Trained
from cifjax.exact import Solution, Status
from cifjax.exact.newton import is_solved
from cifjax.inference.choice import can_be_exact, numbers_a_fit, require_exact_fit
from cifjax.lattice import Terms
from cifjax.models.family import Family, terms_of
from cifjax.notes import Note
from cifjax.objectives import Objective, Observations
from cifjax.objectives.curvature import NULL_EIGENVALUE, invert
from cifjax.objectives.dependence import Dependence
from cifjax.objectives.loss import RowLoss
from cifjax.objectives.pulled import Pulled, terms_to_fit
from cifjax.objectives.sandwich import score_covariance


class OfFamily(Estimator):
    """A `method` that fits the parameters of a `model`, starting from those that it has.

    The method is "ml", "pseudo", "cd", "pcd", "cd-cif", a `Rule` or a `Minimize`. "auto" stands
    for "ml" where exact sums are in reach, and otherwise for "pseudo".
    """

    model: Family
    method: Estimator = eqx.field(default="ml", converter=as_estimator)

    def __check_init__(self) -> None:
        if not isinstance(self.model, Family) or not isinstance(self.model.structure, Terms):
            raise ValueError(Note("no-family", kind=type(self.model).__name__))
        takes_options = (
            isinstance(self.method, Auto | Pseudo) and self.method != type(self.method)()
        )
        if not isinstance(self.method, Auto | Pseudo | Trained | Minimize) or takes_options:
            raise ValueError(Note("method-without-family"))

    @property
    def takes_steps(self) -> bool:
        return self.method.takes_steps

    @property
    def takes_levels(self) -> bool:
        return not isinstance(self.method, Pseudo)

    @property
    def missing_cells(self) -> MissingCells:
        return "listed" if self._by_likelihood else "refused"

    @property
    def designs(self) -> tuple[str, ...]:
        if not self._by_likelihood:
            return acting_on("errors")
        least_sum = ("sum_at_least",) * self.model.structure.of_bits
        return (*acting_on("errors", "predictor"), *least_sum)

    @property
    def _limitation(self) -> str:
        if self._by_likelihood:
            return "a family says itself what it makes of the sum, in its statistics or its base"
        return "a family goes by whole rows from one distribution, unless ml fits it"

    @property
    def _by_likelihood(self) -> bool:
        return isinstance(self.method, Auto | ML) and not self.takes_steps

    def terms_for(self, data: Observations) -> Terms:
        """Return the terms whose likelihood it is fitted by."""
        return terms_to_fit(self.model.structure, data.covariates.size > 0)[0]

    def suited_to(self, terms: Terms, observations: Observations) -> Estimator:
        own = self.terms_for(observations)
        if own.levels != terms.levels:
            raise ValueError(Note("other-family", model=own.n, data=terms.n))
        method = self.method
        if isinstance(method, Auto):
            method = ML() if can_be_exact(own, observations) else Pseudo()
        if isinstance(method, Minimize):
            method = method._with_snapshot(self.model)
        elif isinstance(method, ML):
            require_exact_fit(own, observations)
        return dataclasses.replace(self, method=method)

    def wants_rows(self, size: int) -> bool:
        return self.method.wants_rows(size)

    def numbers_held(self, terms: Terms, rows: int) -> int:
        own = terms_of(self.model)
        return self.method.numbers_held(own, rows) + numbers_a_fit(own)

    def for_resamples(self, seed: int, start: np.ndarray) -> Estimator:
        return dataclasses.replace(self, model=self.model.with_vector(start))

    def solve(self, key: PRNGKeyArray, terms: Terms, observations: Observations) -> Estimate:
        widest = jnp.result_type(float)
        model = jax.tree.map(
            lambda x: to_jax(x).astype(widest) if eqx.is_inexact_array(x) else x, self.model
        )
        if isinstance(self.method, Trained) and self.takes_steps:
            return self.method.of_family(key, model, observations)
        if self._by_likelihood:
            loss = Pulled.of(model, observations)
            return _estimate(model, loss, _minimum(loss, loss.start), observations)
        row_loss = self.method.loss if isinstance(self.method, Minimize) else _pseudo_likelihood
        loss = RowLoss.of_family(model, row_loss, dataclasses.replace(observations, design=None))
        return _estimate(model, loss, _minimum(loss, model.vector), observations)


def _pseudo_likelihood(model: Family, x: Array) -> Array:
    return jax.nn.softplus(-model.flip_energies(x)).sum() / 2


@eqx.filter_jit
def _minimum(loss: Objective, start: Array) -> Solution:
    return loss.minimum(start)


def _estimate(model: Family, loss: Objective, solution: Solution, data: Observations) -> Estimate:
    """Return the estimate, with errors for the parameters that the data identify."""
    point = solution.theta
    inverse, unknown, limits, status = _inverted(loss, solution)

    def sandwich(dependence: Dependence | None) -> Array:
        spread = score_covariance(loss.scores(point, data), data, dependence)
        return matmul(matmul(inverse, spread), inverse)

    plain = isinstance(loss, Pulled) and data.weights is None
    covariance = inverse / data.size if plain else sandwich(None)
    if (dependence := Dependence.of(data)) is not None:
        pooled = sandwich(dependence)
        # No error is let below that of independent rows.
        covariance = pooled + jnp.diag(jnp.maximum(covariance.diagonal() - pooled.diagonal(), 0))
    failed = ~is_solved(status)
    variances = jnp.where(unknown | failed, 1, covariance.diagonal())
    stderr = jnp.where(unknown | failed, jnp.nan, jnp.sqrt(variances))
    size = len(model.vector)
    effects = None
    if data.design is not None and data.design.k:
        scaled = (
            np.reshape(own[size:], (-1, data.design.k)) / data.design.scales[None, :]
            for own in (point, stderr)
        )
        values, errors = scaled
        freedom = (
            np.full(data.design.k, np.inf) if dependence is None else dependence.effect_freedom
        )
        effects = Effects(values, errors, np.isnan(errors), freedom)
    at_limit = status == Status.BOUNDARY
    return Estimate(
        model.with_vector(jnp.nan_to_num(point[:size])),
        status,
        stderr=stderr[:size],
        undetermined=unknown[:size] & at_limit,
        limits=limits[:size],
        covariance=covariance[:size, :size],
        effects=effects,
        freedom=np.inf if dependence is None else dependence.freedom,
        engine="exact" if isinstance(loss, Pulled) else "approximate",
        findings=[
            Finding("family-failed", failed),
            Finding("family-boundary", at_limit),
            Finding("unidentified", ~failed & ~at_limit & unknown.any(), count=unknown.sum()),
            Finding("loss-errors", ~failed & (not isinstance(loss, Pulled))),
        ],
    )


@eqx.filter_jit
def _inverted(loss: Objective, solution: Solution) -> tuple[Array, Array, Array, AnyArray]:
    """Return the information's inverse, the parameters with none, flat directions and a status.

    A direction that is flat even where θ is 0 is one that no data could tell. Any other has been
    lost on the way to a limit.
    """
    point = solution.theta
    information = loss.fisher(point) if isinstance(loss, Pulled) else loss.information(point)
    usual = loss.fisher(point, 0 * loss.natural(point)) if isinstance(loss, Pulled) else information
    # Each parameter has its own unit, unless it has run off to where it moves nothing.
    sizes = jax.lax.stop_gradient(abs(usual.diagonal()))
    least = jnp.where(
        solution.status == Status.BOUNDARY, NULL_EIGENVALUE, NULL_EIGENVALUE**2 * sizes.max()
    )
    scales = jax.lax.rsqrt(jnp.where(sizes > least, sizes, 1))
    units = jnp.outer(scales, scales)
    here, always = invert(information * units, True), invert(usual * units, True)
    lost = jnp.square(here.flat).sum() > jnp.square(always.flat).sum() + 0.5
    # The solver may have been moving along a valley, which is no limit.
    drifted = (solution.status == Status.BOUNDARY) & (sizes <= least).any()
    drifted |= (solution.status == Status.BOUNDARY) & (not isinstance(loss, Pulled))
    status = jnp.where(lost | drifted, Status.BOUNDARY, Status.CONVERGED)
    failed = ~is_solved(solution.status) | jnp.isnan(here.matrix).any()
    flat = scales[:, None] * here.flat
    flat /= jnp.where(here.flat.any(axis=0), jnp.linalg.norm(flat, axis=0), 1)[None, :]
    status = jnp.where(failed, Status.NOT_CONVERGED, status)
    return here.matrix * units, here.undetermined, jax.lax.stop_gradient(flat), status
