"""Showing users' text as text."""

import unicodedata
from collections.abc import Iterable


def printable(text: str) -> str:
    """Return `text` with control and direction characters escaped, so a terminal obeys none."""
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in {"Cc", "Cf", "Cs", "Zl", "Zp"} else char
        for char in text
    )


def quoted(text: object) -> str:
    """Return a name or a value for a message, cut short if it is very long."""
    text = str(text)
    return f'"{printable(text if len(text) <= 60 else text[:59] + "…")}"'


def listed(items: Iterable[str], most: int = 8, separator: str = ", ") -> str:
    """Return the first `most` items, and how many more there are."""
    items = list(items)
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return separator.join(items[:most]) + rest
