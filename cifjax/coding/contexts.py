"""Context tree weighting (Willems, Shtarkov and Tjalkens 1995), with no loop over symbols.

The total depends only on each context's counts. Once the positions are sorted by their pasts,
newest symbol first, every node of the tree is a run of them, and a level is a few segment sums.

A `bytes` object is coded bit by bit from the highest, with a tree for each prefix of the byte, and
whole bytes as the context. Anything else is a sequence of bits. `past` is written oldest first, and
before it lie zeros. `pseudo_count` is ½ for bits (Krichevsky–Trofimov), and 1/16 for bytes.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from jaxtyping import Array, Float, PyTree

from cifjax._kernel import ArrayLike, number, require, to_jax, whole_number
from cifjax.coding.lengths import as_symbols
from cifjax.exact.memory import require_memory

Symbols: TypeAlias = ArrayLike | bytes | bytearray

# Each level costs a pass over the data, and memory for the contexts.
MOST_DEPTH = 256
_LOG_2 = math.log(2)


class Sequence(eqx.Module):
    """`depth` symbols of the past and then the data, each of `width` bits."""

    symbols: Array
    pseudo_count: Array
    depth: int = eqx.field(static=True)
    width: int = eqx.field(static=True)


class Level(NamedTuple):
    """One depth of the trees. A node's entries lie at its first position, where `first` is true."""

    depth: Array
    first: Array
    position: Array
    prefix: Array  # the bits of this symbol so far, after a leading 1
    current: Array  # whether the node is on the path of the symbol to come
    counts: Array
    stop: Array  # the log-probability of the node's data and of its being a leaf
    split: Array  # the same, if it is not one


def ctw(
    bits: Symbols, depth: int = 8, past: Symbols = (), *, pseudo_count: ArrayLike | None = None
) -> Float[Array, ""]:
    """Return the code length of bits or `bytes`, under the mixture of all trees up to `depth`.

    Time is O(N·(depth + log N)), and memory is linear in N.

    >>> round(32768 * math.exp(-ctw([0, 1, 1, 0, 1, 0, 0], depth=3, past=[0, 1, 0])))
    95
    """
    return _ctw(as_sequence(bits, depth, past, pseudo_count))


def next_probabilities(
    bits: Symbols, depth: int = 8, past: Symbols = (), *, pseudo_count: ArrayLike | None = None
) -> Float[Array, " symbols"]:
    """Return `ctw`'s probability of each next symbol: 2 for bits, and 256 for `bytes`."""
    return _next_probabilities(as_sequence(bits, depth, past, pseudo_count))


def markov_mixture(
    bits: Symbols, depth: int = 8, past: Symbols = (), *, pseudo_count: ArrayLike = 0.5
) -> Float[Array, ""]:
    """Return the code length under the mixture of Markov chains (course notes, Equation 19).

    The notes' weights 2^−order sum to 2. Here they are halved, and `depth` takes what remains.
    """
    return _markov_mixture(as_sequence(bits, depth, past, pseudo_count))


def as_sequence(
    data: Symbols, depth: int, past: Symbols, pseudo_count: ArrayLike | None
) -> Sequence:
    """Return the arguments of `ctw`, checked."""
    if whole_number("depth", depth, least=0) > MOST_DEPTH:
        raise ValueError(f"depth must be at most {MOST_DEPTH}, but is {depth}.")
    if isinstance(data, str) or isinstance(past, str):
        raise ValueError("expected bits or bytes, but got a str. For text, pass text.encode().")
    width = 8 if isinstance(data, bytes | bytearray) else 1
    past, data = (_symbols(part, width) for part in (past, data))
    needed = data.size * (160 + 2 * depth * width)
    require_memory(needed, f"weighting {data.size:,} symbols", "Use a shorter sequence.")
    default = 0.5 if width == 1 else 1 / 16
    prior = number("pseudo_count", default if pseudo_count is None else pseudo_count)
    prior = to_jax(require(prior > 0, prior, "pseudo_count must be positive."))
    symbols = jnp.concatenate([jnp.pad(past, (depth, 0))[past.size :], data])
    # A bad traced symbol is NaN by now, which the integers would lose.
    return Sequence(symbols.astype(jnp.uint32), prior + 0 * symbols.sum(), int(depth), width)


