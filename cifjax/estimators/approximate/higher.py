"""`auto` and `pseudo` beyond binary pairs, by Newton's method on the pseudo-likelihood."""

import dataclasses
import math
from typing import cast

import jax
import numpy as np
from jaxtyping import Array

from cifjax import limits
from cifjax._kernel import AnyArray, TooLargeError, seed_key, to_jax
from cifjax.estimators.approximate import chained, fits, sum_terms
from cifjax.estimators.conclusion import extras_of, minimum, of_minimum, of_posterior
from cifjax.estimators.estimate import Estimate, Finding, errors_of, with_findings
from cifjax.estimators.starts import independent_start
from cifjax.inference.approximate import Approximate
from cifjax.lattice import Terms
from cifjax.lattice.space import Space
from cifjax.learning.confident import posterior
from cifjax.learning.penalized import WEAK_PENALTY, Extras, Posterior, penalized, ridge_prior
from cifjax.models import LogLinear
from cifjax.models.boltzmann import fitted_model
from cifjax.notes import Note
from cifjax.objectives import Objective, Observations, Penalized, Restricted
from cifjax.objectives.expansion import Expansion
from cifjax.objectives.multinomial import Multinomial
from cifjax.objectives.nodewise import Nodewise
from cifjax.objectives.observations import observed_shares, term_rates
from cifjax.objectives.sandwich import score_covariance
from cifjax.sampling.tempering import settle

# The scores are measured at a first fit under this ridge, which is about that of a learned prior.
_FIRST_PENALTY = 10.0
# With levels, a rough fit under this ridge draws the missing cells, and starts any chains.
_ROUGH_PENALTY = 1.0
_FILLING_SWEEPS = 8
# A fit to the last draws keeps about so many times their share of their bias, and at most the
# second of these. Cells are drawn until the third is left.
_BIAS_A_GAP = 3
_MOST_BIAS = 0.7
_HARMLESS_BIAS = 0.03


def by_products(terms: Terms, data: Observations) -> bool:
    """Return whether the terms are binary pairs with no slopes, whose fits need no Hessian."""
    return terms.order <= 2 and terms.levels.is_binary and not data.moderation.columns


def require_in_reach(terms: Terms, data: Observations, *, growing: bool = False) -> None:
    """Raise `TooLargeError` if terms beyond pairs, or pairs that are `growing`, are too many."""
    size = len(data.predictor(terms))
    if (growing or not by_products(terms, data)) and size > limits.HIGHER_TERMS:
        kind = "many-higher-terms" if terms.levels.is_binary else "many-level-terms"
        kind = "many-slopes" if data.moderation.columns else kind
        raise TooLargeError(Note(kind, terms=size, most=limits.HIGHER_TERMS))


def auto(terms: Terms, data: Observations, refine: bool, seed: int) -> Estimate:
    """Return the spike-and-slab posterior, on the pseudo-likelihood weakened by its sandwich.

    With more than two levels, it can go on from there to the likelihood's.
    """
    complete = completed(terms, data, seed)
    loss = loss_of(terms, complete)
    if not refine or terms.levels.is_binary:
        first = jax.device_get(posterior_of(loss, complete, _widening(loss, data)))
        return _marked(first, terms, data, complete)
    sample = (np.asarray(data.rates(terms.levels)), data.effective_size)

    def solve(expansion: Objective, extras: Extras) -> Posterior:
        return posterior(expansion, *sample, cast(Expansion, expansion).anchor, extras)

    return _approximate(chained.refined(_rough(loss, data), loss, data, complete, solve, seed))


def posterior_of(loss: Objective, rows: Observations, widening: np.ndarray) -> Estimate:
    """Return that of any loss like it, with the errors grown by these factors."""
    means = np.asarray(rows.rates(loss.terms.levels))
    size = rows.effective_size

    def weakened(objective: Objective, extras: Extras) -> Posterior:
        first = _ridged(objective, rows, _FIRST_PENALTY, extras._replace(spread=None))
        spread = extras.spread
        if spread is None:
            spread = score_covariance(loss.scores(first.theta, rows), rows, None)
        elif not spread.any():
            # The first pass over dependent rows only finds where to measure their scores.
            return first
        spread = spread * np.outer(widening, widening)
        return posterior(objective, means, size, first.theta, extras._replace(spread=spread))

    return of_posterior(weakened, loss, rows)


def pseudo_likelihood(
    terms: Terms, data: Observations, penalty: float, refine: bool, seed: int
) -> Estimate:
    """Return the maximum of half the log pseudo-likelihood, less a ridge of this `penalty`."""
    complete = completed(terms, data, seed)
    loss = loss_of(terms, complete)
    estimate = minimum_of(loss, complete, penalty, np.ones(len(terms), bool))
    stderr = errors_of(estimate) * _widening(loss, data)[: len(terms)]
    first = jax.device_get(dataclasses.replace(estimate, stderr=stderr, limits=None))
    if not refine:
        return _marked(first, terms, data, complete)

    def solve(expansion: Objective, extras: Extras) -> Posterior:
        return _ridged(expansion, data, penalty or WEAK_PENALTY, extras)

    last = chained.refined(_rough(loss, data), loss, data, complete, solve, seed)
    return _approximate(dataclasses.replace(last, undetermined=first.undetermined))


