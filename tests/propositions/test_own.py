"""A user's own claims: counterexamples, the search for them, and files of checks."""

import json

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from cifjax.propositions import CHECKS, Check, against, excess

FILE = """
from cifjax.propositions import Check, against, excess

print("chatter")
many = [Check("total", "Σ p > 0", lambda p: p.sum() > 0, against(lambda p: True), sizes=[2])]
corner = Check("top", "p ≤ .99", lambda p: p[5], against(lambda p: 0.99), error=excess, sizes=[3])
"""


def test_the_counterexample_is_the_worst_point():
    def points(rng, n):
        return (np.array([[1e-17, 2e-17], [1, 1.1], [1, 1 + n / 10], [3, 3]]),)

    claim = Check("c", "", lambda x: x[0], against(lambda x: x[1]), points=points, sizes=[4, 5, 2])
    example = claim.run().counterexample
    assert (example.n, example.left, example.right) == (5, 1, 1.5)
    assert example.point[0].tolist() == [1, 1.5]


def test_search_finds_a_corner_and_stays_on_the_simplex():
    def entropy(probs):
        return -(probs * jnp.log(probs)).sum()

    claim = Check("c", "", lambda p: 0.3, against(entropy), error=excess, sizes=[4])
    assert claim.run().counterexample is None
    example = claim.search().counterexample
    (probs,) = example.point
    assert_allclose([probs.sum(), special.entr(probs).sum()], [1, example.right])
    assert example.right < 0.01


def test_search_keeps_to_the_range_of_the_draws_and_refutes_nothing_true():
    def points(rng, n):
        return rng.uniform(0, 1, 32), rng.integers(1, 4, 32) * 1.0

    def claim(bound):
        return Check("c", "", lambda x, k: x * k, against(lambda *_: bound), error=excess, **own)

    own = {"points": points, "sizes": [1]}
    assert claim(3.0).search().passed
    assert claim(2.0).search().counterexample.point[1] == 3


@pytest.mark.slow
@pytest.mark.busy
@pytest.mark.parametrize("name", ["proposition-1", "proposition-2", "proposition-4", "equation-4"])
def test_the_propositions_survive_a_search(name):
    assert CHECKS[name].search(steps=50).passed


def test_a_file_of_checks(command, write):
    path = write(FILE, "claims.py")
    status, output, _ = command("verify", path)
    assert (status, output.splitlines()[-1]) == (0, "2 of 2 checks passed.")
    status, output, _ = command("verify", path, "--search", "--json")
    total, corner = json.loads(output)["checks"]
    assert (status, total["counterexample"]) == (1, None)
    assert corner["counterexample"]["point"][0][5] == corner["counterexample"]["left"] > 0.99
    assert "counterexample, at n = 3" in command("verify", path, "--search")[1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = 1", "has no check"),
        ("x = (", "SyntaxError"),
        (FILE.replace("p.sum()", "p.total()"), "line 5: AttributeError"),
    ],
)
def test_a_bad_file_gets_a_message(text, message, command, write):
    status, _, error = command("verify", write(text, "claims.py"))
    assert (status, message in error) == (2, True)
