"""Elimination: the UAI 2014 models, a grid beside dwave-samplers, long chains, and a fit."""

import functools
import math
import time
from collections.abc import Iterator
from decimal import Decimal

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np

import cifjax as cj
from benchmarks.measure import (
    Row,
    best_seconds,
    duration,
    in_a_fresh_process,
    or_unavailable,
    published,
    speedup,
)
from cifjax.lattice.terms import elimination_order

# The competition's own log₁₀ Z.
_SOLUTIONS = {
    "DBN_11": "58.5307",
    "Grids_11": "169.408",
    "Grids_12": "303.086",
    "Segmentation_11": "-23.9961",
    "Grids_15": "291.733",
    "Grids_18": "1962.98",
    "Alchemy_11": "606.279",
}
_GRAPHS = {"chain": nx.path_graph, "random tree": functools.partial(nx.random_labeled_tree, seed=0)}
_SAMPLES = 20
_SEARCH_SECONDS = 30
_psi_eta = jax.value_and_grad(cj.log_partition, argnums=1)


def run() -> Iterator[Row]:
    yield from map(_competition, _SOLUTIONS)
    yield from or_unavailable("a 16 × 16 grid, against dwave-samplers", _against_dwave())
    yield from or_unavailable("`Grids_15`, against cotengra", _against_cotengra())
    for name in _GRAPHS:
        yield from _long(name)
    yield from _fits()


def _model(graph: nx.Graph, seed: int = 0) -> cj.LogLinear:
    """Return a spin glass: couplings and fields in ±1 coding are N(0, 0.2²)."""
    terms = cj.Terms.from_graph(len(graph), graph)
    spins = np.random.default_rng(seed).normal(0, 0.2, len(terms))
    pairs = terms.columns[terms.n :]
    totals = np.bincount(pairs.ravel(), spins[terms.n :].repeat(2), terms.n)
    return cj.LogLinear(terms, np.append(2 * (spins[: terms.n] - totals), 4 * spins[terms.n :]))


def _solve(name: str) -> tuple[float, int]:
    with jax.enable_x64(True):
        model, offset = cj.data.read_uai(published(f"uai/{name}.uai"))
        psi, _ = jax.device_get(_psi_eta(model.terms, model.theta))
    return (float(psi) + offset) / math.log(10), model.terms.width


def _competition(name: str) -> Row:
    gigabytes, seconds, (value, width) = in_a_fresh_process(functools.partial(_solve, name))
    known = Decimal(_SOLUTIONS[name])
    return Row(
        f"UAI 2014 `{name}`, of width {width}: log₁₀ Z, and η",
        f"{value:.5f} in {duration(seconds)}",
        f"{known} in ≤ 120 s and 4 GB",
        Decimal(value).quantize(known) == known and seconds <= 120 and gigabytes <= 4,
        memory=f"{gigabytes:.2f} GB",
    )


def _against_dwave() -> Iterator[Row]:
    import dimod
    from dwave.samplers import TreeDecompositionSampler

    model = _model(nx.grid_2d_graph(16, 16))
    terms = model.terms
    pairs = dict(zip(list(terms)[terms.n :], -model.theta[terms.n :], strict=True))
    theirs = dimod.BQM(dict(enumerate(-model.theta[: terms.n])), pairs, 0, "BINARY")
    orders = {"its own order": None, "our order": list(elimination_order(terms).variables)}
    for name, order in orders.items():
        for work, ours, least in [("ψ", cj.log_partition, 5), ("ψ and η", _psi_eta, 3)]:
            options = {"elimination_order": order, "marginals": ours is _psi_eta}
            peer = functools.partial(TreeDecompositionSampler().sample, theirs, **options)
            np.testing.assert_allclose(peer().info["log_partition_function"], model.psi())
            times = best_seconds(functools.partial(ours, terms, model.theta), peer, rounds=3)
            yield speedup(
                f"{work} of a 16 × 16 grid, against dwave-samplers in {name}", *times, least
            )


