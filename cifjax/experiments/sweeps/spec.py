"""What a sweep file says, checked before any work."""

import contextlib
import dataclasses
import difflib
import functools
import math
import numbers
import os
import sys
import tomllib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TypeAlias, cast

import jax
import numpy as np

from cifjax import limits
from cifjax._kernel import Keywords, switch
from cifjax.data import Dataset, read
from cifjax.data.options import Source
from cifjax.data.reader import reading_options
from cifjax.estimators import METHODS, Estimator
from cifjax.experiments.sweeps import fields, recovery
from cifjax.experiments.sweeps.controls import CONTROLS
from cifjax.experiments.sweeps.families import FAMILIES, Maker, keywords_of
from cifjax.experiments.sweeps.fields import Axes, Custom, Value
from cifjax.experiments.sweeps.inputs import SavedTruth, saved_truth
from cifjax.lattice import Terms
from cifjax.notes import message_of, worded
from cifjax.notes.dialects import SWEEP_FILE
from cifjax.notes.text import printable, quoted
from cifjax.results.selection import check_fdr

SpecSource: TypeAlias = str | os.PathLike[str] | Mapping[str, object]
# It returns a value as the sweep holds it, or raises `ValueError`.
Check: TypeAlias = Callable[[object], Value]

PRESETS = ("paper", "fit")
_CHOICES = {"preset": PRESETS, "precision": ("float64", "float32")}
# Far more than any list of settings, so a larger file is something else.
_MOST_BYTES = 10**7
# A message shows this much of a bad value.
_SHOWN_CHARACTERS = 60


def _number(kind: type, least: float, most: float = math.inf, *, open_below: bool = False) -> Check:
    wanted = "a whole number" if kind is int else "a number"
    if least > -math.inf:
        wanted += f" above {least}" if open_below else f" of at least {least}"
    wanted += f", and at most {most:,}" * (most < math.inf)

    def check(value: object) -> float:
        real = isinstance(value, numbers.Real) and not isinstance(value, bool)
        number = cast(float, value) if real else math.nan
        within = max(least, -sys.float_info.max) <= number <= min(most, sys.float_info.max)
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
    "variables": _number(int, 2, limits.EXACT_VARIABLES),
    "sample_sizes": _COUNT,
    "concentration": _POSITIVE,
    "epsilon": _number(float, 0, 1),
    "coupling": _number(float, 0),
    "learning_rate": _POSITIVE,
    "steps": _COUNT,
    "sweeps": _COUNT,
    "hidden": _number(int, 0, limits.HIDDEN_UNITS),
    "ratio": _number(float, 0, 1),
    "alpha": _number(float, 0),
    "order": _number(int, 1, limits.EXACT_VARIABLES),
}
_FILES = ("data", "reading", "model")
_KEYS = (
    *(*_SINGLE, *_AXES, "methods", "optimizer", "family"),
    *(*_CHOICES, *_FILES, "recovery", "fdr"),
)
# The columns of the results that are no keys. No axis may have such a name.
_COLUMNS = (
    "method",
    "sample_size",
    "distribution",
    "repeat",
    "run",
    "status",
    "kl",
    "log_likelihood",
    "pairs_kept",
    *recovery.COLUMNS,
)
_PARAMETERS = {family.parameter: name for name, family in FAMILIES.items() if family.parameter}


@dataclasses.dataclass(frozen=True)
class Spec:
    """A sweep's settings. Each tuple is an axis, and an empty one stands for the usual value.

    `own_axes` are fields of the methods and keywords of the families. `followed` are those usual
    axes that the sweep states, and that a user's methods therefore take if they have such a field.
    """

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
    order: tuple[int, ...] = ()
    model: SavedTruth | None = None
    recovery: bool = False
    fdr: float | None = None
    own_axes: Axes = dataclasses.field(default_factory=dict)
    followed: tuple[str, ...] = ()

    @property
    def orders(self) -> tuple[int, ...]:
        """The orders of the models that are fitted."""
        return self.order or (self.model.order if self.model else 2,)


