import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import cifjax as cj
from cifjax import Terms, exact
from cifjax.exact.partition import choose_route
from cifjax.exact.tiles import Tiles
from tests import oracle


@pytest.mark.slow
@pytest.mark.parametrize("terms", [Terms.up_to(7), Terms(7, [(0,), (0, 1), (1, 5), (4, 6), (6,)])])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-5), (np.float64, 1e-12)])
def test_tiles_against_enumeration(terms, dtype, tolerance):
    theta, u, v = np.random.default_rng(0).normal(0, 0.7, (3, len(terms))).astype(dtype)
    route, truth = Tiles(terms, 3), oracle.Enumerated(7, terms, theta)

    @jax.jit
    def everything(theta):
        third = jax.grad(lambda theta: u @ route.psi_eta_fisher(theta)[2] @ v)(theta)
        return route.psi(theta), *route.psi_eta(theta), *route.psi_eta_fisher(theta), third

    expected = [truth.psi, *[truth.psi, truth.eta] * 2, truth.fisher, truth.third_derivative(u, v)]
    for value, wanted in zip(everything(theta), expected, strict=True):
        assert value.dtype == dtype
        assert_allclose(value, wanted, atol=tolerance)


def test_draws_and_tiles_of_very_different_weight():
    terms = Terms.up_to(6)
    theta = np.random.default_rng(0).normal(0, 0.7, len(terms))
    route = Tiles(terms, 3)
    rows = jax.jit(route.sample, static_argnums=2)(jax.random.key(0), theta, 20_000)
    assert oracle.fit_p_value(rows, oracle.Enumerated(6, terms, theta).probs) > 1e-3
    theta[:2] = 3000, -3000
    assert_allclose(jax.jit(route.psi_eta)(theta)[1], oracle.Enumerated(6, terms, theta).eta)


def test_memory_is_bounded_whatever_n_is(monkeypatch):
    assert choose_route(Terms.up_to(48), 8).numbers_held() * 8 < 2e9
    monkeypatch.setenv("CIFJAX_MEMORY_GB", "0.002")
    truth, terms = oracle.Islands(5), Terms.up_to(25)
    assert choose_route(terms, 8).numbers_held() * 8 < 1e6
    assert_allclose(cj.log_partition(terms, truth.theta), truth.psi)


def split_among(count):
    truth, terms = oracle.Islands(4), Terms.up_to(20)
    with exact.on_devices(jax.devices()[:count]):
        assert choose_route(terms, 8).devices == count
        psi, eta = jax.value_and_grad(cj.log_partition, 1)(terms, truth.theta)
        fisher = jax.hessian(cj.log_partition, 1)(terms, truth.theta)
    assert len(psi.devices()) == count
    assert_allclose(psi, truth.psi)
    assert_allclose(eta[:20], np.concatenate([part.eta[:5] for part in truth.parts]))
    assert_allclose(fisher[:5, :5], truth.parts[0].fisher[:5, :5], atol=1e-12)


def fit_on_all():
    rows, terms = oracle.Islands(4).sample(3000), Terms.up_to(20)
    with exact.on_devices():
        result = cj.fit(rows, "ml")
    assert_allclose(result.model.eta(), oracle.features(rows, terms).mean(axis=0))


@pytest.mark.slow
def test_tiles_are_split_among_devices():
    code = "from tests.exact.test_tiles import *; split_among(4); split_among(3); fit_on_all()"
    variables = {"JAX_NUM_CPU_DEVICES": "4", "JAX_ENABLE_X64": "1", "JAX_PLATFORMS": "cpu"}
    root, environment = Path(__file__).parents[2], os.environ | variables
    subprocess.run([sys.executable, "-c", code], cwd=root, env=environment, check=True, timeout=300)
