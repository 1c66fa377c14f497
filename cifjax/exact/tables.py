"""Tables of 2^k probabilities: normalising one, and drawing from it."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray


def normalize(energies: Float[Array, " states"]) -> tuple[Array, Float[Array, " states"]]:
    """Return ψ = logsumexp(energies) and the probabilities.

    These come from a division: exp(energies − ψ) would not sum to 1 where ψ is large.
    """
    shift = jax.lax.stop_gradient(energies.max())
    weights = jnp.exp(energies - shift)
    total = weights.sum()
    return shift + jnp.log(total), weights / total


def draw_indices(
    key: PRNGKeyArray, weights: Float[Array, " states"], count: int
) -> Int[Array, " count"]:
    """Return `count` indices drawn in proportion to `weights`, in O(2^k + count·k) time.

    It walks down a tree of partial sums, a bit at a time. One uniform number against a
    cumulative sum could not tell 2^24 states apart in float32.
    """
    levels = [weights]
    while levels[-1].size > 2:
        levels.append(levels[-1].reshape(-1, 2).sum(axis=1))
    noise = jax.random.uniform(key, (len(levels), count), weights.dtype)
    index = jnp.zeros(count, jnp.int32)
    for level, uniform in zip(reversed(levels), noise, strict=True):
        off = level[2 * index]
        on = level[2 * index + 1]
        index = 2 * index + (uniform * (off + on) < on)
    return index
