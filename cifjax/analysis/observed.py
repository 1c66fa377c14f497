"""A data set as a likelihood, and the spread of its scores."""

import jax
import numpy as np

from cifjax._kernel import matmul, to_jax
from cifjax.data import MISSING, Dataset
from cifjax.exact import TooLargeError, moments
from cifjax.exact.likelihood import Completions, Likelihood
from cifjax.exact.memory import require_memory
from cifjax.lattice import Terms, features

MOST_COMPLETIONS = 2**24


def likelihood_of(data: Dataset, terms: Terms) -> Likelihood:
    """Return the likelihood of the observed cells."""
    completions = _completions(data, terms) if data.incomplete.any() else None
    return Likelihood(terms, to_jax(data.complete_moments(terms)), completions)


def score_covariance(data: Dataset, likelihood: Likelihood, theta: np.ndarray) -> np.ndarray:
    """Return Σ w² s sᵀ / (Σ w)² over the rows' scores s: the middle of the sandwich."""
    sums, squares = data.sampling if data.sampling is not None else (data.counts, data.counts)
    terms, weights = likelihood.terms, squares / sums.sum() ** 2
    eta = moments(terms, theta, route=likelihood.route)

    @jax.jit
    def spread(values: jax.Array, weights: jax.Array) -> jax.Array:
        scores = values - eta[None, :]
        return matmul(scores.T * weights[None, :], scores)

    total = spread(likelihood.expected_features(to_jax(theta)), weights[data.incomplete])
    for rows, own in data.chunks(terms, weights):
        total += spread(features(terms, rows), own)  # pyright: ignore[reportArgumentType]
    return np.asarray(total)


def _completions(data: Dataset, terms: Terms) -> Completions:
    patterns = data.patterns[data.incomplete]
    gaps = (patterns == MISSING).sum(axis=1)
    if (2.0**gaps).sum() > MOST_COMPLETIONS:
        fitting = (
            np.cumsum(np.bincount(gaps) * 2.0 ** np.arange(gaps.max() + 1)) <= MOST_COMPLETIONS
        )
        raise TooLargeError(
            f"a row with m missing cells costs 2^m, and these rows, with up to {gaps.max()}, are "
            f"past the limit of {MOST_COMPLETIONS:,} in all. Pass --most-missing "
            f"{fitting.sum() - 1} to leave out the emptiest, or --missing drop."
        )
    total, size = int((2**gaps).sum()), int(np.clip(2**17 // len(terms), 256, 1024))
    needed = total * (2 * data.n + 64) + 24 * len(patterns) * len(terms)
    require_memory(needed, f"using {len(patterns):,} incomplete patterns", "Pass --missing drop.")
    padding = size - total % size
    states = np.concatenate(
        [patterns.repeat(2**gaps, axis=0), np.zeros((padding, data.n), np.uint8)]
    )
    lengths = np.append(2**gaps, padding)
    owners = np.arange(len(lengths), dtype=np.int32).repeat(lengths)
    # A completion's place within its row, in binary, fills the row's gaps.
    digits = np.arange(len(states), dtype=np.int32) - (np.cumsum(lengths) - lengths)[owners]
    for column in states.T:
        gap = column == MISSING
        column[gap] = digits[gap] & 1
        digits >>= gap
    shares = np.append(data.shares[data.incomplete], 0)
    return Completions(
        *map(to_jax, (states.reshape(-1, size, data.n), owners.reshape(-1, size), shares))
    )
