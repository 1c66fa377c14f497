"""Reading a study's design from the columns that were set aside for it."""

import collections
import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from cifjax import limits
from cifjax._kernel import OptionError, TooLargeError, switch, whole_number
from cifjax.data.columns import Column, matches, position
from cifjax.data.covariates import covariate_of, levels_of, places_in, values_of
from cifjax.data.curves import Curve
from cifjax.data.dataset import MISSING, Coding, halves_of, require_binary
from cifjax.data.design_options import DESIGNS, Setting, Table
from cifjax.data.series import Rates, numbered, times_in, with_own_rates
from cifjax.data.study import Covariate, Plan, Study, series_of
from cifjax.notes import Note, message_of

# A covariate with less of its variance left by those before it is fixed by them.
_LEAST_OWN_VARIANCE = 1e-9
_MODERATING = ("moderators", "varying")


# The options that are set. The `categorical`, and those that couplings depend on, are among
# the `covariates`.
Settings: TypeAlias = dict[str, Setting]


def checked(given: Mapping[str, object]) -> Settings:
    """Return the settings of a design, or raise an error."""
    settings: Settings = {}
    for name, value in given.items():
        if name not in DESIGNS:
            raise TypeError(f"got an unexpected keyword argument {name!r}")
        takes = DESIGNS[name].takes
        if value is None:
            continue
        if takes == "column" and not isinstance(value, str | int):
            raise OptionError(name, "must be the name of one column of the table.")
        if takes == "switch":
            settings[name] = switch(name, value)
        elif takes == "count":
            settings[name] = whole_number(name, value, least=0)
        else:
            settings[name] = str(value) if takes == "column" else _names(name, value)
    settings["covariates"] = columns_of(settings, "covariates", "categorical", *_MODERATING)
    return {name: setting for name, setting in settings.items() if setting}


def columns_of(settings: Settings, *options: str) -> list[str]:
    """Return the columns that some options set aside, or that all do."""
    named = (settings.get(name, []) for name in options or settings)
    lists = ([names] if isinstance(names, str) else names for names in named)
    return list(dict.fromkeys(name for names in lists if isinstance(names, list) for name in names))


def in_table(settings: Settings, header: Sequence[str]) -> Settings:
    """Return the settings with their columns as a table spells them."""

    def spelled(setting: Setting) -> Setting:
        if isinstance(setting, list):
            return list(dict.fromkeys(header[position(header, name)] for name in setting))
        return header[position(header, setting)] if isinstance(setting, str) else setting

    return {name: spelled(setting) for name, setting in settings.items()}


def for_later_rows(plan: Plan, header: Sequence[str], *, dependent: bool) -> Settings:
    """Return what a model's plan needs of another table, and if asked its `dependent` rows."""
    settings = plan.settings
    # Later rows need their clusters only for their errors, or to tell where one series ends.
    present = matches(header, plan.cluster or "")
    if not ((plan.looks_along or dependent or plan.open_series) and present):
        settings.pop("cluster", None)
    if plan.open_series and not present:
        settings["covariates"] = [one.name for one in plan.covariates if one.name != plan.cluster]
    if not dependent:
        settings.pop("time", None)
    try:
        return in_table(settings, header)
    except ValueError as error:
        raise ValueError(Note("needs-covariate-columns", problem=message_of(error))) from None


def plan_of(
    settings: Settings,
    columns: Mapping[str, Column],
    earlier: Plan | None,
    coding: Coding,
    cells: np.ndarray,
    counts: np.ndarray,
    rates: Rates,
    notes: list[str],
) -> Plan:
    """Return the plan for these columns. Its covariates are coded as any `earlier` ones."""
    if earlier is not None:
        if earlier.looks_along and earlier.cluster and "cluster" not in settings:
            notes.append(Note("one-series", name=earlier.cluster))
        names = columns_of(settings, "covariates")
        spelled = (
            one._replace(name=next((names[i] for i in matches(names, one.name)), one.name))
            for one in earlier.covariates
        )
        return Plan.of(list(spelled), settings)
    if empty := [name for name in columns_of(settings) if not columns[name].values]:
        raise ValueError(Note("empty-design-column", name=empty[0]))
    bits = halves_of(coding.scales, cells)
    settings, series = with_own_rates(
        settings, columns, (counts.sum(), bits.shape[1]), rates, notes
    )
    names = columns_of(settings, "covariates")
    labelled = columns_of(settings, "categorical", "cluster")
    moderating = columns_of(settings, *_MODERATING)
    if moderating and (series or not set(moderating) <= set(names)):
        raise ValueError(Note("moderated-series", name=settings["cluster"]))
    kinds = dict.fromkeys(moderating, False) | dict.fromkeys(labelled, True)
    coded = [covariate_of(columns[name], kinds.get(name), bits, counts, notes) for name in names]
    for name in columns_of(settings, "varying"):
        if coded[names.index(name)].levels or name in columns_of(settings, "moderators"):
            raise ValueError(Note("no-curve", name=name))
        values = columns[name].coded().measurements()
        values = values[np.isfinite(values) & (counts > 0)]
        curve = Curve.along(values, counts.sum(), coding.scales.width)
        coded[names.index(name)] = Covariate(name, curve=curve)
    return Plan.of([series, *coded] if series else coded, settings)


def require_levels_suit(plan: Plan, coding: Coding) -> None:
    """Raise `ValueError` if the plan has a part that these variables cannot have."""
    if plan.sum_at_least or plan.sum_terms:
        require_binary(coding, "a design that goes by the number of ones")
    if plan.short_series and coding.nominal:
        raise ValueError(Note("nominal-swaps", user="a fit to short series", names=coding.nominal))


