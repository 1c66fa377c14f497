"""Values that stand for "no answer": those that the user names, and those that look like one."""

import collections
import numbers
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from cifjax._kernel import OptionError
from cifjax.data import labels
from cifjax.data.columns import Column, position, targets
from cifjax.notes import Note
from cifjax.notes.text import quoted

_Values: TypeAlias = str | float | Sequence[str | float]
# One value, several, or those of each of some columns.
NonAnswers: TypeAlias = _Values | Mapping[str, _Values] | None

# The codes that surveys use: 7, 8, 9, 97, 98, 99, 999, 66, 77, 88, their negatives, and −1.
_CODE = re.compile(r"-?(9*[789]|7+|8+|66+)|-1")
# Beside a pair such as no and yes, up to so many other words are taken for refusals.
_MOST_WORDS = 3
# A code stands at least this far from the answers, and by at least this share of their range.
_LEAST_GAP = 2
_LEAST_SHARE = 0.5
# In fewer rows, a gap between values may well be chance.
_TELLING_ROWS = 20
# A value at a scale's end is a code if it fills so many whole rows of so many items, and strays
# into the other rows only in this share of its cells and of theirs.
_MOST_STRAYS = 0.05
_LEAST_ITEMS = 3
_LEAST_ROWS = 3


def declared_codes(na: NonAnswers, header: Sequence[str]) -> tuple[str, ...]:
    """Return the option as texts, each VALUE or COLUMN=VALUE."""
    if not isinstance(na, Mapping):
        return () if na is None else _texts(na)
    names = {name: header[position(header, name)] for name in na}
    return tuple(f"{names[name]}={text}" for name, codes in na.items() for text in _texts(codes))


def require_columns(declared: Sequence[str], columns: list[Column], header: Sequence[str]) -> None:
    """Raise `OptionError` for a COLUMN=VALUE that names no column, and is no cell's value."""
    for setting in declared:
        unknown = "=" in setting and targets(header, setting)[0] is None
        if unknown and not any(labels.key(setting) in column.values for column in columns):
            raise OptionError("na", f"has {quoted(setting)}, but no column or value is named so.")


def blanked(
    columns: list[Column],
    declared: Sequence[str],
    header: Sequence[str],
    notes: list[str],
    identifier: str | None = None,
) -> list[Column]:
    """Return the columns with those values missing, and say in `notes` how many cells held them.

    In the column of an `identifier` any number is real, unless a setting names that column.
    """
    if not declared:
        return columns
    everywhere = []
    by_name = collections.defaultdict(list)
    for setting in declared:
        places, value = targets(header, setting)
        for codes_here in [everywhere] if places is None else [by_name[header[i]] for i in places]:
            codes_here.append(labels.key(value))
    found = []
    cells = 0
    for column in columns:
        keys = by_name[column.name] + everywhere * (column.name != identifier)
        found.append(column.without({*keys, *map(column.codebook.labels.get, keys)}))
        cells += np.count_nonzero(found[-1].codes < 0) - np.count_nonzero(column.codes < 0)
    notes.append(Note("non-answers", cells=int(cells), values=declared))
    return found


def require_no_codes(columns: list[Column], na: NonAnswers) -> None:
    """Raise `ValueError` if columns that are to be taken as numbers seem to hold codes.

    A value that only looks like one passes once there is any `na`, and all pass an empty one.
    """
    telling = (c for c in columns if na is None and c.is_numeric and len(c.codes) >= _TELLING_ROWS)
    require_no_filling_codes(columns, na, [code for column in telling for code in suspects(column)])


def require_no_filling_codes(
    columns: list[Column], na: NonAnswers, others: Sequence[str] = ()
) -> None:
    """Raise `ValueError` for a value that fills whole rows of a scale's items, or any `others`."""
    if na is not None and not np.size(list(na) if isinstance(na, Mapping) else na):
        return
    codes = [*_filling_rows([column for column in columns if column.is_numeric]), *others]
    if codes := list(dict.fromkeys(codes)):
        keys = set(map(labels.key, codes))
        names = [column.name for column in columns if not keys.isdisjoint(column.values)]
        raise ValueError(Note("codes-as-numbers", names=names, values=codes))


def _filling_rows(columns: list[Column]) -> list[str]:
    """Return the values at the ends of the items' scale that those who gave no answer have."""
    ends = collections.defaultdict(list)
    for column in columns:
        for value in {min(column.values), max(column.values)} if len(column.values) > 2 else ():
            ends[value].append(column)
    codes = []
    for value, items in ends.items():
        held = np.sum([item.codes == item.values.index(value) for item in items], axis=0)
        whole = held == len(items)
        if len(items) < _LEAST_ITEMS or whole.sum() < _LEAST_ROWS or whole.all():
            continue
        strays = held[~whole].sum() / len(items)
        # Items that always agree fill whole rows with every value.
        varied = (items[0].numbers() != items[-1].numbers())[~whole].mean() > _MOST_STRAYS
        if varied and strays <= _MOST_STRAYS * min(whole.sum(), (~whole).sum()):
            codes.append(labels.label(value))
    return codes


def suspects(column: Column) -> list[str]:
    """Return the values of a column that look like codes for "no answer", as `na` takes them."""
    if len(column.values) <= 2:
        return []
    codes = {label: code for code, label in column.codebook.labels.items()}
    values = [codes.get(value, value) for value in column.values]
    if len(numeric := [value for value in values if isinstance(value, float)]) == len(values):
        return list(map(labels.label, _outlying(numeric)))
    usual = [
        value
        for value in column.values
        if labels.is_usual(value) and not _CODE.fullmatch(labels.label(value))
    ]
    if not labels.is_pair(usual) or len(values) > 2 + _MOST_WORDS:
        return []
    cells = zip(column.values, column.cells, strict=True)
    return [labels.clean(cell) for value, cell in cells if value not in usual]


def _outlying(values: list[float]) -> list[float]:
    """Return the usual codes at either end that a gap parts from the other values."""
    ranked = sorted(values)
    low = _codes_at_start(ranked)
    high = _codes_at_start(ranked[::-1])
    # The most codes that leave two answers, and are parted from them.
    for below in range(low, -1, -1):
        for above in range(high, -1, -1):
            end = len(ranked) - above
            if end - below < 2:
                continue
            gap = max(_LEAST_GAP, _LEAST_SHARE * (ranked[end - 1] - ranked[below]))
            under = not below or ranked[below] - ranked[below - 1] >= gap
            if under and (not above or ranked[end] - ranked[end - 1] >= gap):
                return ranked[:below] + ranked[end:]
    return []


def _codes_at_start(values: list[float]) -> int:
    others = (i for i, value in enumerate(values) if not _CODE.fullmatch(labels.label(value)))
    return next(others, len(values))


def _texts(given: object) -> tuple[str, ...]:
    values = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(value is None or isinstance(value, str | numbers.Real) for value in values):
        raise OptionError("na", f"must be values, such as 9 or [98, 99], but is {given!r}.")
    return tuple(labels.label(value) for value in values if value is not None)
