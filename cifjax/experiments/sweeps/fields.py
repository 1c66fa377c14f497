"""Axes that are fields of a rule or an estimator, or keywords of a family."""

import copy
import dataclasses
import inspect
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeAlias, TypeVar

import equinox as eqx
import numpy as np

from cifjax.estimators import METHODS, Estimator
from cifjax.estimators.cif import CIFOptions
from cifjax.estimators.options import options_of
from cifjax.experiments.sweeps.controls import CONTROLS
from cifjax.learning import CDCIF, Rule

Value: TypeAlias = bool | int | float | str
Axes: TypeAlias = Mapping[str, tuple[Value, ...]]
Settings: TypeAlias = dict[str, Value]
# A user's methods, by name.
Custom: TypeAlias = Mapping[str, Estimator | Rule]

_Method = TypeVar("_Method", bound=Estimator | Rule)

# Keys of every sweep that a user's rule takes if it has such a field. The sweep itself trains a
# rule, so only an estimator also takes the last two.
OF_RULES = ("ratio", "alpha", "sweeps")
OF_ESTIMATORS = (*OF_RULES, "steps", "learning_rate")
# The ways to say how much CIF keeps. Setting one clears the others.
CIF_AMOUNTS = frozenset({"ratio", "alpha", "cutoff"})


def kind_of_method(name: str, custom: Custom) -> type:
    """Return the class of a method."""
    return type(custom[name]) if name in custom else (METHODS | CONTROLS)[name]


def field_names(name: str, custom: Custom) -> set[str]:
    """Return the fields that a sweep may set: all of a user's method, and the options of ours."""
    kind = kind_of_method(name, custom)
    names = {field.name for field in dataclasses.fields(kind)}
    return names if name in custom else {*options_of(kind), *(names & {"penalty"})}


def is_cif(kind: type) -> bool:
    """Return whether a method's `ratio` and `alpha` are CIF's."""
    return issubclass(kind, CDCIF | CIFOptions)


def combinations(axes: Axes, names: Iterable[str]) -> Iterator[Settings]:
    """Yield every combination of those axes that have one of these names."""
    names = set(names)
    chosen = [name for name in axes if name in names]
    for values in itertools.product(*(axes[name] for name in chosen)):
        yield dict(zip(chosen, values, strict=True))


def with_fields(method: _Method, settings: Settings) -> _Method:
    """Return a copy with these fields, made by its own constructor where that takes them all."""
    if not settings:
        return method
    held = {field.name: getattr(method, field.name) for field in dataclasses.fields(method)}
    changes: dict[str, object] = {}
    if is_cif(type(method)) and CIF_AMOUNTS & settings.keys():
        changes |= dict.fromkeys(CIF_AMOUNTS & held.keys())
    for name, value in settings.items():
        # An array stays one, so that its values share a program.
        if eqx.is_array(held[name]) and not isinstance(value, str):
            changes[name] = np.asarray(value, np.result_type(value, np.asarray(held[name])))
        else:
            changes[name] = value
    if held.keys() <= inspect.signature(type(method).__init__).parameters.keys():
        return dataclasses.replace(method, **changes)
    changed = copy.copy(method)
    for name, value in changes.items():
        object.__setattr__(changed, name, value)
    return changed
