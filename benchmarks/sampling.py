"""Site updates a second, against a C loop built with whichever flags make it fastest."""

import ctypes
import functools
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

import cifjax as cj
from benchmarks.measure import Row, best_seconds

_FLAGS = ["-O2", "-O3 -march=native", "-O3 -march=native -ffast-math"]
_C_SWEEPS = 100


def run() -> Iterator[Row]:
    key, rng = jax.random.key(0), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        loops = [_compile(flags, Path(folder, f"{i}.so")) for i, flags in enumerate(_FLAGS)]

    @jax.jit
    def hundred_runs(data: jax.Array) -> jax.Array:
        start, rule = cj.BoltzmannMachine.zeros(10), cj.ContrastiveDivergence(sweeps=1)
        one_run = functools.partial(cj.train, rule=rule, steps=200)
        return jax.vmap(one_run, (0, None, 0))(jax.random.split(key, 100), start, data).model.theta

    data = jax.device_put(rng.integers(0, 2, (100, 1200, 10)).astype(np.float32))
    work = "100 CD-1 runs, n = 10, N = 1200"
    yield _row(work, lambda: hundred_runs(data), 200 * data.size, loops, data[0], 2)

    model, x = _model(100), jax.device_put(rng.integers(0, 2, (1024, 100)).astype(np.float32))
    work = "`gibbs`, dense, n = 100, 1024 chains"
    yield _row(work, lambda: cj.gibbs(key, model, x, 100), 100 * x.size, loops, x, 1.5)


def _model(n: int) -> cj.BoltzmannMachine:
    start = cj.BoltzmannMachine.zeros(n)
    return start.with_theta(np.random.default_rng(n).normal(0, n**-0.5, len(start.terms)))


def _compile(flags: str, path: Path) -> Callable[..., None]:
    source, compiled = Path(__file__).with_name("gibbs.c"), path.with_suffix(".o")
    # Linking with -ffast-math would change this whole process's floating-point mode.
    subprocess.run(["cc", *flags.split(), "-fPIC", "-c", source, "-o", compiled], check=True)
    subprocess.run(["cc", "-shared", compiled, "-o", path, "-lm"], check=True)
    loop = ctypes.CDLL(str(path)).gibbs
    loop.argtypes = [ctypes.c_int] * 3 + [np.ctypeslib.ndpointer(np.float32, flags="C")] * 3
    return loop


def _row(
    work: str, ours: Callable[[], Any], updates: int, loops: list[Any], x: jax.Array, least: float
) -> Row:
    chains, n = x.shape
    model = _model(n)
    arrays = [np.array(a, np.float32, order="C") for a in (model.weights, model.biases, x)]
    baselines = [functools.partial(loop, n, chains, _C_SWEEPS, *arrays) for loop in loops]
    seconds, *others = best_seconds(ours, *baselines)
    rate, baseline = updates / seconds, _C_SWEEPS * x.size / min(others)
    measured = f"{rate / baseline:.1f}× ({rate / 1e6:.0f} against {baseline / 1e6:.0f} M updates/s)"
    return Row(f"{work}, against a C loop", measured, f"≥ {least:g}×", rate >= least * baseline)
