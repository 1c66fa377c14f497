"""Fits to short series: the terms and effects by their `Swaps`, and then each one's base rates."""

import dataclasses
from typing import cast

import jax
import numpy as np

from cifjax import limits
from cifjax._kernel import AnyArray, TooLargeError, to_jax
from cifjax.estimators.approximate import higher, sum_terms
from cifjax.estimators.conclusion import minimum
from cifjax.estimators.estimate import Effects, Estimate, Finding, errors_of, with_findings
from cifjax.inference.base_rates import base_rates
from cifjax.inference.local import log_odds_of
from cifjax.lattice import Terms
from cifjax.lattice.space import Space, total
from cifjax.models import LogLinear
from cifjax.notes import Note
from cifjax.objectives import Observations, Penalized, Prior, Restricted
from cifjax.objectives.design import Design
from cifjax.objectives.swaps import Swaps

# With lags, a rough fit under this ridge comes first.
_FIRST_PENALTY = 1.0
# Each leaves a share of the bias in a slow covariate's effect: a half, beside a very strong lag.
_FIRST_FITS = 5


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
    size = len(loss.predictor)
    prior = Prior(np.full(size, _FIRST_PENALTY), np.zeros(size))
    rough = np.zeros(size)
    has_covariates = loss.k > terms.n * len(loss.later.apart)
    for _ in range(_FIRST_FITS if has_covariates else 1):
        objective = Restricted(Penalized(loss, prior, data.effective_size), np.ones(size, bool))
        rough = np.asarray(minimum(objective, rough).theta)
        loss = Swaps.of(terms, data, np.asarray(loss.predictor.split(to_jax(rough))[1]))
    return loss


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
    levels = terms.levels
    offsets = np.asarray(offsets) + log_odds_of(LogLinear(terms, theta))(x)
    offsets += levels.on_indicators(covariates @ scaled.T)
    members = cast(np.ndarray, design.members)
    rates, shape = base_rates(levels, offsets, data, members, design.series + 1)
    rates = rates[:-1]
    theta[main] = shape + levels.on_indicators(rates[0] + scaled @ design.origin)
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
        effects=Effects(*map(np.hstack, zip(of_series[:4], effects[:4], strict=True))),
        may_miss_moments=n > limits.TABLE_VARIABLES,
        engine="approximate",
    )
    return sum_terms.settled(
        estimate, terms, dataclasses.replace(data, rows=x.round(), observed=None)
    )
