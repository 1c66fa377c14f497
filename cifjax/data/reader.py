"""The one reader: from a path, standard input, an array or a DataFrame to a `Dataset`."""

import collections
import inspect
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias, TypedDict, Unpack

import numpy as np

from cifjax._kernel import ArrayLike, OptionError, switch, whole_number
from cifjax.data import labels
from cifjax.data.binary import Positive, choose_coding
from cifjax.data.columns import Column, matches, position
from cifjax.data.dataset import MISSING, Coding, Dataset
from cifjax.data.reading.sources import Table, open_table
from cifjax.notes import Note, kind_of
from cifjax.notes.text import listed, quoted

if TYPE_CHECKING:
    import pandas as pd

Source: TypeAlias = "str | os.PathLike[str] | Table | Dataset"
Names: TypeAlias = str | Sequence[str] | None
# A column's name, or a number for each row.
Amounts: TypeAlias = "str | ArrayLike | pd.Series | None"
# The names themselves, or a file of them.
Header: TypeAlias = str | os.PathLike[str] | Sequence[str] | None

# Sums of counts are exact in float64 up to here.
_MOST_OBSERVATIONS = 2**53
_ROLES = {"counts": "whole numbers from 0", "weights": "numbers from 0"}


class Reading(TypedDict, total=False):
    """The reader's options, which `read` describes."""

    counts: Amounts
    weights: Amounts
    columns: Names
    drop: Names
    binary_only: bool
    threshold: float | str | None
    positive: Positive
    missing: Literal["use", "drop"]
    most_missing: int | None
    transpose: bool
    header: bool | None
    names: Header
    sheet: str | None
    encoding: str


class _Matching(Reading, total=False):
    like: Coding | None
    group: str | None


class Rows(NamedTuple):
    """A table as given, with each row's bits, weight and count. A row left out has count 0."""

    table: "pd.DataFrame"
    coding: Coding
    bits: np.ndarray
    counts: np.ndarray
    weights: np.ndarray | None
    notes: tuple[str, ...]


def read(source: Source, **options: Unpack[_Matching]) -> Dataset:
    """Return the binary data in a file, standard input ("-"), a 2-D array or a DataFrame.

    | option | meaning |
    |---|---|
    | `counts`, `weights` | frequencies, and sampling weights: a column's name, or an array |
    | `columns`, `drop` | the variables in order, and columns to leave out |
    | `binary_only` | leave out every column that is not binary |
    | `threshold` | code numbers above this as 1; or "median" or "mean", of each column |
    | `positive` | the labels to code 1: one, several, or `{column: label}` |
    | `missing`, `most_missing` | "drop" incomplete rows, or those with more missing cells than so |
    | `transpose` | the rows are the variables |
    | `header` | whether a text's first line holds names, if that is not to be guessed |
    | `names` | the columns' names: a list, or a file with one on each line |
    | `sheet`, `encoding` | which table of a workbook or MATLAB file; how a text is encoded |
    | `like` | other data's `coding`, to match by name and code alike. Named counts are optional |

    Any two labels make a variable: an affirmative such as "yes" is coded 1, and otherwise the later
    in sort order.
    """
    if isinstance(source, Dataset) and all(value is None for value in options.values()):
        return source
    _, coding, bits, counts, weights, notes = read_rows(source, **options)
    return Dataset.from_rows(coding, bits, counts, notes, weights)


