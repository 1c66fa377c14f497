"""The table that the flags name, and the reader's options."""

import argparse

from cifjax import datasets
from cifjax._kernel import Keywords
from cifjax.cli.table_flags import READING
from cifjax.data import Dataset


def table_source(arguments: argparse.Namespace) -> str | Dataset:
    """Return the path, or the bundled table."""
    return datasets.EXAMPLES[arguments.example]() if arguments.example else arguments.file


def table_options(arguments: argparse.Namespace) -> Keywords:
    """Return the reader's flags that were given, as keywords."""
    return {
        name: value for name in READING if (value := getattr(arguments, name, None)) is not None
    }
