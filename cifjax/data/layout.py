"""From a text file to a DataFrame of its cells: separator, title lines and header."""

import collections
import csv
import gzip
import io
import os
import re
import zlib
from pathlib import Path
from typing import TYPE_CHECKING

from cifjax.data import labels
from cifjax.data.text import quoted

if TYPE_CHECKING:
    import pandas as pd

# In order of preference: where both split evenly, a comma is the decimal mark.
_SEPARATORS = ("\t", ";", ",", "|", " ")
_SAMPLE_LINES = 200


def read_cells(path: str | os.PathLike[str]) -> tuple["pd.DataFrame", list[str]]:
    """Return a file's cells as text, indexed by line number, and notes on what was assumed."""
    import pandas as pd

    lines = _text(Path(path)).split("\n")
    numbers = [number for number, line in enumerate(lines, 1) if line.strip(' \t,;|"')]
    if not numbers:
        raise ValueError(f"{quoted(Path(path).name)} is empty.")
    notes = []
    try:
        separator, title = _layout([lines[number - 1] for number in numbers[:_SAMPLE_LINES]])
        if title:
            notes.append(f"The table starts on line {numbers[title]}; what is above was skipped.")
        lines, numbers = lines[numbers[title] - 1 :], numbers[title:]
        if separator is None:
            lines, separator = [" ".join(line.strip()) for line in lines], " "
        records = _records(lines, separator, numbers[0])
    except csv.Error as error:
        raise ValueError(f"{quoted(Path(path).name)} is not a readable table: {error}.") from None
    width = max(map(len, records.values()), default=0)
    rows = [row + [""] * (width - len(row)) for row in records.values()]
    cells = pd.DataFrame(rows, index=pd.Index(records, name="line"), dtype=object)
    cells = cells.loc[:, (cells != "").any()]
    if _has_header(cells):
        names = list(cells.iloc[0])
        # R writes no name above its row names, so its header is one cell short.
        if len(records[cells.index[0]]) == len(names) - 1 and cells.iloc[1:, 0].is_unique:
            names = ["", *names[:-1]]
        return cells.iloc[1:].set_axis(names, axis="columns"), notes
    notes.append(f"No header was found, so the columns are named x0 to x{cells.shape[1] - 1}.")
    return cells.set_axis([f"x{i}" for i in range(cells.shape[1])], axis="columns"), notes


def _text(path: Path) -> str:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(
            path, "rt", encoding="utf-8-sig"
        ) as file:
            return file.read()
    except UnicodeDecodeError:
        raise ValueError(
            f"{quoted(path.name)} is not UTF-8 text. Save it as CSV in UTF-8, and try again."
        ) from None
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise ValueError(f"cannot read {quoted(path)}: {reason}.") from None


def _records(lines: list[str], separator: str, first: int = 1) -> dict[int, list[str]]:
    """Return the rows that hold anything, by line number."""
    if separator == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    text = io.StringIO("\n".join(lines))
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
    numbered = ((first - 1 + reader.line_num, row) for row in reader)
    return {number: row for number, row in numbered if "".join(row).strip()}


def _layout(sample: list[str]) -> tuple[str | None, int]:
    """Return the separator (`None` for bare digits) and the number of title lines."""
    late = sample[len(sample) // 2 :]
    if all(re.fullmatch(r"\s*\d+\s*", line) for line in late) and len(late[0].strip()) > 1:
        return None, next(i for i, line in enumerate(sample) if line.strip().isdigit())
    for separator in _SEPARATORS:
        widths = collections.Counter(map(len, _records(late, separator).values()))
        width, lines = widths.most_common(1)[0] if widths else (0, 0)
        if width > 1 and 2 * lines > widths.total():
            break
    else:
        return ",", 0

    def is_title(line: str) -> bool:
        cells = [cell for row in _records([line], separator).values() for cell in row]
        filled = [cell for cell in cells if cell.strip()]
        alone = len(filled) == 1 and cells[0] == filled[0]
        # A header may be a cell short, for row names. A row of data is never taken for a title.
        other_width = len(cells) < width - 1 or (separator == " " and len(cells) > width)
        usual = all(labels.is_usual(labels.key(cell)) for cell in filled)
        return (alone or other_width) and not usual

    return separator, next((i for i, line in enumerate(sample) if not is_title(line)), 0)


def _has_header(cells: "pd.DataFrame") -> bool:
    first = [labels.key(cell) for cell in cells.iloc[0]]
    below = [set(map(labels.key, cells.iloc[1:, i].unique())) for i in range(len(first))]
    recurs = [value in column for value, column in zip(first, below, strict=True)]
    names = sum(not (again or labels.is_usual(v)) for v, again in zip(first, recurs, strict=True))
    # Columns numbered 0, 1, 2, … or 1, 2, 3, …, as pandas and spreadsheets write them.
    numbers = [value for value in first if value is not None]
    numbered = any(numbers == list(range(start, start + len(numbers))) for start in (0, 1))
    if numbered and len(numbers) >= 3 and len(below[-1]) <= 2 and not recurs[-1]:
        return True
    return 2 * names > len(first) or (names > 0 and not any(recurs))
