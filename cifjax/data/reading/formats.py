"""Other programs' files, each through its own library."""

import functools
import importlib.util
import math
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from cifjax._kernel import TooLargeError
from cifjax.data import labels
from cifjax.data.reading.cells import Cells, Codebook, require_bytes, require_cells
from cifjax.data.reading.frames import Table, as_frame, native
from cifjax.notes import Note

# A library's own error may quote much of the file.
_REASON_CHARACTERS = 160
# How a file of Feather's first version begins. Arrow is giving that version up.
_FEATHER_1 = b"FEA1"
# The arrays by which SciPy saves a sparse matrix.
_SPARSE_PARTS = {"format", "shape", "data"}
# How an OpenDocument sheet marks a cell that is merged with those below it.
_MERGED_ROWS = re.compile(rb'number-rows-spanned="(?!1")')


class Sheet(NamedTuple):
    """A sheet as the text of a CSV file, so that titles and headers are found in the one way.

    `numbers` are its numeric cells whose text, such as 1.125, could be misread.
    """

    text: str
    numbers: Mapping[str, float]


Content: TypeAlias = "Table | Sheet | Cells"


class _Found(NamedTuple):
    """A table in a file. One that is `hidden` is read only by name, or if there is no other."""

    name: str
    content: Content
    hidden: bool = False


class Format(NamedTuple):
    """A `kind` of file, the `package` that it needs, and what gives its tables."""

    kind: str
    package: str
    tables: Callable[[Path], Iterator[_Found]]
    has_sheets: bool = False


def load(path: Path, sheet: str | None, notes: list[str], *, if_several: bool) -> Content:
    """Return the table named `sheet`, or the only one. That name may count only `if_several`."""
    kind, package, tables, _ = FORMATS[path.suffix.lower()]
    if importlib.util.find_spec(package.replace("-", "_")) is None:
        raise ValueError(f"{kind} files need the package {package}: pip install {package}")
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                require_bytes(sum(member.file_size for member in archive.infolist()))
        found = list(tables(path))
    # A warning that was made an error says nothing of the file.
    except (TooLargeError, MemoryError, FileNotFoundError, Warning):
        raise
    # These libraries raise errors of every kind on a damaged file.
    except Exception as error:
        reason = str(error)[:_REASON_CHARACTERS]
        raise ValueError(f"it is not a readable {kind} file ({reason})") from None
    if not found:
        raise ValueError(Note("no-matlab-table") if tables is _matlab else "it is empty")
    shown = [table for table in found if not table.hidden] or found
    named = [table for table in found if sheet and labels.key(table.name) == labels.key(sheet)]
    chosen = named if sheet and (named or not if_several) else shown
    if len(chosen) != 1:
        raise ValueError(Note("many-sheets", names=[table.name for table in found]))
    if len(found) > 1:
        notes.append(Note("sheet", name=chosen[0].name, tables=len(found)))
    return chosen[0].content


def _workbook(path: Path, *, merges: bool) -> Iterator[_Found]:
    import pandas as pd
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    if not merges:
        with zipfile.ZipFile(path) as archive:
            if _MERGED_ROWS.search(archive.read("content.xml")):
                raise ValueError("it has merged rows, which would lose values. Save it as .xlsx")
    with CalamineWorkbook.from_path(path) as book:
        for about in book.sheets_metadata:
            if about.typ != SheetTypeEnum.WorkSheet:
                continue
            sheet = book.get_sheet_by_name(about.name, load_merged_cells=merges)
            cells = np.array(sheet.to_python(skip_empty_area=False), object)
            if not cells.size:
                continue
            for (top, left), (bottom, right) in sheet.merged_cell_ranges if merges else ():
                _fill_merged(cells[top : bottom + 1], slice(left, right + 1))
            numbers = {str(n): n for n in pd.unique(cells.ravel()) if isinstance(n, float)}
            doubtful = {text: n for text, n in numbers.items() if labels.is_ambiguous(text)}
            table = pd.DataFrame(np.asarray(np.frompyfunc(_as_shown, 1, 1)(cells)), dtype=object)
            text = table.to_csv(header=False, index=False, lineterminator="\r\n")
            hidden = about.visible != SheetVisibleEnum.Visible
            yield _Found(about.name, Sheet(text, doubtful), hidden)


