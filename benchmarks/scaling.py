"""The exact fit's time and memory against n, beside one matrix product of 2^n multiply-adds."""

import functools
import time
from collections.abc import Iterator

import jax
import jax.numpy as jnp

import cifjax as cj
from benchmarks.measure import RESULTS, Row, best_seconds, duration, in_a_fresh_process
from benchmarks.peers import ising_rows
from cifjax.exact.block_layout import block_sizes

_SIZES = (12, 16, 20, 24, 30, 33, 36)
# Beyond this, compiling is a small part of one call, and a second is not worth the wait.
_TWICE_UP_TO = 30


def run() -> Iterator[Row]:
    points = []
    for n in _SIZES:
        memory, _, (seconds, compiling) = in_a_fresh_process(functools.partial(_fit, n))
        a, b, c = (2**size for size in block_sizes(n))
        (bare,) = best_seconds(functools.partial(jnp.matmul, jnp.ones((a, c)), jnp.ones((c, b))))
        points.append((n, seconds, bare, memory))
        yield Row(
            f"`cj.fit` by `ml`, with standard errors, n = {n}",
            f"{duration(seconds)}, or {seconds / bare:,.0f} products of {duration(bare)}",
            "< 8 GB",
            memory < 8,
            duration(compiling) if compiling else "included",
            f"{memory:.2f} GB",
        )
    _draw(*zip(*points, strict=True))


def _fit(n: int) -> tuple[float, float]:
    jax.config.update("jax_enable_x64", True)
    rows, times = ising_rows(n), []
    for _ in range(3 if n <= _TWICE_UP_TO else 1):
        start = time.perf_counter()
        if (status := cj.fit(rows, "ml").status) != "converged":
            raise RuntimeError(f"the fit ended as {status}")
        times.append(time.perf_counter() - start)
    return min(times), times[0] - min(times)


def _draw(*columns: tuple[float, ...]) -> None:
    from matplotlib.figure import Figure

    sizes, seconds, bare, memory = columns
    figure = Figure((8, 3.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    left.semilogy(sizes, seconds, "o-", label="a whole fit")
    left.semilogy(sizes, bare, "s--", label="one bare matrix product")
    left.set(xlabel="variables", ylabel="seconds")
    left.legend()
    right.plot(sizes, memory, "o-")
    right.set(xlabel="variables", ylabel="peak memory, GB", ylim=(0, None))
    figure.savefig(RESULTS / "scaling.png", dpi=100)
