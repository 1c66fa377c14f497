"""A study's design: the columns that are no variables, and how its rows came to be there."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cifjax._kernel import Keywords
from cifjax.data.curves import Curve
from cifjax.data.design_options import DESIGNS, Setting, acting_on, is_ordered
from cifjax.lattice.predictor import Moderation
from cifjax.lattice.space import at_least
from cifjax.notes.text import listed, printable
from cifjax.objectives.design import Design

_ENOUGH_SERIES = 10
# Tukey's far fences lie so many interquartile ranges beyond the quartiles.
_FENCE = 3


class Covariate(NamedTuple):
    """A column that shifts the main effects. Unless it is a number, it has `levels`.

    Those may be `short` series, with too few rows each to fit their base rates beside the terms.
    Such a covariate comes first, and has no values: the rows' clusters are its levels.

    One that couplings depend on has the `centres` that its values are measured from. If it acts by
    a `curve`, its values are that one's cosines.
    """

    name: str
    levels: tuple[str, ...] | None = None
    short: bool = False
    centres: tuple[float, ...] | None = None
    curve: Curve | None = None

    @property
    def effects(self) -> list[str]:
        """The names of its effects. Each level's is against the first."""
        if self.curve is not None:
            return [f"{self.name}~{wave + 1}" for wave in range(self.curve.waves)]
        if self.levels is None:
            return [self.name]
        return [f"{self.name}={level}" for level in self.levels[1:]]


class Plan(NamedTuple):
    """The design that a table was read with. The fields are the options of `fit`.

    `others` are the settings of any further `DESIGNS`.
    """

    covariates: tuple[Covariate, ...] = ()
    cluster: str | None = None
    time: bool = False
    lag: int = 0
    sum_at_least: int = 0
    sum_terms: bool = False
    others: tuple[tuple[str, Setting], ...] = ()

    @classmethod
    def of(cls, covariates: Sequence[Covariate], settings: Mapping[str, Setting]) -> "Plan":
        """Return the plan with these covariates, and the other options' settings."""
        given = {name: settings[name] for name in settings.keys() - {"covariates", "categorical"}}
        fields: Keywords = {name: given.pop(name) for name in cls._fields if name in given}
        return cls(tuple(covariates), **fields, others=tuple(sorted(given.items())))

    @property
    def settings(self) -> dict[str, Setting]:
        """The options that are set, with any lags' effects last."""
        covariates = [covariate.name for covariate in self.covariates]
        fields = self._asdict() | {"covariates": covariates, "others": None}
        return {name: value for name, value in (*self.others, *fields.items()) if value}

    @property
    def options(self) -> list[str]:
        """The names of the options that are set."""
        return list(self.settings)

    @property
    def adjusts(self) -> bool:
        """Whether the main effects differ from row to row."""
        return any(name in self.settings for name in acting_on("predictor"))

    @property
    def spans(self) -> list[tuple[Covariate, slice]]:
        """Each covariate, with its columns among a study's values. Short series have none."""
        widths = (0 if one.short else len(one.effects) for one in self.covariates)
        bounds = itertools.pairwise(itertools.accumulate(widths, initial=0))
        return list(zip(self.covariates, itertools.starmap(slice, bounds), strict=True))

    @property
    def moderation(self) -> Moderation:
        """Which of the effects' columns the couplings depend on."""
        columns: list[int] = []
        waves = range(0)
        for covariate, span in self.spans:
            own = range(span.start, span.stop)
            if covariate.curve is not None:
                waves = own
                columns += own[: covariate.curve.coupling_waves]
            elif covariate.centres is not None:
                columns += own
        return Moderation(tuple(columns), tuple(waves))

    @property
    def conditional(self) -> bool:
        """Whether a row's likelihood is not simply the model's."""
        return self.adjusts or self.sum_at_least > 0

    @property
    def ordered(self) -> bool:
        """Whether it goes by the order of the rows."""
        return is_ordered(self.settings)

    @property
    def looks_along(self) -> bool:
        """Whether a row's main effects depend on its place in its series."""
        return is_ordered(self.settings.keys() & acting_on("predictor"))

    @property
    def within_clusters(self) -> bool:
        """Whether the cluster is a covariate too, so that clusters' base rates are adjusted for."""
        return any(covariate.name == self.cluster for covariate in self.covariates)

    @property
    def short_series(self) -> tuple[str, ...]:
        """The labels of the clusters, if they are short series."""
        return next((one.levels or () for one in self.covariates if one.short), ())

    @property
    def open_series(self) -> str | None:
        """The covariate of series, whose level may be new or left out: it is then a mean one."""
        are_series = self.ordered or self.short_series
        return self.cluster if self.within_clusters and are_series else None

    @property
    def valued(self) -> "Plan":
        """The plan of the effects that a study has values of."""
        return self._replace(covariates=tuple(one for one in self.covariates if not one.short))

    def effects(self, variables: Sequence[str]) -> list[str]:
        """Return the names of all that acts on a variable: the covariates, and then the lags."""
        names = [name for covariate in self.covariates for name in covariate.effects]
        for option, setting in self.settings.items():
            names += DESIGNS[option].effects(setting, variables)
        return names

    def phrases(self) -> list[str]:
        """Return a phrase for each part of the design."""
        covariates = [
            name if levels is None else f"{name} (against {levels[0]})"
            for name, levels, *_ in self.covariates
        ]
        phrases = [
            DESIGNS[name].phrase.format(listed(value) if isinstance(value, list) else value)
            for name, value in self.settings.items()
        ]
        adjusted = [f"adjusted for {listed(covariates)}"] * bool(covariates)
        return list(map(printable, filter(None, adjusted + phrases)))


