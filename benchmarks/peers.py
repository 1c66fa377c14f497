"""The same work on the same data, by cifjax and by its peers."""

import functools
import itertools
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

import cifjax as cj
from benchmarks import baselines
from benchmarks.measure import (
    Row,
    best_seconds,
    duration,
    in_a_fresh_process,
    run_r,
    speedup,
    unavailable,
)

_CHAINS, _SWEEPS = 1024, 200
_PAPER = {"methods": ["ml", "cd", "cd-cif"], "sample_sizes": 100}

# Each peer gives its seconds, having checked its answer.
Peers = dict[str, Callable[[], float]]


def run() -> Iterator[Row]:
    rows = ising_rows(16)
    peers = {
        "SciPy's L-BFGS": functools.partial(_scipy, rows),
        "R's `loglin`": functools.partial(_loglin, rows),
        "statsmodels": functools.partial(_statsmodels, rows),
    }
    yield from _race("exact pairwise fit from moments, n = 16", _solve, (), peers, 100)
    rows, work = ising_rows(20), "`cj.fit` of 10,000 rows, n = 20"
    yield from _race(work, _fit, (), {"SciPy's L-BFGS": functools.partial(_scipy, rows)}, 500)
    yield from _race(work, _fit, (), {"NumPy in two halves": functools.partial(_halves, rows)}, 10)
    for n in (10, 100):
        peers = {
            "dwave-samplers": functools.partial(_dwave, n),
            "thrml": functools.partial(_thrml, n),
        }
        yield from _race(
            f"{_SWEEPS} Gibbs sweeps of {_CHAINS:,} chains, dense, n = {n}", _gibbs, (n,), peers, 3
        )
    yield from _race(
        "the paper's 100 runs of three methods, N = 100", _sweep, (), {"a NumPy loop": _loop}, 10
    )
    yield _cold_start()


def ising_rows(n: int, size: int = 10_000) -> np.ndarray:
    """Return rows from a dense Ising model."""
    start = np.random.default_rng(n).integers(0, 2, (size, n))
    return np.asarray(cj.gibbs(jax.random.key(n), _model(n), start, 50), float)


def _model(n: int) -> cj.BoltzmannMachine:
    rng = np.random.default_rng(n)
    upper = np.triu(rng.normal(0, 0.7 / n**0.5, (n, n)), 1)
    return cj.BoltzmannMachine.from_spins(upper + upper.T, rng.normal(0, 0.3, n))


def _race(
    work: str, prepare: Any, arguments: tuple[int, ...], peers: Peers, least: float
) -> Iterator[Row]:
    memory, _, first = in_a_fresh_process(functools.partial(_first_call, prepare, *arguments))
    ours = prepare(*arguments)
    for name, peer in peers.items():
        try:
            before, theirs, after = *best_seconds(ours), peer(), *best_seconds(ours)
        except ImportError as error:
            yield unavailable(f"{work}, against {name}", error)
        else:
            row = speedup(f"{work}, against {name}", own := min(before, after), theirs, least)
            yield row._replace(compilation=duration(first - own), memory=f"{memory:.2f} GB")


def _first_call(prepare: Any, *arguments: int) -> float:
    jax.config.update("jax_enable_x64", True)
    return _timed(prepare(*arguments))[0]


