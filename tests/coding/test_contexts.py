import collections
import math

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from cifjax import coding

BITS = [int(bit) for bit in f"{3**60:b}"] + [0, 0, 1] * 25
TEXT = b"\xff\x00 the cat sat on the mat; the cat ate the rat, and the ca"


def counted(data, depth, past=()):
    """Return the counts at each (bits of the symbol so far, context)."""
    width, counts = 8 if isinstance(data, bytes) else 1, collections.defaultdict(lambda: [0, 0])
    history = [0] * depth + list(past)
    for symbol in data:
        bits = tuple(map(int, f"{symbol:0{width}b}"))
        for place, bit in enumerate(bits):
            for order in range(depth + 1):
                counts[bits[:place], tuple(history[len(history) - order :])][bit] += 1
        history.append(symbol)
    return dict(counts)


def estimate(zeros, ones, prior):
    return special.betaln(zeros + prior, ones + prior) - special.betaln(prior, prior)


def by_recursion(data, depth, past=(), combine=np.logaddexp):
    counts, prior = counted(data, depth, past), 1 / 16 if isinstance(data, bytes) else 0.5

    def node(prefix, context):
        own = estimate(*counts.get((prefix, context), (0, 0)), prior)
        if len(context) == depth:
            return own
        if (prefix, context) not in counts:
            return -math.log(2) if combine is max and prior == 0.5 else 0
        below = sum(node(prefix, (s, *context)) for s in ((0, 1) if prior == 0.5 else {0, *data}))
        return combine(own, below) - math.log(2)

    return -sum(node(prefix, ()) for prefix in {prefix for prefix, _ in counts})


def test_the_published_example():
    bits = [0, 1, 1, 0, 1, 0, 0]
    assert_allclose(np.exp(-coding.ctw(bits, depth=3, past=[0, 1, 0])), 95 / 32768)
    assert_allclose(np.exp(-coding.ctw(bits, depth=0)), 5 / 2048)


@pytest.mark.parametrize(
    ("data", "depth", "past"),
    [
        (BITS, 5, [1] * 9),
        (BITS, 40, [1]),
        (TEXT, 6, b"at"),
        (TEXT, 0, b""),
        ([], 2, []),
        ([1], 2, []),
    ],
)
def test_length_and_next_symbol(data, depth, past):
    length = by_recursion(data, depth, past)
    assert_allclose(coding.ctw(data, depth, past), length, atol=1e-12)
    probs = coding.next_probabilities(data, depth, past)
    assert_allclose(probs.sum(), 1)
    for symbol in (0, ord("t") % len(probs), len(probs) - 1):
        longer = by_recursion(data + type(data)([symbol]), depth, past)
        assert_allclose(probs[symbol], np.exp(length - longer))


@pytest.mark.parametrize("data", [BITS, [0, 0, 1] * 20, TEXT])
def test_the_most_probable_tree(data):
    tree, counts = coding.most_probable_tree(data, 4), counted(data, 4)
    expected = by_recursion(data, 4) - by_recursion(data, 4, combine=max)
    assert_allclose(tree.log_posterior, expected)
    assert all(counts[leaf.prefix, leaf.context] == [leaf.zeros, leaf.ones] for leaf in tree.leaves)
    decisions = len(data) * (8 if isinstance(data, bytes) else 1)
    assert sum(leaf.zeros + leaf.ones for leaf in tree.leaves) == decisions


def test_a_periodic_sequence_has_a_known_tree():
    tree = coding.most_probable_tree([0, 0, 1] * 20, depth=4, past=[0, 0, 1] * 2)
    assert {leaf.context for leaf in tree.leaves} == {(1,), (0, 0), (1, 0)}


def test_the_mixture_of_markov_orders():
    orders = np.zeros(4)
    for (_, context), pair in counted(BITS, 3).items():
        orders[len(context)] += estimate(*pair, 0.5)
    expected = -special.logsumexp(orders, b=[1 / 2, 1 / 4, 1 / 8, 1 / 8])
    assert_allclose(coding.markov_mixture(BITS, 3), expected)


def test_transformations_and_bad_input(float32):
    lengths = jax.jit(jax.vmap(lambda bits: coding.ctw(bits, 3)))(np.array([BITS, [2, *BITS[1:]]]))
    assert_allclose(lengths, [by_recursion(BITS, 3), np.nan], rtol=1e-5)
    assert np.isfinite(jax.grad(lambda prior: coding.ctw(BITS, 3, pseudo_count=prior))(0.5))
    with pytest.raises(ValueError, match="encode"):
        coding.ctw("text")


def test_the_published_rate_of_plain_ctw(published):
    text = np.fromfile(published / "text" / "paper1", np.uint8)
    nats = coding.ctw(np.unpackbits(text, bitorder="little"), depth=48)
    assert_allclose(nats / math.log(2) / len(text), 2.84, atol=0.005)
