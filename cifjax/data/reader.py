"""The one reader: from a path, an array or a DataFrame to a `Dataset`."""

import collections
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from cifjax.data import labels
from cifjax.data.dataset import Dataset, Levels
from cifjax.data.labels import Key
from cifjax.data.layout import read_cells
from cifjax.data.text import listed, quoted

if TYPE_CHECKING:
    import pandas as pd

Names: TypeAlias = str | Sequence[str] | None

# Sums of counts are exact in float64 up to here.
_MOST_OBSERVATIONS = 2**53


class _Column(NamedTuple):
    """A column as its distinct values, and each row's position among them."""

    name: str
    values: list[Key | None]
    shown: list[str]
    codes: np.ndarray
    places: "pd.Index"

    def place(self, value: int) -> str:
        """Return where the value at that position first occurs."""
        where = self.places[int(np.argmax(self.codes == value))]
        return f"line {where}" if self.places.name == "line" else f"row {quoted(where)[1:-1]}"


def read(source: Any, *, counts: Any = None, columns: Names = None, drop: Names = None) -> Dataset:
    """Return the binary data in a text file, a 2-D array or a DataFrame.

    `counts` is the name of a column of frequencies, or an array of them. `columns` picks variables
    and their order, and `drop` leaves some out. Any two labels make a variable: an affirmative
    such as "yes" is coded 1, and otherwise the later in sort order.
    """
    if isinstance(source, Dataset) and counts is columns is drop is None:
        return source
    table, frequencies, notes = _table(source, counts)
    names = list(table.columns) if columns is None else _find(table, columns)
    dropped = [] if drop is None else _find(table, drop)
    found = _columns(table, [name for name in names if name not in dropped])
    if problems := [_not_binary(column) for column in found if len(column.values) > 2]:
        raise ValueError(listed(problems, 12, "\n") + "\n" + _advice(found, counts is None))
    pairs = [labels.order_levels(v for v in column.values if v is not None) for column in found]
    full = [pair for pair in pairs if len(pair) == 2]
    levels = tuple(
        _levels(column, pair if len(pair) == 2 else labels.complete_levels(pair[0], full))
        for column, pair in zip(found, pairs, strict=True)
    )
    return _encode(found, levels, frequencies, notes)


def read_like(
    source: Any, variables: Sequence[str], levels: Sequence[Levels], *, counts: Any = None
) -> Dataset:
    """Return more data on known variables: matched by name, and coded by the given levels.

    A column of counts is optional here, so that rows can be scored against a table's model.
    """
    table, frequencies, notes = _table(source, counts, counts_optional=True)
    return _encode(_columns(table, _find(table, variables)), tuple(levels), frequencies, notes)


def _table(
    source: Any, counts: Any, *, counts_optional: bool = False
) -> tuple["pd.DataFrame", np.ndarray, list[str]]:
    """Return the cells of the candidate variables, a count for each row, and notes."""
    import pandas as pd

    notes: list[str] = []
    if isinstance(source, Dataset):
        if counts is not None:
            raise ValueError("this data set has its own counts, so pass none.")
        cells = [
            np.array(pair, object)[x]
            for pair, x in zip(source.levels, source.patterns.T, strict=True)
        ]
        return pd.DataFrame(dict(zip(source.variables, cells, strict=True))), source.counts, notes
    if isinstance(source, str | os.PathLike):
        table, notes = read_cells(source)
    elif isinstance(source, pd.DataFrame):
        table = source.set_axis(list(map(str, source.columns)), axis="columns")
    else:
        table = pd.DataFrame(_matrix(source)).add_prefix("x")
    table = table.set_axis([labels.clean(name) for name in table.columns], axis="columns")
    if not table.size:
        raise ValueError("the table has no rows of data.")
    if table.columns[0] == "" and table.iloc[:, 0].is_unique:
        table = table.iloc[:, 1:]
        notes.append("The unnamed first column holds row names, and was set aside.")

    frequencies = np.ones(len(table))
    if isinstance(counts, str):
        if not counts_optional or _matches(table, counts):
            (name,) = _find(table, counts)
            if unclear := list(filter(labels.is_ambiguous, table[name].unique())):
                raise ValueError(
                    f"the count {quoted(unclear[0])} in column {quoted(name)} may have a decimal "
                    "mark or a thousands separator. Write counts as plain whole numbers."
                )
            frequencies = _frequencies(_columns(table, [name])[0])
            table = table.drop(columns=name)
    elif counts is not None:
        if np.shape(counts) != (len(table),):
            raise ValueError(
                f"counts needs one entry for each of the {len(table)} rows, but has shape "
                f"{np.shape(counts)}."
            )
        column = pd.DataFrame({"counts": np.asarray(counts)}, table.index)
        frequencies = _frequencies(_columns(column, ["counts"])[0])
    return table, frequencies, notes


def _matrix(source: Any) -> np.ndarray:
    array = np.asarray(source)
    if array.ndim != 2:
        raise ValueError(
            "data must be a path, a DataFrame, or an array with a row for each observation, "
            f"but this has shape {array.shape}."
        )
    if array.dtype.kind == "f" and ((array > 0) & (array < 1)).any() and np.isclose(array.sum(), 1):
        raise ValueError(
            "this array holds probabilities, but rows of binary data are needed. "
            "For a distribution, use Distribution.from_probs."
        )
    return array


