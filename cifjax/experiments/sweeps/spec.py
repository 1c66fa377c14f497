"""What a sweep file says, checked before any work."""

import dataclasses
import difflib
import functools
import math
import numbers
import os
import sys
import tomllib
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import TypeAlias, cast

import numpy as np

from cifjax._kernel import Keywords
from cifjax.data import Dataset, read
from cifjax.data.reader import OPTIONS as READING
from cifjax.data.reader import Source
from cifjax.estimators.hidden.estimator import MOST_UNITS
from cifjax.experiments.sweeps.families import FAMILIES
from cifjax.inference.choice import EXACT_VARIABLES
from cifjax.notes import message_of, worded
from cifjax.notes.dialects import SWEEP_FILE
from cifjax.notes.text import printable, quoted

SpecSource: TypeAlias = str | os.PathLike[str] | Mapping[str, object]
# It returns a value as the sweep holds it, or raises `ValueError`.
Check: TypeAlias = Callable[[object], float | str]

PRESETS = ("paper", "fit")
_CHOICES = {"preset": PRESETS, "precision": ("float64", "float32")}
# Far more than any list of settings, so a larger file is something else.
_MOST_BYTES = 10**7
# A message shows this much of a bad value.
_SHOWN_CHARACTERS = 60


def _number(kind: type, least: float, most: float = math.inf, *, open_below: bool = False) -> Check:
    wanted = "a whole number" if kind is int else "a number"
    wanted += f" above {least}" if open_below else f" of at least {least}"
    wanted += f", and at most {most:,}" * (most < math.inf)

    def check(value: object) -> float:
        real = isinstance(value, numbers.Real) and not isinstance(value, bool)
        number = cast(float, value) if real else math.nan
        within = least <= number <= min(most, sys.float_info.max)
        if not within or kind(number) != number or (open_below and number == least):
            shown = printable(repr(value))[:_SHOWN_CHARACTERS]
            raise ValueError(f"must be {wanted}, but is {shown}.")
        return kind(number)

    return check


# A table of all their states takes 8 MB a run.
_MOST_WITH_HIDDEN = 20
_POSITIVE = _number(float, 0, open_below=True)
_COUNT = _number(int, 1, 2**31 - 1)
_SINGLE: dict[str, Check] = {
    "seed": _number(int, 0, 2**32 - 1),
    "distributions": _COUNT,
    "repeats": _COUNT,
    "first_distribution": _number(int, 0, 2**31),
}
_AXES: dict[str, Check] = {
    "variables": _number(int, 2, EXACT_VARIABLES),
    "sample_sizes": _COUNT,
    "concentration": _POSITIVE,
    "epsilon": _number(float, 0, 1),
    "coupling": _number(float, 0),
    "learning_rate": _POSITIVE,
    "steps": _COUNT,
    "sweeps": _COUNT,
    "hidden": _number(int, 0, MOST_UNITS),
    "ratio": _number(float, 0, 1),
    "alpha": _number(float, 0),
}


@dataclasses.dataclass(frozen=True)
class Spec:
    """A sweep's settings. Each tuple is an axis, and an empty one stands for the usual value."""

    methods: tuple[str, ...]
    sample_sizes: tuple[int, ...]
    preset: str = "paper"
    precision: str = "float64"
    seed: int = 0
    distributions: int = 20
    repeats: int = 5
    first_distribution: int = 0
    family: tuple[str, ...] = ("simplex",)
    variables: tuple[int, ...] = (10,)
    concentration: tuple[float, ...] = ()
    epsilon: tuple[float, ...] = ()
    coupling: tuple[float, ...] = ()
    optimizer: tuple[str, ...] = ()
    learning_rate: tuple[float, ...] = ()
    steps: tuple[int, ...] = ()
    sweeps: tuple[int, ...] = (1,)
    hidden: tuple[int, ...] = ()
    ratio: tuple[float, ...] = ()
    alpha: tuple[float, ...] = ()
    data: Dataset | None = None


