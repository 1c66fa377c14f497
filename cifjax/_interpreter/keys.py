"""JAX's random bits, by the Threefry-2×32 cipher (Salmon et al. 2011). A key is one uint64."""

import itertools
import math

import jax
import jax.core
import numpy as np

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA
_INJECTIONS = 5


def is_key(kind: jax.core.ShapedArray) -> bool:
    """Return whether an array of this type holds keys."""
    return not isinstance(kind.dtype, np.dtype)


def packed(value: jax.Array) -> np.ndarray:
    """Return any array as NumPy's."""
    kind = jax.typeof(value)
    if is_key(kind):
        return wrapped(np.asarray(jax.random.key_data(value)))
    return np.asarray(value, kind.dtype)


def unpacked(keys: np.ndarray) -> jax.Array:
    """Return JAX's keys."""
    return jax.random.wrap_key_data(jax.device_put(unwrapped(keys)), impl="threefry2x32")


def wrapped(halves: np.ndarray) -> np.ndarray:
    """Return the keys whose halves lie along the last axis."""
    return _joined(halves[..., 0], halves[..., 1])


def unwrapped(keys: np.ndarray) -> np.ndarray:
    """Return the inverse of `wrapped`."""
    return np.stack(_halves(keys), axis=-1)


def seeded(seeds: np.ndarray) -> np.ndarray:
    """Return the key of each integer, which is its bits."""
    return seeds.astype(f"u{seeds.itemsize}").astype(np.uint64)


def folded(keys: np.ndarray, counters: np.ndarray) -> np.ndarray:
    """Return the counters, enciphered."""
    first, second = _halves(keys)
    schedule = (first, second, first ^ second ^ np.uint32(_PARITY))
    left, right = _halves(counters.astype(np.uint64))
    left = left + first
    right = right + second
    for turn, rotations in zip(range(1, _INJECTIONS + 1), itertools.cycle(_ROTATIONS)):
        for places in rotations:
            left += right
            right = (right << places | right >> (32 - places)) ^ left
        left += schedule[turn % 3]
        right += schedule[(turn + 1) % 3] + np.uint32(turn)
    return _joined(left, right)


def split(keys: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return an array of this shape for each key. It serves as new keys, or as 64 random bits."""
    counters = np.arange(math.prod(shape)).reshape(shape)
    return folded(keys.reshape(keys.shape + (1,) * len(shape)), counters)


def bits(keys: np.ndarray, shape: tuple[int, ...], bit_width: int) -> np.ndarray:
    """Return random unsigned integers."""
    wide = split(keys, shape)
    return wide if bit_width == 64 else np.bitwise_xor(*_halves(wide)).astype(f"u{bit_width // 8}")


def _halves(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return (keys >> 32).astype(np.uint32), keys.astype(np.uint32)


def _joined(high: np.ndarray, low: np.ndarray) -> np.ndarray:
    return high.astype(np.uint64) << 32 | low
