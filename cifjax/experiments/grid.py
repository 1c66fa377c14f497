"""A sweep's runs: their order, their groups of one shape, and batches that fit in memory."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cifjax.exact import TooLargeError
from cifjax.exact.partition import choose_route
from cifjax.experiments.families import FAMILIES, TABLE_VARIABLES
from cifjax.experiments.methods import SCHEDULES, Method
from cifjax.experiments.spec import Spec
from cifjax.lattice import Terms
from cifjax.learning.masks import PAPER_ALPHA

if TYPE_CHECKING:
    import pandas as pd

MOST_RUNS = 5_000_000
MOST_GROUPS = 100_000
AXES = (
    *("family", "variables", "concentration", "epsilon", "coupling", "method", "optimizer"),
    *("steps", "sweeps", "sample_size", "learning_rate", "alpha", "ratio"),
)


class Group(NamedTuple):
    """Runs that share a program. A setting that their method does not use is `None`.

    The runs are numbered from `first`, through the product of `axes`, which are vmapped.
    """

    family: str
    variables: int
    method: str
    optimizer: str | None
    steps: int | None
    sweeps: int | None
    sample_size: int
    axes: dict[str, Any]
    first: int

    @property
    def runs(self) -> int:
        """How many runs there are."""
        return math.prod(map(len, self.axes.values()))

    def places(self, runs: np.ndarray) -> dict[str, np.ndarray]:
        """Return each axis's value at these runs."""
        indices = np.unravel_index(runs - self.first, tuple(map(len, self.axes.values())))
        return {
            name: values.start + index if isinstance(values, range) else np.array(values)[index]
            for (name, values), index in zip(self.axes.items(), indices, strict=True)
        }


def groups_of(spec: Spec, methods: Mapping[str, Method]) -> list[Group]:
    """Return the grid. Sweep folders rest on this order."""
    groups, first = [], 0
    for settings in _settings(spec, methods):
        groups.append(group := Group._make((*settings, first)))
        if (first := first + group.runs) > MOST_RUNS or len(groups) > MOST_GROUPS:
            raise TooLargeError(
                f"a sweep takes at most {MOST_RUNS:,} runs, of {MOST_GROUPS:,} shapes. Split this "
                "one by the values of an axis: each run stays as it is."
            )
    return groups


def _settings(spec: Spec, methods: Mapping[str, Method]) -> Iterator[tuple[Any, ...]]:
    for kind, n, name in itertools.product(spec.family, spec.variables, spec.methods):
        family, method = FAMILIES[kind], methods[name]
        for optimizer in spec.optimizer if method.trained else [None]:
            rate, length = SCHEDULES.get(optimizer or "", SCHEDULES["sgd"])
            axes: dict[str, Any] = {}
            if family.parameter:
                axes[family.parameter] = getattr(spec, family.parameter) or (family.usual,)
            if method.trained:
                axes["learning_rate"] = spec.learning_rate or (rate,)
            if method.uses_ratio:
                alpha = {"alpha": spec.alpha or (float(PAPER_ALPHA),)}
                axes |= {"ratio": spec.ratio} if spec.ratio else alpha
            start = spec.first_distribution
            axes["distribution"] = range(start, start + spec.distributions)
            axes["repeat"] = range(spec.repeats)
            lengths = (spec.steps or [length]) if method.trained else [None]
            sweeps = spec.sweeps if method.uses_sweeps else [None]
            for rest in itertools.product(lengths, sweeps, spec.sample_sizes):
                yield kind, n, name, optimizer, *rest, axes


def table_of(spec: Spec, groups: list[Group]) -> "pd.DataFrame":
    """Return a row for each run, with its place."""
    import pandas as pd

    tables = []
    for group in groups:
        fixed = {name: value for name, value in group._asdict().items() if name in AXES and value}
        tables.append(pd.DataFrame(fixed | group.places(group.first + np.arange(group.runs))))
    table = pd.concat(tables, ignore_index=True).reindex(columns=[*AXES, "distribution", "repeat"])
    run = (table["distribution"] - spec.first_distribution) * spec.repeats + table["repeat"]
    return table.astype({"steps": "Int64", "sweeps": "Int64"}).assign(run=run)


def bytes_a_run(spec: Spec, group: Group) -> int:
    """Return roughly the most memory that one run holds."""
    n, terms = group.variables, Terms.up_to(group.variables)
    numbers = choose_route(terms, 8).numbers_held() + 12 * len(terms) ** 2
    numbers += 8 * n * (group.sample_size + (1 << n) * (n <= TABLE_VARIABLES))
    numbers += (8 << n) * FAMILIES[group.family].table
    if group.family == "data" and spec.data is not None:
        numbers += 4 * (n + 2) * spec.data.size
    if group.optimizer == "natural" or group.method == "early-stopping":
        numbers += 2 * len(terms) * (group.sample_size + (group.steps or 0))
    if group.method == "pseudo":
        numbers += 4 * n * len(terms) * ((1 << n) if n <= TABLE_VARIABLES else group.sample_size)
    return 8 * numbers


def batch_size_of(runs: int, most: int, devices: int) -> int:
    """Return the size of equal batches, with at most `most` runs, and as many on each device."""
    batches = -(-runs // max(devices, most - most % devices))
    return devices * -(-runs // (batches * devices))
