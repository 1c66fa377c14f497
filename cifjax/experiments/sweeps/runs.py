"""The one runner: a grid of runs, in batches that are each `jit(shard_map(vmap(...)))`."""

import contextlib
import dataclasses
import functools
import math
import os
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from types import UnionType
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from cifjax._kernel import on_cpu, whole_number
from cifjax.data.files import table_text, write_atomically
from cifjax.estimators import METHODS, Estimator, Minimize
from cifjax.estimators.families import OfFamily
from cifjax.estimators.options import positive
from cifjax.estimators.trained import Descent
from cifjax.exact import Status, TooLargeError
from cifjax.exact.memory import memory_limit
from cifjax.experiments.sweeps import devices, folder, grid, lanes, recovery
from cifjax.experiments.sweeps.controls import CONTROLS
from cifjax.experiments.sweeps.families import FAMILIES, Maker
from cifjax.experiments.sweeps.inputs import data_fingerprint
from cifjax.experiments.sweeps.lanes import Metric
from cifjax.experiments.sweeps.spec import Spec, SpecSource, read_spec
from cifjax.lattice import Terms
from cifjax.learning import Rule
from cifjax.learning.optimizers import OPTIMIZERS
from cifjax.models import Family
from cifjax.models.boltzmann import model_of
from cifjax.notes import Note
from cifjax.notes.progress import progress as progress_bar
from cifjax.notes.text import quoted
from cifjax.objectives.loss import fingerprint
from cifjax.results.selection import FDR

if TYPE_CHECKING:
    import pandas as pd

_OUTCOMES = ("kl", "log_likelihood", "pairs_kept", "status")
_LEADING = ("method", "sample_size", "run", *_OUTCOMES)
# Runs in a batch, at most. More would outgrow a CPU's caches, and put more work at risk.
MOST_ON_CPU = 100
_MOST_A_DEVICE = 4096
# A CPU that is split into many devices still gives each of them this many.
_LEAST_A_DEVICE = 8
# Batches differ much in their time, so the bar's pace is averaged over some twenty of them.
_SMOOTHING = 0.05

# How far another device or batch size may move a run's log-likelihood, as a share of it.
_ROUNDING = {"float64": 1e-6, "float32": 1e-3}

_Own = TypeVar("_Own")
# So many states tell one family of a user's from another.
_MARKED_STATES = 64


class Size(NamedTuple):
    """How much work a sweep is. `shapes` bounds its compilations, and `memory_gb` is a device's."""

    runs: int
    batches: int
    shapes: int
    devices: int
    memory_gb: float


class _Plan(NamedTuple):
    """A spec's groups, the size of each one's batches, and the `size` of the whole."""

    spec: Spec
    groups: list[grid.Group]
    batch_sizes: list[int]
    size: Size


