"""What is compiled, and how often."""

import json

import jax
import numpy as np
import pandas as pd
import pytest

import cifjax as cj
from tests.compiler import compilations

pytestmark = pytest.mark.compiled


def rows(size, n):
    return np.random.default_rng(size).integers(0, 2, (size, n))


def test_another_number_of_draws_compiles_nothing():
    result = cj.fit(rows(50, 3), "ml")
    with compilations() as first:
        jax.clear_caches()
        result.sample(5000)
    with compilations() as second:
        assert len(result.sample(5001)) == 5001
    assert first
    assert not second


@pytest.mark.parametrize(
    ("n", "states"), [(3, [1, 5, 4, 5, 5]), (15, [26685, 20794, 204, 18924, 10513])]
)
def test_a_seed_gives_the_rows_of_release_0_1(n, states):
    result = cj.fit(np.random.default_rng(0).integers(0, 2, (300, n)), "ridge")
    drawn = result.sample(5, seed=3).to_numpy().astype(int)
    assert (drawn @ 2 ** np.arange(n)[::-1]).tolist() == states


def test_in_python_a_first_fit_is_a_few_programs_and_other_rows_need_none():
    with compilations() as first:
        cj.fit(rows(60, 7)).summary()
    with compilations() as second:
        cj.fit(rows(71, 7)).summary()
    assert 0 < len(first) <= 15
    assert not second


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize(
    "words",
    [
        "fit --covariates g",
        "fit --drop g --method ml",
        "report --by g --out PAGE",
        "compare --by g",
        "decompose --drop g",
        "landscape --drop g",
    ],
)
def test_a_command_on_a_small_table_compiles_nothing(command, write, tmp_path, words, gaps):
    table = pd.DataFrame(rows(400, 5), columns=[*"abcdg"], dtype="Int8")
    if gaps:
        table.loc[:30, "a"] = table.loc[20:60, "b"] = None
    verb, *flags = words.replace("PAGE", str(tmp_path / "page.html")).split()
    with compilations() as names:
        assert command(verb, write(table.to_csv(index=False)), *flags)[0] == 0
    assert not names


def test_a_check_compiles_nothing(command):
    with compilations() as names:
        assert command("verify", "proposition-1")[0] == 0
    assert not names


@pytest.mark.parametrize("method", ["auto", "ml"])
def test_a_command_gives_the_numbers_of_the_compiled_fit(command, write, method):
    table = pd.DataFrame(rows(300, 6), columns=[*"abcdef"], dtype="Int8")
    path = write(table.mask(np.random.default_rng(0).random(table.shape) < 0.1).to_csv(index=False))
    shown = pd.DataFrame(json.loads(command("fit", path, "--method", method, "--json")[1])["terms"])
    compiled = cj.fit(path, method)
    np.testing.assert_allclose(shown["estimate"], compiled.estimate, atol=1e-11)
    np.testing.assert_allclose(shown["stderr"], compiled.stderr, atol=1e-11)
