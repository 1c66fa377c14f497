"""What a fit came from, so that it can be made again on part of its data."""

import dataclasses
import os
from collections.abc import Callable, Mapping

import numpy as np

from cifjax._kernel import Keywords
from cifjax.data import Dataset
from cifjax.estimators import METHODS, Estimator
from cifjax.estimators.hidden.estimator import Hidden
from cifjax.estimators.options import options_of
from cifjax.estimators.refits import Refits
from cifjax.estimators.registry import estimator_for, prepared
from cifjax.models import RestrictedBoltzmannMachine
from cifjax.notes import Note
from cifjax.results.record import Record

# Arguments that hold data, and lists longer than this, are not written out.
_TABLES = ("data", "test", "valid", "replicate", "counts", "weights")
_MOST_ITEMS = 300


@dataclasses.dataclass(frozen=True)
class Origin:
    """The training data, the estimator as it was asked for, and `fit`'s arguments as Python text.

    It is in no model file, and a pickle drops it too: a fit can be passed on without its data.
    """

    data: Dataset
    estimator: Estimator
    seed: int
    arguments: Mapping[str, str] = dataclasses.field(default_factory=dict)

    def __reduce__(self) -> tuple[Callable[[], None], tuple[()]]:
        return type(None), ()

    def __deepcopy__(self, memory: dict[int, object]) -> "Origin":
        return self


def estimator_of(fit: Record, origin: Origin | None, notes: list[str]) -> Estimator:
    """Return the fit's own estimator, or the nearest that is known."""
    if origin is None and fit._options is not None:
        estimator = estimator_for(fit.method, fit._options)
    elif origin is None:
        estimator = METHODS.get(fit.method, METHODS["auto"])()
        notes.append(Note("usual-options", method=fit.method if fit.method in METHODS else "auto"))
    else:
        estimator = origin.estimator
    if isinstance(fit.model, RestrictedBoltzmannMachine):
        layers = fit.model.terms
        usual = estimator if isinstance(estimator, Hidden) else Hidden()
        estimator = dataclasses.replace(usual, hidden=layers.hidden, pairs=layers.pairs)
    elif isinstance(estimator, Hidden):
        estimator = METHODS["auto"]()
    return estimator


def refits_of(fit: Record, origin: Origin | None, data: Dataset, notes: list[str]) -> Refits:
    """Return that estimator and the fit's terms, on these data."""
    estimator = estimator_of(fit, origin, notes)
    data = dataclasses.replace(data, edge=fit._edge)
    estimator, observations = prepared(estimator, f"the method {fit.method}", fit.terms, data)
    return Refits(estimator, fit.terms, observations, 0 if origin is None else origin.seed)


def stored_options(method: str, estimator: Estimator) -> Keywords | None:
    """Return the options that make this estimator of the method, if plain numbers and words do."""
    if type(estimator) is not METHODS.get(method):
        return None
    options = {name: getattr(estimator, name) for name in options_of(type(estimator))}
    options = {name: np.asarray(value).tolist() for name, value in options.items()}
    plain = all(isinstance(value, bool | int | float | str | None) for value in options.values())
    return options if plain else None


def as_arguments(given: Mapping[str, object]) -> dict[str, str]:
    """Return the arguments that are set as Python text. One that has none keeps its own name."""
    texts = {}
    for name, value in given.items():
        value = os.fspath(value) if isinstance(value, os.PathLike) and name != "terms" else value
        short = isinstance(value, list | tuple | dict) and len(value) <= _MOST_ITEMS
        if value is None or (value is False and name == "tree"):
            continue
        spelled = isinstance(value, str | int | float) or (short and name not in _TABLES)
        texts[name] = repr(value) if spelled else name
    return texts
