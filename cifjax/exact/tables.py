"""Tables of 2^k probabilities: normalising one, and drawing from it."""

from typing import TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from cifjax._kernel import whole_number
from cifjax.exact.memory import require_memory
from cifjax.lattice import states_from_indices

# How many of some draws are wanted, which may be traced. Those are the same as if no more had been
# drawn, and the rest is padding.
Used: TypeAlias = Array | int | None


def normalize(energies: Float[Array, " states"]) -> tuple[Array, Float[Array, " states"]]:
    """Return ψ = logsumexp(energies) and the probabilities.

    These come from a division: exp(energies − ψ) would not sum to 1 where ψ is large.
    """
    shift = jax.lax.stop_gradient(energies.max())
    weights = jnp.exp(energies - shift)
    total = weights.sum()
    return shift + jnp.log(total), weights / total


def draw_indices(
    key: PRNGKeyArray, weights: Float[Array, " states"], count: int, used: Used = None
) -> Int[Array, " count"]:
    """Return `count` indices drawn in proportion to `weights`, in O(2^k + count·k) time.

    It walks down a tree of partial sums, a bit at a time. One uniform number against a
    cumulative sum could not tell 2^24 states apart in float32.
    """
    if lacking := max(2, 1 << (weights.size - 1).bit_length()) - weights.size:
        weights = jnp.pad(weights, (0, lacking))
    levels = [weights]
    while levels[-1].size > 1:
        levels.append(levels[-1][::2] + levels[-1][1::2])
    # Node i has the children 2i and 2i + 1. A loop over those compiles sooner than one over levels.
    sums = jnp.concatenate([levels[-1], *reversed(levels[1:])])

    def child(table: Array, node: Array, uniform: Array) -> Array:
        off = table[2 * node]
        on = table[2 * node + 1]
        return 2 * node + (uniform * (off + on) < on)

    noise = jax.random.uniform(key, (len(levels) - 1, count), weights.dtype)
    if used is not None:
        noise = noise.ravel()[used * jnp.arange(len(noise))[:, None] + jnp.arange(count)[None, :]]
    roots = jnp.ones(count, jnp.int32)
    nodes = jax.lax.scan(lambda *step: (child(sums, *step), None), roots, noise[:-1])[0]
    return child(weights, nodes - len(weights) // 2, noise[-1])


def draw_states(
    key: PRNGKeyArray, probs: Float[Array, " states"], count: int
) -> Float[Array, "count n"]:
    """Return `count` independent states of the table's bits; NaN if the table is."""
    n = probs.size.bit_length() - 1
    count = whole_number("count", count, least=0)
    require_memory(24 * count * n, f"drawing {count:,} states", "Draw fewer.")
    states = states_from_indices(draw_indices(key, probs, count), n)
    return jnp.where(jnp.isnan(probs[0]), jnp.nan, states.astype(probs.dtype))
