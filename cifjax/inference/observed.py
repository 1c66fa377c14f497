"""A data set as a likelihood, with the spread of its scores and the completions of its rows."""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from cifjax._kernel import matmul, to_jax
from cifjax.data import MISSING, Dataset
from cifjax.exact import TooLargeError, log_partition, moments
from cifjax.exact.likelihood import Completions, Likelihood
from cifjax.exact.memory import require_memory
from cifjax.lattice import Terms, energies, feature_sums, features


class Patterns(eqx.Module):
    """A data set's patterns, which a kernel can weigh anew."""

    terms: Terms = eqx.field(static=True)
    rows: Array
    incomplete: Array  # their places
    completions: Completions | None

    @classmethod
    def of(cls, data: Dataset, terms: Terms) -> "Patterns":
        """Return the patterns of `data`."""
        completions = _completions(data, terms) if data.incomplete.any() else None
        return cls(
            terms, to_jax(data.patterns), to_jax(np.flatnonzero(data.incomplete)), completions
        )

    @property
    def numbers_held(self) -> int:
        """Roughly how many numbers one fit holds."""
        d, n = len(self.terms), self.terms.n
        completions = 0 if self.completions is None else self.completions.owners.size
        states = 2 ** min(n, 26) if self.terms.order > 2 or n < 14 else n * 4 ** min(n // 3, 13)
        return 8 * d * d + len(self.rows) * d + 4 * completions + states

    def likelihood(self, weights: Array) -> Likelihood:
        """Return the likelihood if the patterns have these weights."""
        shares, completions = weights / weights.sum(), self.completions
        if completions is not None:
            own = jnp.append(shares[self.incomplete], 0)
            completions = Completions(completions.states, completions.owners, own)
        rows, complete = self.rows.astype(shares.dtype), shares.at[self.incomplete].set(0)
        # In a batch, a gather gives small Fisher matrices four times as fast as the dense product.
        route = "transform" if self.terms.n < 14 else "auto"
        return Likelihood(self.terms, feature_sums(self.terms, rows, complete), completions, route)

    def means(self, weights: Array) -> Array:
        """Return each variable's mean over its observed cells; ½ if it has none."""
        on, seen = (
            matmul(weights, x.astype(weights.dtype)) for x in (self.rows == 1, self.rows < MISSING)
        )
        return jnp.where(seen > 0, on / seen, 0.5)


def likelihood_of(data: Dataset, terms: Terms) -> Likelihood:
    """Return the likelihood of the observed cells."""
    completions = _completions(data, terms) if data.incomplete.any() else None
    return Likelihood(terms, to_jax(data.complete_moments(terms)), completions)


def score_covariance(data: Dataset, likelihood: Likelihood, theta: np.ndarray) -> np.ndarray:
    """Return Σ w² s sᵀ / (Σ w)² over the rows' scores s: the middle of the sandwich."""
    terms, weights = likelihood.terms, data.shares**2 / data.counts
    eta = moments(terms, theta, route=likelihood.route)

    @jax.jit
    def spread(values: jax.Array, weights: jax.Array) -> jax.Array:
        scores = values - eta[None, :]
        return matmul(scores.T * weights[None, :], scores)

    total = spread(likelihood.expected_features(to_jax(theta)), weights[data.incomplete])
    for rows, own in data.chunks(terms, weights):
        total += spread(features(terms, rows), own)  # pyright: ignore[reportArgumentType]
    return np.asarray(total)


def row_log_probs(data: Dataset, terms: Terms, theta: np.ndarray) -> np.ndarray:
    """Return each pattern's log-probability of its observed cells."""
    return row_log_weights(data, terms, theta) - float(log_partition(terms, theta))


def row_log_weights(data: Dataset, terms: Terms, theta: np.ndarray) -> np.ndarray:
    """Return each pattern's log Σ exp(energy) over its completions."""
    parts = [energies(terms, to_jax(theta), rows) for rows, _ in data.chunks(terms, data.counts)]
    values = np.concatenate(parts)[: len(data.counts)]
    if data.incomplete.any():
        values[data.incomplete] = np.asarray(_totals(terms, _completions(data, terms), theta)[0])[
            :-1
        ]
    return values


def best_completions(
    data: Dataset, terms: Terms, theta: Any, wanted: np.ndarray, rng: np.random.Generator | None
) -> np.ndarray:
    """Return a completion of each `wanted` incomplete pattern: the likeliest, or a random one."""
    completions = _completions(data, terms)
    probs = np.asarray(_totals(terms, completions, to_jax(theta))[1]).ravel()
    owners = np.asarray(completions.owners).ravel()
    first, last = (np.searchsorted(owners, wanted, side) for side in ("left", "right"))
    if rng is None:
        chosen = np.lexsort((-probs, owners))[first]
    else:
        # Each pattern's probabilities sum to 1, so pattern k fills the running sum from k to k + 1.
        chosen = np.searchsorted(probs.cumsum(), wanted + rng.random(len(wanted))).clip(
            first, last - 1
        )
    return np.asarray(completions.states).reshape(-1, data.n)[chosen]


@functools.partial(jax.jit, static_argnums=0)
def _totals(terms: Terms, completions: Completions, theta: Array) -> tuple[Array, Array]:
    return Likelihood(terms, theta).totals(completions, theta)


def _completions(data: Dataset, terms: Terms) -> Completions:
    patterns = data.patterns[data.incomplete]
    gaps = (patterns == MISSING).sum(axis=1)
    from cifjax.inference.exact import Exact

    MOST_COMPLETIONS = Exact.most_completions(data.n)
    if (2.0**gaps).sum() > MOST_COMPLETIONS:
        raise TooLargeError(
            f"a row with m missing cells costs 2^m, and these rows, with up to {gaps.max()}, are "
            f"past the limit of {MOST_COMPLETIONS:,} in all. Pass --most-missing "
            f"{gaps[Exact.listable(gaps, data.n)].max(initial=0)} to leave out the emptiest, "
            "or --missing drop. The methods auto and pseudo have no such limit for pairs."
        )
    total, size = int((2**gaps).sum()), int(np.clip(2**17 // len(terms), 256, 1024))
    needed = total * (2 * data.n + 64)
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