def _fill_merged(rows: np.ndarray, columns: slice) -> None:
    """Give each cell of a merged range its value, unless that is text alone on a line: a title."""
    if rows[:, columns].size:
        value = rows[0, columns.start]
        if not isinstance(value, str) or (rows != "").sum() > 1:
            rows[:, columns] = value


def _as_shown(cell: object) -> object:
    """Return a sheet's cell, which holds any number as a float, with a whole one as such."""
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def _arrow(path: Path, *, parquet: bool) -> Iterator[_Found]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    if not parquet:
        with path.open("rb") as file:
            if file.read(len(_FEATHER_1)) == _FEATHER_1:
                raise ValueError("it is of Feather's version 1. Save it again as version 2")
    elif path.is_file():
        size = pq.read_metadata(path)
        require_cells(size.num_rows * size.num_columns)
    frame = as_frame(pq.read_table(path) if parquet else pa.ipc.open_file(str(path)).read_all())
    if frame is not None:
        # In the file, an index is a column like the others.
        named = (name for name in frame.index.names if name is not None and name not in frame)
        binary = [name for name in named if frame.index.unique(name).dropna().size <= 2]
        yield _Found(path.stem, frame.reset_index(binary) if binary else frame)


def _labelled(path: Path, *, reader: str) -> Iterator[_Found]:
    """Yield an SPSS or Stata table, with each code that has a label replaced by it."""
    import pandas as pd
    import pyreadstat

    read = getattr(pyreadstat, reader)
    size = read(str(path), metadataonly=True)[1]
    require_cells((size.number_rows or 0) * size.number_columns)
    frame, about = read(str(path))
    columns = dict(frame.items())
    codebooks = {}
    for place, name in enumerate(frame.columns):
        if named := about.variable_value_labels.get(name):
            rows, codes = pd.factorize(frame[name], sort=True)
            cells = [named.get(code) or code for code in codes.tolist()]
            columns[name] = np.array([*cells, None], object)[rows]
            meanings = {labels.key(code): labels.key(label) for code, label in named.items()}
            # Stata's labels for missing values have letters for codes.
            known = sorted(
                {*codes.tolist(), *named}, key=lambda code: (isinstance(code, str), code)
            )
            order = [named.get(code) or code for code in known]
            codebooks[place] = Codebook(order, meanings, frame[name])
    described = {name: text for name, text in about.column_names_to_labels.items() if text}
    yield _Found(path.stem, Cells(pd.DataFrame(columns), codebooks, descriptions=described))


def _npy(path: Path) -> Iterator[_Found]:
    yield _Found(path.stem, np.load(path, allow_pickle=False))


def _npz(path: Path) -> Iterator[_Found]:
    """Yield each matrix, under the names in any one vector of text that fits; or the vectors."""
    import pandas as pd
    from scipy.sparse import load_npz

    with np.load(path, allow_pickle=False) as archive:
        if _SPARSE_PARTS.issubset(archive):
            yield _Found(path.stem, load_npz(path))
            return
        arrays = {name: native(array) for name, array in archive.items()}
    vectors = {
        name: array for name, array in arrays.items() if array.ndim == 1 and not array.dtype.names
    }
    matrices = {name: array for name, array in arrays.items() if array.ndim and name not in vectors}
    texts = [vector for vector in vectors.values() if vector.dtype.kind == "U"]
    for name, array in matrices.items():
        rows = [text for text in texts if array.ndim == 2 and len(text) == len(array)]
        names = [text for text in texts if array.shape[1:] == text.shape]
        if len(names) == 1 or len(rows) == 1:
            index, columns = (found[0] if len(found) == 1 else None for found in (rows, names))
            columns = [f"x{i}" for i in range(array.shape[1])] if columns is None else columns
            yield _Found(name, pd.DataFrame(array, index, columns))
        else:
            yield _Found(name, array)
    if vectors and not matrices:
        yield _Found(path.stem, pd.DataFrame(vectors))
    elif matrices:
        numeric = {name: vector for name, vector in vectors.items() if vector.dtype.kind != "U"}
        yield from (
            _Found(name, pd.DataFrame({name: vector}), True) for name, vector in numeric.items()
        )


