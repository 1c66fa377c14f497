"""An estimator from a loss: minimum probability flow on 100 variables."""

import time
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

import cifjax as cj
from benchmarks.measure import Row, duration
from tests.oracle import Islands


def flow(model: cj.LogLinear, x: jax.Array) -> jax.Array:
    neighbours = jnp.abs(x[None] - jnp.eye(len(x)))
    return jnp.exp((model.energy(x) - model.energy(neighbours)) / 2).sum()


def run() -> Iterator[Row]:
    truth = Islands(20, seed=1)
    rows = truth.sample(2000, seed=1)
    seconds = {}
    for name, method in {"`Minimize(flow)`": cj.Minimize(flow), "`pseudo`": "pseudo"}.items():
        start = time.perf_counter()
        result = cj.fit(rows, method)
        z = (result.estimate - truth.theta) / result.stderr
        seconds[name] = time.perf_counter() - start
        error = np.sqrt(np.mean((result.estimate - truth.theta) ** 2))
        covered = np.mean(abs(z) < 1.96)
        work = f"{name}: root mean square error; 95% intervals that cover"
        yield Row(work, f"{error:.3f}; {covered:.1%}", "", None)
    ours, theirs = seconds.values()
    measured = f"{ours / theirs:.0f}× ({duration(ours)} against {duration(theirs)})"
    yield Row("its time over `pseudo`'s, with errors and compilation", measured, "", None)
