"""What one sample from a known truth shows about each error rate that the product states."""

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import log_softmax

import cifjax as cj
from benchmarks.truths import MOST_LISTED, Truth, states

LEVEL = 0.05
# The lower edges of the bands of `sign_confidence`.
BANDS = (0.75, 0.8, 0.85, 0.9, 0.95, 0.99)
_INTERVAL_ERRORS = stats.norm.isf(LEVEL / 2)
# As in the summary of `check`.
_LARGE_Z = 3
_LEAST_EXPECTED = 5


def of_auto(truth: Truth, rows: np.ndarray) -> dict[str, float]:
    """Return how the default's selection, confidences and intervals did, and its model's KL."""
    # Refinement takes seconds and moves the pairs little. Only the approximate engine has it.
    fit = _fit(rows, "auto", refine=False)
    pairs = slice(truth.n, None)
    right = np.sign(fit.estimate[pairs]) == np.sign(truth.pairs)
    sure = np.nan_to_num(fit.sign_confidence[pairs])
    outcome = _of_selection("auto", truth, fit, fit.selected[pairs])
    for edge in BANDS:
        within = np.digitize(sure, BANDS) == BANDS.index(edge) + 1
        outcome[f"pairs from {edge}"] = within.sum()
        outcome[f"claimed from {edge}"] = sure[within].sum()
        outcome[f"right from {edge}"] = right[within].sum()
    if truth.n <= MOST_LISTED:
        outcome["kl"] = _kl(truth, np.asarray(fit.model.theta))
    return outcome


def of_wald_tests(truth: Truth, rows: np.ndarray) -> dict[str, float]:
    """Return how SciPy's Benjamini–Hochberg did on `ml`, or on `pseudo` for many variables."""
    fit = _fit(rows, "ml" if truth.n <= MOST_LISTED else "pseudo")
    z = np.nan_to_num((fit.estimate / fit.stderr)[truth.n :])
    rejected = stats.false_discovery_control(2 * stats.norm.sf(abs(z))) <= LEVEL
    return _of_selection("wald", truth, fit, rejected)


def of_null_tests(truth: Truth, rows: np.ndarray) -> dict[str, float]:
    """Return which tests reject what is true: that halves agree, and that pairs are enough."""
    halves = pd.DataFrame(rows).assign(half=np.arange(len(rows)) % 2)
    comparison = cj.compare(halves, "half")
    triples = cj.decompose(rows, 3).orders[1]
    fit = cj.fit(rows)
    first, second = np.split(rows, 2)
    shares = cj.fit(first).check(second).to_frame()
    z = shares["z"][shares["predicted"] * len(second) >= _LEAST_EXPECTED]
    return {
        "compare": comparison.p_value <= LEVEL,
        "compare's pairs": (comparison.pairs["adjusted_p_value"] <= LEVEL).any(),
        "decompose": np.nan if triples.sparse else triples.p_value <= LEVEL,
        "misses": any(note.kind.startswith("missed") for note in fit.misses),
        "check": (abs(z) > _LARGE_Z).mean(),
    }


def _fit(rows: np.ndarray, method: str, **options: object) -> cj.Fit:
    """Return a fit that keeps equal rows apart, which changes no number.

    Otherwise each table would have its own count of rows, and compile its own programs.
    """
    if np.isnan(rows).any() or rows.shape[1] > MOST_LISTED:
        options["weights"] = 1 + 1e-12 * np.arange(len(rows))
    return cj.fit(rows, method, **options)


def _of_selection(name: str, truth: Truth, fit: cj.Fit, selected: np.ndarray) -> dict[str, float]:
    estimate = fit.estimate[truth.n :]
    stderr = fit.stderr[truth.n :]
    right = selected & (np.sign(estimate) == np.sign(truth.pairs))
    covered = abs(estimate - truth.pairs) <= _INTERVAL_ERRORS * stderr
    return {
        f"{name} wrong": (selected & ~right).sum() / max(1, selected.sum()),
        f"{name} right": right.sum(),
        f"{name} intervals": np.isfinite(stderr).sum(),
        f"{name} covered": covered.sum(),
        f"{name} selected": selected.sum(),
        f"{name} selected and covered": (selected & covered).sum(),
    }


def _kl(truth: Truth, theta: np.ndarray) -> float:
    upper = np.zeros_like(truth.couplings)
    upper[np.triu_indices(truth.n, 1)] = theta[truth.n :]
    fitted = truth._replace(fields=theta[: truth.n], couplings=upper + upper.T)
    true, own = (log_softmax(model.energies(states(truth.n))) for model in (truth, fitted))
    return float(np.exp(true) @ (true - own))
