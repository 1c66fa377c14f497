"""From an objective's minimum to an estimate: its status, its errors, and what a design adds.

While solving, the covariates' effects and any sum terms follow θ, and the covariates are centred.
"""

import dataclasses
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from cifjax._kernel import AnyArray, Condition, matmul, to_jax
from cifjax.estimators.estimate import Effects, Estimate, Finding, errors_of
from cifjax.exact import Solution, Status
from cifjax.exact.newton import is_solved
from cifjax.lattice import Terms
from cifjax.lattice.predictor import Predictor
from cifjax.learning.penalized import WEAK_PENALTY, Extras, Posterior
from cifjax.objectives import Objective, Observations, Restricted
from cifjax.objectives.curvature import invert
from cifjax.objectives.dependence import Dependence
from cifjax.objectives.design import Role
from cifjax.objectives.quadrature import solved_on
from cifjax.objectives.sandwich import dependent_errors, sandwich, score_covariance

_precision = eqx.filter_jit(Objective.precision)


@eqx.filter_jit
def minimum(objective: Restricted, start: AnyArray) -> Solution:
    """Return the minimum over the free parameters, by one program for any choice of those."""
    return objective.minimum(to_jax(start) * objective.free)


def of_minimum(
    loss: Objective,
    minimised: Objective,
    solution: Solution,
    data: Observations,
    *,
    likelihood: bool = False,
    suspect: bool = True,
    free: AnyArray | None = None,
    unseen: Condition = False,
    hessian: Array | None = None,
) -> Estimate:
    """Return the estimate of the `free` terms, with the sandwich of the rows' `loss`.

    For equal, independent rows, a `likelihood` needs only the inverse of its Hessian. Terms along
    a flat direction have no estimate, nor have the `unseen` ones. Flat directions are looked for
    on the boundary, and wherever they are `suspect`. Give the `hessian` if it is known.
    """
    terms = loss.terms
    chart = extras_of(terms, data).chart
    rest = (minimised, solution, suspect, free, unseen, hessian, chart)

    def by(dependence: Dependence | None) -> Estimate:
        spread = score_covariance(loss.scores(solution.theta, data), data, dependence)
        return _concluded(to_jax(spread), *rest)

    plain = likelihood and data.weights is None
    estimate = _concluded(to_jax(1 / data.size), *rest) if plain else by(None)
    if (dependence := Dependence.of(data)) is not None:
        interactions = np.asarray(loss.predictor.padded(terms.sizes > 1, False))
        pooled = np.asarray(errors_of(by(dependence)))
        stderr = dependent_errors(pooled, np.asarray(errors_of(estimate)), interactions, data)
        estimate = dataclasses.replace(estimate, stderr=stderr)
    return reported(estimate, terms, data, chart)


def of_posterior(
    posterior: Callable[[Objective, Extras], Posterior],
    loss: Objective,
    data: Observations,
    kept: AnyArray | None = None,
) -> Estimate:
    """Return a posterior as an estimate. Dependent rows first get one as if they were not."""
    extras = extras_of(loss.terms, data)
    size = len(loss.predictor)
    dependence = Dependence.of(data)
    if dependence is not None:
        extras = extras._replace(spread=np.zeros((size, size)))
    used, result = solved_on(loss, lambda objective: posterior(objective, extras))
    if dependence is not None and is_solved(result.status):
        spread = score_covariance(loss.scores(result.theta, data), data, dependence.cautious())
        result = posterior(used, extras._replace(spread=spread))
    if np.any(data.space.potential) and is_solved(result.status):
        stderr = np.maximum(result.stderr, _common_errors(used, result.theta, data, kept))
        result = dataclasses.replace(result, stderr=stderr)
    estimate = _from_posterior(result, np.ones(size, bool) if kept is None else kept)
    return reported(estimate, loss.terms, data, extras.chart, widened=True)


