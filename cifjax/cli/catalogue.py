"""The names and options that the parser offers, known without importing JAX.

They belong to the registries, which take a second to import. So `catalogue.json` holds a copy,
which `make pins` writes and a test compares.
"""

import json
import sys
from pathlib import Path
from typing import TypedDict

STORED = Path(__file__).with_name("catalogue.json")


class Flag(TypedDict):
    """An option's flag, the name of its type, and its help."""

    flag: str
    type: str
    help: str


class Catalogue(TypedDict):
    """The choices of the flags, and the options of the methods and designs by keyword."""

    methods: list[str]
    examples: list[str]
    optimizers: list[str]
    studies: list[str]
    fdr: float
    negligible: float
    options: dict[str, Flag]
    designs: dict[str, Flag]


def catalogue() -> Catalogue:
    """Return the copy, unless the registry is loaded, when a caller may have added to it."""
    if "cifjax.estimators" in sys.modules:
        return from_registries()
    return json.loads(STORED.read_bytes())


def store() -> None:
    """Write the copy again."""
    STORED.write_text(json.dumps(from_registries(), indent=1) + "\n", encoding="utf-8")


def from_registries() -> Catalogue:
    """Return what the registries hold now."""
    from cifjax.data.design_options import DESIGNS
    from cifjax.datasets import EXAMPLES
    from cifjax.estimators import METHODS
    from cifjax.experiments.paper.studies import STUDIES
    from cifjax.learning.optimizers import OPTIMIZERS
    from cifjax.notes.dialects import flag
    from cifjax.results.absence import NEGLIGIBLE
    from cifjax.results.selection import FDR

    return {
        "methods": list(METHODS),
        "examples": list(EXAMPLES),
        "optimizers": list(OPTIMIZERS),
        "studies": list(STUDIES),
        "fdr": FDR,
        "negligible": NEGLIGIBLE,
        "options": method_options(),
        "designs": {
            name: Flag(flag=flag(name), type=option.takes, help=option.help)
            for name, option in DESIGNS.items()
        },
    }


def method_options() -> dict[str, Flag]:
    """Return every registered method's options. The help gives each meaning of a name."""
    from cifjax.estimators import METHODS
    from cifjax.estimators.options import Option, options_of
    from cifjax.notes.dialects import flag

    meanings: dict[str, dict[Option, list[str]]] = {}
    for method, estimator in METHODS.items():
        for name, option in options_of(estimator).items():
            meanings.setdefault(name, {}).setdefault(option, []).append(method)
    return {
        name: {
            "flag": flag(name),
            "type": next(iter(takers)).type.__name__,
            "help": "; ".join(f"{', '.join(who)}: {option.help}" for option, who in takers.items()),
        }
        for name, takers in meanings.items()
    }
