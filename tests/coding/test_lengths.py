import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import cifjax as cj
from cifjax import coding
from tests import oracle

CHAIN = cj.Terms(3, [(0,), (1,), (2,), (0, 1), (1, 2)])
ROWS = np.random.default_rng(0).permutation(oracle.states(3).repeat([1, 3, 2, 1, 4, 2, 1, 6], 0))


def misfit(rows):
    return len(rows) * stats.entropy(oracle.state_counts(rows))


def chain_misfit(rows):
    return misfit(rows[:, :2]) + misfit(rows[:, 1:]) - misfit(rows[:, 1:2])


@pytest.mark.parametrize(
    ("outcomes", "size", "expected"),
    [(2, 1, 2), (2, 10, 4.66021568), (2, 100, 13.2099606302), (4, 10, 37.96129408), (1, 9, 1)],
)
def test_nml_normalisers(outcomes, size, expected):
    assert_allclose(math.exp(coding.nml_complexity(outcomes, size)), expected, rtol=1e-11)


def test_a_large_nml_normaliser_by_the_recurrence():
    size, ones = 10**6, np.arange(10**6 + 1)
    earlier, later = 0, np.log(stats.binom.pmf(ones, size, ones / size).sum())
    for outcomes in range(3, 3001):
        earlier, later = later, np.logaddexp(later, earlier + np.log(size / (outcomes - 2)))
    assert_allclose(coding.nml_complexity(3000, size), later, rtol=1e-11)


def test_every_code_of_a_coin():
    lengths = coding.code_lengths(cj.Bernoulli, [0, 1], counts=[7, 3])
    best = 10 * stats.entropy([7, 3])
    expected = {
        "two-part": best + np.log(np.pi * 10**0.5) + 0.5,
        "bic": best + np.log(10) / 2,
        "plug-in": -special.betaln(8, 4),
        "nml": best + np.log(4.66021568),
        "bayes": np.log(np.pi) - special.betaln(7.5, 3.5),
    }
    assert_allclose([lengths[code].nats for code in expected], list(expected.values()))
    assert [code for code in lengths if lengths[code].exact] == ["plug-in", "nml", "bayes"]


def test_unconnected_variables_are_coded_separately():
    lengths = coding.code_lengths(cj.Terms(3, [(0,), (2,), (0, 2)]), ROWS)
    pair = coding.code_lengths(coding.Multinomial(4), 2 * ROWS[:, 0] + ROWS[:, 2])
    for code in coding.CODES:
        assert_allclose(lengths[code].nats, pair[code].nats + 20 * np.log(2))


def test_exact_nml_of_a_chain():
    samples = map(np.array, itertools.product(oracle.states(3), repeat=3))
    total = sum(np.exp(-chain_misfit(rows)) for rows in samples)
    length = coding.code_length(CHAIN, ROWS[:3], "nml")
    assert length.exact
    assert_allclose(length.nats, chain_misfit(ROWS[:3]) + np.log(total))


def test_the_plug_in_code_of_a_chain():
    table, expected = np.full((2, 2, 2), 6 / 8), 0
    for a, b, c in ROWS.astype(int):
        expected -= np.log(
            table[a, b].sum() * table[:, b, c].sum() / table[:, b].sum() / table.sum()
        )
        table[a, b, c] += 1
    assert_allclose(coding.code_length(CHAIN, ROWS, "plug-in").nats, expected)
    with pytest.raises(ValueError, match="order"):
        coding.code_length(CHAIN, ROWS, "plug-in", counts=np.ones(20))


def test_approximations_say_so():
    # With the middle variable's probability p, √det J is p(1 − p) times five coins' own.
    volume = np.log(special.beta(1.5, 1.5) * np.pi**4)
    lengths = coding.code_lengths(CHAIN, ROWS, ["nml", "bayes"], counts=np.full(20, 50))
    expected = 50 * chain_misfit(ROWS) + 2.5 * np.log(1000 / 2 / np.pi) + volume
    assert [length.approximation for length in lengths.values()] == ["Rissanen", "Laplace"]
    assert abs(lengths["nml"].nats - expected) < 4 * lengths["nml"].error < 0.4


@pytest.mark.slow
@pytest.mark.parametrize("n", [1, 3, 5])
def test_the_sampled_volume_of_the_simplex(n):
    volume = coding.fisher_volume(jax.random.key(0), cj.Terms.up_to(n, n))
    expected = 2**n * special.gammaln(0.5) - special.gammaln(2**n / 2)
    assert abs(volume.log_value - expected) <= 3 * volume.error + 1e-9 < 2**n / 3


@pytest.mark.slow
def test_jeffreys_normalisers():
    def prior(log_density, support):
        return lambda point: coding.log_jeffreys(log_density, point, support=support)

    def two_coins(point, x):
        return jnp.log(jnp.where(x[0], point[0], 1 - point[0])) + jax.nn.log_sigmoid(
            x[1] * point[1]
        )

    support = [[0, -1], [0, 1], [1, -1], [1, 1]]
    integral = coding.jeffreys_normalizer(prior(two_coins, support), [0, -np.inf], [1, np.inf])
    assert_allclose(integral.log_value, 2 * np.log(np.pi), atol=1e-5)

    def scale(point):
        draws = point[0] * np.array([-2.0, 2.0])
        return coding.log_jeffreys(
            lambda s, x: jax.scipy.stats.norm.logpdf(x, 0, s[0]), point, draws=draws
        )

    assert coding.jeffreys_normalizer(scale, 0, np.inf).log_value == np.inf
    assert np.isfinite(coding.jeffreys_normalizer(scale, 1, 2).log_value)


def test_bad_symbols():
    with pytest.raises(ValueError, match="from 0 to 1"):
        coding.code_length(cj.Bernoulli, [0, 2], "nml")
    assert np.isnan(
        jax.jit(lambda x: coding.code_length(cj.Bernoulli, x, "nml").nats)(np.arange(3))
    )
