"""The approximate `auto` against the exact one, on real tables and on awkward columns."""

from collections.abc import Iterable, Iterator

import numpy as np

import cifjax as cj
from benchmarks.measure import Row, published

_SEED = 20261229
_FILES = 12
_TABLES = {
    "ADHD": ("users/ADHD.csv", {"drop": "group"}),
    "ability": ("users/ability.csv", {}),
    "the votes": ("users/house-votes-84.with-header.data", {}),
}


def run() -> Iterator[Row]:
    for name, (path, options) in _TABLES.items():
        yield _real(name, cj.data.read(published(path), **options))
    nltcs = np.loadtxt(published("density/nltcs.train.data"), delimiter=",", max_rows=2000)
    yield _real("2,000 rows of NLTCS", cj.data.read(nltcs))
    rng = np.random.default_rng(_SEED)
    yield _made("a column that is 95% missing", (_mostly_missing(rng) for _ in range(_FILES)))
    yield _made("four equal columns", (_equal(rng, size) for size in (200, 2000) * (_FILES // 2)))


def _both(data: cj.data.Dataset) -> tuple[cj.Fit, cj.Fit, np.ndarray]:
    """Return both fits, and each pair's distance between them in exact standard deviations."""
    exact, approximate = (cj.fit(data, engine=engine) for engine in ("exact", "approximate"))
    return exact, approximate, (abs(approximate.estimate - exact.estimate) / exact.stderr)[data.n :]


def _real(name: str, data: cj.data.Dataset) -> Row:
    exact, approximate, distances = _both(data)
    close = np.mean(distances <= 1)
    shared = (exact.selected & approximate.selected).sum()
    jaccard = shared / (exact.selected | approximate.selected).sum()
    measured = f"{close:.1%} of pairs within one deviation; Jaccard index {jaccard:.2f}"
    return Row(name, measured, "≥ 95%; ≥ 0.8", bool(close >= 0.95 and jaccard >= 0.8))


def _made(name: str, tables: Iterable[np.ndarray]) -> Row:
    close = 1.0
    loss = -np.inf
    for rows in tables:
        exact, approximate, distances = _both(cj.data.read(rows))
        close = min(close, np.mean(distances <= 1))
        loss = max(loss, exact.mean_log_likelihood - approximate.mean_log_likelihood)
    measured = f"{close:.1%} of pairs within one deviation; {loss:.3f} nats a row behind"
    return Row(f"{name}: the worst of {_FILES} files", measured, "≥ 95%", bool(close >= 0.95))


def _mostly_missing(rng: np.random.Generator) -> np.ndarray:
    """Return eight fair coins. The first copies the second in 82% of rows, and is seen in 5%."""
    x = rng.integers(0, 2, (2000, 8)).astype(float)
    x[:, 0] = abs(x[:, 1] - (rng.random(2000) > 0.82))
    x[rng.random(2000) < 0.95, 0] = np.nan
    return x


def _equal(rng: np.random.Generator, size: int) -> np.ndarray:
    x = rng.random((size, 8)) < rng.uniform(0.1, 0.5, 8)
    x[:, 1:4] = x[:, :1]
    return x
