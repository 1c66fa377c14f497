"""Which interactions to report, so that few of them are absent or have the wrong sign."""

import itertools
import math
import numbers
from typing import Literal, NamedTuple

import numpy as np

from cifjax._kernel import OptionError
from cifjax.estimators.estimate import Effects
from cifjax.lattice import Terms
from cifjax.lattice.predictor import Moderation
from cifjax.lattice.space import Sets, within_sets
from cifjax.results.tables import is_tabled, leads

FDR = 0.05
# A test is put in words as a finding if its p-value is below this.
SIGNIFICANCE = 0.05
# Without this floor, many certain terms would buy room for some that are more likely wrong.
_LEAST_SIGN_CONFIDENCE = 0.75
# SciPy's F distribution takes no infinite degrees of freedom, and its inverses no p-value of 0.
_GAUSSIAN_FREEDOM = 1e9
_LEAST_P = 1e-100


class Selection(NamedTuple):
    """The `selected` terms, and on what `basis`. A larger `clarity` is a clearer term."""

    basis: Literal["signs", "tests", "none"]
    selected: np.ndarray
    sign_confidence: np.ndarray
    clarity: np.ndarray


def check_fdr(fdr: object) -> float:
    """Return a rate of errors, or raise `ValueError`."""
    if not isinstance(fdr, numbers.Real) or not 0 < float(fdr) < 1:
        raise OptionError("fdr", f"must lie between 0 and 1, such as 0.05, but is {fdr!r}.")
    return float(fdr)


def select(
    terms: Terms,
    estimate: np.ndarray,
    stderr: np.ndarray,
    confidence: np.ndarray,
    fdr: float,
    sets: Sets = (),
    freedom: float = math.inf,
    passed_over: int = 0,
    joint: np.ndarray | None = None,
) -> Selection:
    """Return the largest set of interactions whose expected share of errors is at most `fdr`.

    With confidences, an error is a wrong or absent sign (Stephens 2017). With standard errors
    alone, the set is Benjamini and Hochberg's (1995), by the t distribution with so many degrees
    of `freedom`. Main effects are never selected, nor are
    the terms within one-hot `sets`, whose certainty would buy room for doubtful ones. Where a
    search has `passed_over` so many other terms for these, they count among the tests.
    A table of couplings has no sign, and is selected as a whole, by its `joint` test.
    """
    firsts = leads(terms)
    chance = _not_zero(terms.whole, confidence[firsts])[terms.wholes]
    each = np.where(is_tabled(terms), chance, _sign_confidence(estimate, stderr, chance))
    with np.errstate(divide="ignore", invalid="ignore"):
        z = abs(estimate) / stderr
    if len(tabled := terms.tabled):
        z[tabled] = _z_of_tables(terms.wholes[tabled], z[tabled], joint, freedom)
    sure = each[firsts]
    z = np.nan_to_num(z)[firsts]
    candidates = (terms.whole.sizes > 1) & ~within_sets(terms.whole, sets)
    basis = "signs" if np.isfinite(sure).any() else "tests" if np.isfinite(stderr).any() else "none"
    adjusted = np.zeros(len(z))
    if passed_over or basis == "tests":
        adjusted[candidates] = adjusted_p_values(z[candidates], freedom, passed_over)
    if basis == "signs":
        # After a search, the prior was learned from the winners alone, and so flatters them.
        sure = np.minimum(sure, 1 - adjusted)
        selected = by_chance(sure, candidates, fdr)
        # Many signs are certain to every digit that is shown, and z tells those apart.
        clarity = np.lexsort((z, np.nan_to_num(sure).round(3))).argsort()
    elif basis == "tests":
        selected = candidates & (adjusted <= fdr)
        clarity = z
    else:
        selected = np.zeros(len(z), bool)
        clarity = np.nan_to_num(abs(estimate[firsts]))
    each = np.where(terms.sizes > 1, sure[terms.wholes], each)
    return Selection(basis, selected[terms.wholes], each, clarity[terms.wholes])


