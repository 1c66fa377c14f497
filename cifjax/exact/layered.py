"""Exact sums for a machine with hidden units: one layer is listed, and the other summed out."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from cifjax._kernel import AnyArray, TooLargeError, matmul
from cifjax._linalg import lane_by_lane
from cifjax.exact.memory import at_once, require_memory
from cifjax.exact.tables import draw_indices, normalize
from cifjax.lattice import states_from_indices
from cifjax.lattice.layers import Layers, Parts

# States are numbered in 32 bits, and so many of 100 units each take some minutes on a CPU.
MOST_LISTED = 30
# States go together while their units, or their scores, are no more than this.
_CHUNK_NUMBERS = 2**17


def listed_units(layers: Layers) -> int:
    """Return the size of the layer whose states a sum lists: with pairs, the visible one."""
    return layers.n if layers.pairs else min(layers.n, layers.hidden)


@functools.partial(jax.jit, static_argnums=0)
def psi(layers: Layers, theta: Array) -> Float[Array, ""]:
    """Return ψ, in 2^`listed_units` products with W and bounded memory."""
    parts = _listed_first(layers, theta)
    sums = _by_chunk(parts, lambda states: normalize(parts.log_weights(states))[0])
    return normalize(sums)[0]


@functools.partial(jax.jit, static_argnums=(1, 3))
def sample(key: PRNGKeyArray, layers: Layers, theta: Array, count: int) -> Float[Array, "count n"]:
    """Return exact, independent visible states."""
    parts = _listed_first(layers, jax.lax.stop_gradient(theta))
    key_listed, key_other = jax.random.split(key)
    total, probs = normalize(_table(parts))
    listed = states_from_indices(draw_indices(key_listed, probs, count), len(parts.weights))
    states = listed.astype(theta.dtype)
    if len(parts.weights) < layers.n:
        chances = jax.nn.sigmoid(parts.hidden_logits(states))
        states = jax.random.bernoulli(key_other, chances).astype(theta.dtype)
    return jnp.where(jnp.isfinite(total), states, jnp.nan)


@functools.partial(jax.jit, static_argnums=0)
def visible_table(layers: Layers, theta: Array) -> Float[Array, " states"]:
    """Return log p(x) + ψ for every visible state."""
    _require_listable(layers.n, f"a table of {layers.n} variables", "")
    return _table(layers.split(theta))


@functools.partial(jax.jit, static_argnums=0)
def visible_fisher(layers: Layers, theta: Array) -> Float[Array, "d d"]:
    """Return the covariance of E[statistics | x] under the model."""
    return _over_scores(layers, theta, lambda total, scores: total + matmul(scores.T, scores))


@functools.partial(jax.jit, static_argnums=0)
def visible_rank(layers: Layers, theta: Array) -> Array:
    """Return the rank of `visible_fisher`, from its square root, which has twice its digits."""

    def add(root: Array, scores: Array) -> Array:
        return lane_by_lane(lambda matrix: jnp.linalg.qr(matrix, "r"), jnp.vstack([root, scores]))

    root = _over_scores(layers, jax.lax.stop_gradient(theta), add)
    return lane_by_lane(jnp.linalg.matrix_rank, root)


def _over_scores(layers: Layers, theta: Array, add: Callable[[Array, Array], Array]) -> Array:
    """Return a d × d matrix to which `add` has added each visible state's √p · score."""
    work = f"the Fisher matrix of {layers.n} visible units"
    advice = " Estimate it from draws, with cifjax.geometry.fisher_information."
    _require_listable(layers.n, work, advice)
    require_memory(8 * len(layers) ** 2 * theta.dtype.itemsize, work, "Use fewer units.")
    total, eta = jax.value_and_grad(psi, argnums=1)(layers, theta)
    count, states_of = _chunks(layers.n, max(_CHUNK_NUMBERS // len(layers), len(layers)), theta)

    def score(x: Array) -> Array:
        root = jnp.exp((layers.split(theta).log_weights(x) - total) / 2)
        return root * (layers.expected_sums(theta, x[None], jnp.ones(1, x.dtype)) - eta)

    @jax.checkpoint
    def step(matrix: Array, chunk: Array) -> tuple[Array, None]:
        return add(matrix, jax.vmap(score)(states_of(chunk))), None

    return jax.lax.scan(step, jnp.zeros(2 * theta.shape, theta.dtype), jnp.arange(count))[0]


def _listed_first(layers: Layers, theta: Array) -> Parts:
    """Return the machine with its listed layer as the visible one."""
    units = listed_units(layers)
    which = "the visible layer, since it has pairs," if layers.pairs else "its smaller layer,"
    work = f"the exact sum of this machine lists the states of {which} of {units} units, and so"
    _require_listable(units, work, " Estimate it with cifjax.sampling.anneal.")
    parts = layers.split(theta)
    if units == layers.n:
        return parts
    return Parts(parts.weights.T, parts.hidden_biases, parts.visible_biases, None)


def _require_listable(units: int, work: str, advice: str) -> None:
    if units > MOST_LISTED:
        raise TooLargeError(f"{work} is past the limit of {MOST_LISTED}.{advice}")


def _table(parts: Parts) -> Array:
    units = len(parts.weights)
    needed = 4 * parts.weights.dtype.itemsize << units
    require_memory(needed, f"a table of the states of {units} units", "Use Markov chains.")
    return _by_chunk(parts, parts.log_weights).ravel()


def _by_chunk(parts: Parts, function: Callable[[Array], Array]) -> Array:
    """Return `function` of each chunk of the visible states, in their order."""
    together = at_once(_CHUNK_NUMBERS) // sum(parts.weights.shape)
    count, states_of = _chunks(len(parts.weights), together, parts.weights)
    if count == 1:
        return function(states_of(jnp.int32(0)))[None]
    return jax.lax.map(jax.checkpoint(lambda chunk: function(states_of(chunk))), jnp.arange(count))


def _chunks(units: int, together: int, like: AnyArray) -> tuple[int, Callable[[Array], Array]]:
    """Return how many chunks of about so many states there are, and a way to each one's states."""
    bits = min(units, max(together, 1).bit_length() - 1)
    shifts = jnp.arange(units - 1, -1, -1, dtype=jnp.int32)

    def states_of(chunk: Array) -> Array:
        indices = (chunk.astype(jnp.int32) << bits) + jnp.arange(1 << bits, dtype=jnp.int32)
        return (indices[:, None] >> shifts[None, :] & 1).astype(like.dtype)

    return 1 << (units - bits), states_of
