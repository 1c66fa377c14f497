"""Sums whose states are listed: every way to fill in some patterns. With m bits missing, 2^m."""

import dataclasses
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from cifjax import limits
from cifjax._kernel import AnyArray, Scalar, matmul, to_jax
from cifjax.exact.memory import require_memory
from cifjax.lattice import features, superset_sums
from cifjax.lattice.predictor import Predictor
from cifjax.lattice.space import Space
from cifjax.objectives.sums import Sums, padded

# A chunk's features stay in a CPU's cache, unless its states would then be too few or too many.
_CHUNK_FEATURES = 2**17
_CHUNK_STATES = (256, 1024)
# A table of all states pays if it has at most so many entries for each completion.
_ENTRIES_A_COMPLETION = 16


class Completions(Sums):
    """The `states` of all sums in chunks, and the sum that each belongs to. One more pads."""

    states: Int[AnyArray, "chunks size n"]
    owners: Int[AnyArray, "chunks size"]
    space: Space

    @classmethod
    def of(
        cls,
        predictor: Predictor,
        covariates: np.ndarray,
        rows: np.ndarray,
        gaps: np.ndarray,
        space: Space,
    ) -> "Completions":
        """Return those of these patterns. Their number depends on the data, so no `jit`."""
        n = rows.shape[1]
        counts = predictor.levels.counts
        lengths = np.where(gaps, counts, 1).prod(axis=1)
        total = int(lengths.sum())
        work = f"using {len(rows):,} incomplete patterns"
        require_memory(total * (2 * n + 64), work, "Leave some of them out.")
        size = min(_CHUNK_FEATURES // len(predictor), 2 ** total.bit_length())
        size = int(np.clip(size, *_CHUNK_STATES))
        chunks = total // size + 1
        chunks = len(padded(np.empty(chunks))) if chunks > 1 else 1
        lengths = np.append(lengths, [chunks * size - total])
        owners = np.arange(len(lengths), dtype=np.int32).repeat(lengths)
        last = ((0, 1), (0, 0))
        states = np.pad(rows.astype(np.uint8), last).repeat(lengths, axis=0)
        # A completion's place within its pattern, digit by digit, fills the pattern's gaps.
        digits = np.arange(len(states), dtype=np.int32) - (np.cumsum(lengths) - lengths)[owners]
        for column, missing, count in zip(states.T, np.pad(gaps, last).T, counts, strict=True):
            gap = missing.repeat(lengths)
            digits[gap], column[gap] = np.divmod(digits[gap], count)
        return cls(covariates, states.reshape(-1, size, n), owners.reshape(-1, size), space)

    def log_sums(self, predictor: Predictor, parameters: Array) -> Array:
        return _totals(self, predictor, parameters)[0]

    def means(self, predictor: Predictor, parameters: Array) -> Array:
        return self._means(predictor, _totals(self, predictor, parameters)[1])

    def covariance(self, predictor: Predictor, parameters: Array, weights: Scalar) -> Array:
        weights = to_jax(weights)
        probs = _totals(self, predictor, parameters)[1]
        means = predictor.gradients(self._means(predictor, probs), self.covariates)
        second = self._second_moment(predictor, probs * jnp.append(weights, 0)[self.owners])
        return second - matmul(means.T * weights[None, :], means)

    def draw(
        self, predictor: Predictor, parameters: Array, wanted: np.ndarray, seed: int | None
    ) -> np.ndarray:
        probs = np.asarray(_totals(self, predictor, parameters)[1]).ravel()
        owners = np.asarray(self.owners).ravel()
        first, last = (np.searchsorted(owners, wanted, side) for side in ("left", "right"))
        if seed is None:
            chosen = np.lexsort((-probs, owners))[first]
        else:
            # Each sum's probabilities add to 1, so sum k fills the running total from k to k + 1.
            points = wanted + np.random.default_rng(seed).random(len(wanted))
            chosen = np.searchsorted(probs.cumsum(), points).clip(first, last - 1)
        return np.asarray(self.states).reshape(len(owners), -1)[chosen]

    def within(self, space: Space) -> Self:
        return dataclasses.replace(self, space=space)

    def _covariates_of(self, owners: Array) -> Array:
        return jnp.take(to_jax(self.covariates), owners, axis=0, mode="clip")

    def _features(self, predictor: Predictor, x: Array) -> Array:
        of_terms = features(predictor.terms, x)
        return jnp.hstack([of_terms, self.space.features(x)]) if predictor.m else of_terms

    def _means(self, predictor: Predictor, probs: Array) -> Float[Array, "sums d"]:
        def add(means: Array, chunk: PyTree) -> tuple[Array, None]:
            states, owners, probs = chunk
            weighted = self._features(predictor, states.astype(probs.dtype)) * probs[:, None]
            return means.at[owners].add(weighted, indices_are_sorted=True), None

        start = jnp.zeros(
            (len(self.covariates) + 1, len(predictor.terms) + predictor.m), probs.dtype
        )
        return jax.lax.scan(add, start, (self.states, self.owners, probs))[0][:-1]

    def _second_moment(self, predictor: Predictor, weights: Array) -> Array:
        """Return Σ weight · X Xᵀ over the completions, for their features X."""
        terms = predictor.terms
        n = terms.n
        small = n <= limits.TABLE_VARIABLES and 2**n <= _ENTRIES_A_COMPLETION * weights.size
        if small and len(predictor) == len(terms) and terms.of_bits:
            index = sum(self.states[..., i].astype(jnp.int32) << (n - 1 - i) for i in range(n))
            sums = superset_sums(jnp.zeros(2**n, weights.dtype).at[index].add(weights))
            subsets = to_jax(terms.bitmasks)
            return sums[subsets[:, None] | subsets[None, :]]

        def add(total: Array, chunk: PyTree) -> tuple[Array, None]:
            states, owners, weights = chunk
            values = self._features(predictor, states.astype(weights.dtype))
            values = predictor.gradients(values, self._covariates_of(owners))
            return total + matmul(values.T * weights[None, :], values), None

        start = jnp.zeros((len(predictor),) * 2, weights.dtype)
        return jax.lax.scan(add, start, (self.states, self.owners, weights))[0]


@eqx.filter_jit
def _totals(
    sums: Completions, predictor: Predictor, parameters: Array
) -> tuple[Float[Array, " sums"], Float[Array, "chunks size"]]:
    """Return each log-sum, and each completion's share of its sum."""
    space = sums.space.at(predictor.sum_terms(parameters))

    @jax.checkpoint
    def of_chunk(chunk: tuple[Array, Array]) -> Array:
        x = chunk[0].astype(parameters.dtype)
        covariates = sums._covariates_of(chunk[1])
        return predictor.energies(parameters, x, covariates) + space.log_weights(x)

    values = jax.lax.map(of_chunk, (sums.states, sums.owners)).ravel()
    owners = sums.owners.ravel()
    segments = {"num_segments": len(sums.covariates) + 1, "indices_are_sorted": True}
    peaks = jax.ops.segment_max(jax.lax.stop_gradient(values), owners, **segments)
    weights = jnp.exp(values - peaks[owners])
    totals = jax.ops.segment_sum(weights, owners, **segments)
    return (peaks + jnp.log(totals))[:-1], (weights / totals[owners]).reshape(sums.owners.shape)
