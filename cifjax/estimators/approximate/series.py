"""Fits to short series: the terms and effects by their `Swaps`, and then each one's base rates."""

import dataclasses
from typing import cast

import jax
import numpy as np
from jaxtyping import Float

from cifjax import limits
from cifjax._kernel import AnyArray, TooLargeError, to_jax
from cifjax.estimators.approximate import higher, sum_terms
from cifjax.estimators.conclusion import minimum
from cifjax.estimators.estimate import Effects, Estimate, Finding, errors_of, with_findings
from cifjax.inference.local import log_odds_of
from cifjax.lattice import Terms
from cifjax.lattice.space import Space, total
from cifjax.models import LogLinear
from cifjax.notes import Note
from cifjax.objectives import Observations, Penalized, Prior, Restricted
from cifjax.objectives.design import Design
from cifjax.objectives.swaps import Swaps, by_series

# Steps of Newton's method on the base rates, each with one of EM on their spread.
_STEPS = 40
_LONGEST_STEP = 1.0
# The precision of the prior on their mean, which keeps that of a constant column finite.
_WEAK_PRECISION = 0.01
_FIRST_PENALTY = 1.0


def require_in_reach(terms: Terms, data: Observations) -> None:
    """Raise `TooLargeError` if the Hessian of the swaps is too large."""
    if (size := len(data.predictor(terms))) > limits.HIGHER_TERMS:
        raise TooLargeError(Note("many-swapped", parameters=size, most=limits.HIGHER_TERMS))


def auto(terms: Terms, data: Observations) -> Estimate:
    """Return the spike-and-slab posterior."""
    loss = _swaps(terms, data)
    return _completed(higher.posterior_of(loss, data, np.ones(len(loss.predictor))), loss, data)


def maximum(terms: Terms, data: Observations, penalty: float, free: AnyArray) -> Estimate:
    """Return the estimate of the `free` terms, under a ridge of this `penalty`."""
    loss = _swaps(terms, data)
    estimate = higher.minimum_of(loss, data, penalty, np.asarray(free) & (terms.sizes > 1))
    return _completed(estimate, loss, data)


def _swaps(terms: Terms, data: Observations) -> Swaps:
    """Return the loss, which with lags needs a first fit of the effects."""
    loss = Swaps.of(terms, data)
    if not len(loss.later.apart):
        return loss
    prior = Prior(np.full(len(loss.predictor), _FIRST_PENALTY), np.zeros(len(loss.predictor)))
    objective = Restricted(Penalized(loss, prior, data.effective_size), prior.precision > 0)
    first = np.asarray(minimum(objective, prior.shift).theta)
    return Swaps.of(terms, data, np.asarray(loss.predictor.split(to_jax(first))[1]))


def _completed(estimate: Estimate, loss: Swaps, data: Observations) -> Estimate:
    """Return the estimate with its main effects, and those of the series. They have no errors."""
    estimate = jax.device_get(estimate)
    design = cast(Design, data.design)
    effects = cast(Effects, estimate.effects)
    terms = loss.terms
    n = terms.n
    main = terms.sizes == 1
    theta = np.where(main, 0, estimate.theta)
    x, covariates, _ = np.split(np.asarray(loss.columns).T, [n, -1], axis=1)
    scaled = effects.values * design.scales
    others = (np.asarray(loss.ones)[:, None] - x).round().clip(0, n - 1)
    offsets = Space(potential=total(data.space.potential, estimate.potential)).log_odds(others)
    offsets = offsets + log_odds_of(LogLinear(terms, theta))(x) + covariates @ scaled.T
    rates = _base_rates(offsets, data)[:-1]
    theta[main] = rates[0] + scaled @ design.origin
    unknown = np.full((n, design.series - 1), np.nan)
    of_series = Effects(
        (rates[1:] - rates[0]).T, unknown, unknown > 0, np.full(design.series - 1, np.inf)
    )
    estimate = dataclasses.replace(
        with_findings(estimate, Finding("short-series-fit", series=design.series)),
        theta=theta,
        stderr=np.where(main, np.nan, errors_of(estimate)),
        kept=estimate.kept | main,
        undetermined=estimate.undetermined & ~main,
        effects=Effects(*map(np.hstack, zip(of_series, effects, strict=True))),
        may_miss_moments=n > limits.TABLE_VARIABLES,
        engine="approximate",
    )
    return sum_terms.settled(
        estimate, terms, dataclasses.replace(data, rows=x.round(), observed=None)
    )


def _base_rates(offsets: Float[np.ndarray, "rows n"], data: Observations) -> np.ndarray:
    """Return each series' main effects, under a Gaussian prior that is learned from them all."""
    from scipy.special import expit

    design = cast(Design, data.design)
    weights = np.asarray(data.frequencies)[:, None] * ~data.gaps
    mean = np.zeros(offsets.shape[1])
    deviations = np.zeros((design.series + 1, len(mean)))
    variance = np.ones(len(mean))
    for _ in range(_STEPS):
        chances = expit(offsets + mean + deviations[design.members])
        slopes = by_series(design, weights * (data.rows - chances))
        curvatures = by_series(design, weights * chances * (1 - chances))
        precisions = curvatures + 1 / variance
        pulls = slopes - deviations / variance
        slope = (slopes - curvatures * pulls / precisions).sum(axis=0) - _WEAK_PRECISION * mean
        step = slope / ((curvatures / (precisions * variance)).sum(axis=0) + _WEAK_PRECISION)
        step = step.clip(-_LONGEST_STEP, _LONGEST_STEP)
        mean += step
        deviations += ((pulls - curvatures * step) / precisions).clip(-_LONGEST_STEP, _LONGEST_STEP)
        variance = (deviations**2 + 1 / precisions).mean(axis=0)
    return mean + deviations
