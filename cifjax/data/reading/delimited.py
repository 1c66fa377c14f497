"""From text to a DataFrame of cells, indexed by line number. pandas does the parsing."""

import itertools
import re
from typing import IO, TYPE_CHECKING

import numpy as np

from cifjax import limits
from cifjax.data.reading import layout, texts
from cifjax.data.reading.cells import Cells, Limit, require_cells, require_width, transposed
from cifjax.data.reading.texts import Texts
from cifjax.notes import Note

if TYPE_CHECKING:
    import pandas as pd

# The layout is settled on this much of the text.
_SAMPLE_LINES = 200
_SAMPLE_CHARACTERS = 4 * 10**6


def read_text(
    file: IO[str],
    notes: list[str],
    *,
    transpose: bool,
    header: bool | None,
    limit: Limit | None = None,
    of_sheet: bool = False,
) -> Cells:
    """Return the named columns of a seekable text, and add what was assumed to `notes`.

    The text `of_sheet` is known to have commas, and sound quotes.
    """
    import pandas as pd

    sample = file.read(_SAMPLE_CHARACTERS)
    lines = sample.split("\n")
    if len(sample) == _SAMPLE_CHARACTERS:
        lines = lines[:-1]
    filled = (i for i, line in enumerate(lines) if not layout.is_blank(line))
    lines = lines[: max(itertools.islice(filled, _SAMPLE_LINES), default=-1) + 1]
    if "\0" in sample:
        raise UnicodeError
    if not lines:
        raise ValueError(
            "its first line is too long" if sample.strip(' \t\n,;|"') else "it is empty"
        )
    separator, start, widths = layout.settle(lines, (",",)) if of_sheet else layout.settle(lines)
    if not all(map(layout.is_blank, lines[:start])):
        notes.append(Note("title-lines", line=start + 1))
    width = max(widths) if separator else len(lines[start].strip())
    require_width(width, transpose)
    if limit and not transpose:
        limit.require(layout.cells_of(lines[-1], separator) if separator else lines[-1])

    file.seek(0)
    for _ in range(start):
        file.readline()
    try:
        # One column more than any line should fill, since pandas may cut a long line short.
        columns = texts.parse(file, separator, max(widths) + 1, limits.CELLS // width + 1)
    except pd.errors.ParserError as error:
        long = re.search(r"fields in line (\d+)", str(error))
        reason = f"line {int(long[1]) + start} is too long" if long else "a quote is never closed"
        raise ValueError(reason) from None
    require_cells(len(columns[0].codes) * width)
    numbers = texts.line_numbers(columns, start + 1)
    if not of_sheet:
        texts.require_no_swallowed_rows(columns[:-1], numbers, separator or ",")
    gaps_allowed = separator not in (" ", None)
    filled = np.zeros(len(numbers), np.int32)
    for column in columns:
        filled += column.filled()
    if (overlong := columns[-1].filled()).any():
        raise ValueError(f"line {numbers[overlong.argmax()]} is too long")
    kept = filled > 0
    if gaps_allowed and not transpose:
        kept = _with_empty_rows(kept, numbers, file)
    if not gaps_allowed:
        _require_even(filled[kept], numbers[kept])
    cells, blank = _without_blanks(columns, numbers, kept)
    del columns
    if separator is None:
        cells = _digits(cells[0], width)
    elif transpose:
        cells = cells.iloc[:, blank.index(False) :]
    if transpose:
        cells = transposed(cells).rename_axis("column").rename(lambda i: i + 1)
    if transpose or separator is None:
        blank = [False] * cells.shape[1]
        widths = [cells.shape[1]]
    return layout.name_columns(cells, blank, widths[0], header, notes)


def _with_empty_rows(filled: np.ndarray, lines: np.ndarray, file: IO[str]) -> np.ndarray:
    """Return the `filled` rows and the lines of empty cells among them. A bare line is no row."""
    within = np.logical_or.accumulate(filled) & np.logical_or.accumulate(filled[::-1])[::-1]
    if filled[within].all():
        return filled
    file.seek(0)
    bare = [number for number, line in enumerate(file, 1) if not line.strip(" \r\n")]
    return within & ~np.isin(lines, bare)


def _require_even(cells: np.ndarray, lines: np.ndarray) -> None:
    """Raise `ValueError` for a short row. Without a separator, nothing says which cell it lacks."""
    odd = cells[1:] != np.bincount(cells[1:], minlength=1).argmax()
    if odd.any():
        place = int(odd.argmax()) + 1
        raise ValueError(
            f"line {lines[place]} has {cells[place]} cells, unlike the others. "
            "Write a missing cell as NA"
        )


def _without_blanks(
    columns: list[Texts], lines: np.ndarray, kept: np.ndarray
) -> tuple["pd.DataFrame", list[bool]]:
    """Return the `kept` rows without trailing blank columns, and which columns are blank."""
    blank = [not any(map(str.strip, column.texts)) for column in columns]
    del columns[max((i for i, empty in enumerate(blank) if not empty), default=0) + 1 :]
    if not kept.all():
        for place, column in enumerate(columns):
            columns[place] = column._replace(codes=column.codes[kept])
    return texts.to_frame(columns, lines[kept]), blank[: len(columns)]


def _digits(lines: "pd.Series", width: int) -> "pd.DataFrame":
    import pandas as pd

    lines = lines.cat.remove_unused_categories()
    digits = lines.cat.categories.str.strip()
    codes = lines.cat.codes.to_numpy()
    if (odd := np.asarray(digits.str.len() != width)[codes]).any():
        raise ValueError(
            f"line {lines.index[int(odd.argmax())]} has not {width} digits, as the first has"
        )
    characters = digits.to_numpy(f"U{width}").view("U1").reshape(-1, width)
    return pd.DataFrame(
        {i: pd.Categorical(c)[codes] for i, c in enumerate(characters.T)}, lines.index
    )
