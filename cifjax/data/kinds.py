"""Reading a column of more values as ordinal or nominal, unless it looks like a mistake."""

import difflib
import itertools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from cifjax import limits
from cifjax._kernel import OptionError
from cifjax.data import labels, nonanswers
from cifjax.data.columns import Column, position
from cifjax.data.dataset import Labels, number_patterns
from cifjax.data.labels import Key
from cifjax.data.reshaping import looks_like_lists
from cifjax.notes import Note
from cifjax.notes.text import quoted

# The labels of ordinal columns from the lowest: of all that have only those, or of some by name.
LevelOrder: TypeAlias = Sequence[object] | Mapping[str, Sequence[object]] | None

# Unasked, whole numbers are ranks up to a scale from 0 to 10.
_MOST_RANKS = 11
# One value beyond the scale of so many other columns is suspect, and beyond one's if it is rare.
_SCALE_COLUMNS = 3
_RARE_SHARE = 0.01
# A rare label that is this much like another is taken for a misspelling of it.
_ALIKE_SPELLING = 0.8
_COUNTS_NAME = re.compile(r"(?i)freq(uency)?|counts?|weights?")


class Scale(NamedTuple):
    """A column's levels in order, and whether that order means nothing."""

    labels: Labels
    nominal: bool


class Declared(NamedTuple):
    """The columns that the user calls `ordinal` and `nominal`, and the `orders` of some."""

    ordinal: frozenset[str] = frozenset()
    nominal: frozenset[str] = frozenset()
    orders: Mapping[str, Sequence[object]] = {}

    @classmethod
    def of(
        cls, columns: list[Column], ordinal: object, nominal: object, level_order: LevelOrder
    ) -> "Declared":
        """Return the reader's options for these columns, or raise `ValueError`."""
        names = [column.name for column in columns]

        def named(option: str, given: object) -> frozenset[str]:
            given = [given] if isinstance(given, str | int) else () if given is None else given
            if not isinstance(given, Iterable):
                raise OptionError(option, f"must be names of columns, but is {given!r}.")
            return frozenset(names[position(names, name)] for name in given)

        unordered = named("nominal", nominal)
        orders = {}
        if isinstance(level_order, Mapping):
            orders = {
                names[position(names, name)]: _order(own) for name, own in level_order.items()
            }
        elif level_order is not None:
            order = _order(level_order)
            known = set(map(labels.key, order))
            alike = [c for c in columns if known & set(c.values) and c.name not in unordered]
            # A column that has mostly these labels is meant too, and gets a message on the rest.
            orders = {
                c.name: order for c in alike if 2 * len(known & set(c.values)) > len(c.values)
            }
            if not orders:
                raise OptionError("level_order", "has the labels of no column.")
        declared = cls(named("ordinal", ordinal) | orders.keys(), unordered, orders)
        if both := declared.ordinal & declared.nominal:
            raise OptionError("nominal", f"names {quoted(min(both))}, which is to be ordinal too.")
        return declared

    @property
    def names(self) -> frozenset[str]:
        """All the columns whose kind is given."""
        return self.ordinal | self.nominal


def scales_of(
    columns: list[Column], declared: Declared, *, counted: bool
) -> tuple[dict[Column, Scale], dict[Column, str]]:
    """Return the scales of the columns that are not binary, and why some others have none.

    If the rows are not `counted` yet, a column may be their counts.
    """
    scales, reasons = {}, {}
    ranks = {column: _ranks(column) for column in columns}
    for column in columns:
        others = [other for other in columns if other is not column]
        if len(column.values) <= 2 and column.name not in declared.orders:
            continue
        if column.name in declared.names:
            scales[column] = _as_declared(column, declared, ranks)
        elif column.codebook.ordered:
            scales[column] = _in_order(column, column.codebook.order)
        elif reason := _mistake(column, others, ranks, counted):
            reasons[column] = reason
        elif ranks[column] and not _is_category(column):
            scales[column] = _of_numbers(column, _filled(column, ranks))
        else:
            scales[column] = _of_labels(column)
    for column, scale in scales.items():
        if len(scale.labels) > limits.VARIABLE_LEVELS:
            facts = {"levels": len(scale.labels), "most": limits.VARIABLE_LEVELS}
            raise ValueError(Note("many-variable-levels", name=column.name, **facts))
    return scales, reasons


def _order(given: object) -> list[object]:
    cells = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else []
    keys = set(map(labels.key, cells))
    if len(keys) < max(2, len(cells)) or None in keys:
        raise OptionError("level_order", f"must list different labels, but has {quoted(given)}.")
    return cells


def _ranks(column: Column) -> list[int]:
    """Return a column's whole numbers in order, or none if it has any other value."""
    coded = column.coded()
    whole = coded.is_numeric and not any(float(value) % 1 for value in coded.values)
    return (
        sorted(map(int, coded.values)) if whole and len(coded.values) == len(column.values) else []
    )


def _is_category(column: Column) -> bool:
    """Return whether its type says that its values are labels, or it has too many for a scale."""
    book = column.codebook
    return column.is_declared and (book.codes is None or len(column.values) > _MOST_RANKS)


