"""The one runner: a grid of runs, in batches that are each `jit(shard_map(vmap(...)))`."""

import contextlib
import dataclasses
import hashlib
import math
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from cifjax._kernel import matmul, to_jax, whole_number
from cifjax.data.files import table_text, write_atomically
from cifjax.exact import TooLargeError, log_partition
from cifjax.exact.memory import memory_limit
from cifjax.experiments import devices, families, folder, grid
from cifjax.experiments.methods import METHODS, NAMED_OPTIMIZERS, Plan, Task, method_of
from cifjax.experiments.spec import read_spec
from cifjax.lattice import Terms
from cifjax.learning import Batch, Rule
from cifjax.models import BoltzmannMachine
from cifjax.notes.progress import progress as progress_bar

if TYPE_CHECKING:
    import pandas as pd

_OUTCOMES = ("kl", "log_likelihood", "pairs_kept", "status")
_LEADING = ("method", "sample_size", "run", *_OUTCOMES)
# Runs in a batch, at most. More would outgrow a CPU's caches, and put more work at risk.
_MOST_ON_CPU, _MOST_A_DEVICE = 100, 4096


class Size(NamedTuple):
    """How much work a sweep is. `shapes` bounds its compilations, and `memory_gb` is a device's."""

    runs: int
    batches: int
    shapes: int
    devices: int
    memory_gb: float