def _matches(table: "pd.DataFrame", name: str) -> list[str]:
    """Return the columns of that name, or failing any, those that differ only in letter case."""
    name = labels.clean(name)
    exact = [column for column in table.columns if column == name]
    return exact or [column for column in table.columns if column.casefold() == name.casefold()]


def _find(table: "pd.DataFrame", names: str | Sequence[str]) -> list[str]:
    names = [names] if isinstance(names, str) else list(names)
    found = [_matches(table, name) for name in names]
    if absent := [name for name, match in zip(names, found, strict=True) if not match]:
        raise ValueError(
            f"there is no column {listed(map(quoted, absent))}. "
            f"The columns are {listed(map(quoted, table.columns), 20)}."
        )
    for name, match in zip(names, found, strict=True):
        if len(match) > 1:
            raise ValueError(f"{len(match)} columns are named {quoted(name)}. Rename them.")
    return [match[0] for match in found]


def _columns(table: "pd.DataFrame", names: list[str]) -> list[_Column]:
    import pandas as pd

    if not names:
        raise ValueError("no column is left to use as a variable.")
    if "" in names:
        stray = next(iter(table.loc[:, [""]].replace("", None).dropna(how="all").index), None)
        raise ValueError(
            "a column has no name"
            + ("." if stray is None else f", or {table.index.name or 'row'} {stray} is too long.")
        )
    if twice := [name for name, times in collections.Counter(names).items() if times > 1]:
        raise ValueError(f"the column {listed(map(quoted, twice))} is given more than once.")
    columns = []
    for name in names:
        codes, cells = pd.factorize(table[name], use_na_sentinel=False)
        keys = [None if pd.isna(cell) else labels.key(cell) for cell in cells]
        first: dict[Key | None, object] = {}
        for value, cell in zip(keys, cells, strict=True):
            first.setdefault(value, cell)
        positions = {value: position for position, value in enumerate(first)}
        merged = np.array([positions[value] for value in keys])[codes]
        shown = [labels.label(cell) for cell in first.values()]
        columns.append(_Column(name, list(first), shown, merged, table.index))
    if gaps := [_missing(column) for column in columns if None in column.values]:
        raise ValueError(
            f"every cell is needed, but some are missing: {listed(gaps)}.\n"
            "Remove those rows, or leave those columns out with --drop."
        )
    return columns


def _missing(column: _Column) -> str:
    gap = column.values.index(None)
    cells = (column.codes == gap).sum()
    return f"{cells:,} in column {quoted(column.name)} (first on {column.place(gap)})"


def _not_binary(column: _Column) -> str:
    by_frequency = np.argsort(-np.bincount(column.codes), kind="stable")
    values = listed((quoted(column.shown[i]) for i in by_frequency), 5)
    odd = by_frequency[2]
    return (
        f"column {quoted(column.name)} has {len(column.values):,} different values ({values}), "
        f"so it is not binary: see {quoted(column.shown[odd])} on {column.place(odd)}."
    )


def _advice(columns: list[_Column], may_be_counts: bool) -> str:
    wrong = [column for column in columns if len(column.values) > 2]
    names = ",".join(column.name for column in wrong)
    drop = f"To leave {'it' if len(wrong) == 1 else 'them'} out, pass --drop {quoted(names)}."
    if may_be_counts and len(wrong) == 1 and all(map(_is_count, wrong[0].values)):
        return f"If it counts how often each row occurred, pass --counts {quoted(names)}. {drop}"
    return drop if len(names) <= 60 else "Choose the variables with --columns or --drop."


def _is_count(value: Key | None) -> bool:
    return isinstance(value, float) and value >= 0 and value.is_integer()


def _frequencies(column: _Column) -> np.ndarray:
    for position, value in enumerate(column.values):
        if not _is_count(value):
            raise ValueError(
                f"counts are whole numbers from 0, without separators, but {quoted(column.name)} "
                f"has {quoted(column.shown[position])} on {column.place(position)}."
            )
    frequencies = np.array(column.values)[column.codes]
    if not 0 < frequencies.sum() <= _MOST_OBSERVATIONS:
        raise ValueError(f"the counts must sum to between 1 and 2^53, not {frequencies.sum():g}.")
    return frequencies


def _levels(column: _Column, pair: Sequence[Key | None]) -> Levels:
    shown = dict(zip(column.values, column.shown, strict=True))
    off, on = (None if value is None else shown.get(value, labels.label(value)) for value in pair)
    return off, on


def _encode(
    columns: list[_Column], levels: tuple[Levels, ...], frequencies: np.ndarray, notes: list[str]
) -> Dataset:
    bits = []
    for column, pair in zip(columns, levels, strict=True):
        known = [None if level is None else labels.key(level) for level in pair]
        for position, value in enumerate(column.values):
            if value not in known:
                raise ValueError(
                    f"column {quoted(column.name)} has {quoted(column.shown[position])} on "
                    f"{column.place(position)}, but its levels are "
                    f"{' and '.join(quoted(level) for level in pair if level is not None)}."
                )
        bits.append(np.array([value == known[1] for value in column.values])[column.codes])
    names = tuple(column.name for column in columns)
    return Dataset.from_rows(names, levels, np.stack(bits, axis=1), frequencies, tuple(notes))
