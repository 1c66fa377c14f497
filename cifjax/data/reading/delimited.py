"""From text to a DataFrame of cells, indexed by line number. pandas does the parsing."""

import itertools
import re
from typing import IO, TYPE_CHECKING

import numpy as np

from cifjax.data.reading import layout
from cifjax.notes import Note

if TYPE_CHECKING:
    import pandas as pd

# pandas takes time for each column, and the cells take a byte each.
MOST_COLUMNS = 10_000
MOST_TRANSPOSED_COLUMNS = 50_000
MOST_CELLS = 2 * 10**9
# The layout is settled on this much of the text.
_SAMPLE_LINES = 200
_SAMPLE_CHARACTERS = 4 * 10**6
# Cells are held as Python strings only this many at a time, but in at least so many rows.
_CHUNK_CELLS = 2**20
_CHUNK_ROWS = 1000


def read_text(
    file: IO[str],
    notes: list[str],
    *,
    transpose: bool,
    header: bool | None,
    separators: tuple[str, ...] | None = None,
) -> "pd.DataFrame":
    """Return the named columns of a seekable text, and add what was assumed to `notes`."""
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
    separator, start, widths = layout.settle(lines, *([separators] if separators else []))
    if not all(map(layout.is_blank, lines[:start])):
        notes.append(Note("title-lines", line=start + 1))
    width = max(widths) if separator else len(lines[start].strip())
    require_width(width, transpose)

    file.seek(0)
    for _ in range(start):
        file.readline()
    try:
        # One column more than any line should fill, since pandas may cut a long line short.
        cells = _parse(file, separator, max(widths) + 1, MOST_CELLS // width + 1)
    except pd.errors.ParserError as error:
        long = re.search(r"fields in line (\d+)", str(error))
        reason = f"line {int(long[1]) + start} is too long" if long else "a quote is never closed"
        raise ValueError(reason) from None
    if len(cells) * width > MOST_CELLS:
        raise ValueError(f"it is past the limit of {MOST_CELLS:,} cells")
    cells.index = pd.RangeIndex(start + 1, start + 1 + len(cells), name="line")
    cells, blank = _without_blanks(cells, gaps_allowed=separator not in (" ", None))
    if separator is None:
        cells = _digits(cells[0], width)
    elif transpose:
        cells = cells.loc[:, [not empty for empty in blank]]
    if transpose:
        cells = transposed(cells).rename_axis("column").rename(lambda i: i + 1)
    if transpose or separator is None:
        blank = [False] * cells.shape[1]
        widths = [cells.shape[1]]
    return layout.name_columns(cells, blank, widths[0], header, notes)


def require_width(width: int, transpose: bool) -> None:
    """Raise `ValueError` if a table has too many columns."""
    if transpose and width > MOST_TRANSPOSED_COLUMNS:
        limit = f"the limit of {MOST_TRANSPOSED_COLUMNS:,}"
        raise ValueError(f"its {width:,} columns are past {limit}. Save it as .npy")
    if not transpose and width > MOST_COLUMNS:
        raise ValueError(Note("too-many-columns", columns=width, most=MOST_COLUMNS))


def transposed(table: "pd.DataFrame") -> "pd.DataFrame":
    """Return the table with its rows as columns."""
    require_width(len(table), transpose=False)
    return table.astype(object).T


def _parse(file: IO[str], separator: str | None, columns: int, most_rows: int) -> "pd.DataFrame":
    """Return the cells as categories of text. pandas' own categories would turn 1.200 into 1.2."""
    import pandas as pd
    from pandas.api.types import union_categoricals

    parts: list[list[pd.Categorical]] = [[] for _ in range(columns)]
    with pd.read_csv(
        file,
        sep=r"\s+" if separator == " " else separator or ",",
        names=range(columns),
        dtype=object,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
        nrows=most_rows,
        chunksize=max(_CHUNK_ROWS, _CHUNK_CELLS // columns),
    ) as chunks:
        for chunk in chunks:
            for own, cells in zip(parts, chunk.to_numpy().T, strict=True):
                codes, texts = pd.factorize(cells)
                own.append(pd.Categorical.from_codes(codes, pd.Index(texts, dtype=object)))
    return pd.DataFrame({i: union_categoricals(parts.pop(0)) for i in range(columns)}, copy=False)


def _without_blanks(
    cells: "pd.DataFrame", *, gaps_allowed: bool
) -> tuple["pd.DataFrame", list[bool]]:
    """Return the cells without blank rows or trailing columns, and which columns are blank."""
    filled = np.zeros(len(cells), np.int32)
    used = set()
    for name, (_, column) in enumerate(cells.items()):
        texts = np.append(column.cat.categories.astype(str).str.strip() != "", False)
        here = texts[column.cat.codes.to_numpy()]
        filled += here
        if here.any():
            used.add(name)
            if name == cells.columns[-1]:
                raise ValueError(f"line {cells.index[int(here.argmax())]} is too long")
    if not filled.all():
        cells = cells[filled > 0]
        filled = filled[filled > 0]
    # Without a separator for it, nothing says which of a short row's cells is absent.
    odd = filled[1:] != np.bincount(filled[1:], minlength=1).argmax()
    if not gaps_allowed and odd.any():
        place = int(odd.argmax()) + 1
        raise ValueError(
            f"line {cells.index[place]} has {filled[place]} cells, unlike the others. "
            "Write a missing cell as NA"
        )
    width = max(used, default=0) + 1
    return cells.iloc[:, :width], [i not in used for i in range(width)]


def _digits(lines: "pd.Series", width: int) -> "pd.DataFrame":
    import pandas as pd

    lines = lines.cat.remove_unused_categories()
    texts = lines.cat.categories.str.strip()
    codes = lines.cat.codes.to_numpy()
    if (odd := np.asarray(texts.str.len() != width)[codes]).any():
        raise ValueError(
            f"line {lines.index[int(odd.argmax())]} has not {width} digits, as the first has"
        )
    characters = texts.to_numpy(f"U{width}").view("U1").reshape(-1, width)
    return pd.DataFrame(
        {i: pd.Categorical(c)[codes] for i, c in enumerate(characters.T)}, lines.index
    )