def _timed(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = jax.block_until_ready(call())
    return time.perf_counter() - start, result


def _fitted(rows: np.ndarray, call: Callable[[], np.ndarray], rounds: int = 1) -> float:
    """Return the best time of a fit, whose θ must match the rows' moments."""
    seconds, theta = min((_timed(call) for _ in range(rounds)), key=lambda pair: pair[0])
    eta = cj.LogLinear(cj.Terms.up_to(rows.shape[1]), theta).eta()
    np.testing.assert_allclose(eta, baselines.moments(rows), atol=2 * baselines.TOLERANCE)
    return seconds


def _solve() -> Callable[[], Any]:
    terms, eta = cj.Terms.up_to(16), baselines.moments(ising_rows(16))
    return lambda: cj.match_moments(terms, eta).theta


def _fit() -> Callable[[], Any]:
    rows = ising_rows(20)
    return lambda: cj.fit(rows, "ml").estimate


def _scipy(rows: np.ndarray) -> float:
    matrix = baselines.feature_matrix(rows.shape[1])
    _fitted(rows, _solve() if rows.shape[1] == 16 else _fit())
    return _fitted(rows, lambda: baselines.dense_fit(matrix, baselines.moments(rows)))


def _halves(rows: np.ndarray) -> float:
    return _fitted(rows, lambda: baselines.halves_fit(rows), rounds=5)


def _counts(rows: np.ndarray) -> np.ndarray:
    n = rows.shape[1]
    return np.bincount(rows.astype(int) @ 2 ** np.arange(n)[::-1], minlength=2**n)


def _loglin(rows: np.ndarray) -> float:
    seconds, *probs = run_r("loglin.R", _counts(rows)[:, None])
    eta = np.array(probs) @ baselines.feature_matrix(rows.shape[1])
    np.testing.assert_allclose(eta, baselines.moments(rows), atol=2 * baselines.TOLERANCE)
    return seconds


def _statsmodels(rows: np.ndarray) -> float:
    import statsmodels.api as sm

    design, counts = sm.add_constant(baselines.feature_matrix(rows.shape[1])), _counts(rows)
    return _fitted(rows, lambda: sm.GLM(counts, design, sm.families.Poisson()).fit().params[1:])


def _gibbs(n: int) -> Callable[[], Any]:
    model, key, x = _model(n), jax.random.key(0), np.zeros((_CHAINS, n), np.float32)
    return lambda: cj.gibbs(key, model, x, _SWEEPS)


def _sampled(n: int, call: Callable[[], Any]) -> float:
    """Return the best time of a sampler, whose means must agree with ours."""
    means = (np.mean(np.asarray(own()) > 0, axis=0) for own in (call, _gibbs(n)))
    np.testing.assert_allclose(*means, atol=4 / _CHAINS**0.5)
    return min(_timed(call)[0] for _ in range(2))


def _dwave(n: int) -> float:
    import dimod
    from dwave.samplers import SimulatedAnnealingSampler

    couplings, fields = _model(n).to_spins()
    model = dimod.BQM(-fields, -np.triu(couplings), 0, "SPIN")
    options = {
        "num_reads": _CHAINS,
        "beta_schedule_type": "custom",
        "beta_schedule": np.ones(_SWEEPS),
    }
    sample = functools.partial(
        SimulatedAnnealingSampler().sample, proposal_acceptance_criteria="Gibbs"
    )
    return _sampled(n, lambda: sample(model, **options).record.sample)


def _thrml(n: int) -> float:
    import thrml
    from thrml.models import IsingEBM, IsingSamplingProgram

    couplings, fields = (jax.numpy.asarray(part, np.float32) for part in _model(n).to_spins())
    nodes, pairs = [thrml.SpinNode() for _ in range(n)], couplings[np.triu_indices(n, 1)]
    with jax.enable_x64(False):
        model = IsingEBM(
            nodes, list(itertools.combinations(nodes, 2)), fields, pairs, jax.numpy.ones(())
        )
        # Every pair is coupled, so each block is one variable.
        program = IsingSamplingProgram(model, [thrml.Block([node]) for node in nodes], [])
        schedule, start = thrml.SamplingSchedule(_SWEEPS, 1, 1), [jax.numpy.zeros(1, bool)] * n

        def chain(key: jax.Array) -> jax.Array:
            return thrml.sample_states(key, program, schedule, start, [], [thrml.Block(nodes)])[0][
                0
            ]

        chains, keys = jax.jit(jax.vmap(chain)), jax.random.split(jax.random.key(0), _CHAINS)
        return _sampled(n, lambda: chains(keys))


def _sweep() -> Callable[[], Any]:
    return lambda: cj.sweep(_PAPER, progress=False).groupby("method", sort=False)["kl"].mean()


def _loop() -> float:
    seconds, kl = _timed(lambda: baselines.paper_runs(100))
    np.testing.assert_allclose(kl, _sweep()(), atol=0.03)
    return seconds


def _cold_start() -> Row:
    script = "import sys, numpy, benchmarks.baselines as b; x = numpy.loadtxt(sys.argv[1]); "
    script += "b.dense_fit(b.feature_matrix(9), b.moments(x))"
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(path := Path(folder, "rows.txt"), ising_rows(9, 1000), "%d")
        ours = ["-c", "import sys, cifjax; cifjax.fit(sys.argv[1], 'ml')"]
        calls = (
            functools.partial(subprocess.run, [sys.executable, *own, path], check=True)
            for own in (ours, ["-c", script])
        )
        row = speedup(
            "a cold start and one fit, n = 9, against SciPy's L-BFGS",
            *best_seconds(*calls, rounds=2),
            1,
        )
    return row._replace(target="", met=None)
