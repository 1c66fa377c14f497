"""Families of one's own: a sweep of a tied ring, and sums of a statistic chunk by chunk."""

import functools
import time
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

import cifjax as cj
from benchmarks.measure import Row, best_seconds, duration, in_a_fresh_process

_MOST_RATIO = 1.5


def run() -> Iterator[Row]:
    for n in (8, 12):
        yield _sweep(n)
    gigabytes, seconds, error = in_a_fresh_process(_chunks)
    measured = f"{duration(seconds)} and {gigabytes:.1f} GB, with an error of {error:.0e}"
    yield Row("ψ and η of two own statistics on 26 variables, in a new process", measured, "", None)


def _sweep(n: int) -> Row:
    terms = cj.Terms.from_graph(n, [(i, (i + 1) % n) for i in range(n)])
    ring = cj.Curved(terms, lambda u: jnp.repeat(u, n), [0.0, 0.0])

    def truth(key: jax.Array, _: int) -> cj.Curved:
        return ring.with_vector(jax.random.normal(key, (2,)) / 2)

    def sweep(family: str, method: str) -> None:
        spec = {"variables": n, "distributions": 100, "repeats": 1, "sample_sizes": [500]}
        spec |= {"family": family, "methods": [method], "preset": "fit"}
        cj.sweep(spec, families={"ring": truth}, estimators={"tied": ring})

    calls = [functools.partial(sweep, *own) for own in [("ring", "tied"), ("sparse-ising", "ml")]]
    first = []
    for call in calls:
        jax.clear_caches()
        start = time.perf_counter()
        call()
        first.append(time.perf_counter() - start)
    ours, theirs = best_seconds(*calls, rounds=3)
    ratios = ours / theirs, first[0] / first[1]
    return Row(
        f"100 runs of a tied ring of {n}, against `ml` on a built-in family",
        f"{ratios[0]:.2f}× the time ({duration(ours)}), and {ratios[1]:.2f}× with compilation",
        f"≤ {_MOST_RATIO}×",
        max(ratios) <= _MOST_RATIO,
    )


def _chunks(n: int = 26) -> float:
    ones = np.arange(n + 1)
    with jax.enable_x64(True):
        model = cj.Flat(n, lambda x: jnp.stack([x.sum(), x.sum() % 2]), [-0.5, 1.0])
        found = np.append(model.psi(), model.eta())
    weights = special.comb(n, ones) * np.exp(ones % 2 - ones / 2)
    means = np.average([ones, ones % 2], axis=1, weights=weights)
    return abs(found - np.append(np.log(weights.sum()), means)).max()