def read_spec(
    source: SpecSource,
    custom: Custom,
    families: Mapping[str, Maker],
    optimizers: Collection[str],
    *,
    beside_own: str = "fit",
) -> Spec:
    """Return the settings in a TOML file or a mapping, or raise `ValueError` naming the key.

    `beside_own` is the default preset where a user's estimator is among the methods. That runs to
    its optimum, and would beat the paper's `ml` only because that stops short.
    """
    given = dict(source) if isinstance(source, Mapping) else _from_file(source)
    names = {
        "methods": [*METHODS, *CONTROLS, *custom],
        "optimizer": optimizers,
        "family": [*FAMILIES, *families],
    }
    settings: Keywords = {}
    for key in [key for key in names if key in given]:
        with _about(key, ": "):
            settings[key] = _axis(given[key], functools.partial(_nearest, "value", names[key]))
    methods = settings.get("methods", ())
    of_methods = {field for name in methods for field in fields.field_names(name, custom)}
    of_families = _family_keys(settings.get("family", ()), families, given, of_methods)
    known = [*_KEYS, *sorted((of_methods | of_families) - {*_KEYS, *_COLUMNS})]
    if taken := sorted(of_methods & given.keys() & {*_COLUMNS}):
        raise ValueError(f"{taken[0]} is a column of the results, so that field cannot be an axis.")
    for key in given:
        _nearest("key", known, key, exact=True)
    if absent := [key for key in ("methods", "sample_sizes") if key not in given]:
        raise ValueError(f"the sweep needs the key {absent[0]}.")
    checks = dict(_AXES)
    has_cif = any(fields.is_cif(fields.kind_of_method(name, custom)) for name in methods)
    if not has_cif:
        checks |= dict.fromkeys(of_methods & {"ratio", "alpha"}, _number(float, -math.inf))
    settings |= _checked(given, checks)
    if {"ratio", "alpha"} <= given.keys() and (has_cif or not {"ratio", "alpha"} <= of_methods):
        raise ValueError("ratio and alpha both set CIF's r. Give one of them.")
    for key, family in _PARAMETERS.items():
        if key in given and key not in of_families and family not in settings.get("family", ()):
            raise ValueError(f"{key} belongs to the family {family}, which is not swept.")
    settings = _from_files(given) | settings
    if any(isinstance(custom.get(name), Estimator) for name in methods):
        settings.setdefault("preset", beside_own)
    if settings.get("preset") != "fit":
        settings.setdefault("optimizer", ("sgd",))
    theirs = {
        field for name in methods if name in custom for field in fields.field_names(name, custom)
    }
    followed = tuple(key for key in fields.OF_ESTIMATORS if key in given and key in theirs)
    return _consistent(Spec(**settings, followed=followed))


