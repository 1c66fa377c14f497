"""Fits beyond enumeration. Their settings were chosen on simulations and validation files."""

import functools
import time
from collections.abc import Iterator

import jax
import numpy as np

import cifjax as cj
from benchmarks.measure import (
    Row,
    best_seconds,
    duration,
    or_unavailable,
    peak_memory,
    published,
    run_r,
    speedup,
)
from cifjax.inference.markov import Sampler

_SEED = 20261226


def run() -> Iterator[Row]:
    yield _against_scikit_learn()
    for size in (1000, 10_000):
        yield from or_unavailable(f"edges, N = {size:,}, against the lasso", _edges(size))
    yield peak_memory("`pseudo`, n = 1,000, N = 10,000", functools.partial(_fit, "pseudo"), 4)
    yield peak_memory("`auto` with refinement, the same", functools.partial(_fit, "auto"), 4)
    yield _growth()
    yield from _retina()


def _sparse(n: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the couplings of a model with three neighbours a variable, and rows from it."""
    rng = np.random.default_rng([_SEED, n])
    sizes = rng.choice([-1, 1], (n, n)) * rng.uniform(0.1, 0.4, (n, n))
    upper = np.triu((rng.random((n, n)) < 3 / n) * sizes, 1)
    model = cj.BoltzmannMachine.from_spins(upper + upper.T, rng.normal(0, 0.3, n))
    rows = cj.gibbs(jax.random.key(n), model, rng.integers(0, 2, (size, n)), 40)
    return np.asarray(model.theta)[n:], np.asarray(rows)


def _against_scikit_learn() -> Row:
    from sklearn.linear_model import LogisticRegression

    truth, x = _sparse(100, 10_000)

    def node_wise(solver: str) -> np.ndarray:
        weights, spins = np.zeros((100, 100)), x - 0.5
        for i, others in enumerate(~np.eye(100, dtype=bool)):
            regression = LogisticRegression(C=1e8, solver=solver).fit(spins[:, others], x[:, i])
            weights[i, others] = regression.coef_[0]
        return (weights + weights.T)[np.triu_indices(100, 1)] / 2

    calls = [lambda: cj.fit(x, "pseudo").estimate[100:]]
    calls += [functools.partial(node_wise, solver) for solver in ("lbfgs", "newton-cholesky")]
    own, *others = (np.std(call() - truth) for call in calls)
    ours, *theirs = best_seconds(*calls, rounds=2)
    work = (
        f"`pseudo`, n = 100, N = 10,000, against scikit-learn (errors {own:.4f}, {min(others):.4f})"
    )
    return speedup(work, ours, min(theirs), least=3)


def _edges(size: int) -> Iterator[Row]:
    truth, x = _sparse(100, size)
    seconds, *lasso = run_r("lasso.R", x)

    def f1(found: np.ndarray) -> float:
        return 2 * (found & (truth != 0)).sum() / (found.sum() + (truth != 0).sum())

    def select() -> np.ndarray:
        return cj.fit(x, refine=False).confidence[100:] > 0.5

    ours, theirs = f1(select()), f1(np.array(lasso) > 0)
    work = f"edges, n = 100, N = {size:,}: F1 against glmnet's lasso with EBIC"
    yield Row(work, f"{ours:.3f} against {theirs:.3f}", "no lower", ours >= theirs)
    yield speedup("its speed, without refinement", *best_seconds(select, rounds=2), seconds, 5)


def _fit(method: str) -> None:
    if (status := cj.fit(_sparse(1000, 10_000)[1], method).status) != "converged":
        raise RuntimeError(f"the fit ended as {status}")


def _growth() -> Row:
    shapes = [(250, 10_000), (500, 5000), (500, 10_000), (1000, 10_000)]
    calls = [functools.partial(cj.fit, _sparse(*shape)[1], "pseudo") for shape in shapes]
    times = best_seconds(*calls, rounds=1)
    units = [t / n**2 / size * 1e9 for t, (n, size) in zip(times, shapes, strict=True)]
    work = "`pseudo`, nanoseconds over N·n², at " + ", ".join(f"{N:,} × {n:,}" for n, N in shapes)
    return Row(work, ", ".join(f"{u:.2f}" for u in units), "no rise", units[-1] <= 1.2 * units[0])


def _retina() -> Iterator[Row]:
    path, start = published("users/retina_50.mat"), time.perf_counter()
    result = cj.fit(data := cj.data.read(path))
    seconds, upper = time.perf_counter() - start, np.triu_indices(data.n)
    wanted = ((data.patterns.T * data.shares) @ data.patterns)[upper]
    fresh = Sampler(jax.random.key(_SEED), result.model).batches(10 * data.size)
    got = np.mean([x.T.astype(float) @ x / len(x) for x in fresh], axis=0)[upper]
    errors = np.sqrt(np.maximum(wanted * (1 - wanted), 1 / data.size) / data.size)
    share = float(np.mean(abs(got - wanted) <= 3 * errors))
    work = "the retina: moments within 3 standard errors, by fresh chains"
    yield Row(work, f"{share:.1%}", "≥ 95%", share >= 0.95)
    yield Row("its fit, with compilation", duration(seconds), "< 300 s", seconds < 300)