def _names(option: str, given: object) -> list[str]:
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    # A table, or a column's own values, would list too.
    if hasattr(given, "loc") or not all(isinstance(name, str | int) for name in names):
        raise OptionError(option, "must be the names of columns of the table.")
    return list(map(str, names))


def study_of(
    plan: Plan,
    columns: Mapping[str, Column],
    group: Column | None,
    bits: np.ndarray,
    open_series: str | None,
) -> Study:
    """Return the study of a whole table. Without a `cluster`, it is all one.

    The covariate of `open_series` may have new levels, or no column.
    """
    covariates = plan.valued.covariates
    effects = sum(len(covariate.effects) for covariate in covariates) + plan.lag * bits.shape[1]
    if effects > limits.EFFECTS:
        raise TooLargeError(Note("many-effects", effects=effects, most=limits.EFFECTS))
    nowhere = np.zeros(len(bits), int)
    clusters = nowhere if plan.cluster is None else columns[plan.cluster].coded().codes.astype(int)
    parts = []
    for covariate in plan.covariates:
        if not matches([covariate.name], open_series or ""):
            parts.append(values_of(covariate, columns[covariate.name]))
            continue
        levels = covariate.levels or ()
        clusters = nowhere + len(levels)
        if covariate.name in columns:
            clusters = numbered(levels, columns[covariate.name])
        if not covariate.short:
            is_new = clusters[:, None] >= len(levels)
            indicators = clusters[:, None] == np.arange(1, len(levels))
            parts.append(np.where(is_new, 1 / len(levels), indicators))
    if len(plan.valued.effects([""])) > sum(part.shape[1] for part in parts):
        cells = np.where(bits == MISSING, np.float32(np.nan), bits)
        table = Table(cells, series_of(clusters), lambda name: columns[name].coded().measurements())
        parts += [DESIGNS[name].values(setting, table) for name, setting in plan.settings.items()]
    values = np.hstack([np.zeros((len(bits), 0)), *parts])
    times = times_in(series_of(clusters)) if plan.short_series and plan.lag else None
    if group is None:
        return Study(plan, values, clusters, nowhere, times=times)
    group = group.told_apart()
    names = levels_of(group)
    return Study(plan, values, clusters, places_in(names, group), names, times)


def usable(study: Study, bits: np.ndarray, counts: np.ndarray, notes: list[str]) -> np.ndarray:
    """Return the counts with 0 for each row that the design leaves out, and say so in `notes`."""
    plan = study.plan
    if plan.ordered and counts.max() > 1:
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
    for covariate, own in study.plan.spans:
        if covariate.levels is not None and not covariate.short:
            cells = study.values[used, own]
            seen = np.append((cells == 0).all(axis=1).any(), cells.any(axis=0))
            kept[own] = seen[1:] & (np.cumsum(seen)[1:] > 1)
            covariate = covariate._replace(levels=tuple(np.array(covariate.levels)[seen].tolist()))
        covariates.append(covariate)
    plan = study.plan._replace(covariates=tuple(covariates))
    return dataclasses.replace(study, plan=plan, values=study.values[:, kept])


def centred(study: Study, weights: np.ndarray) -> Study:
    """Return the study whose moderators are measured from their means."""
    moderating = columns_of(study.plan.settings, *_MODERATING)
    covariates = list(study.plan.covariates)
    values = study.values.copy() if moderating else study.values
    for place, (covariate, own) in enumerate(study.plan.spans):
        if covariate.name in moderating:
            centres = np.average(values[weights > 0, own], 0, weights[weights > 0])
            values[:, own] -= centres
            covariates[place] = covariate._replace(centres=tuple(centres.tolist()))
    return dataclasses.replace(
        study, plan=study.plan._replace(covariates=tuple(covariates)), values=values
    )


def require_estimable(study: Study, variables: Sequence[str]) -> None:
    """Raise `ValueError` if these rows, which are all used, cannot carry their design."""
    plan = study.plan
    for name, times in collections.Counter(plan.effects(variables)).items():
        if times > 1:
            raise ValueError(Note("effect-named-twice", name=name))
    if plan.sum_at_least >= len(variables):
        raise ValueError(Note("sum-too-large", variables=len(variables)))
    if plan.time and len(study.values) < limits.LEAST_TIMES:
        raise ValueError(Note("short-series", least=limits.LEAST_TIMES))
    if plan.cluster and not plan.ordered and len(np.unique(study.clusters)) < 2:
        raise ValueError(Note("one-cluster", name=plan.cluster))
    if plan.short_series and len(np.unique(study.clusters)) == len(study.clusters):
        raise ValueError(Note("single-rows", name=plan.cluster))
    plan = plan.valued
    owners = [covariate.name for covariate in plan.covariates for _ in covariate.effects]
    # Twin variables have twin lags, which is no fault of the design.
    owners += plan._replace(lag=0).effects(variables)[len(owners) :]
    values = study.values[:, : len(owners)]
    varying = {name for name, column in zip(owners, values.T, strict=True) if np.ptp(column)}
    for name in [*(covariate.name for covariate in plan.covariates), *owners]:
        if name not in varying:
            raise ValueError(Note("constant-covariate", name=name))
    if owners:
        centred = values - values.mean(axis=0)
        left = np.linalg.qr(centred / np.linalg.norm(centred, axis=0)).R.diagonal() ** 2
        if (fixed := left < _LEAST_OWN_VARIANCE).any():
            raise ValueError(Note("collinear-covariate", name=owners[fixed.argmax()]))
