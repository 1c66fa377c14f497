"""An estimator's options: fields that `fit` takes as keywords, and the command line as flags."""

import dataclasses
import math
import numbers
from collections.abc import Callable
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from cifjax._kernel import OptionError, is_concrete, whole_number

_Default = TypeVar("_Default")

# Given an option's name and its value, it raises `OptionError` if that is bad.
Check: TypeAlias = Callable[[str, object], object]


class Option(NamedTuple):
    """The `type` that a flag's text is read as, its `check`, and its `help`."""

    type: type
    check: Check
    help: str


def option(*, default: _Default, type: type, check: Check, help: str) -> _Default:
    """Return a field that is an option. `None`, and values that are traced, are not checked."""
    if type not in (bool, int, float, str):
        raise ValueError(f"an option is a bool, int, float or str, but this one is a {type}.")
    metadata = {"option": Option(type, check, help)}
    return dataclasses.field(default=default, kw_only=True, metadata=metadata)


def options_of(estimator: type) -> dict[str, Option]:
    """Return the options of a class of estimators."""
    fields = dataclasses.fields(estimator)
    return {field.name: field.metadata["option"] for field in fields if "option" in field.metadata}


def check_options(estimator: object) -> None:
    """Raise `OptionError` for the first of an estimator's options that is bad."""
    for name, described in options_of(type(estimator)).items():
        value = getattr(estimator, name)
        unset = value is None and getattr(type(estimator), name) is None
        if not unset and is_concrete(value):
            described.check(name, value)


def one_of(*choices: str) -> Check:
    """Return the check that a value is one of these."""

    def check(name: str, value: object) -> None:
        if value not in choices:
            raise OptionError(name, f"must be one of {', '.join(choices)}, but is {value!r}.")

    return check


def count(name: str, value: object) -> None:
    """Check that a value is a whole number from 1."""
    whole_number(name, value, least=1)


def _number(wanted: str, holds: Callable[[float], bool]) -> Check:
    def check(name: str, value: object) -> None:
        plain = np.asarray(value).tolist()
        if not (isinstance(plain, numbers.Real) and holds(float(plain))):
            raise OptionError(name, f"must be {wanted}, but is {plain!r}.")

    return check


positive = _number("positive", lambda value: 0 < value < math.inf)
not_negative = _number("0 or positive", lambda value: 0 <= value < math.inf)
share = _number("between 0 and 1", lambda value: 0 <= value <= 1)
