"""States of {0,1}^n, and the features X_I(x) = Π_{i in I} x_i that terms give them."""

import functools
import operator
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from cifjax._kernel import (
    AnyArray,
    ArrayLike,
    as_floats,
    finite,
    matmul,
    namespace,
    on_cpu,
    require,
    to_jax,
)
from cifjax.lattice.layers import Layers, Structure
from cifjax.lattice.level_terms import LevelTerms, require_binary
from cifjax.lattice.levels import Levels, as_levels
from cifjax.lattice.own_terms import OwnTerms
from cifjax.lattice.terms import Terms
from cifjax.lattice.transforms import subset_sums

# This many features take 32 MB.
BATCH_FEATURES = 2**22
# Pairs go by a matrix product, unless that has so many entries for each term.
_ENTRIES_A_TERM = 128
# With so few columns, XLA's CPU backend takes a batch of such products sooner column by column.
_NARROW = 12
_ROUNDINGS = 8
# A chunk of states has about so many cells and features, which stay in a CPU's cache.
_CHUNK_NUMBERS = 2**18


def all_states(n: int | Levels) -> Int[np.ndarray, "states n"]:
    """Return the 2^n states in order: row `s` is `s` in binary, most significant bit first.

    For a model's `terms.levels`, each variable is a digit with its own number of values.
    """
    levels = as_levels(n)
    return np.indices(levels.counts, dtype=np.int8).reshape(levels.n, levels.states).T


def states_from_indices(indices: Int[Array, " *batch"], n: int | Levels) -> Int[Array, "*batch n"]:
    """Return the rows of `all_states(n)` at `indices`, without building it."""
    levels = as_levels(n)
    if not levels.is_binary:
        return jnp.stack(jnp.unravel_index(indices, levels.counts), axis=-1)
    return jnp.stack([(indices >> shift) & 1 for shift in reversed(range(levels.n))], axis=-1)


def as_states(
    x: ArrayLike, n: int | Levels, *, relaxed: bool = False
) -> Float[AnyArray, "*batch n"]:
    """Return `x` as floats, requiring `n` columns of zeros and ones, or of these levels.

    A bit may be off by rounding, as `h + p - stop_gradient(p)` is, and keeps its derivative. If x
    is `relaxed`, any finite number will do for a bit.
    """
    x = as_floats(x)
    levels = as_levels(n)
    n = levels.n
    if x.ndim == 0 or x.shape[-1] != n:
        raise ValueError(f"expected states with {n} columns, but got an array of shape {x.shape}.")
    if not levels.is_binary:
        known = (x >= 0) & (x % 1 == 0) & (x < np.broadcast_to(levels.counts, x.shape))
        return require(known, x, "states must hold each variable's level, counted from 0.")
    if relaxed:
        return finite("x", x)
    if isinstance(x, np.ndarray) and ((x == 0) | (x == 1)).all():
        return x
    bits = x > 0.5
    return require(
        abs(x - bits) <= _ROUNDINGS * np.finfo(x.dtype).eps,
        bits.astype(x.dtype) + (0 if isinstance(x, np.ndarray) else x - jax.lax.stop_gradient(x)),
        "states must hold only 0 and 1. For ±1 spins, pass (s + 1) / 2.",
    )


def feature_matrix(terms: Terms) -> np.ndarray:
    """Return the Boolean state-feature matrix F[s, I] = X_I(s), of 2^n rows."""
    if not terms.of_bits:
        return np.asarray(products(terms, all_states(terms.levels)))
    return (np.arange(2**terms.n)[:, None] & terms.bitmasks) == terms.bitmasks


def features(terms: Terms, x: Float[Array, "*batch n"]) -> Float[Array, "*batch d"]:
    """Return X_I(x) for every term I."""
    if isinstance(terms, OwnTerms):
        return terms.features(x)
    if isinstance(terms, LevelTerms):
        couplings = features(terms.scored, to_jax(terms.levels.scores(x)))[..., terms.places]
        return jnp.concatenate([terms.levels.indicators(x), couplings], axis=-1)
    # A short term's repeated column would double its derivative in x.
    factors = (
        jnp.where(terms.sizes > k, x[..., terms.columns[:, k]], 1) for k in range(terms.order)
    )
    return functools.reduce(operator.mul, factors)


def products(terms: Terms, rows: AnyArray) -> Float[AnyArray, "rows d"]:
    """Return the features of NumPy's rows or JAX's, in the same library."""
    if isinstance(terms, OwnTerms):
        return namespace(rows).asarray(_own_features(terms, jnp.asarray(rows, float)))
    if isinstance(terms, LevelTerms):
        library = namespace(rows)
        # A short term's other factors are a last column of ones.
        scores = library.pad(terms.levels.scores(rows) * 1.0, ((0, 0), (0, 1)), constant_values=1)
        real = np.arange(terms.order) < terms.scored.sizes[:, None]
        columns = np.where(real, terms.scored.columns, -1)[terms.places]
        couplings = functools.reduce(operator.mul, (scores[:, k] for k in columns.T))
        return library.hstack([terms.levels.indicators(rows), couplings])
    return functools.reduce(operator.mul, (rows[:, k] for k in terms.columns.T)) * 1.0


_own_features = jax.jit(OwnTerms.features, static_argnums=0)


