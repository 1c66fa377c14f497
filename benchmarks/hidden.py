"""Hidden units: beside scikit-learn, and annealing against the exact ψ."""

import time
from collections.abc import Iterator

import jax
import numpy as np
from sklearn.neural_network import BernoulliRBM

import cifjax as cj
from benchmarks.measure import Row, duration
from benchmarks.wide import path_of, table_of
from cifjax.estimators.hidden import search, training
from cifjax.estimators.hidden.estimator import RULES
from cifjax.inference.approximate import Approximate

_RATES = (0.003, 0.01, 0.03, 0.1)
_STEPS = (250, 500, 1000, 2000, 4000, 8000)


def run() -> Iterator[Row]:
    train = cj.data.read(path_of("plants", "train"))
    valid, test = (
        cj.data.read(path_of("plants", own), like=train.coding) for own in ("valid", "test")
    )
    yield from _against_scikit_learn(train, valid, test)
    yield _annealed(train, valid)


def _ours(train: cj.data.Dataset, hidden: int, steps: int) -> cj.RestrictedBoltzmannMachine:
    recipe = training.Recipe(hidden, False, 0.1, steps)
    return training.trained(
        jax.random.key(0), training.Table.of(train.observations(), 0), recipe, RULES["auto"]
    )[0]


def _theirs(rate: float) -> tuple[cj.RestrictedBoltzmannMachine, float]:
    rows = np.random.default_rng(0).permutation(table_of("plants", "train")).astype(np.float32)
    start = time.perf_counter()
    peer = BernoulliRBM(100, learning_rate=rate, n_iter=50, random_state=0).fit(rows)
    seconds = time.perf_counter() - start
    parts = peer.components_.T, peer.intercept_visible_, peer.intercept_hidden_
    return cj.RestrictedBoltzmannMachine(*(own.astype(float) for own in parts)), seconds


def _against_scikit_learn(
    train: cj.data.Dataset, valid: cj.data.Dataset, test: cj.data.Dataset
) -> Iterator[Row]:
    """Both sides choose on the validation file: they their rate, and we the fewest steps."""
    peers = [(*_theirs(rate), rate) for rate in _RATES]
    scores = [search.judged(machine, valid.observations(), 0).mean.value for machine, *_ in peers]
    peer, their_seconds, rate = peers[int(np.argmax(scores))]
    enough = (
        k
        for k in _STEPS
        if search.judged(_ours(train, 100, k), valid.observations(), 0).mean.value > max(scores)
    )
    steps = next(enough, _STEPS[-1])
    start = time.perf_counter()
    machine = _ours(train, 100, steps)
    seconds = time.perf_counter() - start
    ours, theirs = (
        search.judged(own, test.observations(), 0).mean.value for own in (machine, peer)
    )
    yield Row(
        f"Plants, H = 100: {steps:,} steps, against 50 epochs of `BernoulliRBM` at the rate {rate}",
        f"{ours:.2f} in {duration(seconds)}, against {theirs:.2f} in {duration(their_seconds)}",
        "as likely, in a fifth of the time",
        ours >= theirs and seconds <= their_seconds / 5,
    )


def _annealed(train: cj.data.Dataset, valid: cj.data.Dataset) -> Row:
    machine = _ours(train, 20, 8000)
    psi = Approximate(machine).psi(0, valid.observations())
    error = psi.value - float(machine.psi())
    return Row(
        "Plants, H = 20: annealed ψ less the exact one",
        f"{error:.3f} ± {psi.stderr:.3f}",
        "within 3 errors of ≤ 0.05",
        abs(error) <= 3 * psi.stderr and psi.stderr <= 0.05,
    )
