"""The same code on a GPU. What can be seen in the lowered program is checked without one."""

import contextlib
import re
from unittest import mock

import jax
import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cifjax as cj
from benchmarks import gpu_check
from cifjax import exact, sampling
from cifjax._kernel import on_cpu
from cifjax.exact.contraction import rounds_of
from cifjax.experiments.sweeps import devices
from cifjax.inference.approximate import Approximate
from cifjax.inference.threads import on_two_threads
from cifjax.objectives.curvature import invert
from cifjax.objectives.sparse import SparseRows
from cifjax.sampling import chains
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
def test_the_written_out_sweep_is_the_sequential_one(n, tempered):
    weights, biases, x = map(jax.numpy.asarray, coupled(n, 8))
    tempering = (jax.numpy.full(256, 0.5, "float32"), x[::-1] - 0.5) * tempered

    def swept():
        sweep = jax.jit(lambda *own: chains.pair_sweeper(weights, biases)(*own))
        return sweep(jax.random.key(1), x, *tempering)

    expected = swept()
    with mock.patch.object(chains, "on_cpu", return_value=False):
        assert_array_equal(swept(), expected)
    assert 0.2 < np.mean(expected != x) < 0.8


@pytest.mark.parametrize("seed", range(6))
def test_rounds_sum_trees_rings_and_absent_terms_out(seed):
    graph = nx.random_labeled_tree(11, seed=seed) if seed % 3 else nx.cycle_graph(11)
    every = [(i,) for i in range(12)] + [tuple(sorted(edge)) for edge in graph.edges]
    terms = cj.Terms(12, every[seed // 3 : len(every) - seed % 2])
    theta = np.random.default_rng(seed).normal(0, 3, len(terms))
    truth = oracle.Enumerated(12, list(terms), theta)
    assert len(rounds_of(terms).reads) < 7
    with mock.patch.object(exact.elimination, "on_cpu", return_value=False):
        route = exact.elimination.Elimination(terms)
        found = route.psi(jax.numpy.asarray(theta)), *route.psi_eta_fisher(jax.numpy.asarray(theta))
    for ours, theirs in zip(found, (truth.psi, truth.psi, truth.eta, truth.fisher), strict=True):
        assert_allclose(ours, theirs, atol=1e-12)


def test_a_long_chain_takes_a_dozen_rounds_and_a_grid_has_none():
    assert len(rounds_of(cj.Terms.from_graph(2000, nx.path_graph(2000))).reads) <= 12
    assert rounds_of(cj.Terms.from_graph(16, nx.grid_2d_graph(4, 4))) is None


def test_rows_stay_dense_on_an_accelerator():
    rows = oracle.baskets(4000, 100) * (np.random.default_rng(0).random((4000, 100)) < 0.1)
    assert SparseRows.of(rows, rows.mean(axis=0)) is not None
    with mock.patch.object(jax, "default_backend", return_value="gpu"):
        assert SparseRows.of(rows, rows.mean(axis=0)) is None


@pytest.mark.parametrize("by_name", [False, True])
def test_the_default_device_is_heeded(by_name):
    cpu = jax.devices("cpu")[0]
    with mock.patch.object(jax, "default_backend", return_value="gpu"):
        assert not on_cpu()
        with jax.default_device("cpu" if by_name else cpu):
            assert on_cpu()
            assert devices.every()[0] == cpu


@pytest.mark.compiled
def test_the_check_finds_each_fault():
    def found(function, converges=False, mebibytes=0):
        text = jax.jit(function).lower(np.ones(3)).compile().as_text()
        return gpu_check.faults(gpu_check.Program("", function, (), 1, converges), text, mebibytes)

    def counted(step):
        return lambda x: jax.lax.fori_loop(0, 3, lambda _, x: step(x), x)

    def open_ended(x):
        return jax.lax.while_loop(lambda x: x[0] > 0.1, jax.numpy.sin, x)

    assert not found(counted(jax.numpy.sin))
    assert not found(open_ended, converges=True)
    assert found(open_ended) == ["a loop whose end depends on data"]
    assert found(jax.numpy.sin, mebibytes=2) == ["temporaries past the budget"]
    on_host = counted(lambda x: jax.pure_callback(np.sin, x, x))
    assert found(on_host) == ["a copy to the host inside a loop"]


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


def test_an_accelerator_takes_all_chains_at_once_and_keeps_them():
    def work(key, x):
        return x + jax.random.uniform(key, x.shape)

    arguments = (work, jax.random.key(0), np.arange(8.0).reshape(4, 2))
    expected = work(*arguments[1:])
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
