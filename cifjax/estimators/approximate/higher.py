"""`auto` and `pseudo` with terms beyond pairs, by Newton's method on the pseudo-likelihood."""

import dataclasses

import jax
import numpy as np

from cifjax import limits
from cifjax._kernel import TooLargeError
from cifjax.estimators.approximate import fits
from cifjax.estimators.conclusion import of_minimum, of_posterior
from cifjax.estimators.estimate import Estimate, Finding, errors_of, with_findings
from cifjax.estimators.newton import minimum
from cifjax.estimators.starts import independent_start
from cifjax.inference.approximate import Approximate
from cifjax.lattice import Terms
from cifjax.learning.confident import posterior
from cifjax.learning.penalized import Extras, Posterior, penalized, ridge_prior
from cifjax.models import LogLinear
from cifjax.notes import Note
from cifjax.objectives import Objective, Observations, Penalized, Restricted
from cifjax.objectives.nodewise import Nodewise
from cifjax.objectives.observations import observed_shares
from cifjax.objectives.sandwich import score_covariance

# The scores are measured at a first fit under this ridge, which is about that of a learned prior.
_FIRST_PENALTY = 10.0


def require_in_reach(terms: Terms, data: Observations, *, growing: bool = False) -> None:
    """Raise `TooLargeError` if terms beyond pairs, or pairs that are `growing`, are too many."""
    size = len(terms) + terms.n * data.covariates.shape[1]
    if (growing or terms.order > 2) and size > limits.HIGHER_TERMS:
        raise TooLargeError(Note("many-higher-terms", terms=size, most=limits.HIGHER_TERMS))


def auto(terms: Terms, data: Observations, seed: int) -> Estimate:
    """Return the spike-and-slab posterior, on the pseudo-likelihood weakened by its sandwich."""
    complete = _completed(terms, data, seed)
    loss = Nodewise.of(terms, complete)
    every = np.ones(len(loss.predictor), bool)
    means = np.asarray(data.means())
    size = data.effective_size
    widening = _widening(loss, data)

    def weakened(objective: Objective, extras: Extras) -> Posterior:
        start = (objective, means[terms.columns[:, 0]], size, _FIRST_PENALTY, every)
        first = penalized(*start, extras._replace(spread=None))
        spread = extras.spread
        if spread is None:
            spread = score_covariance(loss.scores(first.theta, complete), complete, None)
        elif not spread.any():
            # The first pass over dependent rows only finds where to measure their scores.
            return first
        spread = spread * np.outer(widening, widening)
        return posterior(objective, means, size, first.theta, extras._replace(spread=spread))

    return _marked(of_posterior(weakened, loss, complete), data)


def pseudo_likelihood(terms: Terms, data: Observations, penalty: float, seed: int) -> Estimate:
    """Return the maximum of half the log pseudo-likelihood, less a ridge of this `penalty`."""
    complete = _completed(terms, data, seed)
    objective = loss = Nodewise.of(terms, complete)
    predictor = loss.predictor
    if penalty:
        roles = np.zeros(0) if data.design is None else data.design.roles(terms.n).ravel()
        objective = Penalized(loss, ridge_prior(predictor, penalty, roles), data.effective_size)
    objective = Restricted(objective, np.ones(len(predictor), bool))
    solution = minimum(objective, predictor.padded(independent_start(terms, data), 0))
    estimate = of_minimum(loss, objective, solution, complete)
    stderr = errors_of(estimate) * _widening(loss, data)[: len(terms)]
    return _marked(dataclasses.replace(estimate, stderr=stderr, limits=None), data)


def _completed(terms: Terms, data: Observations, seed: int) -> Observations:
    """Return the rows with their missing cells drawn from the fit of the pairs alone."""
    if data.observed is None:
        return data
    pairs = terms.where(terms.sizes <= 2)
    first = fits.auto(pairs, data, False, seed)
    effects = None if first.effects is None else first.effects.values
    engine = Approximate(LogLinear(pairs, np.asarray(first.theta)), effects=effects)
    rows = engine.draw(data, np.arange(len(data.rows)), seed).rows
    return dataclasses.replace(data, rows=rows, observed=None)


def _widening(loss: Nodewise, data: Observations) -> np.ndarray:
    """Return each error's factor. A drawn cell says nothing new, so only observed rows count."""
    seen = np.maximum(observed_shares(loss.terms, data), 1 / data.effective_size)
    return np.append(seen, seen[: loss.terms.n].repeat(loss.k)) ** -0.5


def _marked(estimate: Estimate, data: Observations) -> Estimate:
    findings = Finding("higher-pseudo"), Finding("cells-by-pairs", data.observed is not None)
    estimate = with_findings(jax.device_get(estimate), *findings)
    return dataclasses.replace(estimate, may_miss_moments=True, engine="approximate")
