"""Showing users' text as text."""

import collections
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import SupportsInt

_NUMBER = re.compile(r"\s*[+-]([\d.,]+([eE][+-]?\d+)?)?\s*")
# What fits a line, of a value in a message and of a name in a table.
_QUOTED_LENGTH = 60
_NAME_LENGTH = 45


def printable(text: str) -> str:
    """Return `text` with control and direction characters escaped, so a terminal obeys none."""
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in {"Cc", "Cf", "Cs", "Zl", "Zp"} else char
        for char in text
    )


def inert(cell: object) -> object:
    """Return a cell for a CSV file, so that a spreadsheet takes no text for a formula."""
    if not isinstance(cell, str):
        return cell
    formula = cell.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(cell)
    return "'" * formula + cell


def quoted(text: object) -> str:
    """Return a name or a value for a message, cut short if it is very long."""
    text = str(text)
    return (
        f'"{printable(text if len(text) <= _QUOTED_LENGTH else text[: _QUOTED_LENGTH - 1] + "…")}"'
    )


def shortened(names: Sequence[str], most: int = _NAME_LENGTH) -> dict[str, str]:
    """Return printable names, with the middle of each long one cut if that leaves it distinct."""
    cut = [n if len(n) <= most else f"{n[: most // 2]}…{n[-(most // 2) :]}" for n in names]
    times = collections.Counter(cut)
    return {n: printable(c if times[c] == 1 else n) for n, c in zip(names, cut, strict=True)}


def term_labels(terms: Sequence[tuple[str, ...]], most: int = _NAME_LENGTH) -> list[str]:
    """Return terms as their `shortened` names, joined by colons."""
    short = shortened(list({name for term in terms for name in term}), most)
    return [":".join(short[name] for name in term) for term in terms]


def listed(items: Iterable[str], most: int = 8, separator: str = ", ") -> str:
    """Return the first `most` items, and how many more there are."""
    items = list(items)
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return separator.join(items[:most]) + rest


def counted(count: SupportsInt, noun: str, plural: str = "") -> str:
    """Return "1 row" or "2,000 rows"."""
    return f"{int(count):,} {noun if int(count) == 1 else plural or noun + 's'}"
