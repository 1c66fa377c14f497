"""`auto` with terms beyond pairs, where no exact sum is in reach."""

import dataclasses

import jax
import numpy as np

from cifjax import limits
from cifjax._kernel import TooLargeError, seed_key
from cifjax.estimators.approximate import fits
from cifjax.estimators.designed import parted, pooled_spread
from cifjax.estimators.estimate import Estimate, Finding
from cifjax.estimators.ridge import from_posterior
from cifjax.exact.memory import require_memory
from cifjax.lattice import Terms
from cifjax.learning.confident import Extras, posterior
from cifjax.learning.penalized import penalized
from cifjax.models import LogLinear
from cifjax.notes import Note
from cifjax.objectives import Observations
from cifjax.objectives.dependence import Dependence
from cifjax.objectives.nodewise import Nodewise, layout
from cifjax.sampling.tempering import settle

# The scores are measured at a first fit under this ridge, which is about that of a learned prior.
_FIRST_PENALTY = 10.0
# The sweeps that draw missing cells.
_SWEEPS = 50
# Each feature is a float64, with a working copy.
_BYTES_A_FEATURE = 16


def require_in_reach(terms: Terms, data: Observations) -> None:
    """Raise `ValueError` unless these terms and rows can be fitted here."""
    if data.conditional:
        raise ValueError(Note("no-adjusted-triples"))
    if len(terms) > limits.HIGHER_TERMS:
        raise TooLargeError(Note("many-higher-terms", terms=len(terms), most=limits.HIGHER_TERMS))
    needed = _BYTES_A_FEATURE * len(data.rows) * layout(terms)[0].size
    require_memory(needed, f"order {terms.order} on {len(data.rows):,} rows", "Use fewer rows.")


def auto(terms: Terms, data: Observations, seed: int) -> Estimate:
    """Return the spike-and-slab posterior, on the pseudo-likelihood weakened by its sandwich."""
    complete = data if data.observed is None else _completed(terms, data, seed)
    loss = Nodewise.of(terms, complete)
    every = np.ones(len(terms), bool)
    means = np.asarray(data.means())
    size = data.effective_size
    first = penalized(loss, means[terms.columns[:, 0]], size, _FIRST_PENALTY, every).theta
    dependence = Dependence.of(data)
    if dependence is None:
        spread = np.asarray(loss.score_spread(first, complete))
    else:
        spread = dependence.tail_widening * pooled_spread(loss, first, complete, dependence)
    if data.observed is not None:
        # A drawn cell says nothing new, so a term counts only the rows that observe all of it.
        seen = Observations(np.asarray(data.observed) * 1.0, data.counts, weights=data.weights)
        roots = np.sqrt(np.maximum(seen.moments(terms), 1 / size))
        spread = spread / np.outer(roots, roots)
    estimate = from_posterior(posterior(loss, means, size, first, Extras(spread=spread)), every)
    findings = (Finding("higher-pseudo"), Finding("cells-by-pairs", data.observed is not None))
    estimate = dataclasses.replace(
        jax.device_get(estimate),
        findings=(*estimate.findings, *findings),
        may_miss_moments=True,
        engine="approximate",
    )
    return parted(estimate, every, data, dependence, widened=True)


def _completed(terms: Terms, data: Observations, seed: int) -> Observations:
    """Return the rows with their missing cells drawn from the fit of the pairs alone."""
    pairs = terms.where(terms.sizes <= 2)
    model = LogLinear(pairs, np.asarray(fits.auto(pairs, data, False, seed).theta))
    gaps = ~np.asarray(data.observed)
    rows = settle(seed_key(seed), model, jax.numpy.asarray(data.rows), gaps, np.ones(_SWEEPS))
    return dataclasses.replace(data, rows=np.asarray(rows), observed=None)