def reported(
    estimate: Estimate,
    terms: Terms,
    data: Observations,
    chart: AnyArray | None = None,
    *,
    widened: bool = False,
) -> Estimate:
    """Return the estimate of `chart` · parameters, with the effects apart and in their own units.

    Errors that are already `widened` for the t distribution need no degrees of freedom.
    """
    design = data.design
    if design is None:
        return estimate
    size = len(terms)
    theta = np.asarray(estimate.theta if chart is None else chart @ np.asarray(estimate.theta))
    stderr = np.asarray(errors_of(estimate))
    predictor = Predictor(terms, design.k, 0, design.moderation)
    places = predictor.places
    effects, errors, undetermined, confidence = (
        np.asarray(values)[places] * (places >= 0)
        for values in (theta, stderr, estimate.undetermined, estimate.confidence)
    )
    freedom = np.full(design.k, np.inf)
    findings = list(estimate.findings)
    if (dependence := Dependence.of(data)) is not None:
        errors = errors * np.sqrt(dependence.effect_widening)
        known = widened & (dependence.effect_freedom >= dependence.freedom / 2)
        freedom = np.where(known, np.inf, dependence.effect_freedom)
        kind = "serial-errors" if design.serial else "cluster-errors"
        kind = "series-errors" if design.series else kind
        findings.append(Finding(kind, np.isfinite(stderr).any(), freedom=dependence.freedom))
    errors = np.where(undetermined, np.nan, errors)
    found = Effects(effects / design.scales, errors / design.scales, undetermined, freedom)
    covariance = estimate.covariance
    if predictor.couplings and covariance is not None:
        covariance, correlations = _in_blocks(np.asarray(covariance), predictor)
        found = found._replace(confidence=confidence, correlations=correlations)
    unshrunk = estimate.unshrunk
    if predictor.couplings and unshrunk is not None and chart is not None:
        unshrunk = np.array([chart @ np.nan_to_num(unshrunk[0]), unshrunk[1]])
        found = found._replace(unshrunk=unshrunk.T[places] / design.scales[:, None])
    lost = bool(undetermined.any())
    potential = estimate.potential
    if potential is None and (basis := data.space_for(terms).basis) is not None:
        potential = basis @ data.predictor(terms).sum_terms(theta)
    return dataclasses.replace(
        estimate,
        theta=theta[:size],
        status=np.maximum(estimate.status, lost),
        stderr=stderr[:size],
        confidence=np.asarray(estimate.confidence)[:size],
        kept=np.asarray(estimate.kept)[:size],
        undetermined=np.asarray(estimate.undetermined)[:size],
        limits=None if design.conditional else estimate.limits,
        findings=[*findings, Finding("lost-effects", lost, effects=undetermined.sum())],
        effects=found,
        covariance=covariance,
        unshrunk=None if unshrunk is None else unshrunk[:, :size],
        potential=potential,
        freedom=np.inf if dependence is None or widened else dependence.freedom,
    )


def _in_blocks(joint: np.ndarray, predictor: Predictor) -> tuple[np.ndarray | None, np.ndarray]:
    """Return the covariance of any tables, and each coupling's correlations with its slopes."""
    tabled = predictor.terms.tabled - predictor.terms.mains
    couplings, slopes = np.split(np.arange(len(joint)), [predictor.couplings])
    own = np.column_stack([couplings, slopes.reshape(len(couplings), -1)])
    with np.errstate(divide="ignore", invalid="ignore"):
        spreads = np.sqrt(joint.diagonal()[own])
        correlations = joint[own[:, :, None], own[:, None]] / spreads[:, :, None] / spreads[:, None]
    of_tables = joint[np.ix_(tabled, tabled)] if len(tabled) else None
    return of_tables, np.nan_to_num(correlations).clip(-1, 1)