def read_spec(source: SpecSource, methods: Collection[str], optimizers: Collection[str]) -> Spec:
    """Return the settings in a TOML file or a mapping, or raise `ValueError` naming the key."""
    given = dict(source) if isinstance(source, Mapping) else _from_file(source)
    names = {"methods": methods, "optimizer": optimizers, "family": FAMILIES}
    for key in given:
        _nearest("key", [*_SINGLE, *_AXES, *names, *_CHOICES, "data", "reading"], key, exact=True)
    if absent := [key for key in ("methods", "sample_sizes") if key not in given]:
        raise ValueError(f"the sweep needs the key {absent[0]}.")
    settings: Keywords = {}
    for key, value in given.items():
        try:
            if key in _SINGLE:
                settings[key] = _SINGLE[key](value)
            elif key in _AXES:
                settings[key] = _axis(value, _AXES[key])
            elif key in names:
                settings[key] = _axis(value, functools.partial(_nearest, "value", names[key]))
            elif key in _CHOICES:
                settings[key] = _nearest("value", _CHOICES[key], value)
        except ValueError as error:
            joint = " " if key in _SINGLE or key in _AXES else ": "
            raise ValueError(f"{key}{joint}{error}") from None
    if settings.get("preset") != "fit":
        settings.setdefault("optimizer", ("sgd",))
    if "data" in given:
        data = _data(given["data"], given.get("reading", {}))
        settings = {"family": ("data",), "variables": (data.n,), "data": data} | settings
    elif "reading" in given:
        raise ValueError("reading needs the key data, which names a file.")
    return _consistent(Spec(**settings))


def _from_file(path: str | os.PathLike[str]) -> Keywords:
    if not isinstance(path, str | os.PathLike):
        raise ValueError(f"a sweep is a TOML file or a dict, but got {type(path).__name__}.")
    try:
        if Path(path).stat().st_size > _MOST_BYTES:
            raise ValueError("it is too large.")
        given = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ValueError(f"cannot read {quoted(path)}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{quoted(path)} is not TOML in UTF-8: {printable(str(error))}") from None
    for table, key in [(given, "data"), (given.get("reading"), "names")]:
        if isinstance(table, dict) and isinstance(table.get(key), str):
            table[key] = Path(path).parent / Path(table[key]).expanduser()
    return given


def _axis(value: object, check: Check) -> tuple[float | str, ...]:
    many = not isinstance(value, str | Mapping) and np.iterable(value)
    values = tuple(dict.fromkeys(map(check, cast(Iterable, value) if many else [value])))
    if not values:
        raise ValueError("needs at least one value.")
    return values


def _nearest(kind: str, known: Collection[str], name: object, *, exact: bool = False) -> str:
    """Return the known name that this one spells, or raise `ValueError` with the nearest."""
    spellings = {own.lower().replace("_", "-"): own for own in known}
    spelling = str(name).strip().lower().replace("_", "-")
    if isinstance(name, str) and name in known:
        return name
    if spelling in spellings and not exact:
        return spellings[spelling]
    nearest = spellings[difflib.get_close_matches(spelling, spellings, 1, 0)[0]]
    raise ValueError(
        f"there is no {kind} {quoted(name)}; the nearest is {quoted(nearest)}. "
        f"The {kind}s are {printable(', '.join(known))}."
    )


def _data(source: object, reading: object) -> Dataset:
    if not isinstance(reading, Mapping):
        raise ValueError("reading must be a table of the reader's options.")
    try:
        for key in reading:
            _nearest(
                "reading key", sorted(READING - {"like", "conventions", "group"}), key, exact=True
            )
        data = read(cast(Source, source), **reading)
        data.require_unweighted("a sweep")
        data.require_designs("a sweep")
    except (ValueError, TypeError, AttributeError) as error:
        raise ValueError(f"data: {worded(message_of(error), SWEEP_FILE)}") from None
    if data.incomplete.any():
        raise ValueError('data has incomplete rows. Put missing = "drop" under [reading].')
    if not 2 <= data.n <= EXACT_VARIABLES:
        raise ValueError(f"data must have 2 to {EXACT_VARIABLES} variables, but has {data.n:,}.")
    return data


def _consistent(spec: Spec) -> Spec:
    if any(spec.hidden) and max(spec.variables) > _MOST_WITH_HIDDEN:
        raise ValueError(
            f"hidden units are scored on all states, of at most {_MOST_WITH_HIDDEN} variables."
        )
    if spec.ratio and spec.alpha:
        raise ValueError("ratio and alpha both set CIF's r. Give one of them.")
    for name, family in FAMILIES.items():
        if family.parameter and getattr(spec, family.parameter) and name not in spec.family:
            raise ValueError(
                f"{family.parameter} belongs to the family {name}, which is not swept."
            )
    if ("data" in spec.family) != (spec.data is not None):
        raise ValueError('the family "data" and the key data, which names a file, go together.')
    if spec.data is not None:
        if spec.variables != (spec.data.n,):
            raise ValueError(f"variables must be left out, or be the data's {spec.data.n}.")
        if max(spec.sample_sizes) >= spec.data.size:
            raise ValueError(f"sample_sizes must leave some of the {spec.data.size:,} rows out.")
    most = 2.0 ** -(max(spec.variables) + 1)
    if "typical" in spec.family and max(spec.epsilon or [FAMILIES["typical"].usual]) > most:
        raise ValueError(f"epsilon must be at most {most:.2g} with so many variables.")
    return spec
