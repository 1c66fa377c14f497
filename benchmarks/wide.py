"""The default fit of twelve published tables. Its settings were chosen on the validation files."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

import cifjax as cj
from benchmarks.measure import Row, duration, published
from cifjax.data.one_hot import one_hot_sets

# Each set, and the least test log-likelihood that is asked of it beyond the independent model's.
_SETS = {
    "nltcs": None,
    "kdd": None,
    "plants": -13.20,
    "jester": -51.70,
    "accidents": -26.33,
    "tretail": -10.85,
    "pumsb_star": -24,
    "dna": None,
    "kosarek": None,
    "msweb": -9.85,
    "tmovie": None,
    "bbc": None,
}
_NARROW = 300
_MOST_SECONDS = (300, 900)
_MOST_GB = 4
_COLUMNS = 20
_MOST_NATS = 0.02
_TIME_LIMITS = {"msweb": 30, "bbc": 120}


def run() -> Iterator[Row]:
    for name, least in _SETS.items():
        yield _default_fit(name, least)
    for name in ("tretail", "msweb", "pumsb_star"):
        yield _both_engines(name)
    for name, seconds in _TIME_LIMITS.items():
        result, taken, _ = command(name, "--time-limit", str(seconds))
        score = result["test_mean_log_likelihood"]
        work = f"{name} with `--time-limit {seconds}`"
        yield Row(work, f"{score:.2f}, {result['status']}; {duration(taken)}", "", None)


def path_of(name: str, part: str) -> str:
    return str(published(f"density/{name}.{part}.data" + ".gz" * (name != "nltcs")))


def table_of(name: str, part: str) -> np.ndarray:
    return np.loadtxt(path_of(name, part), np.uint8, delimiter=",")


def command(name: str, *flags: str) -> tuple[dict[str, Any], float, float]:
    """Return the result of the whole command with an empty cache, its seconds and its peak GB."""
    files = [path_of(name, "train"), "--test", path_of(name, "test")]
    words = [sys.executable, "-m", "cifjax", "fit", *files, "--json", *flags]
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        cold = os.environ | {"XDG_CACHE_HOME": folder}
        child = subprocess.Popen(words, env=cold, stdout=output)
        _, child.returncode, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0)
        unit = 1 if sys.platform == "darwin" else 1024
        return json.load(output), seconds, usage.ru_maxrss * unit / 1e9


def _default_fit(name: str, least: float | None) -> Row:
    train = table_of(name, "train")
    means = (train.sum(axis=0) + 0.5) / (len(train) + 1)
    independent = np.log(np.where(table_of(name, "test"), means, 1 - means)).sum(axis=1).mean()
    result, seconds, gigabytes = command(name)
    score = result["test_mean_log_likelihood"]
    accuracy = result["test_log_likelihood_accuracy"]
    figure = f"{score:.3f}" + f" ± {accuracy['stderr']:.3f}" * (not accuracy["exact"])
    sides = {"sides-agree": ", both sides agree", "sides-differ": ", the two sides differ"}
    figure += "".join(sides.get(kind, "") for kind in result["note_kinds"])
    most = _MOST_SECONDS[train.shape[1] > _NARROW]
    sound = result["status"] == "converged" and accuracy["trusted"]
    good = score > independent and (least is None or round(score, 2) >= least)
    return Row(
        f"{name}, {train.shape[1]:,} columns",
        f"{figure}; {result['status']}; {duration(seconds)}",
        f"> {independent:.2f}" + f", ≥ {least or 0:.2f}" * (least is not None) + f"; ≤ {most} s",
        bool(sound and good and seconds <= most and gigabytes < _MOST_GB),
        memory=f"{gigabytes:.1f} GB",
    )


def _both_engines(name: str) -> Row:
    train = table_of(name, "train")
    columns = _whole_sets(train) or sorted(np.argsort(-train.sum(axis=0, dtype=int))[:_COLUMNS])
    test = table_of(name, "test")[:, columns]
    exact, approximate = (
        cj.fit(train[:, columns], engine=engine, test=test).test_mean_log_likelihood
        for engine in ("exact", "approximate")
    )
    work = f"{name}, {len(columns)} columns: the approximate engine against the exact one"
    measured = f"{approximate:.4f} against {exact:.4f}"
    return Row(work, measured, f"within {_MOST_NATS}", abs(approximate - exact) <= _MOST_NATS)


def _whole_sets(train: np.ndarray) -> list[int]:
    """Return the columns of the first one-hot sets that fit in."""
    columns: list[int] = []
    for own in one_hot_sets(cj.data.read(train).observations()):
        room = _COLUMNS - len(columns) - len(own)
        if room == 0 or room >= 2:
            columns += own
    return sorted(columns)