def sweep(
    sequence: Sequence, read: Callable[[Level], PyTree], *, maximize: bool = False
) -> tuple[Float[Array, ""], PyTree]:
    """Return log p of the data, and `read` of each level: `[width, depth + 1, …]`, root first.

    With `maximize` it is the joint log-probability of the data and the best tree.
    """
    depth = sequence.depth
    width = sequence.width
    prior = sequence.pseudo_count
    words = _contexts(sequence)
    size = len(sequence.symbols) - depth
    *_, order = jax.lax.sort([*words[:, :-1], jnp.arange(size)], num_keys=len(words))
    # Log rising factorials, which give a node's estimate from its counts.
    every = jnp.arange(size + 1, dtype=prior.dtype)
    each, both = (gammaln(every + start) - gammaln(start) for start in (prior, 2 * prior))
    combine = jnp.maximum if maximize else jnp.logaddexp

    def one_bit(order: Array, place: Array) -> tuple[Array, PyTree]:
        marked = (sequence.symbols[depth + order] | 1 << width).astype(jnp.int32)
        prefix = marked >> (place + 1)
        bit = (marked >> place) & 1
        ordered = words[:, order]
        rows = jnp.arange(size)
        shared = _shared(ordered ^ jnp.roll(ordered, 1, axis=1), width)
        shared = jnp.where((prefix == jnp.roll(prefix, 1)) & (rows > 0), shared, -1)
        ahead = _shared(ordered ^ words[:, -1:], width)
        outcomes = jax.nn.one_hot(bit, 2, dtype=jnp.int32)

        def one_level(below: Array, level: Array) -> tuple[Array, PyTree]:
            first = shared < level
            node = jnp.cumsum(first, dtype=jnp.int32) - 1

            def total(values: Array) -> Array:
                return jax.ops.segment_sum(values, node, size, indices_are_sorted=True)[node]

            counts = total(outcomes)
            inner = level < depth
            stop = each[counts].sum(axis=1) - both[counts.sum(axis=1)] - _LOG_2 * inner
            split = jnp.where(inner, total(below) - _LOG_2, -jnp.inf)
            if maximize and width == 1:
                # A child that never occurs is best made a leaf, and that choice has a price too.
                lone = total((shared <= level).astype(jnp.int32)) < 2
                split -= _LOG_2 * (lone & (level < depth - 1))
            view = Level(level, first, order, prefix, first & (ahead >= level), counts, stop, split)
            return jnp.where(first, combine(stop, split), 0), read(view)

        start = jnp.zeros(size, prior.dtype)
        levels = jnp.arange(depth + 1)
        roots, seen = jax.lax.scan(one_level, start, levels, reverse=True)
        # A stable partition by this bit keeps the next bit's trees together, and sorted.
        ones = jnp.cumsum(bit)
        places = jnp.where(bit, size - bit.sum() + ones - 1, rows - ones)
        return jnp.zeros_like(order).at[places].set(order, unique_indices=True), (roots.sum(), seen)

    logs, seen = jax.lax.scan(one_bit, order, jnp.arange(width, dtype=jnp.int32)[::-1])[1]
    return logs.sum(), seen


@jax.jit
def _ctw(sequence: Sequence) -> Array:
    return 0 - sweep(sequence, lambda level: None)[0]


@jax.jit
def _markov_mixture(sequence: Sequence) -> Array:
    def log_probability(level: Level) -> Array:
        return jnp.where(level.first, level.stop + _LOG_2 * (level.depth < sequence.depth), 0).sum()

    orders = sweep(sequence, log_probability)[1].sum(axis=0)
    halvings = np.minimum(np.arange(sequence.depth + 1) + 1, sequence.depth)
    return -jax.nn.logsumexp(orders - jnp.asarray(_LOG_2 * halvings, orders.dtype))


@jax.jit
def _next_probabilities(sequence: Sequence) -> Array:
    prior = sequence.pseudo_count
    prefixes = 2**sequence.width

    def on_the_path(level: Level) -> Array:
        going_on = jax.nn.sigmoid(level.split - level.stop)
        values = jnp.where(level.current[:, None], jnp.column_stack([level.counts, going_on]), 0)
        return jax.ops.segment_sum(values, level.prefix, prefixes)

    # A context never seen has no counts and stops, which predicts ½ as its whole subtree would.
    path = sweep(sequence, on_the_path)[1].sum(axis=0)
    counts = path[..., :2] + prior
    going_on = path[..., 2:]
    reached = jnp.cumprod(jnp.concatenate([jnp.ones_like(going_on[:1]), going_on[:-1]]), axis=0)
    bits = (reached * (1 - going_on) * counts / counts.sum(axis=-1, keepdims=True)).sum(axis=0)
    levels = [bits[2**done : 2 ** (done + 1)] for done in range(sequence.width)]
    return functools.reduce(lambda probs, level: probs.reshape(-1, 1) * level, levels).ravel()


def _symbols(values: Symbols, width: int) -> Array:
    if isinstance(values, bytes | bytearray):
        values = np.frombuffer(values, np.uint8).astype(np.float32)
    values = to_jax(as_symbols(values, 2**width)).astype(jnp.float32)
    if values.ndim != 1:
        raise ValueError(f"expected a sequence, but got the shape {values.shape}. Use jax.vmap.")
    return values


def _contexts(sequence: Sequence) -> Array:
    """Return each position's past, and the next one's, packed newest first into 32-bit words."""
    depth = sequence.depth
    each = 32 // sequence.width
    count = max(1, -(-depth // each))
    padded = jnp.pad(sequence.symbols, (each, 0))
    size = len(sequence.symbols) - depth + 1
    word = jnp.zeros(len(sequence.symbols) + 1, jnp.uint32)
    for age in range(each):
        word |= padded[each - 1 - age : len(padded) - age] << (32 - sequence.width * (age + 1))
    return jnp.stack([word[depth - each * k :][:size] for k in range(count)])


def _shared(differences: Array, width: int) -> Array:
    """Return how many symbols lead before the first bit that differs."""
    zeros = jax.lax.clz(differences).astype(jnp.int32)
    total = functools.reduce(
        lambda later, here: jnp.where(here == 32, 32 + later, here), zeros[::-1]
    )
    return total // width
