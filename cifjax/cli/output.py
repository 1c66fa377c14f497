"""Results go to standard output or to files, and notes to standard error."""

import argparse
import contextlib
import io
import itertools
import json
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from cifjax.analysis import Fit
from cifjax.data.files import (
    STANDARD_INPUT,
    STANDARD_OUTPUT,
    encoded,
    is_same_file,
    is_stream,
    require_writable,
    separator_for,
    table_text,
    write_atomically,
    write_table,
)
from cifjax.notes import Note, message_of, worded
from cifjax.notes.dialects import COMMAND_LINE
from cifjax.notes.text import printable, quoted
from cifjax.results import roles
from cifjax.results.rendering import records, text
from cifjax.results.result import Result

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_PICTURES = (".png", ".pdf", ".svg")
_DOTS_AN_INCH = 120
_OUTPUTS = ("out", "save_model", "csv", "plot")
_WRITING_ROWS = ("impute", "sample")
# JSON is written in parts of so many pieces. All those of a million terms would take gigabytes.
_JSON_PIECES = 100_000


def print_json(document: Mapping[str, object]) -> None:
    """Print strict JSON."""
    pieces = json.JSONEncoder(indent=2, allow_nan=False).iterencode(document)
    while part := "".join(itertools.islice(pieces, _JSON_PIECES)):
        sys.stdout.write(part)
    print()


def print_table(table: "pd.DataFrame") -> None:
    """Print CSV: for a terminal with its control characters escaped, and else as it is in UTF-8."""
    csv = table_text(table)
    if sys.stdout.isatty():
        sys.stdout.write("\n".join(map(printable, csv.split("\n"))))
    elif isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.flush()
        sys.stdout.buffer.write(encoded(csv))
    else:
        sys.stdout.write(csv)


def spelled(notes: Iterable[str]) -> list[str]:
    """Return notes that name flags."""
    return [worded(note, COMMAND_LINE) for note in notes]


def note(*notes: str) -> None:
    """Print notes, after whatever has been printed so far."""
    sys.stdout.flush()
    for line in spelled(notes):
        print(f"note: {printable(line)}", file=sys.stderr)


def show(arguments: argparse.Namespace, result: Result) -> None:
    """Write a result's `--csv`, and print it as text or JSON, and then its notes."""
    if arguments.csv:
        result.to_csv(arguments.csv)
    with beside_files(arguments):
        if arguments.json:
            print_json(result.to_dict() | {"notes": spelled(result._shown_notes())})
        else:
            print(result.summary(notes=False))
    note(*result._shown_notes())


def show_drawn(
    arguments: argparse.Namespace, result: Result, width: float = 8, height: float = 7
) -> None:
    """Do the same, after writing its `--plot`, of so many inches."""
    if arguments.plot:
        save_axes(arguments.plot, result.plot, width, height)
    show(arguments, result)


def show_fit(arguments: argparse.Namespace, result: Fit) -> None:
    """Print a fit in the same way, on its `--scale`."""
    notes = result._shown_notes()
    if arguments.json:
        print_json(result.to_dict(arguments.scale) | {"notes": spelled(notes)})
    else:
        facts, columns = result._view(arguments.scale, arguments.all)
        print(text([(title, worded(fact, COMMAND_LINE)) for title, fact in facts], columns, ()))
    if (resampled := result.bootstrap) is not None:
        notes = (*notes, *resampled.nodes().attrs["notes"], *resampled.stability().notes)
        if not arguments.json:
            facts = resampled.stability()._view()[0]
            print(f"\n{text(facts, roles.columns_of(resampled.nodes()), ())}")
    note(*dict.fromkeys(notes))


def show_rows(arguments: argparse.Namespace, table: "pd.DataFrame") -> None:
    """Write rows as CSV to `--out`, or else print them as CSV or JSON."""
    notes = table.attrs.get("notes", ())
    if arguments.out:
        write_table(arguments.out, table)
    if arguments.json:
        print_json({"rows": records(table), "notes": spelled(notes)})
    elif not arguments.out:
        print_table(table)
    note(*notes)


def beside_files(arguments: argparse.Namespace) -> contextlib.AbstractContextManager[object]:
    """Return where to print. A file that goes to standard output must be all that does."""
    files = filter(None, (getattr(arguments, name, None) for name in _OUTPUTS))
    taken = any(is_same_file(path, STANDARD_OUTPUT) for path in files)
    return contextlib.redirect_stdout(sys.stderr if taken else sys.stdout)


def prepare_outputs(arguments: argparse.Namespace) -> None:
    """Raise `ValueError` now if a file to write is unusable, or is also an input."""

    def paths(names: Iterable[str]) -> list[Path]:
        return [Path(path) for name in names if (path := getattr(arguments, name, None))]

    if any(path.suffix.lower() not in _PICTURES for path in paths(["plot"])):
        raise ValueError(f"the name for --plot must end in one of {', '.join(_PICTURES)}.")
    for path in paths(["csv", "out"] if arguments.command in _WRITING_ROWS else ["csv"]):
        separator_for(path)
    inputs = paths(["file", "test", "valid", "replicate", "names", "terms_file", "model"])
    taken = [STANDARD_INPUT if path == Path("-") else path for path in inputs]
    for path in paths(_OUTPUTS):
        if not is_stream(path) and any(is_same_file(path, other) for other in taken):
            raise ValueError(f"{quoted(path)} is given twice, and would be overwritten.")
        require_writable(path)
        taken.append(path)


def save_figure(path: Path, make: Callable[[], "Figure"]) -> None:
    """Write a matplotlib figure, wholly or not at all, and print its warnings as notes."""
    picture = io.BytesIO()
    with warnings.catch_warnings(record=True, action="always") as caught:
        make().savefig(picture, format=path.suffix[1:].lower(), dpi=_DOTS_AN_INCH)
    write_atomically(path, picture.getvalue())
    # matplotlib's own warnings are for those who call it.
    messages = (
        message_of(warning.message) for warning in caught if isinstance(warning.message, Warning)
    )
    note(*{message.kind: message for message in messages if isinstance(message, Note)}.values())


def save_axes(path: Path, draw: Callable[["Axes"], object], width: float, height: float) -> None:
    """Write what `draw` puts on new axes, with no window."""
    from matplotlib.figure import Figure

    def make() -> Figure:
        figure = Figure((width, height), layout="constrained")
        draw(figure.subplots())
        return figure

    save_figure(path, make)
