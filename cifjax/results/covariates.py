"""A fit's covariates: their effects as a table, and the model that their values give."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from cifjax.data import Coding, labels
from cifjax.data.columns import matches
from cifjax.data.covariates import places_among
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
    """Return a table with a row for each variable and covariate, from arrays `[n, k]`."""
    import pandas as pd

    names = plan.effects(variables)
    pairs = [(variable, name) for variable in variables for name in names]
    frame = pd.DataFrame(pairs, columns=["variable", "covariate"])
    return frame.assign(**{name: np.ravel(values) for name, values in columns.items()})


def table(
    variables: tuple[str, ...], plan: Plan, effects: Effects, fdr: float, scale: Scale
) -> "pd.DataFrame":
    """Return the effects, their errors, and which of them Benjamini and Hochberg's rule selects."""
    estimate = np.where(effects.undetermined, np.nan, effects.values)
    freedom = np.broadcast_to(effects.freedom, estimate.shape)
    with np.errstate(divide="ignore", invalid="ignore"):
        z = np.nan_to_num(abs(estimate) / effects.stderr)
    # The base rates of short series are not tested.
    tested = np.s_[:, max(0, len(plan.short_series) - 1) :]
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
    given: Mapping[str, object], plan: Plan, coding: Coding
) -> tuple[np.ndarray, dict[str, object], dict[str, object]]:
    """Return the values of the plan's effects, the settings that gave those, and the others."""
    added = plan._replace(covariates=()).effects(coding.score_names)
    lags = [f"{name}[-{back + 1}]" for back in range(plan.lag) for name in coding.variables]
    numbers = added[: len(added) - plan.lag * coding.scales.width]
    names = [covariate.name for covariate in plan.covariates] + numbers + lags
    found: dict[str, object] = {}
    others: dict[str, object] = {}
    for name, value in given.items():
        if name not in coding.variables and (places := matches(names, name)):
            found[names[places[0]]] = value
        else:
            others[name] = value
    if lacking := [name for name in names if name not in found and name != plan.open_series]:
        raise ValueError(Note("needs-covariates", names=lacking))
    values = [
        number
        for covariate in plan.covariates
        for number in (
            _values(covariate, found[covariate.name])
            if covariate.name in found
            else _mean_values(covariate)
        )
    ]
    values += [_values(Covariate(name), found[name])[0] for name in numbers]
    each = zip(lags, coding.levels * plan.lag, strict=True)
    earlier = np.array([bit_of(name, own, found[name]) for name, own in each], int)
    values += coding.scales.scores(earlier.reshape(-1, len(coding.variables))).ravel().tolist()
    return np.array(values, float), found, others


def bit_of(name: str, levels: Labels, value: object) -> int:
    """Return the level that a variable's label stands for. Of two, True and False mean 1 and 0."""
    key = labels.key(value)
    known = [None if level is None else labels.key(level) for level in levels]
    if key is not None and key in known:
        return known.index(key)
    if isinstance(value, bool | np.bool_) and len(levels) == 2:
        return int(value)
    shown = " and ".join(quoted(level) for level in levels if level is not None)
    raise ValueError(f"{quoted(name)} has the levels {shown}, but not {quoted(value)}.")


def _mean_values(covariate: Covariate) -> list[float]:
    return [1 / (len(covariate.effects) + 1)] * len(covariate.effects)


def _values(covariate: Covariate, value: object) -> list[float]:
    key = labels.key(value)
    if covariate.levels is None:
        if not (isinstance(key, float) and math.isfinite(key)):
            raise ValueError(f"{quoted(covariate.name)} takes a number, but not {quoted(value)}.")
        return [key]
    (place,) = places_among(covariate.levels, [value])
    if place is None:
        facts = {"name": covariate.name, "found": quoted(value), "levels": list(covariate.levels)}
        raise ValueError(Note("foreign-category", **facts))
    return [float(place == level) for level in range(1, len(covariate.levels))]
