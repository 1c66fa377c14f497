"""Ordinal and nominal variables: the exact engine's speed, and real questionnaires by default."""

import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy import optimize

import cifjax as cj
from benchmarks.measure import Row, best_seconds, duration, published, speedup

_SEEDS = 5


def run() -> Iterator[Row]:
    yield _boredom()
    yield _psi()
    yield _command("Wenchuan.csv", "17 items of 5 levels")
    yield _command("bfi.csv", "25 items of 6 levels", "--drop", "gender,education,age")
    yield from _agreement()


def numpy_fit(x: np.ndarray) -> np.ndarray:
    """Return the couplings by BFGS, with gradients by three blocks and ranks that are centred."""
    n, levels = x.shape[1], x.max() + 1
    upper = np.triu_indices(n, 1)
    blocks = np.array_split(np.arange(n), 3)
    states = [np.array(list(itertools.product(range(levels), repeat=len(own)))) for own in blocks]
    scores = [(own - x.mean(axis=0)[b]) / x.std() for own, b in zip(states, blocks, strict=True)]
    ones = [np.eye(levels)[own].reshape(len(own), -1) for own in states]
    centred = (x - x.mean(axis=0)) / x.std()
    rates = np.eye(levels)[x].mean(axis=0)
    target = np.append(rates, (centred.T @ centred / len(x))[upper])

    def loss(theta: np.ndarray) -> tuple[float, np.ndarray]:
        thresholds = theta[: rates.size].reshape(rates.shape)
        weights = np.zeros((n, n))
        weights[upper] = theta[rates.size :]
        own = [
            on @ thresholds[b].ravel() + (s @ weights[np.ix_(b, b)] * s).sum(axis=1)
            for on, s, b in zip(ones, scores, blocks, strict=True)
        ]
        pairs = [(0, 1), (0, 2), (1, 2)]
        ab, ac, bc = (
            np.exp(
                scores[i] @ weights[np.ix_(blocks[i], blocks[j])] @ scores[j].T
                + (own[i][:, None] + own[j]) / 2
            )
            for i, j in pairs
        )
        joints = [ab * (ac @ bc.T), ac * (ab @ bc), bc * (ab.T @ ac)]
        total = joints[0].sum()
        margins = [joints[0].sum(axis=1), joints[0].sum(axis=0), joints[1].sum(axis=0)]
        second = np.zeros((n, n))
        for (i, j), joint in zip(pairs, joints, strict=True):
            second[np.ix_(blocks[i], blocks[j])] = scores[i].T @ joint @ scores[j]
        for s, margin, b in zip(scores, margins, blocks, strict=True):
            second[np.ix_(b, b)] = (s.T * margin) @ s
        eta = np.concatenate([*map(np.matmul, margins, ones), second[upper]]) / total
        return np.log(total) - theta @ target, eta - target

    start = np.append(np.log(rates), np.zeros(len(upper[0])))
    found = optimize.minimize(loss, start, jac=True, method="BFGS", tol=1e-8)
    return found.x[rates.size :] / x.var()


def _boredom() -> Row:
    table = pd.read_csv(published("users/Boredom.csv")).drop(columns="language")
    data = cj.data.read(table, time=False)
    calls = [lambda: cj.fit(data, "ml").estimate[-28:], lambda: numpy_fit(table.to_numpy() - 1)]
    np.testing.assert_allclose(*(call() for call in calls), atol=1e-6)
    work = "`ml` of Boredom (7^8 states) with errors, against NumPy by blocks and BFGS without"
    return speedup(work, *best_seconds(*calls), 5)


def _psi() -> Row:
    rng = np.random.default_rng(0)
    model = cj.fit(rng.integers(5, size=(500, 12)), "pseudo").model
    psi = jax.jit(lambda theta: model.log_partition(theta))
    product = jax.jit(lambda left, right: left @ right.T)
    theta, square = jnp.asarray(model.theta), jnp.asarray(rng.random((5**4, 5**4)))
    ours, bare = best_seconds(lambda: psi(theta), lambda: product(square, square), rounds=20)
    measured = f"{ours / bare:.2f} products ({duration(ours)} against {duration(bare)})"
    return Row("ψ of 12 items of 5 levels, in bare products", measured, "≤ 2", ours <= 2 * bare)


def _command(name: str, size: str, *flags: str) -> Row:
    command = [sys.executable, "-m", "cifjax", "fit", published(f"users/{name}"), *flags]
    with tempfile.TemporaryDirectory() as empty:
        start = time.perf_counter()
        settings = os.environ | {"XDG_CACHE_HOME": empty}
        subprocess.run(command, env=settings, capture_output=True, check=True)
        seconds = time.perf_counter() - start
    work = f"`cifjax fit {name}`: {size} with missing cells, with an empty cache"
    return Row(work, duration(seconds), "≤ 60 s", seconds <= 60)


def _agreement() -> Iterator[Row]:
    data = cj.data.read(pd.read_csv(published("users/Wenchuan.csv")).iloc[:, :12])
    exact = cj.fit(data, engine="exact")
    fits = [cj.fit(data, engine="approximate", seed=seed) for seed in range(_SEEDS)]
    apart = max((abs(fit.estimate - exact.estimate) / exact.stderr).max() for fit in fits)
    ratios = np.array([fit.stderr / exact.stderr for fit in fits])
    work = f"12 items of Wenchuan, approximate against exact, at worst over {_SEEDS} seeds"
    yield Row(f"{work}: an estimate", f"{apart:.2f} standard errors off", "≤ 0.25", apart <= 0.25)
    measured = f"{ratios.min():.2f} to {ratios.max():.2f} times"
    yield Row("the same: an error", measured, "0.9 to 1.1", abs(ratios - 1).max() <= 0.1)
