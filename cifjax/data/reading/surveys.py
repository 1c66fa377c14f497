"""What survey tools write above and beside the answers.

Qualtrics has a row of names, a row of questions, and perhaps one of identifiers. SurveyMonkey has a
question above its first option, and the options in a second row.
"""

import collections
import itertools
import re
from typing import TYPE_CHECKING

import numpy as np

from cifjax.data import labels
from cifjax.data.labels import Key
from cifjax.data.reading.cells import Cells
from cifjax.notes import Note

if TYPE_CHECKING:
    import pandas as pd

# A second header is told by so many rows, and by columns with few values that each often recur.
_EVIDENCE_ROWS = 1000
_FEW_VALUES = 7
_RECURRENCES = 5
_IMPORT_ID = re.compile(r"\{\W*ImportId\W+(\w+)")
# What pandas calls a column with no name.
_UNNAMED = re.compile(r"Unnamed: \d+")
# The tools' own columns, in lower case and without spaces.
_RECORDS = re.compile(
    r"(start|end|recorded)date|status|ipaddress|progress|duration\(inseconds\)|finished"
    r"|(response|respondent|collector)id|(recipient)?(lastname|firstname|email(address)?)"
    r"|external(data)?reference|location(lat|long)itude|distributionchannel|userlanguage"
    r"|customdata\d*"
)
# Qualtrics's names for free text, display order and timing; and SurveyMonkey's for free text.
_NO_ITEM = re.compile(r".*_(TEXT|DO(_.*)?|(FIRST|LAST)_CLICK|PAGE_SUBMIT|CLICK_COUNT)")
_FREE_TEXT = ("open-ended response", "other (please specify)")


def without_headers(cells: Cells, notes: list[str]) -> Cells:
    """Return the answers alone, with their questions as descriptions and their ticks as "yes"."""
    table = cells.table
    if not cells.named or cells.codebooks or len(table) < 2:
        return cells
    if any(isinstance(labels.key(cell), float) for cell in table.iloc[0]):
        return cells
    rows = table.iloc[:_EVIDENCE_ROWS].to_numpy(object)
    places = [i for i, row in enumerate(rows) if any(labels.key(cell) is not None for cell in row)]
    if len(places) < 2:
        return cells
    texts = [
        ["" if labels.key(c) is None else labels.clean(c) for c in rows[i]] for i in places[:2]
    ]
    names = ["" if _UNNAMED.fullmatch(name) else name for name in map(labels.clean, table.columns)]
    found = [[_IMPORT_ID.match(text) for text in row] for row in texts]
    third = next((row for row, ids in enumerate(found) if any(ids)), None)
    columns = [list(map(labels.key, column)) for column in rows[places].T]
    if third is None and not _is_second_header(names, columns):
        return cells
    notes += [Note("second-header", line=table.index[i]) for i in places[: 1 + (third or 0)]]
    table = table.iloc[1 + places[third or 0] :]
    below = [""] * len(names) if third == 0 else texts[0]
    ids = [None] * len(names) if third is None else [own and own[1] for own in found[third]]
    return _described(table, names, below, ids)


def _is_second_header(names: list[str], columns: list[list[Key | None]]) -> bool:
    """Return whether the first row is one, which would be a stray value in every item."""
    if any(isinstance(first, float) for first, *_ in columns):
        return False

    def is_new(column: list[Key | None]) -> bool:
        return not labels.is_usual(column[0]) and column[0] not in column[1:]

    def is_option(column: list[Key | None]) -> bool:
        return not labels.is_usual(column[0]) and set(column) == {column[0], None}

    counts = [len(set(column[1:]) - {None}) for column in columns]
    binary = [column for column, count in zip(columns, counts, strict=True) if count == 2]
    if len(binary) > 1 and all(map(is_new, binary)):
        return True
    if not all(column[0] is None or is_new(column) or is_option(column) for column in columns):
        return False
    most = min(_FEW_VALUES, len(columns[0]) / _RECURRENCES)
    items = sum(
        is_new(own) and 1 < count <= most for own, count in zip(columns, counts, strict=True)
    )
    options = [own[0] for name, own in zip(names[1:], columns[1:], strict=True) if not name]
    return items > 1 or bool(names[0] and options and all(options))


def _described(
    table: "pd.DataFrame", names: list[str], below: list[str], ids: list[str | None]
) -> Cells:
    """Return the table with each column named, from the two headers and any identifiers."""
    questions = list(itertools.accumulate(names, lambda question, name: name or question))
    shared = [
        bool(q) and "" in (name, after)
        for q, name, after in zip(questions, names, [*names[1:], "end"], strict=True)
    ]
    wanted = [
        text if option else name for name, text, option in zip(names, below, shared, strict=True)
    ]
    times = collections.Counter(name.casefold() for name in wanted)
    descriptions = {}
    aside = []
    table = table.copy(deep=False)
    for place, (name, text, code) in enumerate(zip(wanted, below, ids, strict=True)):
        description = f"{questions[place]} – {text}" if shared[place] else text
        if shared[place] and times[name.casefold()] > 1:
            wanted[place] = name = description
        if description.casefold() not in ("", "response", name.casefold()):
            descriptions[name] = description
        own = (
            _RECORDS.fullmatch(name.casefold().replace(" ", ""))
            if code is None
            else "QID" not in code
        )
        if own or _NO_ITEM.fullmatch(code or name) or text.casefold() in _FREE_TEXT:
            aside.append(name)
            continue
        column = table.iloc[:, place].astype(object)
        values = set(map(labels.key, column.unique())) - {None}
        repeats = any(text.casefold().endswith(str(value)) for value in values)
        if len(values) == 1 and (shared[place] or repeats):
            table.isetitem(place, np.where(column.map(labels.key).isna(), "", "yes"))
    return Cells(table.set_axis(wanted, axis="columns"), {}, True, descriptions, tuple(aside))
