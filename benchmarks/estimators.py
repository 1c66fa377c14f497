"""How well `auto` estimates. No seed or split here was used in developing it."""

from collections.abc import Iterator

import jax
import numpy as np

import cifjax as cj
from benchmarks.measure import Row, published
from cifjax import experiments, learning
from cifjax.experiments.sweeps.families import sparse_ising

_SEED = 20261225
_SIZES = range(100, 1201, 100)
_SPLITS = 20
_PENALTIES = np.geomspace(0.1, 100, 19)
_TABLES = {
    "NLTCS": ("density/nltcs.train.data", {}),
    "ability": ("users/ability.csv", {"missing": "drop"}),
    "ADHD": ("users/ADHD.csv", {"drop": "group"}),
    "Supreme Court": ("users/SCOTUS_n9_N895_Data.dat", {}),
}


def run() -> Iterator[Row]:
    yield from _simulations()
    yield from map(_calibration, (100, 300, 1200))
    for name, (path, options) in _TABLES.items():
        rows = cj.data.read(published(path), **options).rows().astype(float)
        yield from (_held_out(name, rows, size) for size in (100, 250))


def _simulations() -> Iterator[Row]:
    def means(family: str, methods: list[str]) -> dict[str, np.ndarray]:
        spec = {"methods": methods, "sample_sizes": _SIZES, "family": family, "seed": _SEED}
        table = experiments.summarize(cj.sweep(spec))
        return {name: table["kl"][table["method"] == name].to_numpy() for name in methods}

    kl = means("simplex", ["auto", "ml", "cd", "cd-cif"])
    own = kl.pop("auto")
    measured = f"{own[0]:.3f} (CD-CIF {kl['cd-cif'][0]:.3f})"
    yield Row("the paper's family, N = 100: KL", measured, "≤ 0.44", own[0] <= 0.44)
    lead = (np.min(list(kl.values()), axis=0) - own).min()
    yield Row("the same, N to 1200: least lead on ML, CD-1, CD-CIF", f"{lead:.4f}", "> 0", lead > 0)
    kl = means("sparse-ising", ["auto", "ml"])
    shares = kl["auto"] / kl["ml"]
    measured = f"{shares.min():.2f} to {shares.max():.2f}"
    yield Row("sparse Ising, N to 1200: KL over ML's", measured, "≤ 0.5", shares.max() <= 0.5)


def _calibration(size: int) -> Row:
    def one(key: jax.Array) -> tuple[jax.Array, jax.Array]:
        key_truth, key_sample = jax.random.split(key)
        truth = sparse_ising(key_truth, 10)
        eta = truth.statistics(truth.sample(key_sample, size)).mean(axis=0)
        return learning.auto(truth.terms, eta, size).confidence[10:] > 0.9, truth.theta[10:] != 0

    sure, real = jax.jit(jax.vmap(one))(jax.random.split(jax.random.key(_SEED + size), 200))
    right, found = float(real[sure].mean()), float(sure[real].mean())
    measured = f"{right:.1%} of {int(sure.sum()):,} ({found:.0%} of the real ones found)"
    return Row(
        f"sparse Ising, N = {size}: real, if confidence > 0.9", measured, "≥ 90%", right >= 0.9
    )


def _held_out(name: str, rows: np.ndarray, size: int) -> Row:
    rng, model = np.random.default_rng([_SEED, size]), cj.BoltzmannMachine.zeros(rows.shape[1])
    scores = []
    for _ in range(_SPLITS):
        parts = np.split(rng.permutation(rows), [size])
        eta, test = (model.statistics(part).mean(axis=0) for part in parts)
        fits = [learning.auto(model.terms, eta, size)]
        fits += [learning.ridge(model.terms, eta, size, penalty) for penalty in _PENALTIES]
        own, *ridges = (float(fit.theta @ test - model.log_partition(fit.theta)) for fit in fits)
        scores.append([own, max(ridges)])
    own, ridge = np.mean(scores, axis=0)
    work = f"{name}, {size} rows: nats behind the best ridge"
    return Row(work, f"{ridge - own:.3f} ({own:.3f} a row)", "≤ 0.03", ridge - own <= 0.03)