@contextlib.contextmanager
def _about(key: str, joint: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{key}{joint}{worded(message_of(error), SWEEP_FILE)}") from None


def _family_keys(
    swept: Iterable[str], families: Mapping[str, Maker], given: Keywords, of_methods: set[str]
) -> set[str]:
    """Return the keywords of the user's families that are swept."""
    keys = set()
    for name in (name for name in swept if name in families):
        for key, required in keywords_of(families[name]).items():
            taken = key in {*_KEYS, *_COLUMNS, *of_methods} - _PARAMETERS.keys()
            if taken and (required or key in given):
                raise ValueError(f"the family {name!r} takes {key}, but that name is in use.")
            if required and key not in given:
                raise ValueError(f"the family {name!r} needs the key {key}.")
            keys.add(key)
    return keys


def _checked(given: Keywords, axes: Mapping[str, Check]) -> Keywords:
    """Return the settings that are numbers or choices."""
    settings: Keywords = {"own_axes": {}}
    for key, value in given.items():
        with _about(key, ": " if key in _CHOICES else " "):
            if key in _SINGLE:
                settings[key] = _SINGLE[key](value)
            elif key in axes:
                settings[key] = _axis(value, axes[key])
            elif key in _CHOICES:
                settings[key] = _nearest("value", _CHOICES[key], value)
            elif key not in _KEYS:
                settings["own_axes"][key] = _axis(value, _plain)
    # A folder's grid must not depend on the order of the keys.
    settings["own_axes"] = dict(sorted(settings["own_axes"].items()))
    if "recovery" in given:
        settings["recovery"] = switch("recovery", given["recovery"])
    if "fdr" in given:
        settings["fdr"] = check_fdr(given["fdr"])
    return settings


def _plain(value: object) -> Value:
    value = np.asarray(value).tolist() if isinstance(value, np.generic | jax.Array) else value
    if not isinstance(value, Value) or value != value:
        shown = printable(repr(value))[:_SHOWN_CHARACTERS]
        raise ValueError(f"must hold numbers, text or truth values, but holds {shown}.")
    return value


def _from_files(given: Keywords) -> Keywords:
    """Return the data or the saved model, with the defaults that go with it."""
    if "reading" in given and "data" not in given:
        raise ValueError("reading needs the key data, which names a file.")
    if "data" in given and "model" in given:
        raise ValueError("data and model both give the truth. Give one of them.")
    if "data" in given:
        data = _data(given["data"], given.get("reading", {}))
        return {"family": ("data",), "variables": (data.n,), "data": data}
    if "model" not in given:
        return {}
    with _about("model", ": "):
        truth = saved_truth(given["model"])
    usual = {"family": ("model",), "variables": (truth.model.n,), "preset": "fit"}
    return usual | {"model": truth, "recovery": True}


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
    for table, key in [(given, "data"), (given, "model"), (given.get("reading"), "names")]:
        if isinstance(table, dict) and isinstance(table.get(key), str):
            table[key] = Path(path).parent / Path(table[key]).expanduser()
    return given


def _axis(value: object, check: Check) -> tuple[Value, ...]:
    many = not isinstance(value, str | Mapping | Terms) and np.iterable(value)
    values = tuple(dict.fromkeys(map(check, cast(Iterable, value) if many else [value])))
    if not values:
        raise ValueError("needs at least one value.")
    return values


def _nearest(kind: str, known: Collection[str], name: object, *, exact: bool = False) -> str:
    """Return the known name that this one spells, or raise `ValueError` with the nearest."""
    spellings = {name.lower().replace("_", "-"): name for name in known}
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
                "reading key",
                sorted(reading_options() - {"like", "conventions", "group"}),
                key,
                exact=True,
            )
        data = read(cast(Source, source), **reading)
        data.require_binary("a sweep")
        data.require_unweighted("a sweep")
        data.require_designs("a sweep")
    except (ValueError, TypeError, AttributeError) as error:
        raise ValueError(f"data: {worded(message_of(error), SWEEP_FILE)}") from None
    if data.incomplete.any():
        raise ValueError('data has incomplete rows. Put missing = "drop" under [reading].')
    if not 2 <= data.n <= limits.EXACT_VARIABLES:
        raise ValueError(
            f"data must have 2 to {limits.EXACT_VARIABLES} variables, but has {data.n:,}."
        )
    return data


def _consistent(spec: Spec) -> Spec:
    if any(spec.hidden) and max(spec.variables) > _MOST_WITH_HIDDEN:
        raise ValueError(
            f"hidden units are scored on all states, of at most {_MOST_WITH_HIDDEN} variables."
        )
    if any(spec.hidden) and spec.orders != (2,):
        raise ValueError("hidden units give terms of every order, so order must be 2 beside them.")
    if ("model" in spec.family) != (spec.model is not None):
        raise ValueError('the family "model" and the key model, which names a file, go together.')
    if spec.model is not None:
        n = spec.model.model.n
        if not 2 <= n <= limits.EXACT_VARIABLES:
            raise ValueError(
                f"model must have 2 to {limits.EXACT_VARIABLES} variables, but has {n:,}."
            )
        if spec.variables != (n,):
            raise ValueError(f"variables must be left out, or be the model's {n}.")
    if spec.recovery and spec.data is not None:
        raise ValueError("recovery needs a known truth, and data have none. Fit a model first.")
    if spec.fdr is not None and not spec.recovery:
        raise ValueError("fdr is the error rate of the recovery columns. Add recovery = true.")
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
