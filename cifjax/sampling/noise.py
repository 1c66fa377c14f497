"""The uniform numbers of one sweep. Random bits are what limits a sweep's speed."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, UInt32


class Noise(NamedTuple):
    """Sixteen leading bits for each site of each chain, and the lower bits for each site.

    Within a chain the numbers are independent and uniform to float32's precision, so every chain
    is exact. Sharing the lower bits among chains halves the cost.
    """

    words: UInt32[Array, "*blocks half chains"]
    lower: Float[Array, "*blocks sites"]

    @classmethod
    def draw(cls, key: PRNGKeyArray, shape: tuple[int, ...]) -> "Noise":
        """Return the noise for chains of the shape `[*blocks, sites, chains]`."""
        *blocks, sites, chains = shape
        # Philox is faster on jax 0.10, whose compiler fails on it in any sharded program. Keys of
        # this kind can take minutes to compile a split, so they serve for the draw alone.
        data = jnp.resize(jax.random.key_data(key), (4,))
        first, second = (jax.random.wrap_key_data(d, impl="threefry4x32") for d in (data, ~data))
        return cls(
            jax.random.bits(first, (*blocks, (sites + 1) // 2, chains), jnp.uint32),
            jax.random.uniform(second, (*blocks, sites), jnp.float32),
        )

    def block(self, index: Array) -> "Noise":
        """Return one block's noise."""
        return Noise(self.words[index], self.lower[index])

    def at(self, site: Array) -> Float[Array, " chains"]:
        """Return a site's numbers, in [0, 1)."""
        leading = self.words[site >> 1] >> (16 * (site & 1)).astype(jnp.uint32)
        return _uniform(leading, self.lower[site])

    def table(self) -> Float[Array, "sites chains"]:
        """Return the numbers of every site, block after block."""
        sites = jnp.arange(self.lower.shape[-1])
        numbers = jax.vmap(lambda block: jax.vmap(block.at)(sites))(self)
        return numbers.reshape(-1, numbers.shape[-1])


def layer_noise(key: PRNGKeyArray, sites: int, chains: int) -> Float[Array, "sites chains"]:
    """Return such numbers for sites that are all drawn at once."""
    words, lower = Noise.draw(key, (sites, chains))
    halves = words[:, None, :] >> jnp.array([0, 16], jnp.uint32)[None, :, None]
    return _uniform(halves.reshape(-1, chains)[:sites], lower[:, None])


def _uniform(words: Array, lower: Array) -> Array:
    """Return the numbers whose leading bits are the words' last sixteen."""
    numbers = ((words & 0xFFFF).astype(jnp.int32).astype(jnp.float32) + lower) * 2.0**-16
    return jnp.minimum(numbers, 1 - 2.0**-24)
