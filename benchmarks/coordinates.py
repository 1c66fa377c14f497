"""Conversions among p, η and θ, against the same conversions by an in-place NumPy butterfly."""

from collections.abc import Callable, Iterator

import jax
import numpy as np

from benchmarks.measure import Row, best_seconds, peak_memory, speedup
from cifjax import Distribution, lattice

_N = 20


def run() -> Iterator[Row]:
    subsets = lattice.all_subsets(_N).astype(np.intp)

    def by_state(values: np.ndarray, empty: float) -> np.ndarray:
        table = np.full(2**_N, empty)
        table[subsets] = values
        return table

    def softmax(energies: np.ndarray) -> np.ndarray:
        weights = np.exp(energies - energies.max())
        return weights / weights.sum()

    p = _probs(_N)
    eta = _butterfly(p.copy(), np.add, into=0)[subsets]
    theta = _butterfly(np.log(p), np.subtract, into=1)[subsets]
    conversions = {
        "the transform alone": (p, lattice.superset_sums, lambda: _butterfly(p.copy(), np.add, 0)),
        "p → η": (
            p,
            lambda p: Distribution.from_probs(p).eta(),
            lambda: _butterfly(p.copy(), np.add, into=0)[subsets],
        ),
        "η → p": (
            eta,
            lambda eta: Distribution.from_eta(eta).probs(),
            lambda: _butterfly(by_state(eta, 1.0), np.subtract, into=0),
        ),
        "p → θ": (
            p,
            lambda p: Distribution.from_probs(p).theta,
            lambda: _butterfly(np.log(p), np.subtract, into=1)[subsets],
        ),
        "θ → p": (
            theta,
            lambda theta: Distribution.from_theta(theta).probs(),
            lambda: softmax(_butterfly(by_state(theta, 0.0), np.add, into=1)),
        ),
    }
    for name, (values, ours, theirs) in conversions.items():
        yield _row(name, jax.device_put(values), jax.jit(ours), theirs)
    yield peak_memory("p → η → θ → p, n = 24", _round_trip, 1)


def _row(name: str, values: jax.Array, ours: Callable, theirs: Callable) -> Row:
    np.testing.assert_allclose(ours(values), theirs(), rtol=1e-6, atol=1e-11)
    times = best_seconds(lambda: ours(values), theirs, rounds=20)
    return speedup(f"{name}, n = {_N}, against a NumPy butterfly", *times, least=3)


def _probs(n: int) -> np.ndarray:
    weights = np.random.default_rng(0).uniform(0.1, 1, 2**n)
    weights /= weights.sum()
    return weights


def _butterfly(table: np.ndarray, operation: np.ufunc, into: int) -> np.ndarray:
    for bit in range(_N):
        halves = table.reshape(2**bit, 2, -1)
        operation(halves[:, into], halves[:, 1 - into], out=halves[:, into])
    return table


def _round_trip() -> None:
    with jax.enable_x64(True):
        values = jax.device_put(_probs(24))
        steps = [Distribution.from_probs, Distribution.eta, Distribution.from_eta]
        for step in [*steps, lambda p: p.theta, Distribution.from_theta, Distribution.probs]:
            values = jax.block_until_ready(step(values))
        np.testing.assert_allclose(values[::4097], _probs(24)[::4097], rtol=1e-5)
