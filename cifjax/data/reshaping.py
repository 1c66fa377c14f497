"""Tick boxes from answers that are listed: several in one cell, or one on each row."""

import re
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cifjax import limits
from cifjax._kernel import OptionError, TooLargeError
from cifjax.data import labels
from cifjax.data.columns import Column, matches, position, targets
from cifjax.data.covariates import levels_of
from cifjax.data.dataset import Listed
from cifjax.data.reading.cells import require_cells
from cifjax.notes import Note

if TYPE_CHECKING:
    import pandas as pd

# In order of preference, since an answer's own words may have a comma. None parts a bracket.
_SEPARATORS = ";|,"
_OUTSIDE_BRACKETS = r"(?![^()]*\))"


class Reshaped(NamedTuple):
    """A `table` with a variable for each of the `listed` answers, and columns to set `aside`.

    It is `truncated` if only those with some answer could have a row.
    """

    table: "pd.DataFrame"
    listed: tuple[Listed, ...] = ()
    aside: tuple[str, ...] = ()
    truncated: bool = False

    def variables_among(self, names: list[str], group: str | None, notes: list[str]) -> list[str]:
        """Return the names that are not set aside."""
        used = {name for one in self.listed for name in (one.column, one.identifier)}
        aside = set(self.aside) - {group}
        if left := [name for name in names if name in aside - used]:
            notes.append(Note("set-aside", names=left))
        return [name for name in names if name not in aside]

    def require_events(self, names: list[str], group: str | None) -> None:
        """Raise `ValueError` if a variable is no event, and so has no part in being included."""
        if others := [name for name in names if name not in (*self.listed[0].variables, group)]:
            raise ValueError(Note("beside-events", names=others))

    def spelled_out(self, names: str | Sequence[str] | None) -> str | Sequence[str] | None:
        """Return an option's names, with each column of answers replaced by its variables."""
        if names is None or not self.listed:
            return names
        columns = [one.column for one in self.listed]
        given = [names] if isinstance(names, str | int) else list(names)
        found = ((name, matches(columns, name)) for name in given)
        return [
            own for name, at in found for own in (self.listed[at[0]].variables if at else [name])
        ]


def asked(split: object, long: object, header: Sequence[str]) -> list[Listed]:
    """Return what the options ask for, or raise `ValueError`."""
    names = [split] if isinstance(split, str | int) else split or []
    if not isinstance(names, Collection):
        raise OptionError("split", f"must be names of columns, but is {split!r}.")
    lists = [Listed(header[position(header, name)]) for name in dict.fromkeys(names)]
    if long is None:
        return lists
    pair = (
        [header[position(header, name)] for name in long] if isinstance(long, list | tuple) else []
    )
    if len(set(pair)) != 2 or len(pair) != 2:
        raise OptionError("long", "must name two columns: who, and then what happened.")
    return [Listed(pair[1], pair[0]), *lists]


def reshaped(
    table: "pd.DataFrame", lists: Sequence[Listed], no_answers: Sequence[str], notes: list[str]
) -> Reshaped:
    """Return the table with those answers as variables. A model's own may be there already."""
    result = Reshaped(table)
    for one in lists:
        header = list(result.table.columns)
        if not all(matches(header, name) for name in (one.column, one.identifier or one.column)):
            continue
        table = result.table
        column = Column.of(one.column, table.iloc[:, position(header, one.column)])
        codes = (targets(header, code) for code in no_answers)
        gaps = {labels.key(value) for at, value in codes if not at or header[at[0]] == one.column}
        if one.identifier is None:
            answers, ticks = _split(table.iloc[:, position(header, one.column)], gaps)
            aside = (header[position(header, one.column)],)
        else:
            table, answers, ticks = _merged(table, one.identifier, column.without(gaps), notes)
            aside = tuple(table.columns)
            result = result._replace(truncated=bool(ticks.any(axis=1).all()))
        table, one = _with_variables(table, one, answers, ticks)
        result = Reshaped(table, (*result.listed, one), (*result.aside, *aside), result.truncated)
    return result


def looks_like_lists(column: Column) -> bool:
    """Return whether some of a column's labels list others."""
    lists = (set(map(labels.key, own)) for own in _parts(list(map(str, column.cells))))
    return any(len(own) > 1 and own <= set(column.values) for own in lists)


