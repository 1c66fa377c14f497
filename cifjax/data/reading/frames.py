"""Tables in memory: arrays, and the frames of pandas, Polars and Arrow."""

import math
import sys
from typing import TYPE_CHECKING, Protocol, TypeAlias, runtime_checkable

import numpy as np

from cifjax._kernel import ArrayLike
from cifjax.data.reading.cells import Cells, Codebook, require_cells, require_width, transposed
from cifjax.notes import Note

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl


@runtime_checkable
class ArrowTable(Protocol):
    """A table of Arrow, Polars or any other library with Arrow's stream interface."""

    def __arrow_c_stream__(self, requested_schema: None = None) -> object: ...


Table: TypeAlias = "ArrayLike | pd.DataFrame | ArrowTable"

# Polars marks its categoricals so in Arrow. Their order is only that of the rows.
_POLARS_MARK = b"_PL_CATEGORICAL"


def cells_of(source: Table, notes: list[str], *, transpose: bool) -> Cells:
    """Return the cells of a table in memory, and add what was left out to `notes`."""
    import pandas as pd

    table = as_frame(source)
    if table is None:
        array = _matrix(source).T if transpose else _matrix(source)
        require_width(array.shape[1], transpose=False)
        names = [f"x{i}" for i in range(array.shape[1])]
        return Cells(pd.DataFrame(array, columns=names, copy=False), named=False)
    if transpose:
        table = transposed(table)
    require_width(table.shape[1], transpose=False)
    # Labels of rows differ from each other, and the values of a variable recur.
    named = [name for name in table.index.names if name is not None]
    if hidden := [str(name) for name in named if _level(table, name).has_duplicates]:
        notes.append(Note("index-columns", names=hidden))
    names = [" ".join(map(str, n)) if isinstance(n, tuple) else str(n) for n in table.columns]
    codebooks = {
        place: Codebook(dtype.categories.tolist(), ordered=bool(dtype.ordered))
        for place, dtype in enumerate(table.dtypes)
        if isinstance(dtype, pd.CategoricalDtype)
    }
    names = ["" if name == "Unnamed: 0" else name for name in names]
    return Cells(table.set_axis(names, axis="columns"), codebooks)


def as_frame(source: Table) -> "pd.DataFrame | None":
    """Return a table with named columns as pandas holds it, or `None` for a bare array."""
    import pandas as pd

    if isinstance(source, pd.DataFrame):
        # This leaves out the `attrs`, which pandas would copy for every column that is read.
        return pd.DataFrame(source, copy=False)
    if (polars := sys.modules.get("polars")) and isinstance(source, polars.DataFrame):
        return _from_polars(source)  # pyright: ignore[reportArgumentType]
    if isinstance(source, ArrowTable) and len(getattr(source, "shape", "ij")) == 2:
        return _from_arrow(source)
    if isinstance(source, np.ndarray) and source.dtype.names and source.ndim == 1:
        return pd.DataFrame({name: native(source[name]) for name in source.dtype.names})
    return None


def native(array: np.ndarray) -> np.ndarray:
    """Return an array as pandas takes it: with this machine's byte order, and text for bytes."""
    if array.dtype.kind == "S":
        return np.char.decode(array)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _level(table: "pd.DataFrame", name: object) -> "pd.Index":
    return table.index.get_level_values(table.index.names.index(name))


def _from_polars(source: "pl.DataFrame") -> "pd.DataFrame":
    """Return the frame by way of NumPy, since Polars does not bring pyarrow with it."""
    import pandas as pd
    import polars as pl

    def values(column: pl.Series) -> "np.ndarray | pd.Categorical[str]":
        if isinstance(column.dtype, pl.Enum):
            return pd.Categorical(column.to_numpy(), column.dtype.categories.to_list())
        if column.dtype.is_integer() and column.has_nulls():
            return np.array(column.to_list(), object)
        return column.to_numpy()

    return pd.DataFrame({column.name: values(column) for column in source.get_columns()})


def _from_arrow(source: ArrowTable) -> "pd.DataFrame":
    try:
        import pyarrow as pa
    except ImportError:
        raise ValueError("Arrow tables need the package pyarrow: pip install pyarrow") from None

    table = pa.table(source)
    # As floats, long whole numbers would lose their last digits.
    frame = table.to_pandas(integer_object_nulls=True)
    for field in table.schema:
        if any(key.startswith(_POLARS_MARK) for key in field.metadata or ()):
            frame[field.name] = frame[field.name].astype(object)
    return frame


def _matrix(source: Table) -> np.ndarray:
    if isinstance(source, np.ma.MaskedArray):
        source = np.ma.filled(source.astype(object), np.nan)
    # A sparse matrix has this method.
    if dense := getattr(source, "toarray", None):
        require_cells(math.prod(getattr(source, "shape", ())))
        source = dense()
    try:
        array = np.asarray(source)
    except ValueError:
        raise ValueError("the rows of the data differ in length.") from None
    if array.ndim != 2:
        raise ValueError(
            "data must be a path, a DataFrame, or an array with a row for each observation, "
            f"but this has shape {array.shape}."
        )
    return native(array)
