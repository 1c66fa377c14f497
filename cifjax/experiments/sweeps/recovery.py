"""How well each run recovers its truth's interactions: their signs, and intervals that cover."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from cifjax._kernel import AnyArray
from cifjax.geometry.divergences import in_one_family
from cifjax.lattice import Terms, subset_differences, to_term_order
from cifjax.models import Distribution, LogLinear
from cifjax.models.forms import flattened
from cifjax.results.scales import INTERVAL_ERRORS
from cifjax.results.selection import select

COLUMNS = ("signs_found", "false_signs", "coverage")
# A θ that is worked out from a table is zero if it is below this.
_ROUNDING = 1e-9


class Evidence(NamedTuple):
    """A run's true θ, the number of true terms that are `larger`, and what the method says."""

    truth: Float[AnyArray, " d"]
    larger: Int[AnyArray, ""]
    estimate: Float[AnyArray, " d"]
    stderr: Float[AnyArray, " d"]
    confidence: Float[AnyArray, " d"]


def true_theta(terms: Terms, truth: Distribution | LogLinear) -> tuple[Array, Array]:
    """Return the truth's θ for all terms up to an order, and how many larger ones are not zero."""
    if isinstance(truth, Distribution):
        theta = to_term_order(subset_differences(truth.log_probs()))
    else:
        theta = in_one_family(flattened(truth), LogLinear(terms, jnp.zeros(len(terms))))[1]
    return theta[: len(terms)], (abs(theta[len(terms) :]) >= _ROUNDING).sum()


def recovered(
    terms: Terms, run: Evidence, fdr: float, sought: frozenset[tuple[int, ...]] | None
) -> tuple[float, float, float]:
    """Return a run's `COLUMNS`, as shares; NaN for a method that has no errors.

    The signs to find are those of the `sought` terms, or else of all that are not zero.
    """
    interactions = terms.sizes > 1
    truth, larger, *numbers = (np.asarray(array, float) for array in run)
    estimate, stderr, confidence = numbers
    selection = select(terms, estimate, stderr, confidence, fdr)
    if selection.basis == "none" or not np.isfinite(truth).all():
        return np.nan, np.nan, np.nan
    truth = np.where(abs(truth) < _ROUNDING, 0, truth)
    right = selection.selected & (np.sign(estimate) == np.sign(truth))
    if sought is None:
        wanted = interactions & (truth != 0)
        count = wanted.sum() + larger
    else:
        wanted = np.array([term in sought for term in terms])
        count = len(sought)
    found = (right & wanted).sum() / count if count else np.nan
    false = (selection.selected & ~right).sum() / max(1, selection.selected.sum())
    # A term that is held at zero has no error, and so covers only a true zero.
    covered = abs(estimate - truth) <= INTERVAL_ERRORS * np.nan_to_num(stderr)
    coverage = covered[interactions].mean() if interactions.any() else np.nan
    return float(found), float(false), float(coverage)
