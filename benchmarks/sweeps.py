"""A sweep's time and memory against its number of runs."""

import functools
import tempfile
import time
from collections.abc import Iterator

import cifjax as cj
from benchmarks.measure import Row, in_a_fresh_process

_RUNS = (100, 1000, 10_000)


def run() -> Iterator[Row]:
    peaks, _, times = zip(
        *(in_a_fresh_process(functools.partial(_sweep, k)) for k in _RUNS), strict=True
    )
    each = [1e3 * seconds / runs for seconds, runs in zip(times, _RUNS, strict=True)]
    work = "a sweep of 100, 1,000 and 10,000 CD-CIF runs, n = 10, N = 100: time a run"
    yield Row(work, ", ".join(f"{t:.1f}" for t in each) + " ms", "flat", each[-1] <= 1.2 * each[0])
    measured = ", ".join(f"{peak:.2f}" for peak in peaks) + " GB"
    yield Row("its peak memory", measured, "flat", peaks[-1] <= 1.2 * peaks[0])


def _sweep(runs: int) -> float:
    spec = {"methods": "cd-cif", "sample_sizes": 100}
    cj.sweep(spec, progress=False)
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        cj.sweep(spec | {"distributions": runs // 5}, folder, progress=False)
        return time.perf_counter() - start