def read_rows(
    source: Source,
    *,
    counts: Amounts = None,
    weights: Amounts = None,
    columns: Names = None,
    drop: Names = None,
    binary_only: bool = False,
    threshold: float | str | None = None,
    positive: Positive = None,
    missing: Literal["use", "drop"] = "use",
    most_missing: int | None = None,
    transpose: bool = False,
    header: bool | None = None,
    names: Header = None,
    sheet: str | None = None,
    encoding: str = "utf-8-sig",
    like: Coding | None = None,
    group: str | None = None,
) -> Rows:
    """Return what `read` does, row by row. The column `group` is always kept, and never cut."""
    if missing not in ("use", "drop"):
        raise OptionError("missing", f"must be use or drop, but is {missing!r}.")
    binary_only = switch("binary_only", binary_only)
    transpose = switch("transpose", transpose)
    header = None if header is None else switch("header", header)
    if not isinstance(encoding, str):
        raise ValueError(f'encoding must be a name such as "latin-1", but is {encoding!r}.')
    for option, given in {"columns": columns, "drop": drop, "names": names}.items():
        position_given = option != "names" and type(given) is int
        if not (given is None or position_given or isinstance(given, os.PathLike | Iterable)):
            raise ValueError(f"{option} must be a list of names, but is {given!r}.")
    most = np.inf if most_missing is None else whole_number("most_missing", most_missing, least=0)
    if like and (binary_only or any(v is not None for v in (columns, drop, threshold, positive))):
        raise ValueError(
            "the model fixes the variables and their coding, so pass no option on those."
        )
    notes: list[str] = []
    known = source.coding if isinstance(source, Dataset) else None
    if isinstance(source, Dataset):
        if any(v is not None for v in (counts, weights, threshold, positive, names)) or transpose:
            raise ValueError(Note("already-read"))
        notes += [note for note in source.notes if kind_of(note) != "missing-cells"]
        counts = source.counts
        weights = source.weights
        source = _as_table(source)
    whole = open_table(
        source, notes, transpose=transpose, header=header, sheet=sheet, encoding=encoding
    )
    whole, table = _named(whole, names, encoding, notes)
    numbers = {}
    for role, given in {"counts": counts, "weights": weights}.items():
        if isinstance(given, str) and (like is None or matches(list(table.columns), given)):
            (name,) = _find(table, given)
            numbers[role] = Column.of(name, table[name])
            table = table.drop(columns=name)
        elif isinstance(given, str):
            notes.append(Note("absent-column", name=given, role=role))
        elif given is not None:
            numbers[role] = _from_array(role, given, table.index)

    chosen = _chosen(table, columns, drop, like)
    group = None if group is None else _find(table, group)[0]
    found = _columns(table, chosen if group is None or group in chosen else [group, *chosen])
    # A median is of observations, not of lines.
    amounts = [_amounts(role, column, False) for role, column in numbers.items()]
    worth = np.prod(np.array(amounts), axis=0) if amounts and threshold is not None else None
    if known and not like:
        like = known.of([known.variables.index(column.name) for column in found])
    coding = like or choose_coding(
        found,
        worth,
        notes,
        positive=positive,
        threshold=threshold,
        binary_only=binary_only,
        group=group,
    )
    by_name = dict(zip(like.variables, found, strict=True)) if like else {c.name: c for c in found}
    bits = np.empty((len(table), len(coding.variables)), np.uint8, order="F")
    del table, found
    for i, (name, levels, cut) in enumerate(coding.each()):
        column = by_name.pop(name)
        bits[:, i] = column.bits(levels, cut)
        if cut is not None and not 0 <= cut < 1 and column.values and set(column.values) <= {0, 1}:
            notes.append(Note("cut-bits", name=name, cut=cut))
    gaps = _gaps(bits)
    n = len(coding.variables)
    if n > len(bits) and not (transpose or like):
        notes.append(Note("wide-table"))
    frequencies, shares = (_amounts(role, numbers.get(role), gaps < n) for role in _ROLES)
    frequencies = np.ones(len(bits)) if frequencies is None else frequencies
    frequencies = _used(frequencies, shares, gaps, n, 0 if missing == "drop" else most, notes)
    return Rows(whole, coding, bits, frequencies, shares, tuple(notes))


def _as_table(data: Dataset) -> "pd.DataFrame":
    import pandas as pd

    cells = zip(data.coding.each(), data.patterns.T, strict=True)
    return pd.DataFrame({name: np.array([*pair, None], object)[x] for (name, pair, _), x in cells})


def _named(
    table: "pd.DataFrame", names: Header, encoding: str, notes: list[str]
) -> tuple["pd.DataFrame", "pd.DataFrame"]:
    """Return the table under its final names, with any row names and without."""
    header = [labels.clean(name) for name in table.columns]
    skipped = 0
    if not table.size:
        raise ValueError("the table has no rows of data.")
    if header[0] == "":
        first = Column.of("", table.iloc[:, 0])
        if skipped := int(len(first.values) > 2 or len(first.values) == len(table)):
            notes.append(Note("row-names"))
    if isinstance(names, str | os.PathLike):
        try:
            names = list(filter(str.strip, Path(names).read_text(encoding).splitlines()))
        except (OSError, LookupError, UnicodeError) as error:
            reason = getattr(error, "strerror", None) or "it is not text in this encoding"
            raise ValueError(f"cannot read {quoted(names)}: {reason}.") from None
    if names is not None:
        columns = len(header) - skipped
        if len(names) != columns:
            if len(names) == len(table):
                raise ValueError(Note("names-for-rows", names=len(names), columns=columns))
            raise ValueError(f"there are {len(names)} names for {columns:,} columns.")
        notes[:] = [note for note in notes if kind_of(note) != "no-header"]
        header[skipped:] = map(labels.clean, names)
    table = table.set_axis(header, axis="columns")
    return table, table.iloc[:, skipped:]


