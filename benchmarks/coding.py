"""Context tree weighting beside the `zctw` package, and the multinomial NML normaliser."""

import functools
import math
import time
from collections.abc import Iterator

import jax
import numpy as np

from benchmarks.measure import (
    Row,
    best_seconds,
    duration,
    or_unavailable,
    peak_memory,
    published,
    speedup,
)
from cifjax import coding


def run() -> Iterator[Row]:
    text = published("text/paper1").read_bytes()
    start = time.perf_counter()
    rate = float(coding.ctw(text)) / math.log(2) / len(text)
    measured = f"{rate:.3f} ({duration(time.perf_counter() - start)} with compilation)"
    yield Row("`paper1`, bits a byte", measured, "≤ 2.30", rate <= 2.3)
    yield from or_unavailable("`paper1`, against `zctw`", _against_zctw(text))
    for megabytes in (1, 4):
        work = functools.partial(_weigh, megabytes)
        yield peak_memory(f"`ctw` of {megabytes} MB", work, 0.4 + 0.2 * megabytes)
    (seconds,) = best_seconds(lambda: coding.nml_complexity(256, 10**6))
    yield Row("NML normaliser, 256 outcomes, N = 10^6", duration(seconds), "< 1 s", seconds < 1)


def _against_zctw(text: bytes) -> Iterator[Row]:
    import zctw

    calls = lambda: coding.ctw(text), lambda: zctw.CTWCompressor().encode(text)
    yield speedup("`paper1`, against `zctw`'s encoder", *best_seconds(*calls, rounds=2), least=5)


def _weigh(megabytes: int) -> float:
    with jax.enable_x64(True):
        return float(coding.ctw(np.random.default_rng(0).bytes(megabytes * 10**6)))
