"""A fit's covariates: their effects as a table, and the model that their values give."""

import itertools
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from cifjax._kernel import AnyArray
from cifjax.data import Coding, labels
from cifjax.data.columns import matches
from cifjax.data.covariates import effects_at, places_among
from cifjax.data.dataset import Labels
from cifjax.data.study import Covariate, Plan
from cifjax.estimators.estimate import Effects
from cifjax.notes import Note
from cifjax.notes.text import quoted
from cifjax.results import scales
from cifjax.results.scales import Scale
from cifjax.results.selection import adjusted_p_values

if TYPE_CHECKING:
    import pandas as pd


def no_effects(n: int) -> Effects:
    """Return those of no covariate."""
    return Effects(np.zeros((n, 0)), np.zeros((n, 0)), np.zeros((n, 0), bool), np.zeros(0))


def effect_frame(variables: tuple[str, ...], plan: Plan, **columns: np.ndarray) -> "pd.DataFrame":
    """Return a table with a row for each variable and covariate, from arrays `[n, k]`.

    A curve's cosines mean nothing one by one, and are left out.
    """
    import pandas as pd

    names = plan.effects(variables)
    pairs = [(variable, name) for variable in variables for name in names]
    frame = pd.DataFrame(pairs, columns=["variable", "covariate"])
    frame = frame.assign(**{name: np.ravel(values) for name, values in columns.items()})
    waves = [names[column] for column in plan.moderation.waves]
    return frame.loc[~frame["covariate"].isin(waves)].reset_index(drop=True)


def table(
    variables: tuple[str, ...], plan: Plan, effects: Effects, fdr: float, scale: Scale
) -> "pd.DataFrame":
    """Return the effects, their errors, and which of them Benjamini and Hochberg's rule selects."""
    scales.check_scale(scale)
    estimate = effects._estimates
    freedom = np.broadcast_to(effects.freedom, estimate.shape)
    with np.errstate(divide="ignore", invalid="ignore"):
        z = np.nan_to_num(abs(estimate) / effects.stderr)
    # The base rates of short series are not tested.
    columns = np.arange(max(0, len(plan.short_series) - 1), z.shape[1])
    tested = np.s_[:, np.setdiff1d(columns, plan.moderation.waves)]
    selected = np.zeros(z.shape, bool)
    adjusted = adjusted_p_values(z[tested].ravel(), freedom[tested].ravel())
    selected[tested] = adjusted.reshape(z[tested].shape) <= fdr
    if scale == "odds":
        numbers = scales.as_odds(estimate, effects.stderr, freedom)
    else:
        # A lag is a spin too.
        unit = np.where(is_lag(plan, effects), 4, 2) if scale == "spins" else 1
        numbers = {"estimate": estimate / unit, "stderr": effects.stderr / unit}
    return effect_frame(variables, plan, **numbers, df=freedom, selected=selected)


def is_lag(plan: Plan, effects: Effects) -> np.ndarray:
    """Return which of the covariates are earlier values of the variables."""
    n, k = effects.values.shape
    return np.arange(k) >= k - plan.lag * n


def values_in(
    given: Mapping[str, object], plan: Plan, coding: Coding, usual: np.ndarray | None = None
) -> tuple[np.ndarray, dict[str, object], dict[str, object]]:
    """Return the values of the plan's effects, the settings that gave those, and the others.

    A covariate that is not given has its `usual` value, if those are known.
    """
    added = plan._replace(covariates=()).effects(coding.score_names)
    numbers = added[: len(added) - plan.lag * coding.scales.width]
    covariates = {one.name: one for one in (*plan.covariates, *map(Covariate, numbers))}
    each = itertools.product(range(1, plan.lag + 1), enumerate(coding.variables))
    lags = {f"{name}[-{back}]": variable for back, (variable, name) in each}
    names = [*covariates, *lags]
    found: dict[str, object] = {}
    others: dict[str, object] = {}
    for name, value in given.items():
        if name not in coding.variables and (places := matches(names, name)):
            found[names[places[0]]] = value
        else:
            others[name] = value
    lacking = [name for name in names if name not in found and name != plan.open_series]
    if lacking and usual is None:
        raise ValueError(Note("needs-covariates", names=lacking))
    parts: list[AnyArray] = [np.zeros(0)]
    for name, covariate in covariates.items():
        count = len(covariate.effects)
        unknown = np.full(count, 1 / (count + 1) if name == plan.open_series else np.nan)
        parts.append(_values(covariate, found[name]) if name in found else unknown)
    for name, variable in lags.items():
        level = bit_of(name, coding.levels[variable], found[name]) if name in found else np.nan
        parts.append(coding.scales.of([variable]).scores(np.array([level], float)))
    values = np.concatenate(parts)
    return values if usual is None else np.where(np.isnan(values), usual, values), found, others


def bit_of(name: str, levels: Labels, value: object) -> int:
    """Return the level that a variable's label stands for. Of two, True is 1 and False is 0."""
    key = labels.key(value)
    known = [None if level is None else labels.key(level) for level in levels]
    if key is not None and key in known:
        return known.index(key)
    if isinstance(value, bool | np.bool_) and len(levels) == 2:
        return int(value)
    if known == ["false", "true"] and key in (0, 1):
        return int(key == 1)
    shown = " and ".join(quoted(level) for level in levels if level is not None)
    raise ValueError(f"{quoted(name)} has the levels {shown}, but not {quoted(value)}.")


def _values(covariate: Covariate, value: object) -> np.ndarray:
    name = covariate.name
    number = labels.key(value)
    if covariate.levels is not None:
        (number,) = places_among(covariate.levels, [value])
        if number is None:
            facts = {"name": name, "found": quoted(value), "levels": list(covariate.levels)}
            raise ValueError(Note("foreign-category", **facts))
    elif not (isinstance(number, float) and math.isfinite(number)):
        raise ValueError(f"{quoted(name)} takes a number, but not {quoted(value)}.")
    elif (curve := covariate.curve) and not curve.knots[0] <= number <= curve.knots[-1]:
        raise ValueError(Note("beyond-curve", name=name, low=curve.knots[0], high=curve.knots[-1]))
    return effects_at(covariate, np.array([number], float))[0]
