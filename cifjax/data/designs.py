"""Reading a study's design from the columns that were set aside for it."""

import collections
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cifjax import limits
from cifjax._kernel import OptionError, TooLargeError, switch, whole_number
from cifjax.data.columns import Column, matches, position
from cifjax.data.covariates import covariate_of, levels_of, places_in, values_of
from cifjax.data.dataset import MISSING
from cifjax.data.study import NO_PLAN, Plan, Study, series_of
from cifjax.notes import Note, message_of

# With fewer rows, no cosine of a time series says anything of its mean.
_LEAST_TIMES = 20
# A covariate with less of its variance left by those before it is fixed by them.
_LEAST_OWN_VARIANCE = 1e-9


class Wishes(NamedTuple):
    """The options that describe a design, checked. The `categorical` are among the `covariates`."""

    covariates: list[str]
    categorical: list[str]
    cluster: str | None
    time: bool
    lag: int
    sum_at_least: int

    @classmethod
    def of(
        cls,
        covariates: object,
        categorical: object,
        cluster: object,
        time: object,
        lag: object,
        sum_at_least: object,
    ) -> "Wishes":
        """Return them, or raise `OptionError`."""
        if not isinstance(cluster, str | int | None):
            raise OptionError("cluster", "must be the name of one column of the table.")
        labelled = _names("categorical", categorical)
        return cls(
            _names("covariates", covariates) + labelled,
            labelled,
            None if cluster is None else str(cluster),
            time is not None and switch("time", time),
            0 if lag is None else whole_number("lag", lag, least=0),
            0 if sum_at_least is None else whole_number("sum_at_least", sum_at_least, least=0),
        )

    @property
    def given(self) -> bool:
        """Whether there is any design."""
        return any(self)

    @property
    def columns(self) -> list[str]:
        """The columns that are set aside."""
        cluster = [] if self.cluster is None else [self.cluster]
        return list(dict.fromkeys(self.covariates + cluster))

    def in_table(self, header: Sequence[str], earlier: Plan) -> "Wishes":
        """Return them as a table spells them; or in their place, what an `earlier` plan needs."""

        def spelled(names: Iterable[str]) -> list[str]:
            return list(dict.fromkeys(header[position(header, name)] for name in names))

        if earlier == NO_PLAN:
            cluster = None if self.cluster is None else spelled([self.cluster])[0]
            return Wishes(spelled(self.covariates), spelled(self.categorical), cluster, *self[3:])
        try:
            covariates = spelled(own.name for own in earlier.covariates)
        except ValueError as error:
            raise ValueError(Note("needs-covariate-columns", problem=message_of(error))) from None
        # Later rows need their clusters only to tell where one series ends.
        parted = earlier.lag and earlier.cluster and matches(header, earlier.cluster)
        cluster = spelled([str(earlier.cluster)])[0] if parted else None
        return Wishes(covariates, [], cluster, False, earlier.lag, earlier.sum_at_least)

    def plan(
        self,
        columns: Mapping[str, Column],
        earlier: Plan | None,
        bits: np.ndarray,
        counts: np.ndarray,
        notes: list[str],
    ) -> Plan:
        """Return the plan for these columns. Its covariates are coded as any `earlier` ones."""
        if earlier is None:
            labelled = {*self.categorical, self.cluster}
            if empty := [name for name in self.columns if not columns[name].values]:
                raise ValueError(Note("empty-design-column", name=empty[0]))
            coded = [
                covariate_of(columns[name], name in labelled, bits, counts, notes)
                for name in self.covariates
            ]
        else:
            pairs = zip(earlier.covariates, self.covariates, strict=True)
            coded = [own._replace(name=name) for own, name in pairs]
            if earlier.lag and earlier.cluster and not self.cluster:
                notes.append(Note("one-series", name=earlier.cluster))
        return Plan(tuple(coded), *self[2:])


def _names(option: str, given: object) -> list[str]:
    if given is None:
        return []
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    # A table, or a column's own values, would list too.
    if hasattr(given, "loc") or not all(isinstance(name, str | int) for name in names):
        raise OptionError(option, "must be the names of columns of the table.")
    return list(map(str, names))


