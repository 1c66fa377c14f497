import jax
import numpy as np
from scipy import stats

from cifjax.sampling.noise import Noise


def test_a_chains_numbers_are_uniform_and_independent_in_their_lower_bits_too():
    def chain(key):
        return jax.vmap(Noise.draw(key, (3, 2)).at)(np.arange(3))[:, 0]

    numbers = np.asarray(jax.vmap(chain)(jax.random.split(jax.random.key(0), 40_000)), float)
    parts = np.hstack([numbers, numbers * 2**16 % 1])
    cells = (parts * 2).astype(int) @ 2 ** np.arange(6)
    assert stats.chisquare(np.bincount(cells, minlength=64)).pvalue > 1e-3
    assert stats.kstest(numbers.ravel(), "uniform").pvalue > 1e-3


def test_rounding_never_reaches_one():
    noise = Noise(np.full((1, 1), 2**32 - 1, np.uint32), np.float32([1 - 2.0**-24]))
    assert noise.at(np.int32(0)) < 1
