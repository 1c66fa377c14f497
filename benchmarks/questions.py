"""Moderation, curves, what if, absence, trials, planning and replication: error rates and times."""

import itertools
import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

import cifjax as cj
from benchmarks.measure import Row, best_seconds, duration
from cifjax.results.report.verdict import Verdict

_SEED = int(os.environ.get("SEED", "2027"))
_RUNS = int(os.environ.get("RUNS", "100"))
_BOUND = 0.4


class Truth(NamedTuple):
    """A pairwise model by enumeration, in features that are centred on the middle rank."""

    states: np.ndarray
    features: np.ndarray
    theta: np.ndarray

    @classmethod
    def random(cls, rng: np.random.Generator, n: int, kind: str, levels: int = 2) -> "Truth":
        states = np.array(list(itertools.product(range(levels), repeat=n)))
        x = states / (levels - 1) - 0.5
        first, second = np.triu_indices(n, 1)
        count = len(first)
        couplings = {
            "sparse": (rng.random(count) < 0.3) * rng.normal(0, 1, count),
            "dense": rng.normal(0.2, 0.3, count),
            "borderline": (rng.random(count) < 0.5) * rng.choice([-1.01, 1.01], count) * _BOUND,
        }[kind]
        theta = np.append(rng.normal(-0.4, 0.5, n), couplings * (1 if levels == 2 else 2))
        return cls(states, np.hstack([x, x[:, first] * x[:, second]]), theta)

    @property
    def n(self) -> int:
        return self.states.shape[1]

    def draw(self, rng: np.random.Generator, moves: np.ndarray) -> pd.DataFrame:
        """Return a row for each of these changes to θ."""
        logits = (self.theta + moves) @ self.features.T
        rows = self.states[(logits + rng.gumbel(size=logits.shape)).argmax(axis=1)]
        return pd.DataFrame(rows).add_prefix("x")

    def rows(self, rng: np.random.Generator, count: int) -> pd.DataFrame:
        return self.draw(rng, np.zeros((count, 1)))

    def means(self, held: int | None = None) -> np.ndarray:
        kept = slice(None) if held is None else self.states[:, held] == 0
        return softmax(self.features[kept] @ self.theta) @ self.states[kept]


def run() -> Iterator[Row]:
    for part in (_slopes, _curves, _what_if, _absence, _groups, _planning, _verdicts, _times):
        yield from part()


def _runs(number: int, runs: int = _RUNS) -> Iterator[np.random.Generator]:
    return (np.random.default_rng([_SEED, number, run]) for run in range(runs))


def _rates(work: str, rates: list[float], target: str, is_met: Callable[..., bool]) -> Row:
    text = f"{np.mean(rates):.1%}"
    if len(rates) > 1:
        text += f" (from {min(rates):.1%} to {max(rates):.1%} over {len(rates)} settings)"
    return Row(work, text, target, bool(is_met(np.array(rates))))


def _rare(work: str, rates: list[float]) -> Row:
    return _rates(
        work, rates, "5%, and 7% at worst", lambda r: r.mean() <= 0.05 and r.max() <= 0.07
    )


def _covers(work: str, method: str, rates: list[float]) -> Row:
    if method == "ml":
        return _rates(work, rates, "92% to 98%", lambda r: 0.92 <= r.min() <= r.max() <= 0.98)
    return _rates(work, rates, "92%", lambda r: r.mean() >= 0.92)


def _logistic(design: np.ndarray, y: np.ndarray, ridge: float = 1e-3) -> np.ndarray:
    beta = np.zeros(design.shape[1])
    for _ in range(20):
        p = expit(design @ beta)
        hessian = (design.T * p * (1 - p)) @ design + ridge * np.eye(len(beta))
        beta += np.linalg.solve(hessian, design.T @ (y - p) - ridge * beta)
    return beta


def _nodewise_slopes(x: np.ndarray, z: np.ndarray) -> np.ndarray:
    n = x.shape[1]
    slopes = np.zeros((n, n))
    for i in range(n):
        others = np.column_stack([np.delete(x, i, axis=1), np.ones(len(x))])
        beta = _logistic(np.hstack([others * z[:, None], others]), x[:, i])
        slopes[i, np.arange(n) != i] = beta[: n - 1]
    return (slopes + slopes.T)[np.triu_indices(n, 1)] / 2


