"""`auto` and `pseudo` with terms beyond pairs, by Newton's method on the pseudo-likelihood."""

import dataclasses

import jax
import numpy as np

from cifjax import limits
from cifjax._kernel import AnyArray, TooLargeError
from cifjax.estimators.approximate import fits, sum_terms
from cifjax.estimators.conclusion import extras_of, minimum, of_minimum, of_posterior
from cifjax.estimators.estimate import Estimate, Finding, errors_of, with_findings
from cifjax.estimators.starts import independent_start
from cifjax.inference.approximate import Approximate
from cifjax.lattice import Terms
from cifjax.learning.confident import posterior
from cifjax.learning.penalized import Extras, Posterior, penalized, ridge_prior
from cifjax.models.boltzmann import fitted_model
from cifjax.notes import Note
from cifjax.objectives import Objective, Observations, Penalized, Restricted
from cifjax.objectives.nodewise import Nodewise
from cifjax.objectives.observations import observed_shares
from cifjax.objectives.sandwich import score_covariance

# The scores are measured at a first fit under this ridge, which is about that of a learned prior.
_FIRST_PENALTY = 10.0


def require_in_reach(terms: Terms, data: Observations, *, growing: bool = False) -> None:
    """Raise `TooLargeError` if terms beyond pairs, or pairs that are `growing`, are too many."""
    size = len(data.predictor(terms))
    if (growing or terms.order > 2) and size > limits.HIGHER_TERMS:
        raise TooLargeError(Note("many-higher-terms", terms=size, most=limits.HIGHER_TERMS))


def auto(terms: Terms, data: Observations, seed: int) -> Estimate:
    """Return the spike-and-slab posterior, on the pseudo-likelihood weakened by its sandwich."""
    complete = _completed(terms, data, seed)
    loss = Nodewise.of(terms, complete)
    return _marked(posterior_of(loss, complete, _widening(loss, data)), terms, data, complete)


def posterior_of(loss: Nodewise, rows: Observations, widening: np.ndarray) -> Estimate:
    """Return that of any loss like it, with the errors grown by these factors."""
    terms = loss.terms
    every = np.ones(len(loss.predictor), bool)
    means = np.asarray(rows.means())
    size = rows.effective_size

    def weakened(objective: Objective, extras: Extras) -> Posterior:
        start = (objective, means[terms.columns[:, 0]], size, _FIRST_PENALTY, every)
        first = penalized(*start, extras._replace(spread=None))
        spread = extras.spread
        if spread is None:
            spread = score_covariance(loss.scores(first.theta, rows), rows, None)
        elif not spread.any():
            # The first pass over dependent rows only finds where to measure their scores.
            return first
        spread = spread * np.outer(widening, widening)
        return posterior(objective, means, size, first.theta, extras._replace(spread=spread))

    return of_posterior(weakened, loss, rows)


def pseudo_likelihood(terms: Terms, data: Observations, penalty: float, seed: int) -> Estimate:
    """Return the maximum of half the log pseudo-likelihood, less a ridge of this `penalty`."""
    complete = _completed(terms, data, seed)
    loss = Nodewise.of(terms, complete)
    estimate = minimum_of(loss, complete, penalty, np.ones(len(terms), bool))
    stderr = errors_of(estimate) * _widening(loss, data)[: len(terms)]
    return _marked(dataclasses.replace(estimate, stderr=stderr, limits=None), terms, data, complete)


def minimum_of(loss: Nodewise, rows: Observations, penalty: float, free: AnyArray) -> Estimate:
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


def _completed(terms: Terms, data: Observations, seed: int) -> Observations:
    """Return the rows with their missing cells drawn from the fit of the pairs alone."""
    if data.observed is None:
        return data
    pairs = terms.where(terms.sizes <= 2)
    first = fits.auto(pairs, data, False, seed)
    effects = None if first.effects is None else first.effects.values
    engine = Approximate(fitted_model(pairs, first.theta, first.potential), effects=effects)
    rows = engine.draw(data.to_score(), np.arange(len(data.rows)), seed).rows
    return dataclasses.replace(data, rows=rows, observed=None)


def _widening(loss: Nodewise, data: Observations) -> np.ndarray:
    """Return each error's factor. A drawn cell says nothing new, so only observed rows count."""
    seen = np.maximum(observed_shares(loss.terms, data), 1 / data.effective_size)
    each = np.append(seen, seen[: loss.terms.n].repeat(loss.k))
    return np.pad(each, (0, loss.predictor.m), constant_values=1) ** -0.5


def _marked(
    estimate: Estimate, terms: Terms, data: Observations, complete: Observations
) -> Estimate:
    findings = Finding("higher-pseudo"), Finding("cells-by-pairs", data.observed is not None)
    estimate = with_findings(jax.device_get(estimate), *findings)
    estimate = sum_terms.settled(estimate, terms, complete)
    return dataclasses.replace(estimate, may_miss_moments=True, engine="approximate")
