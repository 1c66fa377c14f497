"""Fitting from large files, and from files with missing cells."""

import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import cifjax as cj
from benchmarks.measure import Row, peak_memory, published


def run() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.csv")
        for millions in (1, 10):
            with path.open("wb") as file:
                file.write(",".join(f"item{i}" for i in range(20)).encode() + b"\n")
                for _ in range(millions):
                    text = np.full((10**6, 40), ord(","), np.uint8)
                    text[:, ::2] = ord("0") + rng.integers(0, 2, (10**6, 20), np.uint8)
                    text[:, -1] = ord("\n")
                    file.write(text.tobytes())
            work = f"`fit` of a CSV file, {millions} million rows of 20 columns"
            yield peak_memory(work, functools.partial(_fit, path), 2)
    for name in ("ability.csv", "house-votes-84.data"):
        work = functools.partial(_fit, published(f"users/{name}"))
        yield peak_memory(f"`fit` of `{name}`, with its missing cells", work, 2)


def _fit(path: Path) -> str:
    return cj.fit(path).status
