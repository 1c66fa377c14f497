"""What a cell's text means: a number, a label or nothing; and which label is coded 1."""

import functools
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np

# Spellings of one value share a key: "1.0" and "1,0" are 1, and " Yes" is "yes".
Key: TypeAlias = float | str

_MISSING = {"", "na", "nan", "n/a", "#n/a", "<na>", "?", ".", "null"}
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?")
# 1,000 and 1.000 are one or a thousand, by country. They are read as one, but never as a count.
_GROUPED = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
# Pairs whose affirmative is known, as (0, 1). They also supply a constant column's other level.
_PAIRS: tuple[tuple[Key, Key], ...] = (
    (0.0, 1.0),
    (-1.0, 1.0),
    ("no", "yes"),
    ("n", "y"),
    ("false", "true"),
    ("f", "t"),
    ("off", "on"),
    ("absent", "present"),
    ("nein", "ja"),
)
_AFFIRMATIVE = {on for _, on in _PAIRS if isinstance(on, str)} | {"oui", "si", "sí", "sim"}
_NEGATIVE = {"no", "not", "non", "none", "never", "without", "false", "absent", "wrong", "nein"}
_NEGATING_PREFIX = re.compile(r"\b(un|in|im|dis|non)")
# As in "1. Yes" and "(2) No".
_NUMBERING = re.compile(r"^\W*\d+\W+(?=[^\W\d])")
_TICKS = {1.0, "x", "✓", "✔", "checked", "selected", "ticked", *_AFFIRMATIVE}


def clean(cell: object) -> str:
    """Return a cell or a name as text, without stray spaces."""
    return _unmarked(unicodedata.normalize("NFC", " ".join(str(cell).split())))


def _unmarked(text: str) -> str:
    # A spreadsheet's mark for text that looks like a formula, which `text.inert` writes too.
    return text[1:] if text.startswith(("'=", "'+", "'-", "'@")) else text


def key(cell: object) -> Key | None:
    """Return the value that a cell stands for, or `None` if it is missing."""
    if isinstance(cell, float):
        return None if math.isnan(cell) else float(cell)
    return _key_of(str(cell))


def identity(cell: object) -> str | None:
    """Return an identifier's text, or `None` if it is missing. 01 is not 1, and aa is not AA."""
    if key(cell) is None:
        return None
    return label(cell) if isinstance(cell, float) else clean(cell)


@functools.lru_cache(maxsize=4096)
def _key_of(spelling: str) -> Key | None:
    text = clean(spelling).casefold().replace("−", "-")
    if text in _MISSING:
        return None
    if _NUMBER.fullmatch(text) or text.lstrip("+-") == "inf":
        return float(text.replace(",", "."))
    return text


def label(cell: object) -> str:
    """Return how a cell's value is shown."""
    value = key(cell)
    if isinstance(value, float) and math.isfinite(value):
        return np.format_float_positional(value + 0.0, trim="-")
    return _unmarked(unicodedata.normalize("NFC", str(cell).strip()))


def is_ambiguous(cell: object) -> bool:
    """Return whether a cell's point or comma could be a decimal mark or a thousands separator."""
    return isinstance(cell, str) and _GROUPED.fullmatch(cell.strip()) is not None


def is_usual(value: Key | None) -> bool:
    """Return whether a value is more likely data than a column's name."""
    return not isinstance(value, str) or any(value in pair for pair in _PAIRS)


def is_pair(values: Iterable[Key]) -> bool:
    """Return whether these are the two values of a usual pair, such as no and yes."""
    return set(values) in map(set, _PAIRS)


def is_tick(value: Key | None) -> bool:
    """Return whether a value is one that marks a ticked box."""
    return value in _TICKS


def order_levels(values: Sequence[Key], order: Sequence[object] = ()) -> list[Key]:
    """Return values with the one coded 1 last: the more affirmative, else the later in `order`.

    Without one, or for two numbers, that is the later in sort order.
    """
    numbers = all(isinstance(value, float) for value in values)
    places = {} if numbers else {key(cell): place for place, cell in enumerate(order)}

    def rank(value: Key) -> tuple[bool, bool, int, bool, Key]:
        affirms = _NUMBERING.sub("", str(value)) in _AFFIRMATIVE
        denies = len(values) == 2 and _denies(value, values[1 - values.index(value)])
        return affirms, not denies, places.get(value, 0), isinstance(value, str), value

    return sorted(values, key=rank)


def complete_levels(value: Key, others: list[list[Key]]) -> list[Key | None]:
    """Return both levels of a constant column, from the other columns' or a usual pair."""
    for pair in [*others, *_PAIRS]:
        if value in pair:
            return list(pair)
    return [None, value] if is_tick(value) else [value, None]


def _denies(value: Key, other: Key) -> bool:
    """Return whether a label is a word of denial, has one, or is the other with a prefix of it."""
    text = _NUMBERING.sub("", str(value))
    affirmed = {
        text[: prefix.start()] + text[prefix.end() :] for prefix in _NEGATING_PREFIX.finditer(text)
    }
    negative = not _NEGATIVE.isdisjoint(re.split(r"[\W_]+", text.replace("n't", " not")))
    return (negative and other != 0) or _NUMBERING.sub("", str(other)) in affirmed
