"""What a GPU should reach. It needs no data. On a CPU the same work runs at smaller sizes."""

import functools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

import cifjax as cj
from benchmarks.measure import Row, best_seconds, duration
from cifjax import exact


def run() -> Iterator[Row]:
    small = jax.default_backend() == "cpu"
    for dtype in (np.float64, np.float32):
        yield _moments(30 if small else 42, dtype)
    yield _contrastive(100 if small else 4096)
    spec = {"methods": ["ml", "cd", "cd-cif"], "sample_sizes": range(100, 1201, 100)}
    spec |= {"sample_sizes": 100} if small else {}
    (seconds,) = best_seconds(lambda: cj.sweep(spec, progress=False), rounds=1)
    yield Row("Figure 3a" + " at N = 100" * small, duration(seconds), "≤ 10 s", seconds <= 10)


def _moments(n: int, dtype: type) -> Row:
    terms = cj.Terms.up_to(n)
    theta = np.random.default_rng(0).normal(0, 0.1, len(terms)).astype(dtype)
    both = jax.jit(jax.value_and_grad(functools.partial(cj.log_partition, terms)))
    with exact.on_devices():
        (seconds,) = best_seconds(lambda: both(theta), rounds=3)
        met = seconds <= 1 and bool(jnp.isfinite(both(theta)[0]))
    return Row(f"ψ and η, n = {n}, {dtype.__name__}", duration(seconds), "≤ 1 s", met)


def _contrastive(runs: int) -> Row:
    start, key, steps = cj.BoltzmannMachine.zeros(10), jax.random.key(0), 100
    data = jax.random.bernoulli(key, shape=(runs, 1200, 10)).astype(np.float32)
    one = functools.partial(cj.train, rule=cj.ContrastiveDivergence(), steps=steps)
    batch, keys = jax.jit(jax.vmap(one, (0, None, 0))), jax.random.split(key, runs)
    rate = steps * data.size / best_seconds(lambda: batch(keys, start, data), rounds=3)[0]
    work = f"{runs:,} CD-1 runs, n = 10, N = 1200: site updates a second"
    return Row(work, f"{rate / 1e9:.3g} × 10^9", "≥ 20 × 10^9", rate >= 20e9)
