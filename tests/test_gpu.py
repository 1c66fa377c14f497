"""The same code on a GPU. What can be seen in the lowered program is checked without one."""

import contextlib
import re
from unittest import mock

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cifjax as cj
from cifjax import exact, sampling
from cifjax.inference.approximate import Approximate
from cifjax.inference.threads import on_two_threads
from cifjax.objectives.curvature import invert
from cifjax.sampling import chains, fused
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
    "elimination": lambda model: exact.fisher_matrix(model.terms, model.theta, route="elimination"),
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


@contextlib.contextmanager
def as_if_on_a_gpu():
    """Take the branches that a GPU takes, and keep their programs from other tests."""
    jax.clear_caches()
    with mock.patch.object(jax, "default_backend", return_value="gpu"):
        yield
    jax.clear_caches()


def for_cuda(function, *arguments):
    with as_if_on_a_gpu():
        return jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()


def coupled(n, strength):
    rng = np.random.default_rng(n)
    # Multiples of 1/64 add up without rounding, in any order.
    upper = np.triu(np.round(rng.normal(0, 64 * strength / n**0.5, (n, n))) / 64, 1)
    weights = np.float32(upper + upper.T)
    return weights, -weights.sum(axis=1) / 2, np.float32(rng.integers(0, 2, (n, 256)))


@pytest.mark.parametrize("tempered", [False, True])
@pytest.mark.parametrize("n", [1, 9, 40, 131])
def test_the_fused_sweep_is_the_sequential_one(n, tempered):
    weights, biases, x = map(jax.numpy.asarray, coupled(n, 8))
    tempering = (jax.numpy.full(256, 0.5, "float32"), x[::-1] - 0.5) * tempered

    def swept():
        sweep = jax.jit(lambda *own: chains.pair_sweeper(weights, biases)(*own))
        return sweep(jax.random.key(1), x, *tempering)

    expected = swept()
    with mock.patch.object(chains, "on_cpu", return_value=False):
        assert_array_equal(swept(), expected)
    assert 0.2 < np.mean(expected != x) < 0.8


def test_passes_are_few_but_follow_a_cascade_to_its_end():
    def turns_on(sites, odds):
        return (odds > 0).astype(odds.dtype)

    weights, biases, x = coupled(500, 1)
    noise = np.float32(np.random.default_rng(0).logistic(size=x.shape))
    from_later = np.triu(weights, 1) @ x + biases[:, None] + noise
    assert fused.by_passes(weights, from_later, x, turns_on)[1] < 15
    # Each site copies the one before, and the first is on.
    first_on = np.append(1.0, np.full(29, -0.5))[:, None]
    y, passes = fused.by_passes(np.eye(30, k=-1), first_on, np.zeros((30, 1)), turns_on)
    assert (y.all(), passes) == (True, 31)


def test_a_small_sweep_has_no_loop_over_sites(float32):
    weights, biases, x = coupled(10, 1)

    def swept(key):
        return chains.pair_sweeper(weights, biases)(key, x)

    assert "dynamic_update_slice" not in for_cuda(swept, jax.random.key(0))


@pytest.mark.parametrize("name", ["inverse", "natural gradient"])
def test_a_batch_takes_eigenvalues_only_if_some_lane_needs_them(name):
    def natural(metric):
        optimizer = cj.natural_gradient(0.1, metric=metric)
        return optimizer.update(np.ones(3), optimizer.init(np.ones(3)))[0]

    function = natural if name == "natural gradient" else lambda matrix: invert(matrix, True)
    # Where a conditional has become a selection, both of its sides always run.
    with mock.patch.object(jax.lax, "platform_dependent", lambda *own, cpu, default: default(*own)):
        program = jax.make_jaxpr(jax.vmap(function))(np.stack([np.eye(3)] * 2)).jaxpr

    def always_run(jaxpr):
        for equation in jaxpr.eqns:
            yield equation.primitive.name
            if equation.primitive.name != "cond":
                for inner in jax.tree.leaves(equation.params):
                    inner = getattr(inner, "jaxpr", inner)
                    yield from always_run(inner) if hasattr(inner, "eqns") else ()

    assert "eigh" in str(program)
    assert {"cholesky", "eigh"} & set(always_run(program)) == {"cholesky"}


def test_chains_stay_on_an_accelerator():
    def work(key, x):
        return x + jax.random.uniform(key, x.shape)

    arguments = (work, jax.random.key(0), np.arange(8.0).reshape(4, 2))
    expected = on_two_threads(*arguments)
    with mock.patch.object(jax, "default_backend", return_value="gpu"):
        moved = on_two_threads(*arguments)
    assert isinstance(moved, jax.Array)
    assert_array_equal(moved, expected)


@pytest.mark.slow
@pytest.mark.busy
def test_a_wide_fit_by_the_branches_of_a_gpu():
    with as_if_on_a_gpu():
        fit = cj.fit(ROWS, engine="approximate")
        drawn = Approximate(MODEL).sample(jax.random.key(0), 20_000).rows
    exactly = cj.fit(ROWS, engine="exact")
    assert (abs(fit.estimate - exactly.estimate) < exactly.stderr).mean() > 0.95
    assert_allclose(drawn.mean(axis=0), TRUTH.sample(20_000).mean(axis=0), atol=0.03)


@pytest.mark.parametrize("name", PROGRAMS)
def test_what_a_gpu_would_run(name, float32):
    text = for_cuda(PROGRAMS[name], MODEL)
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