def selected_slopes(
    terms: Terms, moderation: Moderation, slopes: Effects, fdr: float
) -> np.ndarray:
    """Return which slopes are selected, where each moderator has an equal part of the rate.

    A curve is selected as a whole, by its chance of not being flat.
    """
    selected = np.zeros(slopes.values.shape, bool)
    fdr /= len(moderation.linear) + bool(moderation.waves)
    estimate = slopes._estimates
    confidence = np.nan * estimate if slopes.confidence is None else slopes.confidence
    numbers = np.pad(
        [estimate, slopes.stderr, confidence],
        ((0, 0), (terms.mains, 0), (0, 0)),
        constant_values=np.nan,
    )
    for column in moderation.linear:
        chosen = select(terms, *numbers[:, :, column], fdr=fdr, freedom=slopes.freedom[column])
        selected[:, column] = chosen.selected[terms.mains :]
    for column in moderation.waves[:1]:
        sure = numbers[2, leads(terms), column]
        selected[:, column] = by_chance(sure, sure > 0, fdr)[terms.wholes[terms.mains :]]
    return selected


def _z_of_tables(
    wholes: np.ndarray, z: np.ndarray, joint: np.ndarray | None, freedom: float
) -> np.ndarray:
    """Return the z that has the p-value of each coupling's table. Bonferroni's rule stands in."""
    from scipy import special

    df = np.bincount(wholes, np.isfinite(z))[wholes]
    freedom = min(freedom, _GAUSSIAN_FREEDOM)
    if joint is None:
        largest = np.zeros(wholes.max() + 1)
        np.fmax.at(largest, wholes, z)
        p = (2 * df * special.stdtr(freedom, -largest[wholes])).clip(max=1)
    else:
        p = special.fdtrc(df, freedom, joint / df.clip(1))
    return np.where(df > 0, -special.stdtrit(freedom, p.clip(_LEAST_P) / 2), np.nan)


def _not_zero(terms: Terms, confidence: np.ndarray) -> np.ndarray:
    """Return the probability that each θ is not zero.

    The prior is on centred terms, and each of those adds to the θ of all its subsets.
    """
    if terms.order <= 2 or np.isnan(confidence).all():
        return confidence
    places = {term: place for place, term in enumerate(terms)}
    zero = 1 - confidence
    for term, level in zip(terms, np.nan_to_num(confidence), strict=True):
        for size in range(2, len(term)):
            zero[[places[part] for part in itertools.combinations(term, size)]] *= 1 - level
    return 1 - zero


def _sign_confidence(mean: np.ndarray, spread: np.ndarray, chance: np.ndarray) -> np.ndarray:
    """Return c·Φ(|m|/s), for a term that is N(m, s²) with the `chance` c and otherwise zero.

    Its `mean` is c·m, and its variance is c·s² + c·(1 − c)·m².
    """
    from scipy.special import ndtr

    slab_variance = np.maximum(chance * spread**2 - (1 - chance) * mean**2, 0)  # times c²
    with np.errstate(divide="ignore", invalid="ignore"):
        z = abs(mean) / np.sqrt(slab_variance)
    return chance * ndtr(np.where((mean == 0) & (slab_variance == 0), 0, z))


def by_chance(sure: np.ndarray, candidates: np.ndarray, fdr: float) -> np.ndarray:
    """Return the most candidates whose mean chance of being wrong is at most `fdr`."""
    places = np.flatnonzero(candidates & (sure >= _LEAST_SIGN_CONFIDENCE))
    places = places[np.argsort(-sure[places], kind="stable")]
    rates = np.cumsum(1 - sure[places]) / np.arange(1, len(places) + 1)
    selected = np.zeros(len(sure), bool)
    selected[places[rates <= fdr]] = True
    return selected


def by_benjamini_hochberg(p: np.ndarray, others: int = 0) -> np.ndarray:
    """Return Benjamini and Hochberg's adjusted p-values, among so many `others` with p = 1.

    A NaN still counts among the tests. `scipy.stats` takes as long to import as a small fit does to
    run, so a fit with nothing to test does without it.
    """
    if not len(p):
        return p
    from scipy.stats import false_discovery_control

    adjusted = false_discovery_control(np.fmin(p, 1)) * (1 + others / len(p))
    return np.where(np.isnan(p), np.nan, adjusted.clip(max=1))


def adjusted_p_values(z: np.ndarray, freedom: np.ndarray | float, others: int = 0) -> np.ndarray:
    """Return the same of these Wald tests."""
    from scipy.special import ndtr, stdtr

    p = 2 * (ndtr(-z) if np.isinf(freedom).all() else stdtr(freedom, -z))
    return by_benjamini_hochberg(p, others)


def by_holm(p: np.ndarray) -> np.ndarray:
    """Return Holm's adjusted p-values. A NaN still counts among the tests."""
    order = np.argsort(p)
    return np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1)).clip(max=1)[order.argsort()]