def minimum_of(loss: Objective, rows: Observations, penalty: float, free: AnyArray) -> Estimate:
    """Return that of any loss like it, over the `free` terms."""
    objective = loss
    predictor = loss.predictor
    if penalty:
        prior = ridge_prior(predictor, penalty, extras_of(loss.terms, rows).roles)
        objective = Penalized(loss, prior, rows.effective_size)
    free = predictor.padded(free, True)
    objective = Restricted(objective, free)
    solution = minimum(objective, predictor.padded(independent_start(loss.terms, rows), 0))
    return of_minimum(loss, objective, solution, rows, free=free)


def loss_of(terms: Terms, rows: Observations) -> Objective:
    return (Nodewise if terms.levels.is_binary else Multinomial).of(terms, rows)


def completed(terms: Terms, data: Observations, seed: int) -> Observations:
    """Return the rows with their missing cells drawn. For binary ones, the pairs alone serve."""
    if data.observed is None:
        return data
    if not terms.levels.is_binary or data.moderation.columns:
        return _completed_by_em(terms, data, seed)
    pairs = terms.where(terms.sizes <= 2)
    first = fits.auto(pairs, data, False, seed)
    effects = None if first.effects is None else first.effects.values
    engine = Approximate(fitted_model(pairs, first.theta, first.potential), effects=effects)
    rows = engine.draw(data.to_score(), np.arange(len(data.rows)), seed).rows
    return dataclasses.replace(data, rows=rows, observed=None)


def _rough(loss: Objective, data: Observations) -> Array:
    """Return the parameters that minimise the loss under a ridge."""
    return _ridged(loss, data, _ROUGH_PENALTY, extras_of(loss.terms, data)).theta


def _ridged(loss: Objective, data: Observations, penalty: float, extras: Extras) -> Posterior:
    every = np.ones(len(loss.predictor), bool)
    means = term_rates(loss.terms, data)
    return penalized(loss, means, data.effective_size, penalty, every, extras)


def _completed_by_em(terms: Terms, data: Observations, seed: int) -> Observations:
    """Return the same by stochastic EM on the pseudo-likelihood, from independent variables."""
    predictor = data.predictor(terms)
    bias = min(_BIAS_A_GAP * float(data.shares @ data.gaps.mean(axis=1)), _MOST_BIAS)
    fits = math.ceil(math.log(_HARMLESS_BIAS, max(bias, _HARMLESS_BIAS)))
    parameters = to_jax(predictor.padded(independent_start(terms, data), 0))
    complete = dataclasses.replace(data, observed=None)
    for turn, key in enumerate(jax.random.split(seed_key(seed), 1 + fits)):
        if turn:
            parameters = _rough(loss_of(terms, complete), data)
        theta = predictor.split(parameters)[0]
        fields = predictor.fields(np.asarray(parameters), data.covariates)
        space = data.space_for(terms).at(np.asarray(predictor.sum_terms(parameters)))
        chains = (
            complete.rows,
            data.gaps,
            np.ones(_FILLING_SWEEPS),
            Space(potential=space.potential),
        )
        rows = settle(key, LogLinear(terms, theta), *chains, fields=fields)
        complete = dataclasses.replace(complete, rows=np.asarray(rows, data.rows.dtype))
    return complete


def _widening(loss: Objective, data: Observations) -> np.ndarray:
    """Return each error's factor. A drawn cell says nothing new, so only observed rows count."""
    seen = np.maximum(observed_shares(loss.terms, data), 1 / data.effective_size)
    by_variable = np.asarray(seen)[
        np.searchsorted(loss.terms.wholes, loss.terms.levels.score_owners)
    ]
    of_slopes = np.asarray(seen)[loss.terms.mains :].repeat(len(loss.predictor.moderators))
    each = np.concatenate([seen, by_variable.repeat(loss.predictor.k), of_slopes])
    return np.pad(each, (0, loss.predictor.m), constant_values=1) ** -0.5


def _marked(
    estimate: Estimate, terms: Terms, data: Observations, complete: Observations
) -> Estimate:
    kinds = (
        ("higher-pseudo", "cells-by-pairs")
        if terms.levels.is_binary
        else ("level-pseudo", "cells-drawn-once")
    )
    kinds = ("slope-pseudo", "cells-drawn-once") if data.moderation.columns else kinds
    estimate = with_findings(
        estimate, Finding(kinds[0]), Finding(kinds[1], data.observed is not None)
    )
    return _approximate(sum_terms.settled(estimate, terms, complete))


def _approximate(estimate: Estimate) -> Estimate:
    return dataclasses.replace(estimate, may_miss_moments=True, engine="approximate")
