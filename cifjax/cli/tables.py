"""The arguments that say which table to read, and how."""

import argparse
import csv
from typing import Any

from cifjax import datasets


def add_table_arguments(parser: argparse.ArgumentParser) -> None:
    """Add FILE and the reader's flags."""
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("file", nargs="?", metavar="FILE", help="a table, a row an observation")
    source.add_argument("--example", choices=datasets.EXAMPLES, help="use a bundled table")
    parser.add_argument("--counts", metavar="COL", help="the column of frequencies")
    parser.add_argument("--columns", metavar="A,B", type=_names, help="use only these columns")
    parser.add_argument("--drop", metavar="A,B", type=_names, help="leave these columns out")


def table_source(arguments: argparse.Namespace) -> Any:
    """Return the path, or the bundled table."""
    return datasets.EXAMPLES[arguments.example]() if arguments.example else arguments.file


def table_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the reader's flags as keywords."""
    return {name: getattr(arguments, name) for name in ("counts", "columns", "drop")}


def _names(text: str) -> list[str]:
    """Return comma-separated names; one that holds a comma goes in double quotes."""
    return [name for row in csv.reader(text.splitlines(), skipinitialspace=True) for name in row]