def _parts(texts: list[str]) -> list[list[str]]:
    separator = next((mark for mark in _SEPARATORS if any(mark in text for text in texts)), ",")
    each = (re.split(re.escape(separator) + _OUTSIDE_BRACKETS, text) for text in texts)
    return [[labels.clean(part) for part in parts if part.strip()] for parts in each]


def _split(cells: "pd.Series", gaps: set[labels.Key | None]) -> tuple[list[str], np.ndarray]:
    """Return the answers, and each row's 1 or 0 for each, or 2 if it has no answer."""
    codes, distinct = cells.array.factorize()
    texts = [labels.label(cell) if isinstance(cell, float) else str(cell) for cell in distinct]
    missing = [bool(text.strip()) and labels.key(text) in {None, *gaps} for text in texts]
    lists = _parts(["" if gap else text for text, gap in zip(texts, missing, strict=True)])
    answers = {part.casefold(): part for parts in reversed(lists) for part in parts}
    places = {answer: place for place, answer in enumerate(sorted(answers))}
    _require_few(str(cells.name), len(cells), len(places))
    ticks = np.zeros((len(texts) + 1, len(places)), np.int8)
    for row, parts in enumerate(lists):
        ticks[row, [places[part.casefold()] for part in parts]] = 1
    # A table in memory may have no other way to hold an empty cell than as a null.
    ticks[[*missing, not all(map(str.strip, texts))]] = 2
    return [answers[answer] for answer in places], ticks[codes]


def _merged(
    table: "pd.DataFrame", identifier: str, events: Column, notes: list[str]
) -> tuple["pd.DataFrame", list[str], np.ndarray]:
    """Return a row for each identifier with the columns that it fixes, the events and its ticks."""
    name = table.columns[position(list(table.columns), identifier)]
    who = Column.of(name, table[name], identifies=True)
    if (unknown := (who.codes < 0) & (events.codes >= 0)).any():
        raise ValueError(Note("event-of-nobody", name=name, found=who.found(-1, unknown)))
    _require_few(events.name, len(who.values), len(events.values))
    known = np.flatnonzero(who.codes >= 0)
    people = who.codes[known]
    ticks = np.zeros((len(who.values), len(events.values) + 1), np.int8)
    ticks[people, events.codes[known]] = 1
    firsts = known[np.unique(people, return_index=True)[1]]
    fixed = []
    for place, own in enumerate(table.columns):
        codes = Column.of(own, table.iloc[:, place]).codes
        if (codes[known] == codes[firsts][people]).all():
            fixed.append(place)
    notes.append(Note("merged-events", events=len(known), rows=len(firsts), name=name))
    answers = list(map(labels.label, events.cells))
    order = np.argsort([answer.casefold() for answer in answers], kind="stable")
    # The order in which people first appear would follow their events.
    places = {value: place for place, value in enumerate(who.values)}
    rows = [places[label] for label in levels_of(who)]
    merged = table.iloc[firsts[rows], fixed]
    return merged, [answers[place] for place in order], ticks[rows][:, order]


def _with_variables(
    table: "pd.DataFrame", one: Listed, answers: list[str], ticks: np.ndarray
) -> tuple["pd.DataFrame", Listed]:
    """Return the table with these answers, or with a model's own, as yes and no."""
    import pandas as pd

    if not one.answers:
        taken = {name.casefold() for name in table.columns}
        bare = all(isinstance(labels.key(a), str) and a.casefold() not in taken for a in answers)
        variables = tuple(labels.clean(own if bare else f"{one.column}={own}") for own in answers)
        one = one._replace(answers=tuple(answers), variables=variables)
    seen = dict(zip(map(str.casefold, answers), ticks.T, strict=True))
    unticked = np.where((ticks == 2).any(axis=1), 2, 0)
    cells = {
        name: pd.Categorical.from_codes(
            seen.get(answer.casefold(), unticked), pd.Index(["no", "yes", "NA"])
        )
        for answer, name in zip(one.answers, one.variables, strict=True)
    }
    return pd.concat([table, pd.DataFrame(cells, table.index)], axis=1), one


def _require_few(name: str, rows: int, answers: int) -> None:
    if not 0 < answers <= limits.COLUMNS:
        raise TooLargeError(Note("many-answers", name=name, answers=answers, most=limits.COLUMNS))
    require_cells(rows * answers)
