"""Decomposition beside `dit`, and the bootstrap beside statsmodels."""

import time
from collections.abc import Iterator

import numpy as np

import cifjax as cj
from benchmarks.measure import Row, best_seconds, duration, or_unavailable, published, speedup
from cifjax import lattice


def run() -> Iterator[Row]:
    yield from or_unavailable("`decompose`, against `dit`", _against_dit())
    yield from _all_orders()
    yield from or_unavailable("`bootstrap`, against statsmodels", _bootstrap())


def _against_dit() -> Iterator[Row]:
    import dit
    from dit.profiles import ConnectedInformations

    rng = np.random.default_rng(0)
    states, counts = lattice.all_states(7), rng.multinomial(10**5, rng.dirichlet(np.full(128, 2)))
    table = dit.Distribution(["".join(map(str, row)) for row in states], counts / counts.sum())
    calls = lambda: cj.decompose(states, counts=counts), lambda: ConnectedInformations(table)
    bits = [order.information / np.log(2) for order in calls[0]().orders]
    np.testing.assert_allclose(bits, [*calls[1]().profile.values()][1:], atol=1e-3)
    yield speedup("`decompose`, n = 7, against `dit`", *best_seconds(*calls, rounds=2), least=10)


def _all_orders() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    for size in (10**5, 2000):
        counts, start = rng.multinomial(size, rng.dirichlet(np.full(1024, 2))), time.perf_counter()
        cj.decompose(lattice.all_states(10), counts=counts)
        seconds = time.perf_counter() - start
        work = f"all orders, n = 10, N = {size:,}" + ", with compilation" * (size == 10**5)
        yield Row(work, duration(seconds), "seconds", seconds < 30)


def _bootstrap() -> Iterator[Row]:
    import statsmodels.api as sm

    data = cj.data.read(published("users/SCOTUS_n9_N895_Data.dat"))
    design = sm.add_constant(lattice.feature_matrix(cj.Terms.up_to(9)).astype(float))
    shares = np.bincount(data.patterns @ 2 ** np.arange(9)[::-1], data.shares, 512)

    def loop() -> None:
        for counts in np.random.default_rng(0).multinomial(data.size, shares, 1000):
            sm.GLM(counts, design, sm.families.Poisson()).fit()

    times = best_seconds(lambda: cj.bootstrap(data, "ml"), loop, rounds=1)
    yield speedup("1,000 ML resamples of the Supreme Court, against statsmodels", *times, least=10)
