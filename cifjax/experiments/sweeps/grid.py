"""A sweep's runs: their order, their groups of one shape, and batches that fit in memory."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cifjax import limits
from cifjax.estimators import Estimator
from cifjax.estimators.trained import Descent
from cifjax.exact import TooLargeError
from cifjax.experiments.sweeps.families import (
    COUNTED_VARIABLES,
    FAMILIES,
    Family,
    Maker,
    custom_family,
    keywords_of,
)
from cifjax.experiments.sweeps.fields import Custom, Settings, Value, combinations
from cifjax.experiments.sweeps.presets import variants
from cifjax.experiments.sweeps.spec import Spec
from cifjax.inference.choice import numbers_a_fit
from cifjax.lattice import Terms
from cifjax.models import LogLinear
from cifjax.objectives import Observations

if TYPE_CHECKING:
    import pandas as pd

AXES = (
    *("family", "variables", "concentration", "epsilon", "coupling", "method", "optimizer"),
    *("steps", "sweeps", "sample_size", "learning_rate", "alpha", "ratio"),
)


class Group(NamedTuple):
    """Runs that share a program.

    The runs are numbered from `first`, through the product of `axes`, which are vmapped.
    """

    family: str
    variables: int
    method: str
    sample_size: int
    estimator: Estimator
    axes: Mapping[str, Sequence[float]]
    first: int
    truths: Family
    terms: Terms
    hidden: int
    # The values of the other axes that it uses.
    settings: Mapping[str, Value]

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


def groups_of(
    spec: Spec, custom: Custom, families: Mapping[str, Maker], optimizers: Mapping[str, Descent]
) -> list[Group]:
    """Return the grid. Sweep folders rest on this order."""
    groups = []
    first = 0
    start = spec.first_distribution
    samples = {
        "distribution": range(start, start + spec.distributions),
        "repeat": range(spec.repeats),
    }
    places = itertools.product(_truths(spec, families), spec.orders, spec.methods)
    for (family, n, truths, keywords), order, method in places:
        parameter = truths.parameter
        values = {parameter: getattr(spec, parameter) or (truths.usual,)} if parameter else {}
        terms = Terms.up_to(n, order)
        for variant in variants(method, spec, custom, optimizers):
            for size in spec.sample_sizes:
                # No sample is drawn yet, so the estimator is shown one of that shape.
                blank = Observations(np.broadcast_to(0.0, (size, n)))
                group = Group(
                    family=family,
                    variables=n,
                    method=method,
                    sample_size=size,
                    estimator=variant.estimator.suited_to(terms, blank),
                    axes=values | variant.axes | samples,
                    first=first,
                    truths=truths,
                    terms=terms,
                    hidden=variant.hidden,
                    settings={"order": order, **keywords, **variant.settings},
                )
                groups.append(group)
                first += group.runs
                if first > limits.RUNS or len(groups) > limits.SHAPES:
                    raise TooLargeError(
                        f"a sweep takes at most {limits.RUNS:,} runs, of {limits.SHAPES:,} shapes. "
                        "Split this one by the values of an axis: each run stays as it is."
                    )
    return groups


def _truths(
    spec: Spec, families: Mapping[str, Maker]
) -> Iterator[tuple[str, int, Family, Settings]]:
    """Yield each family's name, n, the family itself, and the keywords that a user's is given."""
    parameters = (family.parameter for family in FAMILIES.values() if family.parameter)
    axes = {key: getattr(spec, key) for key in parameters if getattr(spec, key)} | {**spec.own_axes}
    for name, n in itertools.product(spec.family, spec.variables):
        if name in families:
            for keywords in combinations(axes, keywords_of(families[name])):
                yield name, n, custom_family(name, families[name], n, keywords), keywords
        elif name == "model" and spec.model is not None:
            yield name, n, Family(None, table=not isinstance(spec.model.model, LogLinear)), {}
        else:
            yield name, n, FAMILIES[name], {}


def axes_of(spec: Spec) -> tuple[str, ...]:
    """Return the axes that are columns of the results. Those beyond `AXES` are only if swept."""
    return (*AXES, *(name for name in ("hidden", "order") if getattr(spec, name)), *spec.own_axes)


def table_of(spec: Spec, groups: list[Group]) -> "pd.DataFrame":
    """Return a row for each run, with its place."""
    import pandas as pd

    tables = []
    for group in groups:
        fixed = {name: value for name, value in group._asdict().items() if name in AXES}
        fixed |= {"hidden": group.hidden, **group.settings}
        tables.append(pd.DataFrame(fixed | group.places(group.first + np.arange(group.runs))))
    columns = [*axes_of(spec), "distribution", "repeat"]
    table = pd.concat(tables, ignore_index=True).reindex(columns=columns)
    run = (table["distribution"] - spec.first_distribution) * spec.repeats + table["repeat"]
    return table.astype({"steps": "Int64", "sweeps": "Int64"}).assign(run=run)


def bytes_a_run(spec: Spec, group: Group) -> int:
    """Return roughly the most memory that one run holds, allowing a few copies of each array."""
    n = group.variables
    terms = group.terms
    table = (1 << n) * (n <= COUNTED_VARIABLES)
    counted = table and not group.estimator.wants_rows(group.sample_size)
    numbers = numbers_a_fit(terms) + 8 * n * (group.sample_size + table)
    numbers += group.estimator.numbers_held(terms, table if counted else group.sample_size)
    numbers += (8 << n) * (group.truths.table or group.hidden > 0)
    if group.family == "data" and spec.data is not None:
        numbers += 4 * (n + 2) * spec.data.size
    return 8 * numbers


def batch_size_of(runs: int, most: int, devices: int) -> int:
    """Return the size of equal batches, with at most `most` runs, and as many on each device."""
    batches = -(-runs // max(devices, most - most % devices))
    return devices * -(-runs // (batches * devices))
