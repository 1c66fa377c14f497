"""The same code on a GPU. What can be seen in the lowered program is checked without one."""

import re

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import cifjax as cj
from cifjax import exact, sampling
from tests import oracle

TRUTH = oracle.Islands(4)
MODEL = cj.BoltzmannMachine(np.float32(TRUTH.weights), np.float32(TRUTH.biases))
ROWS, KEY = np.float32(TRUTH.sample(500)), np.uint32(0)


def trained(rule, **options):
    return lambda model: cj.train(jax.random.key(KEY), model, ROWS, rule, 5, **options).model.theta


def tiled(model):
    return exact.tiles.Tiles(model.terms, 3).psi_eta_fisher(jax.numpy.asarray(model.theta))


PROGRAMS = {
    "tiles": tiled,
    "solver": lambda model: cj.match_moments(model.terms, model.eta()).theta,
    "natural": trained(cj.MaximumLikelihood(), optimizer=cj.natural_gradient(0.1, damping=1e-3)),
    "cd-cif": trained(cj.CDCIF(ratio=np.float32(0.5))),
    "gibbs": lambda model: cj.gibbs(jax.random.key(KEY), model, ROWS, 3).mean(axis=0),
    "anneal": lambda model: sampling.anneal(jax.random.key(KEY), model).psi,
}


@pytest.fixture
def gpu():
    if jax.default_backend() != "gpu":
        pytest.skip("needs a GPU")
    return jax.devices()[0]


@pytest.mark.parametrize("name", PROGRAMS)
def test_what_a_gpu_would_run(name, float32):
    text = jax.jit(PROGRAMS[name]).trace(MODEL).lower(lowering_platforms=("cuda",)).as_text()
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert products
    assert all("HIGHEST" in product for product in products)
    assert not re.search(r"callback|f64>", text)


@pytest.mark.gpu
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_gpu_agrees_with_the_cpu(name, gpu, float32):
    results = [
        jax.tree.leaves(jax.jit(PROGRAMS[name])(jax.device_put(MODEL, device)))
        for device in (gpu, jax.devices("cpu")[0])
    ]
    # Rounding can turn a draw, and a chain then takes another path.
    tolerance = {"tiles": 2e-5, "solver": 2e-3, "natural": 1e-3}.get(name, 0.02)
    for ours, theirs in zip(*results, strict=True):
        assert ours.devices() == {gpu}
        assert_allclose(ours, theirs, atol=tolerance)


@pytest.mark.gpu
@pytest.mark.parametrize("method", ["ml", "auto", "pseudo"])
def test_a_fit_on_a_gpu(method, gpu):
    with jax.default_device(jax.devices("cpu")[0]):
        expected = cj.fit(ROWS, method)
    assert_allclose(cj.fit(ROWS, method).estimate, expected.estimate, atol=1e-6)
