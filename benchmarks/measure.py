"""Timing, peak memory, and a row of the table."""

import math
import multiprocessing
import os
import re
import resource
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

RESULTS = Path(__file__).parents[1] / "build" / "benchmarks"


class Row(NamedTuple):
    work: str
    measured: str
    target: str
    met: bool | None
    compilation: str = ""
    memory: str = ""


def unavailable(work: str, error: ImportError) -> Row:
    """Return the row of a peer that is not installed."""
    return Row(work, f"not measured: `{error.name}` is not installed", "", None)


def or_unavailable(work: str, rows: Iterator[Row]) -> Iterator[Row]:
    """Yield the rows of a comparison, or one that says which peer it lacks."""
    try:
        yield from rows
    except ImportError as error:
        yield unavailable(work, error)


def published(name: str) -> Path:
    """Return a published data file, from the folder that `CIFJAX_DATA` names."""
    folder = os.environ.get("CIFJAX_DATA", Path(__file__).parents[2] / "shared" / "data")
    if not (path := Path(folder, name)).is_file():
        raise FileNotFoundError(f"it needs {name}: set CIFJAX_DATA to the data's folder.")
    return path


def run_r(script: str, table: np.ndarray) -> list[float]:
    """Return the numbers that an R script of this folder prints, given a table."""
    text = "\n".join(" ".join(map(str, row)) for row in table.tolist())
    command = ["Rscript", Path(__file__).with_name(script)]
    if not shutil.which("Rscript"):
        raise ImportError(name="R")
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    if absent := re.search(r"no package called .(\w+)", done.stderr):
        raise ImportError(name=absent[1])
    done.check_returncode()
    return [float(word) for word in done.stdout.split()]


def best_seconds(*calls: Callable[[], Any], rounds: int = 5) -> list[float]:
    """Return each call's best time after a first, compiling one. The calls take turns."""
    for call in calls:
        jax.block_until_ready(call())
    best = [math.inf] * len(calls)
    for _ in range(rounds):
        for i, call in enumerate(calls):
            deadline = time.perf_counter() + 0.05
            while (start := time.perf_counter()) < deadline:
                jax.block_until_ready(call())
                best[i] = min(best[i], time.perf_counter() - start)
    return best


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def speedup(work: str, ours: float, theirs: float, least: float) -> Row:
    measured = (
        f"{theirs / ours:.{1 + (theirs < ours)}f}× ({duration(ours)} against {duration(theirs)})"
    )
    return Row(work, measured, f"≥ {least:g}×", theirs / ours >= least)


def peak_memory(work: str, function: Callable[[], Any], most_gb: float) -> Row:
    """Return the peak resident memory of a fresh process that calls `function`."""
    gigabytes, seconds, _ = in_a_fresh_process(function)
    measured = f"{gigabytes:.2f} GB ({duration(seconds)} with compilation)"
    return Row(work, measured, f"< {most_gb:g} GB", gigabytes < most_gb)


def in_a_fresh_process(function: Callable[[], Any]) -> tuple[float, float, Any]:
    """Return the peak memory in GB, the seconds taken, and the result."""
    # A child of this process would inherit its peak; a fork server's child does not.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(_peak, function).result()


def _peak(function: Callable[[], Any]) -> tuple[float, float, Any]:
    start = time.perf_counter()
    result = jax.block_until_ready(function())
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    return peak / 1e9, time.perf_counter() - start, result
