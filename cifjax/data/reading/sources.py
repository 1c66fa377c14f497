"""From a path, standard input, an array or a DataFrame to a table of named columns."""

import csv
import gzip
import importlib.util
import io
import os
import sys
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, TYPE_CHECKING, TypeAlias

import numpy as np

from cifjax._kernel import ArrayLike
from cifjax.data import labels
from cifjax.data.reading.delimited import read_text, require_width, transposed
from cifjax.notes import Note, message_of
from cifjax.notes.text import printable, quoted

if TYPE_CHECKING:
    import pandas as pd

Table: TypeAlias = "ArrayLike | pd.DataFrame"
# A file's tables by name. A sheet is given as the text of a CSV file.
_Tables: TypeAlias = Mapping[str, "Table | str"]

# A pipe is held in memory whole, and is read in blocks.
MOST_BYTES = 4 * 10**9
_BLOCK_BYTES = 2**24
# A library's own error may quote much of the file.
_REASON_CHARACTERS = 160


def open_table(
    source: "str | os.PathLike[str] | Table",
    notes: list[str],
    *,
    transpose: bool,
    header: bool | None,
    sheet: str | None,
    encoding: str,
) -> "pd.DataFrame":
    """Return the cells of any source, and add what was assumed to `notes`."""
    if not isinstance(source, str | os.PathLike):
        return _in_memory(source, transpose)
    path = Path(source)
    name = "standard input" if source == "-" else quoted(path.name)
    try:
        if source != "-" and path.stat().st_size > MOST_BYTES:
            raise ValueError(f"it is past the limit of {MOST_BYTES / 1e9:g} GB")
        if path.suffix.lower() in _FORMATS:
            content = _load(path, sheet)
            if isinstance(content, str):
                return read_text(
                    io.StringIO(content),
                    notes,
                    transpose=transpose,
                    header=header,
                    separators=(",",),
                )
            return _in_memory(content, transpose)
        if sheet is not None:
            raise ValueError(Note("no-sheets"))
        with _bytes(source, path) as raw, io.TextIOWrapper(raw, encoding) as file:
            return read_text(file, notes, transpose=transpose, header=header)
    except UnicodeError:
        expected = encoding.removesuffix("-sig").upper()
        raise ValueError(Note("wrong-encoding", name=name, encoding=expected)) from None
    except (OSError, EOFError, LookupError, ValueError, csv.Error, zlib.error) as error:
        reason = getattr(error, "strerror", None) or message_of(error)
        if not isinstance(reason, Note):
            reason = printable(reason.rstrip("."))
        raise ValueError(Note("unreadable", name=name, reason=reason)) from None


def _bytes(source: str | os.PathLike[str], path: Path) -> IO[bytes] | gzip.GzipFile:
    if source != "-" and (path.is_file() or path.is_dir()):
        return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")
    # A pipe cannot be read twice.
    content = io.BytesIO()
    with open(sys.stdin.fileno() if source == "-" else path, "rb", closefd=source != "-") as pipe:
        while block := pipe.read(_BLOCK_BYTES):
            if content.write(block) and content.tell() > MOST_BYTES:
                raise ValueError(f"it is past the limit of {MOST_BYTES / 1e9:g} GB")
    content.seek(0)
    return content


def _in_memory(source: Table, transpose: bool) -> "pd.DataFrame":
    import pandas as pd

    if isinstance(source, pd.DataFrame):
        table = transposed(source) if transpose else source
        names = [" ".join(map(str, n)) if isinstance(n, tuple) else str(n) for n in table.columns]
        require_width(len(names), transpose=False)
        return table.set_axis(["" if n == "Unnamed: 0" else n for n in names], axis="columns")
    array = _matrix(source).T if transpose else _matrix(source)
    require_width(array.shape[1], transpose=False)
    return pd.DataFrame(array, columns=[f"x{i}" for i in range(array.shape[1])], copy=False)


def _matrix(source: Table) -> np.ndarray:
    if isinstance(source, np.ma.MaskedArray):
        source = np.ma.filled(source.astype(object), np.nan)
    try:
        # A sparse matrix has this method.
        array = np.asarray(getattr(source, "toarray", lambda: source)())
    except ValueError:
        raise ValueError("the rows of the data differ in length.") from None
    if array.ndim != 2:
        raise ValueError(
            "data must be a path, a DataFrame, or an array with a row for each observation, "
            f"but this has shape {array.shape}."
        )
    if array.dtype.kind == "f" and np.isclose(array.sum(), 1) and ((array > 0) & (array < 1)).any():
        raise ValueError(
            "this array holds probabilities, but rows of binary data are needed. "
            "For a distribution, use Distribution.from_probs."
        )
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _load(path: Path, sheet: str | None) -> "Table | str":
    kind, package, load = _FORMATS[path.suffix.lower()]
    if importlib.util.find_spec(package.replace("-", "_")) is None:
        raise ValueError(f"{kind} files need the package {package}: pip install {package}")
    try:
        tables = load(path)
    # These libraries raise errors of every kind on a damaged file.
    except Exception as error:
        raise ValueError(
            f"it is not a readable {kind} file ({str(error)[:_REASON_CHARACTERS]})"
        ) from None
    names = [name for name in tables if sheet is None or labels.key(name) == labels.key(sheet)]
    if len(names) != 1:
        raise ValueError(Note("many-sheets", names=list(tables)) if tables else "it is empty")
    return tables[names[0]]


def _workbook(path: Path) -> dict[str, str]:
    """Return each sheet as text, so that titles and headers are found in the one way."""
    import pandas as pd

    sheets = pd.read_excel(path, None, header=None, dtype=str, na_filter=False, engine="calamine")
    return {
        name: cells.map(labels.clean).to_csv(header=False, index=False, lineterminator="\n")
        for name, cells in sheets.items()
        if cells.size
    }


def _matlab(path: Path) -> _Tables:
    from scipy.io import loadmat

    stored = loadmat(path, spmatrix=False)
    arrays = {name: array for name, array in stored.items() if not name.startswith("__")}
    return {
        name: array
        for name, array in arrays.items()
        if array.dtype.kind in "biuf" and array.shape != (1, 1)
    }


def _by_pandas(reader: str) -> Callable[[Path], _Tables]:
    return lambda path: {path.stem: getattr(importlib.import_module("pandas"), reader)(path)}


# Each suffix's kind of file, the package that it needs, and what gives its tables by name.
_FORMATS: dict[str, tuple[str, str, Callable[[Path], _Tables]]] = {
    **dict.fromkeys(
        [".xlsx", ".xlsm", ".xls", ".ods"], ("spreadsheet", "python-calamine", _workbook)
    ),
    **dict.fromkeys([".parquet", ".pq"], ("Parquet", "pyarrow", _by_pandas("read_parquet"))),
    **dict.fromkeys([".sav", ".zsav"], ("SPSS", "pyreadstat", _by_pandas("read_spss"))),
    ".npy": ("NumPy", "numpy", lambda path: {path.stem: np.load(path, allow_pickle=False)}),
    ".mat": ("MATLAB (version 7 or earlier)", "scipy", _matlab),
}