def _matlab(path: Path) -> Iterator[_Found]:
    from scipy.io import loadmat, whosmat

    require_cells(sum(math.prod(shape) for _, shape, kind in whosmat(path) if kind != "sparse"))
    for name, array in loadmat(path, spmatrix=False).items():
        if not name.startswith("__"):
            yield from _matlab_tables(name, array, in_struct=False)


def _matlab_tables(name: str, array: np.ndarray, *, in_struct: bool) -> Iterator[_Found]:
    """Yield a numeric array, or a struct's: its vectors as one table, if it has nothing wider."""
    import pandas as pd

    if array.dtype.kind in "biuf" and array.shape != (1, 1):
        yield _Found(name, array, in_struct)
    if in_struct and array.dtype == object and min(array.shape) == 1 < array.size:
        # A cell array, as a column of words is.
        cells = [cell.item() if cell.size == 1 else None for cell in array.ravel()]
        yield _Found(name, np.array(cells, object)[:, None], hidden=True)
    if not array.dtype.names or array.shape != (1, 1):
        return
    inner = [
        found
        for field in array.dtype.names
        for found in _matlab_tables(f"{name}.{field}", array[0, 0][field], in_struct=True)
    ]
    vectors = {
        field.name.removeprefix(f"{name}."): native(field.content.ravel())
        for field in inner
        if isinstance(field.content, np.ndarray) and 1 in field.content.shape
    }
    if len(vectors) == len(inner) > 1 and len(set(map(len, vectors.values()))) == 1:
        yield _Found(name, pd.DataFrame(vectors), hidden=True)
    else:
        yield from inner


def _spreadsheet(*, merges: bool) -> Format:
    tables = functools.partial(_workbook, merges=merges)
    return Format("spreadsheet", "python-calamine", tables, has_sheets=True)


_SUFFIXES = {
    ".xlsx .xlsm .xls": _spreadsheet(merges=True),
    # The library cannot tell which cells of such a file are merged.
    ".ods": _spreadsheet(merges=False),
    ".parquet .pq": Format("Parquet", "pyarrow", functools.partial(_arrow, parquet=True)),
    ".arrow .feather": Format("Arrow", "pyarrow", functools.partial(_arrow, parquet=False)),
    ".sav .zsav": Format("SPSS", "pyreadstat", functools.partial(_labelled, reader="read_sav")),
    ".dta": Format("Stata", "pyreadstat", functools.partial(_labelled, reader="read_dta")),
    ".npy": Format("NumPy", "numpy", _npy),
    ".npz": Format("NumPy", "numpy", _npz, has_sheets=True),
    ".mat": Format("MATLAB (version 7 or earlier)", "scipy", _matlab, has_sheets=True),
}
FORMATS = {suffix: reader for suffixes, reader in _SUFFIXES.items() for suffix in suffixes.split()}

_UNREAD = {
    ".zip .7z .rar .tar .tgz .bz2 .xz .zst": "it is an archive. Unpack it, and pass the table",
    ".rds .rda .rdata": "it is an R file. Save the table with write.csv",
    ".sas7bdat .xpt": "it is a SAS file. Export it as CSV",
    ".h5 .hdf5": "it is an HDF5 file. Save the table as CSV or Parquet",
    ".pkl .pickle": "it is a pickle, which could run code. Save the table as CSV or Parquet",
    ".numbers .xlsb": "it is a spreadsheet in a format that is not read. Save it as .xlsx",
}
# What to say of a file that is no text, and has one of these suffixes.
WAYS_OUT = {suffix: way for suffixes, way in _UNREAD.items() for suffix in suffixes.split()}
