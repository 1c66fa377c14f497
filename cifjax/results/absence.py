"""Whether an interaction is present, too small to matter, or left open by the data."""

import numbers
from typing import NamedTuple

import numpy as np

from cifjax._kernel import OptionError
from cifjax.lattice import Terms
from cifjax.results import tables

# Between two fair coins, this log odds ratio is a correlation of 0.1: Cohen's (1988) small effect.
NEGLIGIBLE = 0.4
VERDICTS = ("present", "negligible", "undecided")


class Evidence(NamedTuple):
    """What the data say of each term with no prior of its own, on so many degrees of `freedom`."""

    estimate: np.ndarray
    stderr: np.ndarray
    freedom: float


def check_bound(bound: object) -> float:
    """Return a bound on a log odds ratio, or raise `ValueError`."""
    if (
        isinstance(bound, bool)
        or not isinstance(bound, numbers.Real)
        or not 0 < float(bound) < np.inf
    ):
        raise OptionError("negligible", f"must be a positive log odds ratio, but is {bound!r}.")
    return float(bound)


def steps(terms: Terms, spreads: np.ndarray) -> np.ndarray:
    """Return what makes each coupling a log odds ratio between steps like a fair coin's.

    That is two standard deviations of an ordinal variable, and else from one level to another.
    """
    levels = terms.levels
    ordinal = (np.array(levels.counts) > 2) & ~np.array(levels.nominal)
    each = np.where(ordinal, 2 * spreads, 1)[terms.columns]
    return each.prod(axis=1, where=np.arange(terms.order) < terms.sizes[:, None])


def verdicts(
    terms: Terms,
    evidence: Evidence,
    bounds: np.ndarray | float,
    selected: np.ndarray,
    moved: np.ndarray,
    fdr: float,
) -> np.ndarray:
    """Return each interaction's verdict, and `None` for a main effect.

    It is negligible if a test puts it within its bound (Schuirmann 1987), at a false discovery rate
    of `fdr`. A prior has no say, or it would answer for rows that are lacking. A term that a
    selected slope or larger term has `moved` is not small everywhere.
    """
    from scipy.special import stdtr

    sizes = abs(tables.one_a_term(terms, evidence.estimate))
    errors = np.sqrt(np.bincount(terms.wholes, evidence.stderr**2) / np.bincount(terms.wholes))
    with np.errstate(divide="ignore", invalid="ignore"):
        z = (sizes - bounds)[tables.leads(terms)] / errors
    p = stdtr(evidence.freedom, z)
    # Benjamini and Hochberg's bound. Every summary has verdicts, and must not wait for scipy.stats.
    ranked = np.sort(p[terms.whole.sizes > 1])
    passing = ranked * len(ranked) / np.arange(1, len(ranked) + 1) <= fdr
    small = p <= ranked.max(where=passing, initial=-1)
    found = np.select([selected, small[terms.wholes] & ~moved], [0, 1], 2)
    return np.where(terms.sizes > 1, np.array(VERDICTS, object)[found], np.array(None))


def tally(terms: Terms, found: np.ndarray) -> list[int]:
    """Return how many interactions have each of the `VERDICTS`. A table counts once."""
    return [int(np.sum(found[tables.leads(terms)] == verdict)) for verdict in VERDICTS]


def within(terms: Terms, selected: np.ndarray) -> np.ndarray:
    """Return which terms lie within a larger one that is `selected`."""
    larger = [set(terms[place]) for place in np.flatnonzero(selected & (terms.sizes > 2)).tolist()]
    if not larger:
        return np.zeros(len(terms), bool)
    return np.array([any(set(term) < other for other in larger) for term in terms])