def feature_sums(
    terms: Terms, x: Float[Array, "rows n"], weights: Float[Array, " rows"] | None = None
) -> Float[Array, " d"]:
    """Return Σ_r weights[r] X_I(x[r]). Dense pairs take one product and no features."""
    if isinstance(terms, LevelTerms):
        weights = jnp.ones(len(x), x.dtype) if weights is None else weights
        couplings = feature_sums(terms.scored, to_jax(terms.levels.scores(x)), weights)[
            terms.places
        ]
        return jnp.concatenate([matmul(weights, terms.levels.indicators(x)), couplings])
    if fills_matrix(terms):
        weighted = x.T if weights is None else x.T * weights[None, :]
        first, second = terms.columns[:, 0], terms.columns[:, -1]
        if terms.n <= _NARROW and on_cpu():
            columns = (*x.T, jnp.ones_like(x[:, 0]))
            sums = jnp.stack([matmul(weighted, column) for column in columns])
            return sums[np.where(first == second, terms.n, second), first]
        return jnp.where(
            first == second, weighted.sum(axis=1)[first], matmul(weighted, x)[first, second]
        )
    return matmul(jnp.ones(len(x), x.dtype) if weights is None else weights, features(terms, x))


def pair_matrix(terms: Terms, theta: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Return the symmetric weights and the biases of pairwise terms, 0 where a term is absent."""
    require_binary(terms)
    positions = np.full((terms.n, terms.n), len(terms), np.int32)
    first, second = terms.columns[:, 0], terms.columns[:, -1]
    positions[first, second] = positions[second, first] = np.arange(len(terms))
    singles = positions.diagonal().copy()
    np.fill_diagonal(positions, len(terms))
    library = namespace(theta)
    padded = library.concatenate([theta, library.zeros_like(theta[..., :1])], axis=-1)
    return padded[..., positions], padded[..., singles]


def state_energies(terms: Terms, theta: Float[Array, " d"]) -> Float[Array, " states"]:
    """Return the `energies` of all states, in O(n·2^n) time."""
    if isinstance(terms, OwnTerms):
        return in_chunks(lambda _, x: terms.energies(theta, x), terms, theta.dtype).ravel()
    if isinstance(terms, LevelTerms):
        states = states_from_indices(jnp.arange(terms.levels.states), terms.levels)
        return energies(terms, theta, states.astype(theta.dtype))
    slots = jnp.zeros(2**terms.n, theta.dtype)
    return subset_sums(slots.at[to_jax(terms.bitmasks)].set(theta, unique_indices=True))


def in_chunks(
    function: Callable[[Array, Array], Array], terms: Terms, dtype: np.dtype, *, total: bool = False
) -> Array:
    """Return a function of the numbers and the states of each chunk of all; or its `total`."""
    bits = min(terms.n, max(1, _CHUNK_NUMBERS // (terms.n + len(terms))).bit_length())

    @jax.checkpoint
    def of_chunk(chunk: Array) -> Array:
        places = (chunk << bits) + jnp.arange(2**bits, dtype=jnp.int32)
        return function(places, states_from_indices(places, terms.n).astype(dtype))

    chunks = jnp.arange(2 ** (terms.n - bits), dtype=jnp.int32)
    if not total:
        return jax.lax.map(of_chunk, chunks)
    zeros = jnp.zeros_like(jax.eval_shape(of_chunk, chunks[0]))
    return jax.lax.scan(lambda sums, chunk: (sums + of_chunk(chunk), None), zeros, chunks)[0]


def flips(terms: Structure, theta: Array, x: Float[Array, "*batch n"]) -> Float[Array, "*batch n"]:
    """Return what `energies` gains if each one of the bits is flipped."""
    require_binary(terms)
    if isinstance(terms, Terms) and terms.of_bits:
        # The energy is linear in each bit.
        return (1 - 2 * x) * jax.grad(lambda x: energies(terms, theta, x).sum())(x)
    flipped = jnp.where(
        np.eye(terms.n, dtype=bool).reshape((1,) * (x.ndim - 1) + (terms.n,) * 2),
        1 - x[..., None, :],
        x[..., None, :],
    )
    return energies(terms, theta, flipped) - energies(terms, theta, x)[..., None]


@functools.partial(jax.jit, static_argnums=0)
def energies(
    terms: Structure, theta: Float[Array, " d"], x: Float[Array, "*batch n"]
) -> Float[Array, "*batch"]:
    """Return Σ_I θ_I X_I(x), the log-probability before normalising; or that of `Layers`."""
    if isinstance(terms, Layers):
        return terms.split(theta).log_weights(x)
    if isinstance(terms, OwnTerms):
        return terms.energies(theta, x)
    if isinstance(terms, LevelTerms):
        couplings = energies(terms.scored, terms.scored_theta(theta), terms.levels.scores(x))
        return matmul(terms.levels.indicators(x), theta[: terms.mains]) + couplings
    if fills_matrix(terms):
        weights, biases = pair_matrix(terms, theta)
        fields = matmul(x, weights / 2) + jnp.broadcast_to(biases, x.shape)
        # As a plain sum, XLA's CPU backend fuses this with the product, and runs slower.
        return matmul(fields * x, jnp.ones(terms.n, x.dtype))
    # In batches, so that the features of all rows are never held at once.
    rows = jax.lax.map(
        lambda row: matmul(features(terms, row), theta),
        x.reshape(-1, terms.n),
        batch_size=max(1, BATCH_FEATURES // len(terms)),
    )
    return rows.reshape(x.shape[:-1])


def fills_matrix(terms: Terms) -> bool:
    """Return whether the terms are pairs, and so many that a product of all pairs pays."""
    pairs = terms.order <= 2 and terms.levels.is_binary
    return pairs and terms.n**2 <= _ENTRIES_A_TERM * len(terms)
