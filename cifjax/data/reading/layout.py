"""Where the table lies in a text: its separator, title lines and header."""

import collections
import csv
import itertools
import re
from typing import TYPE_CHECKING, NamedTuple

from cifjax.data import labels
from cifjax.data.reading.cells import Cells
from cifjax.notes import Note

if TYPE_CHECKING:
    import pandas as pd

# In order of preference: where both split evenly, a comma is the decimal mark.
_SEPARATORS = ("\t", ";", "|", ",", " ")
_BARE = re.compile(r"\s*[\d?]{2,}\s*")
_SPACED_DECIMALS = re.compile(r"\s*(-?\d+,\d+ +)+-?\d+,\d+\s*")
_OPEN_QUOTE = re.compile(r'(^|[,;|\s])"([^"]|"")*$')
# Rows that a first line is set against: enough to show each column's usual values.
_HEADER_EVIDENCE = 1000


class Layout(NamedTuple):
    """The `separator` (`None` for bare digits), and the position of the table's first line."""

    separator: str | None
    start: int
    widths: list[int]  # the number of cells on each line from there


def settle(lines: list[str], separators: tuple[str, ...] = _SEPARATORS) -> Layout:
    """Return the layout of a text's first lines, not all of which are blank."""
    lines = _joined(lines)
    filled = [i for i, line in enumerate(lines) if not is_blank(line)]
    late = [lines[i] for i in filled[len(filled) // 2 :]]
    if all(map(_BARE.fullmatch, late)) and len(set(filter(str.isdigit, "".join(late)))) <= 3:
        return Layout(None, next(i for i in filled if _BARE.fullmatch(lines[i])), [1])
    if any(map(_SPACED_DECIMALS.fullmatch, late)):
        separators = (" ",)
    # A separator that stands only within quotes leaves text after a closing quote.
    faults = {
        separator: sum(not _is_well_quoted(line, separator) for line in late)
        for separator in separators
    }
    for separator in sorted(separators, key=lambda separator: 2 * faults[separator] > len(late)):
        widths = collections.Counter(len(cells_of(line, separator)) for line in late)
        width, agreeing = widths.most_common(1)[0]
        if width > 1 and 2 * agreeing > len(late):
            break
    else:
        separator = next((s for s in separators if s != " " and s in late[0]), ",")
        width = 1

    data = {labels.key(cell) for line in late for cell in cells_of(line, separator)}

    def is_title(line: str, following: str) -> bool:
        cells = cells_of(line, separator)
        keys = [labels.key(cell) for cell in cells if cell.strip()]
        below = {labels.key(cell) for cell in cells_of(following, separator)} - {None}
        if len(keys) < len(below) == width and not any(
            labels.is_usual(k) or k in data for k in below
        ):
            return True
        if _repeats_options(following, late, separator):
            return False
        alone = width > 1 and len(keys) == 1 and cells[0].strip() != "" and keys[0] not in data
        # A header may be a cell short, for row names. A row of data is never taken for a title.
        other_width = len(cells) < width - 1 or (separator == " " and len(cells) > width)
        return (alone or other_width) and not all(map(labels.is_usual, keys))

    pairs = itertools.zip_longest(filled, (lines[i] for i in filled[1:]), fillvalue="")
    start = int(next((i for i, after in pairs if not is_title(lines[int(i)], after)), filled[0]))
    return Layout(separator, start, [len(cells_of(line, separator)) for line in lines[start:]])


def is_blank(line: str) -> bool:
    """Return whether a line holds no cell's text."""
    return not line.strip(' \t\r\n,;|"')


def name_columns(
    cells: "pd.DataFrame",
    blank: list[bool],
    first_width: int,
    header: bool | None,
    notes: list[str],
) -> Cells:
    """Return the rows of data under their names.

    `blank` marks the columns with no text, and `first_width` is the first line's number of cells.
    """
    used = cells.loc[:, [not empty for empty in blank]] if any(blank) else cells
    rows = used.iloc[:_HEADER_EVIDENCE].to_numpy(object)
    places = [i for i, row in enumerate(rows) if any(str(cell).strip() for cell in row)]
    rows = rows[places]
    keys = [[labels.key(cell) for cell in column] for column in rows.T]
    first = [column[0] for column in keys]
    below = [set(column[1:]) - {None} for column in keys]
    if header is None and _is_numbering(first, below):
        header = True
        notes.append(Note("numbered-header"))
    if header is False or (header is None and not _is_header(first, below)):
        notes.append(Note("no-header", last=len(blank) - 1))
        names = [f"x{i}" for i in range(len(blank))]
        return Cells(cells.set_axis(names, axis="columns"), named=False)
    names = list(rows[0])
    # R writes no name above its row names, so its header is one cell short.
    if first_width == len(blank) - 1 and len(set(keys[0][1:])) == len(rows) - 1:
        names = ["", *names[:-1]]
    return Cells(used.iloc[1 + places[0] :].set_axis(names, axis="columns"))


def _repeats_options(line: str, rows: list[str], separator: str) -> bool:
    """Return whether a line names the options of a question, which rows repeat where ticked."""
    options = list(map(labels.key, cells_of(line, separator)))
    ticks = {item for row in rows for item in enumerate(map(labels.key, cells_of(row, separator)))}
    named = len(set(options)) == len(options) > 1 and not any(map(labels.is_usual, options))
    return named and {item for item in ticks if item[1] is not None} <= set(enumerate(options))


def _joined(lines: list[str]) -> list[str]:
    """Return the lines, with each that continues a quoted cell moved up, leaving a blank."""
    joined = list(lines)
    start = 0
    for i in range(1, len(lines)):
        if joined[start].count('"') % 2 and _OPEN_QUOTE.search(joined[start]):
            joined[start] = f"{joined[start]} {lines[i]}"
            joined[i] = ""
        else:
            start = i
    return lines if joined[start].count('"') % 2 else joined


def cells_of(line: str, separator: str) -> list[str]:
    """Return the cells of one line."""
    line = " ".join(line.split()) if separator == " " else line.rstrip("\r\n")
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _is_well_quoted(line: str, separator: str) -> bool:
    if '"' not in line:
        return True
    reader = csv.reader([line.strip()], delimiter=separator, skipinitialspace=True, strict=True)
    try:
        cells = next(reader)
    except csv.Error:
        return False
    # A cell that still holds one quote has the other end in its neighbour.
    return not any(cell.count('"') % 2 for cell in cells)


def _is_header(first: list[labels.Key | None], below: list[set[labels.Key | None]]) -> bool:
    recurs = [value in rest for value, rest in zip(first, below, strict=True)]
    names = sum(not (again or labels.is_usual(v)) for v, again in zip(first, recurs, strict=True))
    # Names such as T, F and N look like data, but would be third values.
    titles = first[first[0] is None :]
    words = len(titles) > 1 and all(isinstance(v, str) for v in titles) and min(map(len, below)) > 1
    return 2 * names > len(first) or ((names > 0 or words) and not any(recurs))


def _is_numbering(first: list[labels.Key | None], below: list[set[labels.Key | None]]) -> bool:
    """Return whether a row is consecutive whole numbers, unlike those below, as pandas writes."""
    indexed = first[0] is None and len(below[0]) > 2
    numbers = first[indexed:]
    below = below[indexed:]
    start = numbers[0] if numbers else None
    if not (isinstance(start, float) and start.is_integer()) or len(numbers) < 2:
        return False
    if numbers != [start + i for i in range(len(numbers))]:
        return False
    values = set().union(*below)
    measured = any(isinstance(value, float) and not value.is_integer() for value in values)
    coded = len(values) <= 2 and numbers[-1] not in values
    return indexed or measured or (coded and len(values) > 0 and len(numbers) > 2)
