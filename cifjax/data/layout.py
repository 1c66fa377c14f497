"""Where the table lies in a text: its separator, title lines and header."""

import collections
import csv
import re
from typing import TYPE_CHECKING, NamedTuple

from cifjax.data import labels

if TYPE_CHECKING:
    import pandas as pd

# In order of preference: where both split evenly, a comma is the decimal mark.
_SEPARATORS = ("\t", ";", "|", ",", " ")
_BARE = re.compile(r"\s*[\d?]{2,}\s*")
_SPACED_DECIMALS = re.compile(r"\s*(-?\d+,\d+ +)+-?\d+,\d+\s*")
_HEADER_EVIDENCE = 1000


class Layout(NamedTuple):
    """The `separator` (`None` for bare digits), and the position of the table's first line."""

    separator: str | None
    start: int
    widths: list[int]  # the number of cells on each line from there


def settle(lines: list[str], separators: tuple[str, ...] = _SEPARATORS) -> Layout:
    """Return the layout of a text's first lines, not all of which are blank."""
    filled = [i for i, line in enumerate(lines) if not is_blank(line)]
    late = [lines[i] for i in filled[len(filled) // 2 :]]
    if all(map(_BARE.fullmatch, late)):
        return Layout(None, next(i for i in filled if _BARE.fullmatch(lines[i])), [1])
    if any(map(_SPACED_DECIMALS.fullmatch, late)):
        separators = (" ",)
    for separator in separators:
        widths = collections.Counter(len(_cells(line, separator)) for line in late)
        width, agreeing = widths.most_common(1)[0]
        if width > 1 and 2 * agreeing > len(late):
            break
    else:
        separator, width = next((s for s in separators if s != " " and s in late[0]), ","), 1

    def is_title(line: str) -> bool:
        cells = _cells(line, separator)
        texts = [cell for cell in cells if cell.strip()]
        alone = width > 1 and texts == cells[:1] and not any(o.startswith(cells[0]) for o in late)
        # A header may be a cell short, for row names. A row of data is never taken for a title.
        other_width = len(cells) < width - 1 or (separator == " " and len(cells) > width)
        return (alone or other_width) and not all(labels.is_usual(labels.key(t)) for t in texts)

    start = next((i for i in filled if not is_title(lines[i])), filled[0])
    return Layout(separator, start, [len(_cells(line, separator)) for line in lines[start:]])


def is_blank(line: str) -> bool:
    """Return whether a line holds no cell's text."""
    return not line.strip(' \t\r\n,;|"')


def name_columns(cells: "pd.DataFrame", first_width: int, notes: list[str]) -> "pd.DataFrame":
    """Return the rows of data under their names, given how many cells the first line has."""
    rows = cells.iloc[:_HEADER_EVIDENCE].to_numpy(object)
    keys = [[labels.key(cell) for cell in column] for column in rows.T]
    if not _is_header([column[0] for column in keys], [set(column[1:]) for column in keys]):
        notes.append(f"No header was found, so the columns are named x0 to x{len(keys) - 1}.")
        return cells.set_axis([f"x{i}" for i in range(len(keys))], axis="columns")
    names = list(rows[0])
    # R writes no name above its row names, so its header is one cell short.
    if first_width == len(names) - 1 and len(set(keys[0][1:])) == len(rows) - 1:
        names = ["", *names[:-1]]
    # Survey tools write a second header, which would be a third value in every binary column.
    binary = [column for column in keys if len(set(column[2:]) - {None}) == 2]
    second = len(binary) > 1 and all(
        not labels.is_usual(c[1]) and c[1] not in c[2:] for c in binary
    )
    if second:
        notes.append(f"Line {cells.index[1]} is a second header, and was skipped.")
    return cells.iloc[1 + second :].set_axis(names, axis="columns")


def _cells(line: str, separator: str) -> list[str]:
    line = " ".join(line.split()) if separator == " " else line.rstrip("\r\n")
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _is_header(first: list[labels.Key | None], below: list[set[labels.Key | None]]) -> bool:
    recurs = [value is not None and value in rest for value, rest in zip(first, below, strict=True)]
    names = sum(not (again or labels.is_usual(v)) for v, again in zip(first, recurs, strict=True))
    # Columns numbered 0, 1, 2, … or 1, 2, 3, …, as pandas and spreadsheets write them.
    numbers = [value for value in first if value is not None]
    numbered = any(numbers == list(range(start, start + len(numbers))) for start in (0, 1))
    if numbered and len(numbers) >= 3 and len(below[-1] - {None}) <= 2 and not recurs[-1]:
        return True
    return 2 * names > len(first) or (names > 0 and not any(recurs))
