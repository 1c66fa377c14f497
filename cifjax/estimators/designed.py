"""What a study's design adds to an estimate: the covariates' effects, and errors for dependence.

While solving, the effects follow θ in one vector, variable by variable.
"""

import dataclasses
from typing import cast

import numpy as np

from cifjax._kernel import AnyArray, to_jax
from cifjax.estimators.estimate import Effects, Estimate, Finding
from cifjax.exact.memory import require_memory
from cifjax.lattice import Terms
from cifjax.objectives import Objective, Observations
from cifjax.objectives.dependence import Dependence
from cifjax.objectives.design import Design

# The options of a design, and those that an approximate fit takes.
EVERY_DESIGN = ("covariates", "cluster", "time", "lag", "sum_at_least")
APPROXIMATE_DESIGNS = ("covariates", "cluster", "time", "lag")
# Each row's score, and two working copies.
_BYTES_A_SCORE = 24
# The correction for leverage is a first-order one, and at most doubles an error.
_MOST_LEVERAGE = 0.5


def effect_count(data: Observations) -> int:
    """Return how many effects of covariates follow θ."""
    return 0 if data.design is None else data.rows.shape[1] * data.design.k


def extended(values: AnyArray, data: Observations, fill: float | bool) -> AnyArray:
    """Return a value for each term, followed by `fill` for each effect."""
    count = effect_count(data)
    return np.pad(values, (0, count), constant_values=fill) if count else values


def chart_of(terms: Terms, data: Observations) -> np.ndarray | None:
    """Return the matrix from an exact solution to what is reported, unless they are the same."""
    return cast(Design, data.design).chart(terms.n, len(terms)) if effect_count(data) else None


def pooled_spread(
    objective: Objective, theta: AnyArray, data: Observations, dependence: Dependence
) -> np.ndarray:
    """Return the sandwich's middle for dependent rows."""
    needed = _BYTES_A_SCORE * len(data.rows) * len(theta)
    require_memory(needed, f"the scores of {len(data.rows):,} rows", "Use fewer rows or terms.")
    scores = objective.row_scores(to_jax(theta), data)
    return dependence.spread(scores, np.asarray(data.shares))


def dependent_errors(
    pooled: AnyArray, independent: AnyArray, interactions: np.ndarray, data: Observations
) -> np.ndarray:
    """Return the errors to report, from the `pooled` sandwich and the `independent` rows' errors.

    A cluster's own base rate is fitted exactly, and so has no pooled error at all. So no error but
    an interaction's is let below the independent one. An interaction's is widened for the rows that
    dependence costs: the other terms of its variables are fitted to fewer, and shrink its scores.
    """
    design = cast(Design, data.design)
    others = 2 * interactions.sum() / data.rows.shape[1] + design.k
    with np.errstate(divide="ignore", invalid="ignore"):
        leverage = others * (np.square(pooled / independent) - 1) / float(data.effective_size)
    widened = pooled / (1 - np.clip(leverage, 0, _MOST_LEVERAGE))
    return np.where(interactions, widened, np.maximum(pooled, independent))


def parted(
    estimate: Estimate,
    own: np.ndarray,
    data: Observations,
    dependence: Dependence | None,
    *,
    widened: bool = False,
) -> Estimate:
    """Return the estimate of the parameters that are the model's `own`, with the others as effects.

    Errors that are already `widened` for the t distribution need no degrees of freedom.
    """
    design = data.design
    if design is None:
        return estimate
    n = data.rows.shape[1]
    count = effect_count(data)
    stderr = np.asarray(estimate.stderr() if callable(estimate.stderr) else estimate.stderr)
    theta, errors, undetermined = (
        np.asarray(values)[~own][len(own) - own.sum() - count :].reshape(n, design.k)
        for values in (estimate.theta, stderr, estimate.undetermined)
    )
    freedom = np.full(design.k, np.inf)
    findings = list(estimate.findings)
    if dependence is not None:
        errors = errors * np.sqrt(dependence.effect_widening)
        known = widened & (dependence.effect_freedom >= dependence.freedom / 2)
        freedom = np.where(known, np.inf, dependence.effect_freedom)
        kind = "serial-errors" if design.serial else "cluster-errors"
        findings.append(Finding(kind, freedom=dependence.freedom))
    errors = np.where(undetermined, np.nan, errors)
    lost = bool(undetermined.any())
    return Estimate(
        np.asarray(estimate.theta)[own],
        np.maximum(estimate.status, lost),
        stderr=stderr[own],
        confidence=np.asarray(estimate.confidence)[own],
        kept=np.asarray(estimate.kept)[own],
        undetermined=np.asarray(estimate.undetermined)[own],
        may_miss_moments=estimate.may_miss_moments,
        limits=None if design.conditional else estimate.limits,
        findings=[*findings, Finding("lost-effects", lost, effects=undetermined.sum())],
        engine=estimate.engine,
        effects=Effects(theta / design.scales, errors / design.scales, undetermined, freedom),
        freedom=np.inf if dependence is None or widened else dependence.freedom,
    )


def reported(
    estimate: Estimate,
    terms: Terms,
    data: Observations,
    dependence: Dependence | None,
    *,
    widened: bool = False,
) -> Estimate:
    """Return an exact solution `parted`, with its main effects where all covariates are zero."""
    if (chart := chart_of(terms, data)) is not None:
        estimate = dataclasses.replace(estimate, theta=chart @ np.asarray(estimate.theta))
    own = np.arange(len(estimate.theta)) < len(terms)
    return parted(estimate, own, data, dependence, widened=widened)
