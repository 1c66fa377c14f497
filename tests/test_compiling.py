"""What is compiled, and how often."""

import contextlib
import json

import jax
import numpy as np
import pytest

import cifjax as cj

pytestmark = pytest.mark.compiled


@contextlib.contextmanager
def compilations():
    names = []

    def listen(event, seconds, fun_name="", **_):
        if event.endswith("backend_compile_duration"):
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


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


def test_a_first_fit_is_a_dozen_programs_and_other_rows_need_none(command, write):
    def fit(size):
        text = "\n".join(",".join(map(str, row)) for row in rows(size, 7))
        with compilations() as names:
            status, out, _ = command("fit", write(text), "--json")
        assert status == 0
        return names, json.loads(out)

    first, _ = fit(60)
    second, shown = fit(71)
    assert 0 < len(first) <= 15
    assert not second
    estimates = [term["estimate"] for term in shown["terms"]]
    np.testing.assert_allclose(estimates, cj.fit(rows(71, 7)).estimate, atol=1e-9)
