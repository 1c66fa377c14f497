"""The table that the flags name, the reader's options, and values of a model's columns."""

import argparse
import itertools

from cifjax import datasets
from cifjax._kernel import Keywords
from cifjax.analysis import Fit
from cifjax.cli.table_flags import READING
from cifjax.data import Dataset
from cifjax.data.columns import targets
from cifjax.notes.text import listed, quoted

_DESIGN = ("covariates", "categorical", "cluster", "time", "lag", "sum_at_least")


def table_source(arguments: argparse.Namespace) -> str | Dataset:
    """Return the path, or the bundled table."""
    return datasets.EXAMPLES[arguments.example]() if arguments.example else arguments.file


def table_options(arguments: argparse.Namespace) -> Keywords:
    """Return the reader's flags that were given, as keywords."""
    return {
        name: value for name in READING if (value := getattr(arguments, name, None)) is not None
    }


def design_options(arguments: argparse.Namespace) -> Keywords:
    """Return the flags of a study's design that were given, as keywords."""
    return {name: value for name in _DESIGN if (value := getattr(arguments, name)) is not None}


def settings(fit: Fit, lists: list[list[str]]) -> dict[str, object]:
    """Return the values of variables and covariates that words such as NAME=VALUE give."""
    lags = fit.plan._replace(covariates=()).effects(fit.variables)
    names = [*fit.variables, *(own.name for own in fit.plan.covariates), *lags]
    found: dict[str, object] = {}
    for word in itertools.chain(*lists):
        places, value = targets(names, word)
        if places is None:
            known = listed(map(quoted, names))
            raise ValueError(f"expected NAME=VALUE for one of {known}, but got {quoted(word)}.")
        if found.setdefault(names[places[0]], value) != value:
            raise ValueError(f"{quoted(names[places[0]])} is given two values.")
    return found
