"""The table that the flags name, the reader's options, and values of a model's columns."""

import argparse
import itertools

from cifjax import datasets
from cifjax._kernel import Keywords
from cifjax.analysis import Fit
from cifjax.cli.table_flags import READING
from cifjax.data import Dataset
from cifjax.data.columns import targets
from cifjax.data.design_options import DESIGNS
from cifjax.notes.text import listed, quoted


def table_source(arguments: argparse.Namespace) -> str | Dataset:
    """Return the path, or the bundled table."""
    return datasets.EXAMPLES[arguments.example]() if arguments.example else arguments.file


def table_options(arguments: argparse.Namespace) -> Keywords:
    """Return the flags of the reader and of a study's design that were given, as keywords."""
    given = {name: getattr(arguments, name, None) for name in [*READING, *DESIGNS]}
    return {name: value for name, value in given.items() if value is not None}


def settings(fit: Fit, lists: list[list[str]]) -> dict[str, object]:
    """Return the values of variables and covariates that words such as NAME=VALUE give."""
    added = fit.plan._replace(covariates=()).effects(fit.variables)
    names = [*fit.variables, *(covariate.name for covariate in fit.plan.covariates), *added]
    found: dict[str, object] = {}
    for word in itertools.chain(*lists):
        places, value = targets(names, word)
        if places is None:
            known = listed(map(quoted, names))
            raise ValueError(f"expected NAME=VALUE for one of {known}, but got {quoted(word)}.")
        if found.setdefault(names[places[0]], value) != value:
            raise ValueError(f"{quoted(names[places[0]])} is given two values.")
    return found


def communities(arguments: argparse.Namespace) -> dict[str, object] | None:
    """Return each variable's community, from words such as VARIABLE=NAME."""
    if arguments.communities is None:
        return None
    words = [word.rpartition("=") for word in arguments.communities]
    if not all(variable and name for variable, _, name in words):
        raise ValueError("--communities takes VARIABLE=NAME for each variable.")
    return {variable.strip(): name.strip() for variable, _, name in words}
