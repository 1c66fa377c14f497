"""The cells of a text, column by column, and the lines that they stand on."""

import re
from collections.abc import Callable
from typing import IO, TYPE_CHECKING, NamedTuple

import numpy as np

from cifjax.data import labels
from cifjax.data.labels import Key
from cifjax.notes.text import counted, quoted

if TYPE_CHECKING:
    import pandas as pd

# Cells are held as Python strings only this many at a time, but in at least so many rows.
_CHUNK_CELLS = 2**20
_CHUNK_ROWS = 1000
# What a row of data looks like is judged by so many rows. A column with few values in them should
# have one of those, and a line is a row if this share of its cells suit their columns.
_EVIDENCE_ROWS = 1000
_FEW_VALUES = 10
_FITTING_SHARE = 0.8


class Texts(NamedTuple):
    """A column's distinct `texts`, and each row's place among them."""

    texts: list[str]
    codes: np.ndarray

    def each(self, values: list[bool] | list[int]) -> np.ndarray:
        """Return for each row the value that is given for its text."""
        return np.array(values)[self.codes]

    def filled(self) -> np.ndarray:
        """Return which rows have any text."""
        return self.each([bool(text.strip()) for text in self.texts])


def parse(file: IO[str], separator: str | None, width: int, most_rows: int) -> list[Texts]:
    """Return the cells as text. pandas' own categories would turn 1.200 into 1.2."""
    import pandas as pd

    places: list[dict[str, int]] = [{} for _ in range(width)]
    parts: list[list[np.ndarray]] = [[] for _ in range(width)]
    with pd.read_csv(
        file,
        sep=r"\s+" if separator == " " else separator or ",",
        names=range(width),
        dtype=object,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
        nrows=most_rows,
        chunksize=max(_CHUNK_ROWS, _CHUNK_CELLS // width),
    ) as chunks:
        for chunk in chunks:
            for part, place, cells in zip(parts, places, chunk.to_numpy().T, strict=True):
                codes, texts = pd.factorize(cells)
                known = [place.setdefault(text, len(place)) for text in texts]
                part.append(np.array(known, np.min_scalar_type(-len(place)))[codes])
    parts.reverse()
    return [Texts(list(place), np.concatenate(parts.pop())) for place in places]


def to_frame(columns: list[Texts], lines: np.ndarray) -> "pd.DataFrame":
    """Return the columns as categoricals, indexed by line."""
    import pandas as pd

    # Most columns have the same few texts, and a dtype takes long to make.
    kinds = dict.fromkeys(tuple(column.texts) for column in columns)
    dtypes = {kind: pd.CategoricalDtype(pd.Index(kind, dtype=object)) for kind in kinds}
    cells = {
        place: pd.Categorical.from_codes(codes, dtype=dtypes[tuple(texts)], validate=False)
        for place, (texts, codes) in enumerate(columns)
    }
    return pd.DataFrame(cells, pd.Index(lines, name="line"), copy=False)


def line_numbers(columns: list[Texts], first: int) -> np.ndarray:
    """Return the line on which each row begins. A quoted cell can take several."""
    lines = np.arange(first, first + len(columns[0].codes))
    for column in columns:
        if any(breaks := [text.count("\n") for text in column.texts]):
            lines[1:] += column.each(breaks).cumsum()[:-1]
    return lines


def require_no_swallowed_rows(columns: list[Texts], lines: np.ndarray, separator: str) -> None:
    """Raise `ValueError` if a cell that spans lines holds what looks like rows of the table."""
    spanning = [
        (place, code, text)
        for place, column in enumerate(columns)
        for code, text in enumerate(column.texts)
        if "\n" in text
    ]
    if not spanning:
        return
    tests = {place: test for place, column in enumerate(columns) if (test := _test_for(column))}

    def is_row(line: str, count: int) -> bool:
        cells = re.split(r"\s+" if separator == " " else re.escape(separator), line)
        if len(cells) != len(columns):
            return False
        keys = {i: labels.key(cells[i].strip('"')) for i in tests if i != count}
        fits = [tests[i](key) for i, key in keys.items() if key is not None]
        return bool(fits) and sum(fits) >= _FITTING_SHARE * len(fits)

    for place, code, text in spanning:
        opening, *whole, closing = text.split("\n")
        # The start of the last line and the end of the first make one row between them.
        if any(is_row(line, place) for line in [*whole, closing + opening]):
            line = lines[int(np.argmax(columns[place].codes == code))]
            header = columns[place].texts[columns[place].codes[0]]
            name = f" ({quoted(labels.clean(header))})" if header != text else ""
            rows = len(whole) + 1
            raise ValueError(
                f"a quote in column {place + 1}{name} opens on line {line} and closes on line "
                f"{line + rows}, so one cell spans those lines and swallows "
                f'{counted(rows, "row")}. Take out those quotes, or write a lone one as """"'
            )


def _test_for(column: Texts) -> Callable[[Key], bool] | None:
    """Return whether a value would suit a column, or `None` if it is free text and any would."""
    keys = [labels.key(text) for text in column.texts]
    cells = [
        key for code in column.codes[1:_EVIDENCE_ROWS].tolist() if (key := keys[code]) is not None
    ]
    values = set(cells)
    if len(values) == 1 and labels.is_usual(cells[0]):
        return labels.complete_levels(cells[0], []).__contains__
    if labels.is_pair(values) or (len(values) <= _FEW_VALUES and len(values) < len(cells)):
        return values.__contains__
    if values and all(isinstance(value, float) for value in values):
        return lambda value: isinstance(value, float)
    return None
