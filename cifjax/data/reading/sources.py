"""From a path, standard input or a table in memory to its cells."""

import contextlib
import csv
import gzip
import io
import os
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from cifjax import limits
from cifjax._kernel import TooLargeError
from cifjax.data.reading.cells import Cells, Limit, require_bytes
from cifjax.data.reading.delimited import read_text
from cifjax.data.reading.formats import FORMATS, WAYS_OUT, Content, Sheet, load
from cifjax.data.reading.frames import Table, cells_of
from cifjax.notes import Note, message_of
from cifjax.notes.text import printable, quoted

_FAULTS = (OSError, EOFError, LookupError, ValueError, csv.Error, zlib.error)
_BLOCK_BYTES = 2**24
# No gzipped file expands by more, as zlib's technical notes show.
_MOST_EXPANSION = 1032


def open_table(
    source: "str | os.PathLike[str] | Table",
    notes: list[str],
    *,
    transpose: bool,
    header: bool | None,
    sheet: str | None,
    if_several: bool,
    encoding: str,
    limit: Limit | None,
) -> Cells:
    """Return the cells of any source, and add what was assumed to `notes`.

    With `if_several`, a file that has just one table need not have that `sheet`.
    """
    if not isinstance(source, str | os.PathLike):
        return _within(limit, cells_of(source, notes, transpose=transpose))
    path = Path(source)
    suffix = path.suffix.lower()
    name = "standard input" if source == "-" else quoted(path.name)
    try:
        if source != "-":
            require_bytes(path.stat().st_size)
        if suffix in FORMATS:
            content = load(path, sheet, notes, if_several=if_several)
            return _within(limit, _of_content(content, notes, transpose, header))
        if sheet is not None and not if_several:
            raise ValueError(Note("no-sheets"))
        with _bytes(source, path) as raw, io.TextIOWrapper(raw, encoding) as file:
            if suffix == ".json":
                _refuse_json(file)
            return read_text(file, notes, transpose=transpose, header=header, limit=limit)
    except UnicodeError:
        if suffix in WAYS_OUT:
            raise ValueError(Note("unreadable", name=name, reason=WAYS_OUT[suffix])) from None
        expected = encoding.removesuffix("-sig").upper()
        raise ValueError(Note("wrong-encoding", name=name, encoding=expected)) from None
    except _FAULTS as error:
        raise _unreadable(name, error) from None


@contextlib.contextmanager
def whole_text(source: str | os.PathLike[str]) -> Iterator[str]:
    """Give the text of a UTF-8 file that is no table. A `ValueError` within names that file."""
    path = Path(source)
    try:
        require_bytes(path.stat().st_size)
        with _bytes(path, path) as raw, io.TextIOWrapper(raw, "utf-8-sig") as file:
            yield file.read()
    except UnicodeError:
        raise _unreadable(quoted(path.name), ValueError("it is not UTF-8 text")) from None
    except _FAULTS as error:
        raise _unreadable(quoted(path.name), error) from None


def has_sheets(source: object) -> bool:
    """Return whether a source is a file of a kind that can hold several tables."""
    kind = isinstance(source, str | os.PathLike) and FORMATS.get(Path(source).suffix.lower())
    return bool(kind and kind.has_sheets)


def _unreadable(name: str, error: Exception) -> ValueError:
    reason = getattr(error, "strerror", None) or message_of(error)
    if not isinstance(reason, Note):
        reason = printable(reason.rstrip("."))
    kind = TooLargeError if isinstance(error, TooLargeError) else ValueError
    return kind(Note("unreadable", name=name, reason=reason))


def _within(limit: Limit | None, cells: Cells) -> Cells:
    if limit and cells.table.size and cells.table.shape[1] > limit.most:
        limit.require(cells.table.iloc[-1])
    return cells


def _of_content(content: Content, notes: list[str], transpose: bool, header: bool | None) -> Cells:
    if isinstance(content, Cells):
        return cells_of(content.table, notes, transpose=True) if transpose else content
    if not isinstance(content, Sheet):
        return cells_of(content, notes, transpose=transpose)
    text = io.StringIO(content.text, newline=None)
    cells = read_text(text, notes, transpose=transpose, header=header, of_sheet=True)
    if not (numbers := content.numbers):
        return cells
    return cells._replace(table=cells.table.astype(object).map(lambda c: numbers.get(str(c), c)))


def _refuse_json(file: IO[str]) -> None:
    if file.read(1) in ("{", "["):
        raise ValueError(
            "it is JSON, as a saved model is. Pass the table itself, such as a CSV file"
        )
    file.seek(0)


def _bytes(source: str | os.PathLike[str], path: Path) -> IO[bytes] | gzip.GzipFile:
    if source != "-" and (path.is_file() or path.is_dir()):
        if path.suffix.lower() != ".gz":
            return path.open("rb")
        # Its own record of the size wraps around at 2^32, and unpacking is quick beside parsing.
        if path.stat().st_size * _MOST_EXPANSION > limits.FILE_BYTES:
            with gzip.open(path) as packed:
                while packed.read(_BLOCK_BYTES):
                    require_bytes(packed.tell())
        return gzip.open(path)
    # A pipe cannot be read twice.
    content = io.BytesIO()
    with open(sys.stdin.fileno() if source == "-" else path, "rb", closefd=source != "-") as pipe:
        while block := pipe.read(_BLOCK_BYTES):
            content.write(block)
            require_bytes(content.tell())
    content.seek(0)
    return content