NO_PLAN = Plan()


@dataclasses.dataclass(frozen=True, eq=False)
class Study:
    """Each row's `values` of the plan's effects, and the numbers of its cluster and its group.

    A value is NaN, and a number −1, where it is missing. Without clusters or groups, all are 0.
    Short series also have each row's place in its own, among the `times`.
    """

    plan: Plan
    values: np.ndarray
    clusters: np.ndarray
    groups: np.ndarray
    group_labels: tuple[str, ...] = ()
    times: np.ndarray | None = None

    def only(self, chosen: np.ndarray) -> "Study":
        """Return that of the chosen rows."""
        arrays = {name: getattr(self, name)[chosen] for name in ("values", "clusters", "groups")}
        times = None if self.times is None else self.times[chosen]
        return dataclasses.replace(self, **arrays, times=times)

    def kinds(self) -> np.ndarray:
        """Return a number that rows share if they can be merged. A time series keeps its order."""
        if self.plan.time or self.times is not None:
            return self.clusters.argsort(kind="stable").argsort()
        table = np.column_stack([self.clusters, self.groups, np.nan_to_num(self.values)])
        return np.unique(table, axis=0, return_inverse=True)[1]

    @property
    def is_serial(self) -> bool:
        """Whether errors go by stretches of time, and not by whole clusters.

        Those allow for base rates of their own too, but a few of them tell too little.
        """
        few = len(np.unique(self.clusters)) < _ENOUGH_SERIES
        return self.plan.time and (few or self.plan.within_clusters) and not self.plan.short_series

    def design(self, n: int, shares: np.ndarray) -> Design:
        """Return the numbers alone, for rows with these shares of the weight."""
        plan = self.plan
        lags = np.tile(np.arange(n), plan.lag)
        lagged = np.pad(lags, (self.values.shape[1] - len(lags), 0), constant_values=-1)
        binary = np.isin(self.values, (0, 1)).all(axis=0) | (lagged >= 0)
        fenced = self.values.copy()
        for place in np.flatnonzero(~binary):
            fenced[:, place] = _within_fences(fenced[:, place], shares)
        centres = shares @ fenced
        spreads = np.sqrt(shares @ (fenced - centres) ** 2)
        # A prior is then on the effect of one standard deviation, or of a whole level.
        scales = np.where(binary | (spreads == 0), 1, spreads)
        clusters = np.unique(self.clusters, return_inverse=True)[1]
        serial = self.is_serial
        series = len(plan.short_series)
        return Design(
            (self.values - centres) / scales,
            -centres / scales,
            scales,
            lagged,
            clusters if clusters.any() and not serial else None,
            serial,
            at_least(n, plan.sum_at_least),
            members=self.clusters.clip(max=series) if series else None,
            series=series,
            times=self.times,
            moderation=plan.moderation,
        )


def series_of(clusters: np.ndarray) -> np.ndarray:
    """Return each row's series. A row with no cluster interrupts that of the row before it."""
    return clusters[np.maximum.accumulate(np.where(clusters >= 0, np.arange(len(clusters)), 0))]


def _within_fences(values: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return the values with far ones drawn in. Else a few would set the scale of the prior."""
    low, high = np.quantile(values, [0.25, 0.75], weights=shares, method="inverted_cdf")
    if low == high:
        low, high = np.quantile(np.unique(values), [0.25, 0.75])
    return values.clip(low - _FENCE * (high - low), high + _FENCE * (high - low))