class Sweep:
    """A checked sweep. `size` says how large it is, and `run` runs it. See `cifjax.sweep`."""

    def __init__(
        self,
        spec: SpecSource,
        *,
        estimators: Mapping[str, Estimator | Rule | Family] | None = None,
        optimizers: Mapping[str, Descent] | None = None,
        families: Mapping[str, Maker] | None = None,
        metrics: Mapping[str, Metric] | None = None,
        batch_size: int | None = None,
        memory_gb: float | None = None,
    ) -> None:
        names = [*METHODS, *CONTROLS]
        given = _custom("estimators", estimators, names, Estimator | Rule | Family)
        self._estimators = {
            name: OfFamily(own) if isinstance(own, Family) else own for name, own in given.items()
        }
        self._descents = _custom("optimizers", optimizers, OPTIMIZERS)
        self._families = _custom("families", families, FAMILIES)
        self._read = functools.partial(
            read_spec, spec, self._estimators, self._families, [*OPTIMIZERS, *self._descents]
        )
        checked = self._read()
        self._outcomes = (*_OUTCOMES, *(recovery.COLUMNS if checked.recovery else ()))
        columns = [*grid.axes_of(checked), *_LEADING, *self._outcomes, "distribution", "repeat"]
        self._metrics = _custom("metrics", metrics, columns)

        count = len(devices.every())
        most = max(MOST_ON_CPU, _LEAST_A_DEVICE * count) if on_cpu() else _MOST_A_DEVICE * count
        self._most = most if batch_size is None else whole_number("batch_size", batch_size, least=1)
        if memory_gb is not None:
            positive("memory_gb", memory_gb)
        sharing = jax.local_device_count() if on_cpu() else 1
        # Machines may differ in memory, but must agree on the batches.
        self._budget = devices.least(memory_gb or memory_limit() / 2 / sharing / 1e9)
        self._plan = self._planned(checked)
        self.size = self._plan.size

    def finished(self, out: str | os.PathLike[str]) -> int:
        """Return how many runs a folder holds, or raise `ValueError` if `run` would refuse it.

        It leaves the folder as it is, and does not make one that is absent.
        """
        path = Path(out)
        plan = self._plan_for(path)
        folder.require_usable(path, self._identity(plan.spec))
        done = np.zeros(plan.size.runs, bool)
        for first, values in folder.read_parts(path, [*self._outcomes, *self._metrics]):
            done[first : first + len(values["status"])] = True
        return int(done.sum())

    def run(
        self, out: str | os.PathLike[str] | None = None, *, progress: bool | str = True
    ) -> "pd.DataFrame":
        """Return a row for each run. With a folder, go on from what it holds, and fill it."""
        path = None if out is None else Path(out)
        devices.require_same(
            repr((self._identity(self._plan.spec), self._plan.batch_sizes, path is None)),
            "the processes were given different sweeps.",
        )
        plan = self._plan if path is None else self._plan_for(path)
        names = [*self._outcomes, *self._metrics]
        outcomes = {name: np.full(plan.size.runs, np.nan) for name in names}
        outcomes["status"] = np.full(plan.size.runs, "", object)

        def keep(first: int, values: dict[str, list[float | str | None]]) -> None:
            for name in names:
                outcomes[name][first : first + len(values[name])] = values[name]

        identity = self._identity(plan.spec)
        with contextlib.nullcontext() if path is None else folder.claimed(path, identity):
            for part in devices.on_first(lambda: folder.read_parts(path, names)) if path else ():
                keep(*part)
            done = outcomes["status"] != ""
            if path is not None:
                self._require_same_code(path, plan, outcomes["log_likelihood"])
            # Without the keyword, the environment decides.
            silent = {"disable": True} if not progress or jax.process_index() else {}
            bar = progress_bar(
                progress if isinstance(progress, str) else "sweep",
                (),
                unit="run",
                delay=0,
                total=len(done),
                initial=int(done.sum()),
                smoothing=_SMOOTHING,
                **silent,
            )
            with bar, jax.enable_x64(True):
                for part in self._parts(plan, done):
                    if path is not None:
                        devices.on_first(lambda part=part: folder.write_part(path, part))
                    keep(*part)
                    bar.update(int((outcomes["status"] != "").sum()) - bar.n)
            table = grid.table_of(plan.spec, plan.groups).assign(**outcomes)
            table = table.astype({"pairs_kept": int})[list(dict.fromkeys([*_LEADING, *table]))]
            if path is not None:
                devices.on_first(lambda: write_atomically(path / "results.csv", table_text(table)))
        return table

    def _planned(self, spec: Spec) -> _Plan:
        groups = grid.groups_of(spec, self._estimators, self._families, self._descents)
        count = len(devices.every())
        budget = self._budget
        sizes = []
        peak = 0
        for group in groups:
            each = grid.bytes_a_run(spec, group) / 1e9
            if each > budget:
                shape = {"rows": group.sample_size, "variables": group.variables}
                raise TooLargeError(Note("run-too-large", **shape, needed=each, budget=budget))
            most = min(self._most, count * int(budget // each))
            sizes.append(grid.batch_size_of(group.runs, most, count))
            peak = max(peak, sizes[-1] // count * each)
        runs = [group.runs for group in groups]
        batches = sum(-(-count // size) for count, size in zip(runs, sizes, strict=True))
        return _Plan(spec, groups, sizes, Size(sum(runs), batches, len(runs), count, peak))

    def _plan_for(self, path: Path) -> _Plan:
        """Return the plan. An older folder goes on with the methods, grid and truth that it had."""
        spec = self._plan.spec
        version = devices.on_first(lambda: folder.version_of(path))
        if version < folder.FIT_BESIDE_OWN_FROM and self._estimators:
            spec = self._read(beside_own="paper")
        if version < folder.FOLLOWING_FROM:
            spec = dataclasses.replace(spec, followed=())
        if version < folder.SELECTED_FROM and spec.model is not None:
            spec = dataclasses.replace(spec, model=spec.model._replace(absent=frozenset()))
        return self._plan if spec is self._plan.spec else self._planned(spec)

    def _require_same_code(self, path: Path, plan: _Plan, stored: np.ndarray) -> None:
        """Repeat a finished run of each of a user's estimators; raise `ValueError` if it differs.

        Nothing else tells whether its `solve`, or anything that this calls, has been edited.
        """
        names = [
            name
            for name, own in self._estimators.items()
            if not isinstance(own, Rule | Minimize | OfFamily)
        ]
        if not names or devices.on_first(lambda: folder.version_of(path)) < folder.REPEATABLE_FROM:
            return
        methods = grid.table_of(plan.spec, plan.groups)["method"].to_numpy()
        for name in names:
            scored = np.flatnonzero((methods == name) & np.isfinite(stored))
            if not len(scored):
                continue
            with jax.enable_x64(True):
                ((run, values),) = self._parts(plan, np.arange(len(stored)) != scored[0])
            again = np.array(values["log_likelihood"], float).item()
            if not math.isclose(again, stored[run], rel_tol=_ROUNDING[plan.spec.precision]):
                raise ValueError(
                    f"{quoted(path)} holds other results than {quoted(name)} gives now: its code "
                    "has changed, or does not draw from its key. Choose another folder, or delete "
                    "that one."
                )

    def _collect(self, work: lanes.Work) -> np.ndarray:
        """Return what `work` makes of every run."""
        parts = []
        with jax.enable_x64(True):
            for group, runs, size in _batches(self._plan, np.zeros(self.size.runs, bool)):
                results = lanes.start(self._plan.spec, group, np.resize(runs, size), work)[1]
                parts.append(devices.fetch(results)[: len(runs)])
        return np.concatenate(parts)

    def _parts(self, plan: _Plan, done: np.ndarray) -> Iterator[folder.Part]:
        """Yield the unfinished batches' outcomes. Each is compiled while the last one runs."""
        running = []
        for group, runs, size in _batches(plan, done):
            recovers = plan.spec.recovery and not group.hidden
            work = lanes.outcome_with_errors if recovers else lanes.outcome
            # The last batch repeats runs, so that it has the others' shape.
            draw, outcomes = lanes.start(plan.spec, group, np.resize(runs, size), work)
            theta, status, kept, *errors = outcomes
            scores = lanes.score(group, draw, (theta, status, kept), self._metrics)
            evidence = None
            if recovers and not isinstance(theta, Family):
                truth, larger = devices.over_runs(recovery.true_theta, (group.terms,), draw.truth)
                evidence = recovery.Evidence(truth, larger, theta, *errors)
            running.append((group, runs, scores, evidence))
            if len(running) == 2:
                yield self._finish(*running.pop(0))
        yield from (self._finish(*batch) for batch in running)

    def _finish(
        self, group: grid.Group, runs: np.ndarray, scores: PyTree, evidence: PyTree
    ) -> folder.Part:
        values = {
            name: score[: len(runs)].tolist() for name, score in devices.fetch(scores).items()
        }
        spec = self._plan.spec
        if spec.recovery:
            shares = np.full((len(runs), len(recovery.COLUMNS)), np.nan)
            sought = spec.model.sought if spec.model and group.family == "model" else None
            evidence = devices.fetch(evidence)
            for k, status in enumerate(values["status"]):
                if evidence is not None and status == Status.CONVERGED:
                    run = recovery.Evidence(*(array[k] for array in evidence))
                    shares[k] = recovery.recovered(group.terms, run, spec.fdr or FDR, sought)
            values |= dict(zip(recovery.COLUMNS, shares.T.tolist(), strict=True))
        labels = {int(status): status.label for status in Status} | {Status.CONVERGED: "ok"}
        labels[lanes.DIVERGED] = "diverged"
        values["status"] = [labels[status] for status in values["status"]]
        # JSON has no NaN.
        plain = {name: [v if v == v else None for v in column] for name, column in values.items()}
        return int(runs[0]), plain

    def _identity(self, spec: Spec) -> dict[str, object]:
        """Return what makes two sweeps the same. Of a user's code, names, fields and a value."""
        identity = {field.name: getattr(spec, field.name) for field in dataclasses.fields(spec)}
        identity["data"] = None if spec.data is None else data_fingerprint(spec.data)
        identity["model"] = spec.model and spec.model.fingerprint()
        identity["recovery"] = spec.recovery or None
        # A folder of version 1 names no preset, and had the paper's.
        identity["preset"] = None if spec.preset == "paper" else spec.preset
        # Nor does one of version 2 name a precision.
        identity["precision"] = None if spec.precision == "float64" else spec.precision
        identity["estimators"] = _described(self._estimators)
        terms = Terms.up_to(min(spec.variables))
        marks = {name: _mark(estimator, terms) for name, estimator in self._estimators.items()}
        identity["losses"] = {name: mark for name, mark in marks.items() if mark}
        given = (group for group in self._plan.groups if group.family in self._families)
        identity["families"] = sorted({f"{group.family} {group.truths.mark}" for group in given})
        identity["metrics"] = sorted(self._metrics)
        return {key: value for key, value in identity.items() if value or value == 0}


def _batches(plan: _Plan, done: np.ndarray) -> Iterator[tuple[grid.Group, np.ndarray, int]]:
    """Yield consecutive runs that are not `done`."""
    for group, size in zip(plan.groups, plan.batch_sizes, strict=True):
        for start in range(0, group.runs, size):
            runs = group.first + np.arange(start, min(start + size, group.runs))
            runs = runs[~done[runs]]
            spans = np.split(runs, np.flatnonzero(np.diff(runs) > 1) + 1)
            yield from ((group, span, size) for span in spans if len(span))


def sweep(
    spec: SpecSource,
    out: str | os.PathLike[str] | None = None,
    *,
    estimators: Mapping[str, Estimator | Rule | Family] | None = None,
    optimizers: Mapping[str, Descent] | None = None,
    families: Mapping[str, Maker] | None = None,
    metrics: Mapping[str, Metric] | None = None,
    batch_size: int | None = None,
    memory_gb: float | None = None,
    progress: bool | str = True,
) -> "pd.DataFrame":
    """Return a row for each run of a grid, with its `kl` from the truth in nats and its `status`.

    `spec` is a TOML file, or a dict of the same keys. With the folder `out`, finished batches are
    kept, a second call goes on from them, and `results.csv` holds the table. `estimators` adds
    methods by name, each an `Estimator`, a `Rule`, or a model whose family `ml` is to fit. Beside
    any but a `Rule`, the built-in methods are `fit`'s, and otherwise by default the paper's.
    `optimizers` adds functions from a step size to an optax transformation. `families` adds truths,
    each a JAX function of a key and n that returns a model, a `Distribution` or probabilities. Its
    further keywords, and every field of a method, are keys of the spec. `metrics` adds columns,
    each a function of the truth and the model. `batch_size` and `memory_gb` bound a batch, and
    `progress` shows a bar, or gives its title. Runs are split among all of JAX's devices.

    >>> grid = {"variables": 3, "sample_sizes": [50], "methods": ["ml", "uniform"], "steps": 10}
    >>> sweep(grid, progress=False).groupby("method")["pairs_kept"].mean().to_dict()
    {'ml': 3.0, 'uniform': 0.0}
    """
    checked = Sweep(
        spec,
        estimators=estimators,
        optimizers=optimizers,
        families=families,
        metrics=metrics,
        batch_size=batch_size,
        memory_gb=memory_gb,
    )
    return checked.run(out, progress=progress)


def _custom(
    kind: str,
    given: Mapping[str, _Own] | None,
    taken: Collection[str],
    wanted: type | UnionType | None = None,
) -> dict[str, _Own]:
    """Return a user's additions by name, which are of the `wanted` type or else functions."""
    if given is None:
        return {}
    what = "a model, an Estimator or a Rule, such as Minimize(loss)" if wanted else "a function"
    if not isinstance(given, Mapping):
        raise ValueError(f"{kind} must map each name to {what}.")
    for name, value in given.items():
        if not (
            isinstance(name, str) and (isinstance(value, wanted) if wanted else callable(value))
        ):
            raise ValueError(f"{kind} must map each name to {what}, but {name!r} has {value!r}.")
    if clash := [name for name in given if name in taken]:
        raise ValueError(f"in {kind}, the name {clash[0]!r} is taken. Choose another.")
    return dict(given)


def _mark(estimator: Estimator | Rule, terms: Terms) -> str:
    """Return values of any loss and any family that a user wrote for this estimator."""
    model = model_of(terms, np.zeros(len(terms)))
    losses = []
    if isinstance(estimator, OfFamily):
        model, estimator = estimator.model, estimator.method
        losses.append(_energies)
    if isinstance(estimator, Minimize):
        losses.append(estimator.loss)
    return " ".join(fingerprint(loss, model) for loss in losses)


def _energies(model: Family, row: Array) -> Array:
    """Return a mixture of the energies of many states, each capped in case it is impossible."""
    places = np.arange(_MARKED_STATES * len(row)).reshape(-1, len(row))
    energies = jnp.tanh(model.energy(np.cos(places**2) > 0) / len(row))
    return (energies * np.sqrt(1 + np.arange(_MARKED_STATES))).sum()


def _described(methods: Mapping[str, Estimator | Rule]) -> dict[str, str]:
    """Return each one's class and fields, without the addresses that differ from run to run."""
    texts = (eqx.tree_pformat(method, short_arrays=False) for method in methods.values())
    cleaned = (re.sub(r" at 0x\w+", "", " ".join(text.split())) for text in texts)
    return dict(zip(methods, cleaned, strict=True))
