import jax
import numpy as np
import pytest
from scipy import stats

from cifjax.sampling.noise import Noise


def assert_uniform_and_independent(numbers):
    """Each row's three numbers, in their two leading bits and in a lower one."""
    cells = (numbers * 4).astype(int) * 2 + (numbers * 2**16 % 1 > 0.5)
    assert stats.chisquare(np.bincount(cells @ 8 ** np.arange(3), minlength=512)).pvalue > 1e-3
    assert stats.kstest(numbers.ravel(), "uniform").pvalue > 1e-3


@pytest.fixture
def numbers():
    return np.asarray(Noise.draw(jax.random.key(0), 9_000).uniform(2049), float)


def test_a_chains_numbers_are_uniform_and_independent(numbers):
    assert_uniform_and_independent(numbers[:, 5].reshape(-1, 3))
    assert 0 <= numbers.min() < 1e-6
    assert 1 - 1e-6 < numbers.max() < 1


@pytest.mark.parametrize("step", [1, 2, 7, 1024])
def test_chains_at_even_steps_are_independent(numbers, step):
    assert_uniform_and_independent(numbers[:, ::step][:, :3])


def test_the_mean_over_chains_varies_as_that_of_independent_ones(numbers):
    for share in (0.01, 0.5):
        for events in (numbers < share, (numbers[::2] < share**0.5) & (numbers[1::2] < share**0.5)):
            z = (events.mean(axis=1) - share) / np.sqrt(share * (1 - share) / events.shape[1])
            assert z.std() == pytest.approx(1, abs=0.04)
            assert abs(z).max() < 5.5
