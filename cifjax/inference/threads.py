"""Independent chains on two threads, since XLA runs a Gibbs sweep on one core."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from cifjax._kernel import AnyArray, on_cpu

_Chains = TypeVar("_Chains")


def on_two_threads(
    work: Callable[[PRNGKeyArray, AnyArray], _Chains],
    key: PRNGKeyArray,
    x: AnyArray,
    axis: int = 0,
) -> _Chains:
    """Return `work(key, half)` for both halves of the chains `x`, joined along the chains' axis.

    There are two on any CPU, so that a seed gives the same draws on all. An accelerator takes all
    the chains in one call, and keeps the results.
    """
    if not on_cpu():
        return work(key, x)
    keys = jax.random.split(key)
    # Both settings belong to a thread.
    wide = jax.enable_x64.value
    device = jax.default_device.value

    def run(key: PRNGKeyArray, half: AnyArray) -> _Chains:
        with jax.enable_x64(wide), jax.default_device(device):
            return jax.device_get(work(key, half))

    with ThreadPoolExecutor(2) as pool:
        halves = list(pool.map(run, keys, np.split(x, 2, axis)))
    return jax.tree.map(lambda *parts: np.concatenate(parts, axis), *halves)
