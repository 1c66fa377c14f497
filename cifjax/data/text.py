"""Showing users' text as text."""

import collections
import unicodedata
from collections.abc import Iterable, Sequence


def printable(text: str) -> str:
    """Return `text` with control and direction characters escaped, so a terminal obeys none."""
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in {"Cc", "Cf", "Cs", "Zl", "Zp"} else char
        for char in text
    )


def inert(text: str) -> str:
    """Return `text` for a CSV cell, so that a spreadsheet takes it for no formula."""
    return "'" * text.lstrip().startswith(("=", "+", "-", "@")) + printable(text)


def quoted(text: object) -> str:
    """Return a name or a value for a message, cut short if it is very long."""
    text = str(text)
    return f'"{printable(text if len(text) <= 60 else text[:59] + "…")}"'


def shortened(names: Sequence[str], most: int = 45) -> dict[str, str]:
    """Return printable names, with the middle of each long one cut if that leaves it distinct."""
    cut = [n if len(n) <= most else f"{n[: most // 2]}…{n[-(most // 2) :]}" for n in names]
    times = collections.Counter(cut)
    return {n: printable(c if times[c] == 1 else n) for n, c in zip(names, cut, strict=True)}


def listed(items: Iterable[str], most: int = 8, separator: str = ", ") -> str:
    """Return the first `most` items, and how many more there are."""
    items = list(items)
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return separator.join(items[:most]) + rest