def _find(table: "pd.DataFrame", names: str | Sequence[str]) -> list[str]:
    header = list(table.columns)
    return [
        header[position(header, name)]
        for name in ([names] if isinstance(names, str | int) else names)
    ]


def _chosen(table: "pd.DataFrame", columns: Names, drop: Names, like: Coding | None) -> list[str]:
    if like is not None:
        return _find(table, like.variables)
    dropped = set() if drop is None else set(_find(table, drop))
    names = table.columns if columns is None else _find(table, columns)
    return [name for name in names if name not in dropped]


def _columns(table: "pd.DataFrame", names: list[str]) -> list[Column]:
    if not names:
        raise ValueError("no column is left to use as a variable.")
    if "" in names:
        stray = Column.of("", table.loc[:, [""]].iloc[:, -1])
        where = f", or a line is too long: see {stray.found(0)}" if stray.values else ""
        raise ValueError(f"a column has no name{where}.")
    if twice := [name for name, times in collections.Counter(names).items() if times > 1]:
        raise ValueError(f"the column {listed(map(quoted, twice))} is given more than once.")
    return [Column.of(name, table[name]) for name in names]


def _from_array(role: str, given: "ArrayLike | pd.Series", index: "pd.Index") -> Column:
    import pandas as pd

    if np.shape(given) != (len(index),):
        raise ValueError(
            f"{role} needs one entry for each of the {len(index)} rows, but has shape "
            f"{np.shape(given)}."
        )
    if (
        isinstance(given, pd.Series)
        and not given.index.equals(index)
        and given.index.isin(index).all()
    ):
        given = given.reindex(index)
    return Column.of(role, pd.Series(np.asarray(given), index))


def _amounts(role: str, column: Column | None, needed: np.ndarray | bool) -> np.ndarray | None:
    """Return a column of counts or weights. A row with no data needs none."""
    if column is None:
        return None
    if role == "counts":
        column.require_plain(".,")
    amounts = column.measurements()
    valid = (amounts >= 0) & (role == "weights" or amounts % 1 == 0)
    if (bad := needed & ~valid).any():
        found = column.found(int(column.codes[bad.argmax()]), bad)
        raise ValueError(f"{role} are {_ROLES[role]}, but {quoted(column.name)} has {found}.")
    return np.where(valid, amounts, 0)


def _gaps(rows: np.ndarray) -> np.ndarray:
    gaps = np.zeros(len(rows), np.int32)
    for column in rows.T:
        gaps += column == MISSING
    return gaps


def _used(
    counts: np.ndarray,
    weights: np.ndarray | None,
    gaps: np.ndarray,
    n: int,
    most: float,
    notes: list[str],
) -> np.ndarray:
    """Return the counts with 0 for each row that is left out, and say in `notes` which are."""
    reasons = {
        "empty-rows": gaps == n,
        "weightless-rows": np.zeros(len(gaps), bool) if weights is None else weights == 0,
        "dropped-rows" if most == 0 else "emptiest-rows": gaps > most,
    }
    for kind, out in reasons.items():
        if total := int(counts[out].sum()):
            limit = {"most": most} if kind == "emptiest-rows" else {}
            notes.append(Note(kind, rows=total, **limit))
            counts = np.where(out, 0, counts)
    if not counts.any():
        raise ValueError(Note("lines", lines=["no row of data is left.", *notes[-1:]]))
    if counts.sum() > _MOST_OBSERVATIONS:
        raise ValueError(f"the counts must sum to at most 2^53, not {counts.sum():g}.")
    if total := int(counts[gaps > 0].sum()):
        notes.append(Note("missing-cells", rows=total, cells=int(counts @ gaps)))
    return counts


# The keywords of `read`.
OPTIONS = frozenset(inspect.signature(read_rows).parameters) - {"source"}