def _filled(column: Column, ranks: Mapping[Column, list[int]]) -> list[int]:
    """Return its numbers, with the gaps filled if those are within the other items' range."""
    own = ranks[column]
    items = (r for other, r in ranks.items() if other is not column and 2 < len(r) <= _MOST_RANKS)
    span = range(own[0], own[-1] + 1)
    if len(span) <= _MOST_RANKS and set(itertools.chain(*items)).issuperset(span):
        return list(span)
    return own


def _as_declared(column: Column, declared: Declared, ranks: Mapping[Column, list[int]]) -> Scale:
    if column.name in declared.nominal:
        return _of_labels(column)
    if column.name in declared.orders:
        return _in_order(column, declared.orders[column.name])
    if ranks[column] and not column.codebook.ordered:
        return _of_numbers(column, _filled(column, ranks))
    if column.codebook.order:
        return _in_order(column, column.codebook.order)
    if not column.is_numeric:
        shown = _of_labels(column).labels
        raise ValueError(Note("needs-level-order", name=column.name, levels=shown))
    return Scale(column.levels(sorted(column.values)), False)


def _in_order(column: Column, order: Sequence[object]) -> Scale:
    """Return the levels of this order from the lowest that occurs to the highest."""
    keys = list(map(labels.key, order))
    shown = tuple(map(labels.label, order))
    # This refuses a value that the order lacks.
    column.bits(shown, None)
    places = [keys.index(value) for value in column.values]
    lowest = min(*places, len(keys) - 2)
    return Scale(shown[lowest : max(*places, lowest + 1) + 1], False)


def _of_numbers(column: Column, numbers: list[int]) -> Scale:
    meanings = column.codebook.labels
    return Scale(column.levels([meanings.get(code) or float(code) for code in numbers]), False)


def _of_labels(column: Column) -> Scale:
    return Scale(column.levels(labels.order_levels(column.values, column.codebook.order)), True)


def _mistake(
    column: Column, others: list[Column], ranks: Mapping[Column, list[int]], counted: bool
) -> str | None:
    """Return why a column is not to be taken for a variable unasked, if it is not."""
    count = len(column.values)
    texts = sum(isinstance(value, str) for value in column.values)
    ranked = bool(ranks[column]) and not _is_category(column)
    facts = {"name": column.name, "count": count, "values": column.commonest()}
    if texts and looks_like_lists(column):
        return Note("like-lists", **facts)
    if not (ranked or texts == count or column.is_declared):
        return Note("no-scale", **facts, found=column.found(_odd_value(column)))
    if count > (_MOST_RANKS if ranked else limits.VARIABLE_LEVELS):
        return Note("many-values", **facts, ranks=_MOST_RANKS, labels=limits.VARIABLE_LEVELS)
    if ranked and not counted and _looks_like_counts(column, others):
        return Note("like-counts", **facts)
    if ranked and len(_filled(column, ranks)) <= ranks[column][-1] - ranks[column][0]:
        return Note("gap-in-codes", **facts, found=column.found(_odd_value(column)))
    if (others or not counted) and count == np.count_nonzero(column.codes >= 0):
        return Note("like-identifiers", **facts)
    if (stray := _stray(column, others)) is not None:
        return Note("stray-value", **facts, found=column.found(stray))
    return None


def _odd_value(column: Column) -> int:
    """Return the place of a value that looks like no answer, or else of the rarest."""
    suspects = set(map(labels.key, nonanswers.suspects(column)))
    odd = [place for place, value in enumerate(column.coded().values) if value in suspects]
    return odd[0] if odd else int(column.tally().argmin())


def _looks_like_counts(column: Column, others: list[Column]) -> bool:
    """Return whether it is named so, or the other columns list most of their patterns once each."""
    if _COUNTS_NAME.fullmatch(column.name):
        return True
    patterns = math.prod(len(other.values) for other in others)
    if not len(column.codes) <= patterns <= 2 * len(column.codes):
        return False
    return number_patterns(np.transpose([c.codes for c in others])).max() + 1 == len(column.codes)


def _stray(column: Column, others: list[Column]) -> int | None:
    """Return the place of one value that the other columns' scale lacks, or that is misspelt."""
    tally = column.tally()
    rare = (tally <= max(1, _RARE_SHARE * tally.sum())).tolist()
    own = set(column.values)
    elsewhere = {value for other in others for value in other.values}
    for place, value in enumerate(column.values):
        rest = own - {value}
        sharing = sum(set(other.values) == rest for other in others)
        usual = sharing >= _SCALE_COLUMNS and 2 * sharing > len(others)
        usual |= bool(sharing) and (rare[place] or bool(nonanswers.suspects(column)))
        # A number that only this item's rows chose may still lie within the others' scale.
        inside = column.is_numeric and value not in (min(own), max(own))
        if usual and not inside and value not in elsewhere:
            return place
        if rare[place] and isinstance(value, str) and _is_misspelt(value, rest):
            return place
    return None


def _is_misspelt(label: str, others: set[Key]) -> bool:
    # Labels such as "site 1" and "site 2" are meant to be alike.
    words = [
        str(other) for other in others if re.findall(r"\d", str(other)) == re.findall(r"\d", label)
    ]
    return labels.is_pair(others) or bool(
        difflib.get_close_matches(label, words, 1, _ALIKE_SPELLING)
    )
