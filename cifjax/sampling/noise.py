"""The uniform numbers of one sweep. A cipher for each would take most of a sweep's time."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, UInt32

# The shifts and multipliers of MurmurHash3's finaliser (Appleby 2011), a bijection of 32 bits.
_MIXING = ((16, 0x85EBCA6B), (13, 0xC2B2AE35))
_FLOAT32_BITS = 24


class Noise(NamedTuple):
    """For each site, a random `start` and odd `stride`. Chain c gets start + c · stride, mixed.

    The starts come from JAX's generator, so within a chain the numbers are independent and uniform,
    and every chain is exact. The strides and the mixing keep the chains from each other.
    """

    start: UInt32[Array, " *sites"]
    stride: UInt32[Array, " *sites"]

    @classmethod
    def draw(cls, key: PRNGKeyArray, sites: int) -> "Noise":
        """Return the noise of so many sites. That of the first does not depend on their number."""
        start, stride = jax.random.bits(key, (sites, 2), jnp.uint32).T
        return cls(start, stride | 1)

    def at(self, sites: Array | int | slice) -> "Noise":
        """Return the noise of some sites."""
        return Noise(self.start[sites], self.stride[sites])

    def uniform(self, chains: int) -> Float[Array, "*sites chains"]:
        """Return the numbers, in [0, 1)."""
        numbers = jax.lax.broadcasted_iota(jnp.uint32, (*self.start.shape, chains), self.start.ndim)
        words = self.start[..., None] + self.stride[..., None] * numbers
        for places, multiplier in _MIXING:
            words = (words ^ words >> places) * np.uint32(multiplier)
        leading = (words >> 32 - _FLOAT32_BITS).astype(jnp.int32)
        return leading.astype(jnp.float32) * 2.0**-_FLOAT32_BITS
