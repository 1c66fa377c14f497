"""Writing results so that a failure loses nothing."""

import csv
import functools
import gzip
import os
import re
import shutil
import stat
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cifjax._interrupts import if_interrupted
from cifjax.data.reading.formats import FORMATS, WAYS_OUT
from cifjax.notes.text import inert, quoted

if TYPE_CHECKING:
    import pandas as pd

DRAFT_PREFIX = ".cifjax-"
STANDARD_INPUT = 0
STANDARD_OUTPUT = 1
# Outside quotes, a reader could take these for the end of a cell or a line. The csv module does not
# quote them itself.
_BREAKS = re.compile(r"[\t;|\r]")


def is_same_file(path: Path, other: Path | int) -> bool:
    """Return whether two paths, or a path and a descriptor, lead to one file."""
    try:
        return os.path.samestat(path.stat(), os.stat(other))
    except OSError:
        return isinstance(other, Path) and os.path.realpath(path) == os.path.realpath(other)


def is_stream(path: Path) -> bool:
    """Return whether a path is a pipe or a device, which takes what is written as it comes."""
    return path.exists() and not path.is_file() and not path.is_dir()


def require_writable(path: Path) -> None:
    """Make the folder of `path`, and raise `ValueError` now if writing there would fail later."""
    folder = Path(os.path.realpath(path)).parent if os.path.islink(path) else path.parent
    try:
        if is_stream(path) or is_same_file(path, STANDARD_OUTPUT):
            return
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise ValueError(f"cannot write in {quoted(folder)}: {error.strerror}.") from None
    if path.is_dir():
        raise ValueError(f"cannot write {quoted(path)}: it is a folder.")


def write_atomically(path: Path, content: str | bytes) -> None:
    """Give `path` this content, gzipped if it is named so. A file gets it wholly or not at all.

    A link, a pipe or a device is written through, and a file keeps its mode.
    """
    content = encoded(content) if isinstance(content, str) else content
    if path.suffix.lower() == ".gz":
        content = gzip.compress(content, mtime=0)
    if (shown := is_same_file(path, STANDARD_OUTPUT)) or is_stream(path):
        with open(STANDARD_OUTPUT if shown else path, "wb", closefd=not shown) as stream:
            stream.write(content)
        return
    path = Path(os.path.realpath(path))
    with (
        tempfile.TemporaryDirectory(dir=path.parent, prefix=DRAFT_PREFIX) as folder,
        if_interrupted(lambda: shutil.rmtree(folder, ignore_errors=True)),
    ):
        draft = Path(folder, path.name)
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            draft.chmod(stat.S_IMODE(path.stat().st_mode))
        draft.replace(path)


def encoded(text: str) -> bytes:
    """Return UTF-8. Half of a surrogate pair, which has none, is spelled out."""
    return text.encode(errors="backslashreplace")


def table_text(table: "pd.DataFrame", separator: str = ",") -> str:
    """Return CSV in which text stays text."""
    import pandas as pd

    # pandas' own `map` would turn whole numbers beside a gap into floats.
    safe = np.asarray(np.frompyfunc(inert, 1, 1)(table.astype(object).to_numpy()))
    cells = pd.DataFrame(safe, columns=list(map(inert, table.columns)), dtype=object)
    to_csv = functools.partial(cells.to_csv, sep=separator, index=False, lineterminator="\n")
    text = to_csv()
    if not _BREAKS.search(text.replace(separator, "")):
        return text
    return to_csv(quoting=csv.QUOTE_NONNUMERIC)


def separator_for(path: Path) -> str:
    """Return the separator that a name promises, or raise `ValueError` if that is no text."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in {*FORMATS, *WAYS_OUT, ".json"}:
        raise ValueError(f"a table is written as text, so name it .csv or .tsv, and not {suffix}.")
    return "\t" if suffix in (".tsv", ".tab") else ","


def write_table(path: Path, table: "pd.DataFrame") -> None:
    """Write `table_text`, with the mark by which spreadsheets know UTF-8."""
    text = table_text(table, separator_for(path))
    require_writable(path)
    write_atomically(path, text if text.isascii() else "\N{BYTE ORDER MARK}" + text)