def _slopes() -> Iterator[Row]:
    settings = [(6, 400, 0.0), (6, 400, 0.25), (10, 2000, 0.0), (10, 2000, 0.15)]
    found = {method: [] for method in ("ml", "auto")}
    for number, (n, rows, share) in enumerate(settings):
        each = {method: [] for method in found}
        for rng in _runs(number, 2 * _RUNS // (1 + (n > 6))):
            truth = Truth.random(rng, n, "sparse")
            count = len(truth.theta) - n
            slopes = (rng.random(count) < share) * rng.normal(0, 0.5, count)
            z = rng.normal(size=rows)
            table = truth.draw(rng, np.outer(z, np.append(rng.normal(0, 0.4, n), slopes)))
            by_nodes = np.mean((_nodewise_slopes(table.to_numpy(), z) - slopes) ** 2)
            for method, own in each.items():
                fit = cj.fit(table.assign(z=z), method, moderators="z", time=False).moderation()
                _, _, estimate, _, low, high, chosen = fit.to_frame().to_numpy().T
                false = np.sum(chosen * (estimate * slopes <= 0)) / max(1, chosen.sum())
                covered = np.mean((low <= slopes) & (slopes <= high))
                error = np.mean((estimate - slopes) ** 2)
                own.append([false, covered, fit.p_value < 0.05, error, by_nodes])
        for method, own in each.items():
            found[method].append(np.mean(own, axis=0))
    null = np.array([share == 0 for *_, share in settings])
    for method, own in found.items():
        false, covered, rejected, error, by_nodes = np.transpose(own)
        yield _rare(f"slopes, `{method}`: false among the selected", list(false))
        yield _covers(f"slopes, `{method}`: 95% intervals cover", method, list(covered))
        ratios = np.sqrt(error / by_nodes)[~null]
        work = f"slopes, `{method}`: error against logistic regressions node by node"
        yield Row(work, " and ".join(f"{r:.2f}×" for r in ratios), "1×", bool(ratios.max() < 1))
    yield _rare("slopes: the overall test rejects a true null", list(rejected[null]))


def _windows(table: pd.DataFrame, times: np.ndarray, at: np.ndarray, width: float) -> np.ndarray:
    """Return the couplings in a window about each time, by the exact likelihood under a ridge."""
    inside = (abs(times - time) <= width / 2 for time in at)
    fits = (cj.fit(table[rows], "ridge", time=False) for rows in inside)
    return np.transpose([fit.estimate[table.shape[1] :] for fit in fits])


def _curves() -> Iterator[Row]:
    shapes = {
        "wave": lambda u: np.sin(2 * np.pi * u),
        "bump": lambda u: 2 * np.exp(-(((u - 0.4) / 0.1) ** 2)),
        "step": lambda u: 1.5 * (u > 0.6),
        "flat": lambda u: 0 * u,
    }
    called, covered, moving, ratios = [], [], [], []
    for number, (name, shape) in enumerate(shapes.items()):
        each = []
        for run, rng in enumerate(_runs(10 + number, _RUNS if name == "flat" else _RUNS // 4)):
            n = 5
            truth = Truth.random(rng, n, "sparse")
            # One long series, or 60 trials of 50 moments.
            times = np.tile(np.linspace(0, 1, 50), 60) if run % 2 else np.linspace(0, 1, 3000)
            sizes = np.pad(rng.choice([-1, 1], 2) * (name != "flat"), (n, 8))
            rates = np.pad(rng.normal(0, 0.5, n), (0, 10))
            table = truth.draw(
                rng, np.outer(shape(times), sizes) + np.outer(np.cos(5 * times), rates)
            )
            curves = cj.fit(table.assign(t=times), varying="t", time=False).curves()
            at, estimate, low, high = (
                curves[["at", "estimate", "low", "high"]].to_numpy().T.reshape(4, 10, -1)
            )
            right = (truth.theta[:, None] + np.outer(sizes, shape(at[0])))[n:]
            inside = (low <= right) & (right <= high)
            error = np.mean((estimate - right)[:, ::4] ** 2)
            widths = (0.1, 0.2, 0.4, 0.8, 2) if run < 6 and name != "flat" else ()
            windows = [
                np.mean((_windows(table, times, at[0, ::4], w) - right[:, ::4]) ** 2)
                for w in widths
            ]
            wrongly = curves.terms["varies"].to_numpy()[sizes[n:] == 0]
            best = error / min(windows, default=np.nan)
            each.append([wrongly.any(), wrongly.mean(), inside.mean(), inside[:2].mean(), best])
        each = np.array(each)
        called.append(each[:, :2].mean(axis=0))
        covered.append(each[:, 2].mean())
        if name != "flat":
            moving.append(each[:, 3].mean())
            ratios.append(np.sqrt(np.nanmean(each[:, 4])))
    runs, couplings = np.transpose(called)
    for work, rates in {
        "a constant coupling": couplings,
        "any constant one, in a run,": runs,
    }.items():
        yield _rates(
            f"curves: {work} is called varying", list(rates), "7.5%", lambda r: r.max() <= 0.075
        )
    yield _covers("curves: 95% bands cover", "auto", covered)
    yield _rates(
        "curves: the same, of the couplings that vary", moving, "", lambda _: True
    )._replace(met=None)
    work = "curves: error against the best sliding window (wave, bump, step)"
    yield Row(work, ", ".join(f"{r:.2f}×" for r in ratios), "1×", bool(max(ratios) < 1))


def _what_if() -> Iterator[Row]:
    settings = [(8, 300, "sparse", 2), (8, 2000, "dense", 2), (5, 600, "sparse", 4)]
    for method in ("ml", "auto"):
        rates = []
        for number, (n, rows, kind, levels) in enumerate([*settings, (6, 1200, "clusters", 2)]):
            covered = []
            for rng in _runs(20 + number, _RUNS // 2):
                truth = Truth.random(rng, n, kind.replace("clusters", "dense"), levels)
                table = truth.rows(rng, rows)
                options = {"time": False}
                if kind == "clusters":
                    # Half of the rows repeat their person's first, and a tenth of the cells are
                    # lost.
                    people = np.arange(rows) // 6
                    sources = np.where(rng.random(rows) < 0.5, 6 * people, np.arange(rows))
                    table = (
                        table.iloc[sources].mask(rng.random(table.shape) < 0.1).assign(id=people)
                    )
                    options = {"cluster": "id"}
                fit = cj.fit(table, method, **options)
                changes = np.array([truth.means(i) - truth.means() for i in range(n)])
                one = np.append(changes[0], changes[0].sum())
                targets = changes.sum(axis=1) - changes.diagonal()
                for answer, right in [
                    (fit.what_if({"x0": 0}), one),
                    (fit.what_if().sort_index(), targets),
                ]:
                    if fit.status == "converged":
                        covered += list((answer["lower"] <= right) & (right <= answer["upper"]))
            rates.append(np.mean(covered))
        yield _covers(f"what if, `{method}`: 95% intervals cover", method, rates)


def _absence() -> Iterator[Row]:
    settings = itertools.product(("sparse", "dense", "borderline"), (200, 1000, 5000))
    found = {method: [] for method in ("ml", "auto")}
    for number, (kind, rows) in enumerate(settings):
        each = {method: [] for method in found}
        for rng in _runs(30 + number, _RUNS // 2):
            truth = Truth.random(rng, 8, kind)
            table = truth.rows(rng, rows)
            large = abs(truth.theta[8:]) >= _BOUND
            for method, own in each.items():
                called = cj.fit(table, method, time=False).verdicts[8:] == "negligible"
                wrong = np.sum(called & large)
                own.append([wrong / max(1, called.sum()), wrong / max(1, large.sum())])
        for method, own in each.items():
            found[method].append(np.mean(own, axis=0))
    for method, own in found.items():
        among, of_large = np.transpose(own)
        yield _rare(f"absence, `{method}`: wrong among the pairs called negligible", list(among))
        yield _rare(f"absence, `{method}`: larger pairs called negligible", list(of_large))


def _groups() -> Iterator[Row]:
    strength, covered, changes = [], [], []
    for number, (kind, sizes) in enumerate(
        itertools.product(("sparse", "dense"), [(500, 500), (250, 1500)])
    ):
        each = []
        for rng in _runs(50 + number):
            truth = Truth.random(rng, 6, kind)
            group = np.repeat([0, 1], sizes)
            table = truth.draw(rng, np.outer(group, np.pad(rng.normal(0, 0.4, 6), (0, 15))))
            result = cj.compare(table.assign(g=group), "g", time=False)
            inside = ~((result.pairs["low"] > 0) | (result.pairs["high"] < 0))
            each.append([result.strength_p_value < 0.05, inside.mean()])
        rejected, inside = np.mean(each, axis=0)
        strength.append(rejected)
        covered.append(inside)
    for number, people in enumerate((160, 600)):
        rejected = []
        for rng in _runs(60 + number):
            truth = Truth.random(rng, 5, "sparse")
            arm, wave = np.indices((2, people // 2, 2))[[0, 2]].reshape(2, -1)
            moves = np.column_stack([arm, wave]) @ rng.normal(0, 0.3, (2, 15))
            moves[:, :5] += np.outer(arm * wave, rng.normal(0, 0.4, 5))
            table = truth.draw(rng, moves).assign(arm=arm, wave=wave, id=np.arange(len(arm)) // 2)
            rejected.append(cj.compare(table, "wave", paired="id", between="arm").p_value < 0.05)
        changes.append(np.mean(rejected))
    yield _covers("groups: 95% intervals of the differences cover", "ml", covered)
    for work, rates in {"global strength": strength, "the change between arms": changes}.items():
        work = f"groups: the test of {work} rejects a true null"
        yield _rates(work, rates, "7.5%", lambda r: r.mean() <= 0.075)


def _planning() -> Iterator[Row]:
    for method in ("ml", "auto"):
        rates = []
        for number, (kind, rows) in enumerate([("sparse", 300), ("dense", 300), ("sparse", 2000)]):
            rejected = []
            for rng in _runs(70 + number):
                truth = Truth.random(rng, 8, kind)
                fit = cj.fit(truth.rows(rng, rows), method, time=False)
                rejected.append(fit.replicate(truth.rows(rng, 600)).p_value < 0.05)
            rates.append(np.mean(rejected))
        work = f"replication, `{method}`: the test rejects a true null"
        yield _rates(work, rates, "7.5%", lambda r: r.mean() <= 0.075)


def _verdicts() -> Iterator[Row]:
    for triple in (0, 1.5):
        rates = []
        for number, (n, rows) in enumerate([(5, 600), (6, 3000)]):
            rejected = []
            for rng in _runs(75 + number, _RUNS // (1 + bool(triple))):
                truth = Truth.random(rng, n, "sparse")
                features = np.column_stack([truth.features, truth.features[:, :3].prod(axis=1)])
                table = Truth(truth.states, features, np.append(truth.theta, triple)).rows(
                    rng, rows
                )
                fit = cj.fit(table, time=False)
                verdict = Verdict.of(fit, fit.check(), cj.decompose(table, 3, time=False))
                rejected.append(verdict.p_value < 0.05)
            rates.append(np.mean(rejected))
        if triple:
            work = "the report's verdict finds one triple of 1.5, in 600 and in 3,000 rows"
            yield Row(work, " and ".join(f"{rate:.0%}" for rate in rates), "", None)
        else:
            yield _rare("the report's verdict rejects a right model", rates)


def _times() -> Iterator[Row]:
    (rng,) = _runs(80, 1)
    truth = Truth.random(rng, 10, "sparse")
    z = np.linspace(-1, 1, 2000)
    table = truth.draw(rng, np.outer(z, np.arange(55) == 10))
    trial = table.assign(wave=np.arange(2000) % 2, id=np.arange(2000) // 2, arm=z > 0)
    fit = cj.fit(table, time=False)
    calls = {
        "`moderators`": lambda: cj.fit(table.assign(z=z), moderators="z", time=False),
        "`varying`": lambda: cj.fit(table.assign(z=z), varying="z", time=False),
        "`what_if`, ranking all": fit.what_if,
        "`compare` with `between`": lambda: cj.compare(trial, "wave", paired="id", between="arm"),
        "`power`, three sizes": lambda: cj.power(fit, [200, 500, 1000]),
        "`replicate`": lambda: fit.replicate(table),
    }
    for name, call in calls.items():
        (seconds,) = best_seconds(call, rounds=1)
        yield Row(f"{name}: 10 variables, 2,000 rows", duration(seconds), "10 s", seconds <= 10)
