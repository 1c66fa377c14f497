"""The flags that say which table to read, and how."""

import argparse
import csv
from collections.abc import Sequence
from typing import Any


def name_list(text: str) -> list[str]:
    """Return comma-separated names; one that holds a comma goes in double quotes."""
    return [name for row in csv.reader(text.splitlines(), skipinitialspace=True) for name in row]


def yes_or_no(text: str) -> bool:
    if text.lower() not in ("yes", "no"):
        raise argparse.ArgumentTypeError("expected yes or no")
    return text.lower() == "yes"


class _LevelOrder(argparse.Action):
    """One list of labels for all columns, or one for each column that is named."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: str | Sequence[str] | None,
        option_string: str | None = None,
    ) -> None:
        first, *rest = values or [""]
        column, _, lowest = first.partition("=")
        # In labels such as "1=never", every one has the sign.
        named = column and lowest and not (rest and all("=" in label for label in rest))
        earlier = getattr(namespace, self.dest)
        if earlier is not None and not (named and isinstance(earlier, dict)):
            raise argparse.ArgumentError(self, "to give several, start each with COL=")
        order = (earlier or {}) | {column: [lowest, *rest]} if named else [first, *rest]
        setattr(namespace, self.dest, order)


_SWITCH = {"action": "store_const", "const": True}
_NAMES = {"metavar": "A,B", "type": name_list}
READING: dict[str, tuple[str, dict[str, Any]]] = {
    "counts": ("the column of frequencies", {"metavar": "COL"}),
    "weights": ("the column of sampling weights", {"metavar": "COL"}),
    "columns": ("use only these columns", _NAMES),
    "drop": ("leave these columns out", _NAMES),
    "binary_only": ("leave out the columns that are not binary", _SWITCH),
    "threshold": ("code numbers above T as 1; or median, or mean", {"metavar": "T"}),
    "positive": ("labels to code 1, each LABEL or COL=LABEL", _NAMES),
    "ordinal": ("these columns hold ranks", _NAMES),
    "nominal": ("these columns hold labels with no order", _NAMES),
    "level_order": (
        "ordinal labels from the lowest; or COL=A,B,C, once for each column",
        {"metavar": "A,B,C", "type": name_list, "action": _LevelOrder},
    ),
    "na": (
        "values that mean no answer, each VALUE or COL=VALUE",
        {"metavar": "VALUES", "type": name_list, "action": "extend"},
    ),
    "blank_is_no": ("an empty cell is no, and not only beside ticks", _SWITCH),
    "split": ("these columns list several answers in a cell", _NAMES),
    "long": (
        "a row is an event: whose it is, and which",
        {"metavar": "ID,EVENT", "type": name_list},
    ),
    "missing": ("what to do with incomplete rows (default use)", {"choices": ["use", "drop"]}),
    "most_missing": ("leave out rows with more missing cells", {"metavar": "K", "type": int}),
    "transpose": ("the rows are the variables", _SWITCH),
    "header": (
        "whether the first line holds names (default: guess)",
        {"metavar": "yes|no", "type": yes_or_no},
    ),
    "names": ("a file of the columns' names, one on each line", {"metavar": "FILE"}),
    "sheet": ("which table of a file with several", {"metavar": "NAME"}),
    "encoding": ("of a text (default UTF-8)", {"metavar": "NAME"}),
}


_CODING = (
    "columns",
    "drop",
    "binary_only",
    "threshold",
    "positive",
    "ordinal",
    "nominal",
    "level_order",
    "split",
    "long",
)


def add_table_arguments(
    parser: argparse.ArgumentParser, examples: list[str], *, coded: bool = False
) -> None:
    """Add FILE and the reader's flags; if a model has `coded` the variables, not those for that."""
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("file", nargs="?", metavar="FILE", help="a table, or - for standard input")
    source.add_argument("--example", choices=examples, help="use a bundled table")
    reading = parser.add_argument_group("reading the table")
    for name, (text, options) in READING.items():
        if not (coded and name in _CODING):
            reading.add_argument(f"--{name.replace('_', '-')}", help=text, **options)