def study_of(
    plan: Plan, columns: Mapping[str, Column], group: Column | None, bits: np.ndarray
) -> Study:
    """Return the study of a whole table. Without a `cluster`, it is all one."""
    effects = sum(len(own.effects) for own in plan.covariates) + plan.lag * bits.shape[1]
    if effects > limits.EFFECTS:
        raise TooLargeError(Note("many-effects", effects=effects, most=limits.EFFECTS))
    nowhere = np.zeros(len(bits), int)
    clusters = nowhere if plan.cluster is None else columns[plan.cluster].coded().codes.astype(int)
    parts = [values_of(own, columns[own.name]) for own in plan.covariates]
    parts += [_earlier(bits, series_of(clusters), back) for back in range(1, plan.lag + 1)]
    values = np.hstack([np.zeros((len(bits), 0)), *parts])
    if group is None:
        return Study(plan, values, clusters, nowhere)
    group = group.told_apart()
    names = levels_of(group)
    return Study(plan, values, clusters, places_in(names, group), names)


def usable(study: Study, bits: np.ndarray, counts: np.ndarray, notes: list[str]) -> np.ndarray:
    """Return the counts with 0 for each row that the design leaves out, and say so in `notes`."""
    plan = study.plan
    if (plan.time or plan.lag) and counts.max() > 1:
        raise ValueError(Note("counts-in-time"))
    lacking = np.isnan(study.values)
    covariates = lacking.shape[1] - plan.lag * bits.shape[1]
    reasons = {
        "unclustered-rows": study.clusters < 0,
        "rows-without-covariates": lacking[:, :covariates].any(axis=1),
        "rows-without-past": lacking[:, covariates:].any(axis=1),
        "low-rows": np.count_nonzero(bits, axis=1) < plan.sum_at_least,
    }
    for kind, out in reasons.items():
        if total := math.ceil(counts[out].sum()):
            notes.append(Note(kind, rows=total))
            counts = np.where(out, 0, counts)
    if not counts.any():
        raise ValueError(Note("lines", lines=["no row of data is left.", *notes[-1:]]))
    return counts


def without_unused_levels(study: Study, used: np.ndarray) -> Study:
    """Return the study whose categorical covariates have only the levels of the `used` rows."""
    covariates = []
    kept = np.ones(study.values.shape[1], bool)
    start = 0
    for own in study.plan.covariates:
        stop = start + len(own.effects)
        if own.levels is not None:
            cells = study.values[used, start:stop]
            seen = np.append((cells == 0).all(axis=1).any(), cells.any(axis=0))
            kept[start:stop] = seen[1:] & (np.cumsum(seen)[1:] > 1)
            own = own._replace(levels=tuple(np.array(own.levels)[seen].tolist()))
        covariates.append(own)
        start = stop
    plan = study.plan._replace(covariates=tuple(covariates))
    return Study(plan, study.values[:, kept], study.clusters, study.groups, study.group_labels)


def require_estimable(study: Study, variables: Sequence[str]) -> None:
    """Raise `ValueError` if these rows, which are all used, cannot carry their design."""
    plan = study.plan
    for name, times in collections.Counter(plan.effects(variables)).items():
        if times > 1:
            raise ValueError(Note("effect-named-twice", name=name))
    if plan.sum_at_least >= len(variables):
        raise ValueError(Note("sum-too-large", variables=len(variables)))
    if plan.time and len(study.values) < _LEAST_TIMES:
        raise ValueError(Note("short-series", least=_LEAST_TIMES))
    if plan.cluster and not (plan.time or plan.lag) and len(np.unique(study.clusters)) < 2:
        raise ValueError(Note("one-cluster", name=plan.cluster))
    owners = [own.name for own in plan.covariates for _ in own.effects]
    values = study.values[:, : len(owners)]
    varying = {name for name, own in zip(owners, values.T, strict=True) if np.ptp(own)}
    for own in plan.covariates:
        if own.name not in varying:
            raise ValueError(Note("constant-covariate", name=own.name))
    if owners:
        centred = values - values.mean(axis=0)
        left = np.linalg.qr(centred / np.linalg.norm(centred, axis=0)).R.diagonal() ** 2
        if (fixed := left < _LEAST_OWN_VARIANCE).any():
            raise ValueError(Note("collinear-covariate", name=owners[fixed.argmax()]))


def _earlier(bits: np.ndarray, clusters: np.ndarray, back: int) -> np.ndarray:
    """Return each row's cells so many rows before it in its cluster, or NaN."""
    order = clusters.argsort(kind="stable")
    same = clusters[order[back:]] == clusters[order[:-back]]
    cells = bits[order[:-back][same]]
    earlier = np.full(bits.shape, np.nan)
    earlier[order[back:][same]] = np.where(cells == MISSING, np.nan, cells)
    return earlier