class Sweep:
    """A checked sweep. `size` says how large it is, and `run` runs it. See `cifjax.sweep`."""

    def __init__(
        self,
        spec: Any,
        *,
        rules: Mapping[str, Rule] | None = None,
        optimizers: Mapping[str, Callable[[Array], Any]] | None = None,
        metrics: Mapping[str, Callable[[Any, BoltzmannMachine], Array]] | None = None,
        batch_size: int | None = None,
        memory_gb: float | None = None,
    ) -> None:
        self._rules = _own("rules", rules, METHODS, lambda rule: isinstance(rule, Rule))
        self._optimizers = NAMED_OPTIMIZERS | _own("optimizers", optimizers, NAMED_OPTIMIZERS)
        self._metrics = _own("metrics", metrics, [*grid.AXES, *_LEADING, "distribution", "repeat"])
        self._methods = METHODS | {name: method_of(name, r) for name, r in self._rules.items()}
        self._spec = read_spec(spec, self._methods, self._optimizers)
        self._groups = grid.groups_of(self._spec, self._methods)
        count = jax.device_count()
        most = (
            max(_MOST_ON_CPU, 8 * count)
            if jax.default_backend() == "cpu"
            else _MOST_A_DEVICE * count
        )
        most = most if batch_size is None else whole_number("batch_size", batch_size, least=1)
        if memory_gb is not None and not 0 < memory_gb < math.inf:
            raise ValueError(f"memory_gb must be positive, but is {memory_gb}.")
        sharing = jax.local_device_count() if jax.default_backend() == "cpu" else 1
        # Machines may differ in memory, but must agree on the batches.
        budget = devices.on_first(
            lambda: memory_gb * 1e9 if memory_gb else memory_limit() / 2 / sharing
        )
        self._sizes, peak = [], 0
        for group in self._groups:
            if (each := grid.bytes_a_run(self._spec, group)) > budget:
                raise TooLargeError(
                    f"one run of {group.sample_size:,} rows of {group.variables} variables needs "
                    f"about {each / 1e9:.3g} GB of memory, and the budget is {budget / 1e9:.3g} "
                    "GB. Lower variables or sample_sizes, or raise --memory-gb."
                )
            size = grid.batch_size_of(group.runs, min(most, count * int(budget // each)), count)
            self._sizes.append(size)
            peak = max(peak, size // count * each)
        runs = [group.runs for group in self._groups]
        batches = sum(-(-own // size) for own, size in zip(runs, self._sizes, strict=True))
        self.size = Size(sum(runs), batches, len(runs), count, peak / 1e9)

    def run(
        self, out: str | os.PathLike[str] | None = None, *, progress: bool | str = True
    ) -> "pd.DataFrame":
        """Return a row for each run. With a folder, go on from what it holds, and fill it."""
        path, names = None if out is None else Path(out), [*_OUTCOMES, *self._metrics]
        outcomes = {name: np.full(self.size.runs, np.nan) for name in names}
        outcomes["status"] = np.full(self.size.runs, "", object)

        def keep(first: int, values: dict[str, list[Any]]) -> None:
            for name in names:
                outcomes[name][first : first + len(values[name])] = values[name]

        identity = self._identity()
        devices.require_same(
            repr((identity, self._sizes, path is None)),
            "the processes were given different sweeps.",
        )
        with contextlib.nullcontext() if path is None else folder.claimed(path, identity):
            for part in devices.on_first(lambda: folder.read_parts(path, names)) if path else ():
                keep(*part)
            done = outcomes["status"] != ""
            silent: dict[str, Any] = (
                {"disable": True} if not progress or jax.process_index() else {}
            )
            title = progress if isinstance(progress, str) else "sweep"
            counts: dict[str, Any] = {
                "total": len(done),
                "initial": int(done.sum()),
                "smoothing": 0.05,
            }
            with (
                progress_bar(title, unit="run", delay=0, **counts, **silent) as bar,
                jax.enable_x64(True),
            ):
                for part in self._parts(done):
                    if path is not None:
                        devices.on_first(lambda part=part: folder.write_part(path, part))
                    keep(*part)
                    bar.update(int((outcomes["status"] != "").sum()) - bar.n)
            table = grid.table_of(self._spec, self._groups).assign(**outcomes)
            table = table.astype({"pairs_kept": int})[list(dict.fromkeys([*_LEADING, *table]))]
            if path is not None:
                devices.on_first(lambda: write_atomically(path / "results.csv", table_text(table)))
        return table

    def _estimates(self, estimate: Callable[[Plan, Task], Array] | None = None) -> np.ndarray:
        """Return every run's θ, or what another `estimate` makes of its task."""
        with jax.enable_x64(True):
            parts = [
                devices.fetch(self._start(group, runs, size, estimate)[2])[: len(runs)]
                for group, runs, size in self._batches(np.zeros(self.size.runs, bool))
            ]
        return np.concatenate(parts)

    def _batches(self, done: np.ndarray) -> Iterator[tuple[grid.Group, np.ndarray, int]]:
        """Yield consecutive runs that are not `done`. A stored result is never computed again."""
        for group, size in zip(self._groups, self._sizes, strict=True):
            for start in range(0, group.runs, size):
                runs = group.first + np.arange(start, min(start + size, group.runs))
                runs = runs[~done[runs]]
                spans = np.split(runs, np.flatnonzero(np.diff(runs) > 1) + 1)
                yield from ((group, span, size) for span in spans if len(span))

    def _parts(self, done: np.ndarray) -> Iterator[folder.Part]:
        """Yield the unfinished batches' outcomes. Each is compiled while the last one runs."""
        running = []
        for group, runs, size in self._batches(done):
            draw, mask, theta = self._start(group, runs, size)
            statics = Terms.up_to(group.variables), tuple(self._metrics.items())
            scores = devices.over_runs(_score, statics, draw._replace(rows=None), mask, theta)
            running.append((group, runs, scores))
            if len(running) == 2:
                yield self._finish(*running.pop(0))
        yield from (self._finish(*batch) for batch in running)

    def _start(
        self, group: grid.Group, runs: np.ndarray, size: int, estimate: Any = None
    ) -> tuple[families.Draw, Array, Array]:
        """Return a batch's draws, masks and estimates, which are still being computed."""
        # The last batch repeats runs, so that it has the others' shape.
        place, method = group.places(np.resize(runs, size)), self._methods[group.method]
        none, terms = np.full(size, np.nan), Terms.up_to(group.variables)
        value = place.get(families.FAMILIES[group.family].parameter, none)
        ratio = place.get("ratio", np.maximum(0, 1 - place.get("alpha", none) / group.sample_size))
        data = self._spec.data if group.family == "data" else None
        table: Any = data and data.rows().astype(np.float32)
        draw = devices.over_runs(
            families.draw,
            (group.family, group.variables, group.sample_size),
            (place["distribution"].astype(np.uint32), place["repeat"].astype(np.uint32), value),
            shared=(np.uint32(self._spec.seed), data and Batch(table)),
        )
        mask = devices.over_runs(method.select, (terms,), draw.sample, ratio)
        rows = draw.rows if method.needs_rows else None
        task = Task(draw.sample, rows, mask, place.get("learning_rate", none))
        descent = self._optimizers[group.optimizer or "sgd"]
        plan = Plan(terms, descent, group.steps or 0, group.sweeps or 0)
        return draw, mask, devices.over_runs(estimate or method.estimate, (plan,), task)

    def _finish(self, group: grid.Group, runs: np.ndarray, scores: Any) -> folder.Part:
        values = {name: own[: len(runs)] for name, own in devices.fetch(scores).items()}
        failure = "diverged" if self._methods[group.method].trained else "not-converged"
        values["status"] = np.where(np.isnan(values["log_likelihood"]), failure, "ok")
        plain = {
            name: [v if v == v else None for v in own.tolist()] for name, own in values.items()
        }
        return int(runs[0]), plain

    def _identity(self) -> dict[str, Any]:
        """Return what makes two sweeps the same. Of a user's code, that is names and fields."""
        spec = self._spec
        identity = {field.name: getattr(spec, field.name) for field in dataclasses.fields(spec)}
        if spec.data is not None:
            content = spec.data.patterns.tobytes() + spec.data.counts.astype("<i8").tobytes()
            identity["data"] = {"sha256": hashlib.sha256(content).hexdigest()}
        rules = {
            name: " ".join(eqx.tree_pformat(rule, short_arrays=False).split())
            for name, rule in self._rules.items()
        }
        identity |= {"rules": rules, "metrics": sorted(self._metrics)}
        return {key: value for key, value in identity.items() if value or value == 0}


def sweep(
    spec: Any,
    out: str | os.PathLike[str] | None = None,
    *,
    rules: Mapping[str, Rule] | None = None,
    optimizers: Mapping[str, Callable[[Array], Any]] | None = None,
    metrics: Mapping[str, Callable[[Any, BoltzmannMachine], Array]] | None = None,
    batch_size: int | None = None,
    memory_gb: float | None = None,
    progress: bool | str = True,
) -> "pd.DataFrame":
    """Return a row for each run of a grid, with its `kl` from the truth in nats and its `status`.

    `spec` is a TOML file, or a dict of the same keys. With the folder `out`, finished batches are
    kept, a second call goes on from them, and `results.csv` holds the table. `rules` adds methods
    by name; `optimizers` adds functions from a step size to an optax transformation; `metrics` adds
    columns, each a function of the truth and the model. `batch_size` and `memory_gb` bound a batch,
    and `progress` shows a bar, or gives its title. Runs are split among all of JAX's devices.

    >>> grid = {"variables": 3, "sample_sizes": [50], "methods": ["ml", "uniform"], "steps": 10}
    >>> sweep(grid, progress=False).groupby("method")["pairs_kept"].mean().to_dict()
    {'ml': 3.0, 'uniform': 0.0}
    """
    own: dict[str, Any] = {"rules": rules, "optimizers": optimizers, "metrics": metrics}
    return Sweep(spec, **own, batch_size=batch_size, memory_gb=memory_gb).run(
        out, progress=progress
    )


def _own(
    kind: str, given: Any, taken: Any, valid: Callable[[Any], bool] = callable
) -> dict[str, Any]:
    if given is None:
        return {}
    if not isinstance(given, Mapping) or not all(
        isinstance(name, str) and valid(own) for name, own in given.items()
    ):
        raise ValueError(f"{kind} must map names to {'rules' if kind == 'rules' else 'functions'}.")
    if clash := [name for name in given if name in taken]:
        raise ValueError(f"in {kind}, the name {clash[0]!r} is taken. Choose another.")
    return dict(given)


def _score(
    terms: Terms, metrics: tuple[Any, ...], draw: families.Draw, mask: Array, theta: Array
) -> dict[str, Array]:
    psi = log_partition(terms, theta)
    # A gradient is bounded, so a step that is far too long leaves θ huge but finite.
    sane = psi - matmul(theta, draw.sample.batch().moments(terms)) < 3 * terms.n * math.log(2)
    score = jnp.where(sane, matmul(theta, draw.sample.true_eta) - psi, jnp.nan)
    scores = {"kl": -draw.entropy - score, "log_likelihood": score}
    for name, metric in metrics:
        value = to_jax(metric(draw.truth, BoltzmannMachine.zeros(terms.n).with_theta(theta)))
        if value.shape:
            raise ValueError(f"the metric {name!r} must give one number, but gave {value.shape}.")
        scores[name] = jnp.where(sane, value, jnp.nan)
    return scores | {"pairs_kept": mask[terms.n :].sum()}