def _against_cotengra() -> Iterator[Row]:
    """Yield the times once each has its order and is compiled, and the times until then."""
    import cotengra

    model, _ = cj.data.read_uai(published("uai/Grids_15.uai"))
    terms = model.terms
    jax.clear_caches()
    start = time.perf_counter()
    psi, eta = jax.block_until_ready(_psi_eta(terms, model.theta))
    ours = time.perf_counter() - start
    inputs = [tuple(map(cotengra.get_symbol, term)) for term in terms]
    sizes = {symbol: 2 for symbols in inputs for symbol in symbols}
    search = cotengra.HyperOptimizer(max_time=_SEARCH_SECONDS, minimize="combo", parallel=False)
    start = time.perf_counter()
    tree = search.search(inputs, (), sizes)

    # Each term's share of Z is taken out, to keep the products within float64's range.
    factor = math.exp(-psi / len(terms))

    @jax.jit
    @jax.value_and_grad
    def contracted(theta: jax.Array) -> jax.Array:
        ones = [jnp.full((2,) * len(term), factor) for term in terms]
        each = zip(ones, jnp.exp(theta), strict=True)
        return jnp.log(tree.contract([one.at[(1,) * one.ndim].mul(on) for one, on in each])) + psi

    found = jax.block_until_ready(contracted(model.theta))
    theirs = time.perf_counter() - start
    np.testing.assert_allclose(np.append(*found), np.append(psi, eta), atol=1e-9)
    calls = (lambda: _psi_eta(terms, model.theta), lambda: contracted(model.theta))
    work = "ψ and η of `Grids_15`, against cotengra on JAX"
    yield speedup(work, *best_seconds(*calls, rounds=3), 2)
    yield speedup("the same at first, with its search for an order", ours, theirs, 1)


def _first_and_later(name: str, n: int) -> tuple[float, float]:
    graph = _GRAPHS[name](n)
    with jax.enable_x64(True):
        start = time.perf_counter()
        model = _model(graph)
        call = functools.partial(_psi_eta, model.terms, model.theta)
        jax.block_until_ready(call())
        return time.perf_counter() - start, best_seconds(call)[0]


def _long(name: str) -> Iterator[Row]:
    calls = (functools.partial(_first_and_later, name, n) for n in (10_000, 100_000))
    (first, later), (first_long, later_long) = (in_a_fresh_process(call)[2] for call in calls)
    measured = f"{duration(first)} at first, then {duration(later)}"
    yield Row(f"ψ and η of a {name} of 10,000", measured, "≤ 20 s", first <= 20)
    growth = first_long / first, later_long / later
    measured = "{:.1f}× at first, then {:.1f}×".format(*growth)
    yield Row("the same, ten times as long", measured, "linear: ≤ 13×", max(growth) <= 13)


def _fit(seed: int) -> np.ndarray:
    """Return whether each term's 95% interval covers the truth."""
    model = _model(nx.grid_2d_graph(10, 10), seed)
    with jax.enable_x64(True):
        rows = np.asarray(model.sample(jax.random.key(seed), 5000))
    result = cj.fit(rows, "ml", terms=model.terms)
    return abs(result.estimate - model.theta) <= 1.959964 * result.stderr


def _fits() -> Iterator[Row]:
    gigabytes, seconds, _ = in_a_fresh_process(functools.partial(_fit, 0))
    work = "`ml` of a 10 × 10 grid, N = 5,000"
    yield Row(work, duration(seconds), "≤ 60 s", seconds <= 60, memory=f"{gigabytes:.2f} GB")
    covered = np.mean([_fit(seed) for seed in range(_SAMPLES)])
    work = f"its 95% intervals, over all terms of {_SAMPLES} samples"
    yield Row(work, f"{covered:.1%} cover", "93–97%", bool(0.93 <= covered <= 0.97))