def _common_errors(
    loss: Objective, theta: Array, data: Observations, kept: AnyArray | None
) -> np.ndarray:
    """Return, for each interaction, the likelihood's error of the mean of those of its order.

    A least sum leaves that mean weakly determined. A sparse prior would settle it by fiat, at
    whatever value makes the most terms zero, and be sure of that.
    """
    free = np.ones(len(theta), bool) if kept is None else np.asarray(kept)
    precision = np.asarray(_precision(Restricted(loss, free), theta)) * float(data.effective_size)
    sizes = np.asarray(loss.predictor.padded(loss.terms.sizes, 0)) * free
    orders = sizes == np.unique(sizes[sizes > 1])[:, None]
    means = orders / orders.sum(axis=1, keepdims=True)
    solved = np.linalg.solve(precision + WEAK_PENALTY * np.eye(len(theta)), means.T)
    return np.sqrt((means * solved.T).sum(axis=1)) @ orders


def extras_of(terms: Terms, data: Observations) -> Extras:
    """Return the roles of the parameters that follow θ, and the chart in which all are reported."""
    design = data.design
    predictor = data.predictor(terms)
    if design is None or len(predictor) == len(terms):
        return Extras()
    slopes = np.full(predictor.couplings * len(predictor.moderators), Role.SLOPE)
    sum_terms = np.full(predictor.m, Role.ADJUSTMENT)
    roles = np.concatenate([design.roles(terms.levels.width).ravel(), slopes, sum_terms])
    return Extras(roles, design.chart(predictor))


@eqx.filter_jit
def _concluded(
    spread: Array,
    objective: Objective,
    solution: Solution,
    suspect: bool,
    free: AnyArray | None,
    unseen: Condition,
    hessian: Array | None,
    chart: AnyArray | None,
) -> Estimate:
    """Return it with the errors of `chart` · θ. One number for `spread` multiplies the Hessian."""
    free = jnp.ones(len(solution.theta), bool) if free is None else free
    hessian = objective.information(solution.theta) if hessian is None else hessian
    inverse = invert(hessian, suspect | (solution.status == Status.BOUNDARY))
    if chart is not None:
        spread = spread if spread.ndim else spread * hessian
        inverse = inverse.seen_in(to_jax(chart))
    stopped = ~is_solved(solution.status)
    saddle = ~stopped & jnp.isnan(inverse.matrix).any()
    failed = stopped | saddle
    undetermined = (inverse.undetermined | unseen) & free & ~failed
    if spread.ndim:
        stderr = sandwich(inverse.matrix, spread)
    else:
        stderr = jnp.sqrt(jnp.maximum(inverse.matrix.diagonal(), 0) * spread)
    covariance = None
    if len(tabled := objective.predictor.joint):
        rows = inverse.matrix[tabled]
        covariance = (
            matmul(matmul(rows, spread), rows.T) if spread.ndim else rows[:, tabled] * spread
        )
    return Estimate(
        jnp.nan_to_num(solution.theta),
        jnp.where(failed, Status.NOT_CONVERGED, solution.status),
        stderr=jnp.where(failed | undetermined | ~free, jnp.nan, stderr),
        kept=free,
        undetermined=undetermined,
        limits=inverse.flat * ~failed,
        covariance=covariance,
        findings=[Finding("newton-failed", stopped), Finding("saddle-point", saddle)],
    )


@jax.jit
def _from_posterior(posterior: Posterior, kept: AnyArray) -> Estimate:
    """Return its numbers. A prior leaves no boundary, whatever rounding suggests."""
    failed = ~is_solved(posterior.status)
    return Estimate(
        jnp.nan_to_num(posterior.theta),
        jnp.where(failed, Status.NOT_CONVERGED, Status.CONVERGED),
        stderr=jnp.where(failed, jnp.nan, posterior.stderr),
        confidence=jnp.where(failed, jnp.nan, posterior.confidence),
        kept=kept,
        covariance=posterior.covariance,
        unshrunk=posterior.unshrunk,
        findings=[Finding("newton-failed", failed)],
        engine="exact",
    )
