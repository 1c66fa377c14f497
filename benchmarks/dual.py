"""The time of the dual geometry's dearest calls."""

import functools
from collections.abc import Iterator

import numpy as np

import cifjax as cj
from benchmarks.measure import Row, best_seconds, duration


def run() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    model = cj.BoltzmannMachine.zeros(10).with_theta(rng.normal(0, 0.3, 55))
    p, q = (cj.Distribution.from_probs(rng.dirichlet(np.ones(8))) for _ in range(2))
    curvature, path, between = best_seconds(
        functools.partial(cj.geometry.scalar_curvature, model),
        functools.partial(cj.geometry.exponential_map, model, rng.normal(0, 0.3, 55)),
        functools.partial(cj.geometry.logarithmic_map, p, q),
    )
    yield Row("scalar curvature, all pairs of 10", duration(curvature), "< 1 s", curvature < 1)
    yield Row("a geodesic of that model from its velocity", duration(path), "", None)
    yield Row("the geodesic between two tables of 3 variables", duration(between), "", None)
