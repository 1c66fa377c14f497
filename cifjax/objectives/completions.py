"""Every way to fill in some incomplete rows. A row with m missing cells has 2^m."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from cifjax._kernel import AnyArray, matmul, to_jax
from cifjax.exact.memory import require_memory
from cifjax.lattice import Terms, energies, features, superset_sums
from cifjax.lattice.layers import Structure
from cifjax.objectives.gaps import Gaps

# A chunk's features stay in a CPU's cache, unless its states would then be too few or too many.
_CHUNK_FEATURES = 2**17
_CHUNK_STATES = (256, 1024)
# A table of all states pays if it has at most so many variables, and entries for each completion.
_TRANSFORMED_VARIABLES = 24
_ENTRIES_A_COMPLETION = 16


class Completions(Gaps):
    """The completions, in chunks, of the rows at some `places`.

    Equal rows, as those with different weights can be, are of one of the `patterns`. Those own the
    completions, in the order in which they first occur. One more owner has the padding.
    """

    places: Int[Array, " rows"]
    patterns: Int[Array, " rows"]
    count: int = eqx.field(static=True)
    states: Int[Array, "chunks size n"]
    owners: Int[Array, "chunks size"]

    @classmethod
    def of(cls, terms: Structure, rows: np.ndarray, observed: np.ndarray) -> "Completions":
        """Return those of every row with a gap. Their number depends on the data, so no `jit`."""
        incomplete = np.flatnonzero(~observed.all(axis=1))
        firsts, patterns = distinct(rows[incomplete], observed[incomplete])
        places = incomplete[firsts]
        lengths = 2 ** (~observed[places]).sum(axis=1)
        total = int(lengths.sum())
        work = f"using {len(places):,} incomplete patterns"
        require_memory(total * (2 * terms.n + 64), work, "Leave some of them out.")
        size = int(np.clip(_CHUNK_FEATURES // len(terms), *_CHUNK_STATES))
        lengths = np.append(lengths, [size - total % size])
        owners = np.arange(len(lengths), dtype=np.int32).repeat(lengths)
        last = ((0, 1), (0, 0))
        states = np.pad(rows[places].astype(np.uint8), last).repeat(lengths, axis=0)
        # A completion's place within its row, in binary, fills the row's gaps.
        digits = np.arange(len(states), dtype=np.int32) - (np.cumsum(lengths) - lengths)[owners]
        for column, gaps in zip(states.T, np.pad(~observed[places], last).T, strict=True):
            gap = gaps.repeat(lengths)
            column[gap] = digits[gap] & 1
            digits >>= gap
        chunked = states.reshape(-1, size, terms.n), owners.reshape(-1, size)
        return cls(to_jax(incomplete), to_jax(patterns), len(places), *map(to_jax, chunked))

    @functools.partial(jax.jit, static_argnums=1)
    def totals(self, terms: Structure, theta: Array) -> tuple[Array, Float[Array, "chunks size"]]:
        """Return each pattern's log Σ exp(energy), and each completion's probability given it."""

        @jax.checkpoint
        def of_chunk(states: Array) -> Array:
            return energies(terms, theta, states.astype(theta.dtype))

        values = jax.lax.map(of_chunk, self.states).ravel()
        owners = self.owners.ravel()
        segments = {"num_segments": self.count + 1, "indices_are_sorted": True}
        peaks = jax.ops.segment_max(jax.lax.stop_gradient(values), owners, **segments)
        weights = jnp.exp(values - peaks[owners])
        sums = jax.ops.segment_sum(weights, owners, **segments)
        return (peaks + jnp.log(sums))[:-1], (weights / sums[owners]).reshape(self.owners.shape)

    def by_pattern(self, values: Float[AnyArray, " all_rows"]) -> Float[Array, " patterns"]:
        return jax.ops.segment_sum(to_jax(values)[self.places], self.patterns, self.count)

    @property
    def size(self) -> int:
        return self.owners.size

    def log_sums(self, terms: Terms, theta: Array) -> Array:
        return self.totals(terms, theta)[0]

    def row_log_sums(self, terms: Terms, theta: Array) -> Array:
        return self.log_sums(terms, theta)[self.patterns]

    def lost(self, terms: Terms, theta: Array, shares: Array) -> Array:
        probs = self.totals(terms, theta)[1]
        means = self.row_means(terms, probs)
        second = self.second_moment(terms, probs * jnp.append(shares, 0)[self.owners])
        return second - matmul(means.T * shares[None, :], means)

    def expected(self, terms: Terms, theta: Array, weights: AnyArray) -> tuple[Array, Array]:
        return self.row_means(terms, self.totals(terms, theta)[1]), self.by_pattern(weights)

    def row_expected(self, terms: Terms, theta: Array) -> Array:
        return self.row_means(terms, self.totals(terms, theta)[1])[self.patterns]

    def row_means(self, terms: Terms, probs: Array) -> Float[Array, "patterns d"]:
        """Return each pattern's mean features, if its completions have these probabilities."""

        def add(means: Array, chunk: tuple[Array, Array, Array]) -> tuple[Array, None]:
            states, owners, probs = chunk
            weighted = features(terms, states.astype(probs.dtype)) * probs[:, None]
            return means.at[owners].add(weighted, indices_are_sorted=True), None

        start = jnp.zeros((self.count + 1, len(terms)), probs.dtype)
        return jax.lax.scan(add, start, (self.states, self.owners, probs))[0][:-1]

    def second_moment(self, terms: Terms, weights: Array) -> Float[Array, "d d"]:
        """Return Σ weight · X Xᵀ over the completions, for their features X."""
        if terms.n <= _TRANSFORMED_VARIABLES and 2**terms.n <= _ENTRIES_A_COMPLETION * weights.size:
            bits = (self.states[..., i].astype(jnp.int32) for i in range(terms.n))
            index = sum(bit << (terms.n - 1 - i) for i, bit in enumerate(bits))
            sums = superset_sums(jnp.zeros(2**terms.n, weights.dtype).at[index].add(weights))
            subsets = to_jax(terms.bitmasks)
            return sums[subsets[:, None] | subsets[None, :]]

        def add(total: Array, chunk: tuple[Array, Array]) -> tuple[Array, None]:
            states, weights = chunk
            values = features(terms, states.astype(weights.dtype))
            return total + matmul(values.T * weights[None, :], values), None

        start = jnp.zeros((len(terms),) * 2, weights.dtype)
        return jax.lax.scan(add, start, (self.states, weights))[0]


def distinct(rows: np.ndarray, observed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first row of each pattern of values and gaps, and each row's pattern."""
    bits = np.ascontiguousarray(np.packbits(np.hstack([rows == 1, observed]), axis=1))
    keys = bits.view(f"V{bits.shape[1]}").ravel()
    _, firsts, patterns = np.unique(keys, return_index=True, return_inverse=True)
    return np.sort(firsts), np.argsort(np.argsort(firsts))[patterns]
