"""From a source to its columns: their final names, and the use of each."""

import collections
import os
from collections.abc import Mapping, Sequence, Sized
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cifjax.data import amounts, designs, labels, nonanswers, reshaping
from cifjax.data.amounts import ROLES
from cifjax.data.columns import Column, matches, position
from cifjax.data.covariates import require_clear_labels
from cifjax.data.dataset import NO_CONVENTIONS, Dataset
from cifjax.data.design_options import acting_on
from cifjax.data.designs import Settings
from cifjax.data.matching import require_same_width
from cifjax.data.options import Header, Matching, Source, has_any
from cifjax.data.reading import surveys
from cifjax.data.reading.cells import Codebook, Limit
from cifjax.data.reading.sources import open_table
from cifjax.data.reshaping import Reshaped
from cifjax.notes import Note, kind_of
from cifjax.notes.text import listed, quoted

if TYPE_CHECKING:
    import pandas as pd


class NamedTable(NamedTuple):
    """A table under its final names: `whole`, and `shaped` as the columns are taken from it.

    `no_answers` are its values for none. If it has no names of its own, it goes `by_place`.
    """

    whole: "pd.DataFrame"
    shaped: Reshaped
    codebooks: Mapping[str, Codebook]
    descriptions: Mapping[str, str]
    no_answers: tuple[str, ...]
    by_place: bool

    def find(self, names: str | Sequence[str]) -> list[str]:
        """Return one name or several, as the table spells them."""
        header = list(self.shaped.table.columns)
        given = [names] if isinstance(names, str | int) else names
        return [header[position(header, name)] for name in given]

    def columns(self, names: list[str], identifier: str | None = None) -> list[Column]:
        """Return these columns, or raise `ValueError` unless each has a name of its own."""
        table = self.shaped.table
        if not names:
            raise ValueError("no column is left to use as a variable.")
        if "" in names:
            stray = Column.of("", table.loc[:, [""]].iloc[:, -1])
            where = f", or a line is too long: see {stray.found(0)}" if stray.values else ""
            raise ValueError(f"a column has no name{where}.")
        if twice := [name for name, times in collections.Counter(names).items() if times > 1]:
            raise ValueError(f"the column {listed(map(quoted, twice))} is given more than once.")
        return [
            Column.of(name, table[name], self.codebooks.get(name), identifies=name == identifier)
            for name in names
        ]


class Uses(NamedTuple):
    """The columns that may be `variables`, those set `aside` for the design, and `spare` ones.

    The column named `group` is either among the variables, or else is `groups`.
    """

    variables: list[Column]
    aside: dict[str, Column]
    spare: "pd.DataFrame"
    group: str | None
    groups: Column | None


def named_table(
    source: Source, design: Settings, options: Matching, notes: list[str]
) -> NamedTable:
    """Return the source's table under its names, with a column for each answer that it lists."""
    like = options.get("like")
    conventions = options.get("conventions", NO_CONVENTIONS)
    encoding = options.get("encoding", "utf-8-sig")
    all_used = not (has_any(options, "columns", "like") or options.get("binary_only"))
    drop = options.get("drop")
    dropped = len(drop) if isinstance(drop, Sized) and not isinstance(drop, str) else 1
    dropped += len(designs.columns_of(design))
    most = options.get("most_variables")
    reread = isinstance(source, Dataset)
    cells = open_table(
        _as_table(source) if reread else source,
        notes,
        transpose=options.get("transpose", False),
        header=options.get("header"),
        sheet=options.get("sheet"),
        if_several=options.get("sheet_if_several", False),
        encoding=encoding,
        limit=Limit(most, dropped) if most and all_used else None,
    )
    cells = cells if reread else surveys.without_headers(cells, notes)
    whole, table = _named(cells.table, options.get("names"), encoding, notes)
    codebooks = {whole.columns[place]: book for place, book in cells.codebooks.items()}
    no_answers = nonanswers.declared_codes(options.get("na"), list(whole.columns))
    no_answers = () if reread else tuple(dict.fromkeys([*conventions.na, *no_answers]))
    asked = reshaping.asked(options.get("split"), options.get("long"), list(table.columns))
    shaped = reshaping.reshaped(table, conventions.listed if like else asked, no_answers, notes)
    if shaped.listed:
        whole = shaped.table
        codebooks = codebooks if len(whole) == len(table) else {}
    shaped = shaped._replace(aside=(*shaped.aside, *cells.aside))
    by_place = not cells.named and options.get("names") is None
    return NamedTable(whole, shaped, codebooks, cells.descriptions, no_answers, by_place)


def amounts_in(named: NamedTable, options: Matching, notes: list[str]) -> dict[str, Column]:
    """Return the counts and the weights, of those that there are."""
    table = named.shaped.table
    optional = has_any(options, "like")
    numbers = {}
    for role in ROLES:
        given = options.get(role)
        if isinstance(given, str) and optional and not matches(list(table.columns), given):
            notes.append(Note("absent-column", name=given, role=role))
        elif isinstance(given, str):
            (name,) = named.find(given)
            numbers[role] = Column.of(name, table[name], named.codebooks.get(name)).coded()
        elif given is not None:
            numbers[role] = amounts.from_array(role, given, table.index)
    return numbers


def sort_out(
    named: NamedTable,
    design: Settings,
    amount_names: list[str],
    options: Matching,
    notes: list[str],
) -> Uses:
    """Return each column's use. A table of events adds its least sum to the `design`."""
    like = options.get("like")
    shaped = named.shaped
    header = list(named.whole.columns)
    set_aside = designs.columns_of(design)
    identifier = next((set_aside[i] for i in matches(set_aside, design.get("cluster", ""))), None)
    aside = named.columns(set_aside, identifier) if set_aside else []
    taken = [*set_aside, *amount_names]
    columns = like.variables if like else shaped.spelled_out(options.get("columns"))
    drop = shaped.spelled_out(options.get("drop"))
    left_out = {*taken, *(() if drop is None else named.find(drop))}
    offered = shaped.table.columns if columns is None else named.find(columns)
    chosen = [name for name in offered if name not in left_out]
    group = options.get("group")
    group = None if group is None else named.find(group)[0]
    if columns is None:
        chosen = shaped.variables_among(chosen, group, notes)
    if shaped.truncated and not has_any(options, "like", "sum_at_least"):
        shaped.require_events(chosen, group)
        design["sum_at_least"] = 1
        notes.append(Note("no-event-no-row"))
    table = shaped.table
    spare = table.loc[:, ~table.columns.isin(chosen + taken)] if like else table.iloc[:, :0]
    if like and named.by_place:
        conventions = options.get("conventions", NO_CONVENTIONS)
        require_same_width(len(header), list(spare.columns), conventions, notes)
    chosen = chosen if group is None or group in chosen else [group, *chosen]
    found = named.columns(chosen) + aside
    if like is None:
        nonanswers.require_columns(named.no_answers, found, header)
    found = nonanswers.blanked(found, named.no_answers, header, notes, identifier)
    aside = {column.name: column for column in found[len(chosen) :]}
    for column in (column for column in found if column.name == group or column.name in aside):
        require_clear_labels(column, named.no_answers)
    # As a variable, a column of two groups would have lags, and count towards a row's sum.
    apart = any(name in design for name in acting_on("predictor", "states"))
    apart |= {"cluster", "time"} <= design.keys()
    groups = next((c for c in found if c.name == group and (len(c.values) > 2 or apart)), None)
    if groups and (codes := nonanswers.suspects(groups)):
        notes.append(Note("group-codes", codes=codes, values=[f"{group}={code}" for code in codes]))
    variables = [column for column in found[: len(chosen)] if column is not groups]
    return Uses(variables, aside, spare, group, groups)


def _as_table(data: Dataset) -> "pd.DataFrame":
    import pandas as pd

    cells = zip(data.coding.each(), data.patterns.T, strict=True)
    return pd.DataFrame(
        {name: np.array([*own, None], object).take(x, mode="clip") for (name, own, _), x in cells}
    )


def _named(
    table: "pd.DataFrame", names: Header, encoding: str, notes: list[str]
) -> tuple["pd.DataFrame", "pd.DataFrame"]:
    """Return the table under its final names, with any row names and without."""
    header = [labels.clean(name) for name in table.columns]
    skipped = 0
    if not table.size:
        raise ValueError("the table has no rows of data.")
    if header[0] == "":
        first = Column.of("", table.iloc[:, 0])
        if skipped := int(len(first.values) > 2 or len(first.values) == len(table)):
            notes.append(Note("row-names"))
    if isinstance(names, str | os.PathLike):
        try:
            names = list(filter(str.strip, Path(names).read_text(encoding).splitlines()))
        except (OSError, LookupError, UnicodeError) as error:
            reason = getattr(error, "strerror", None) or "it is not text in this encoding"
            raise ValueError(f"cannot read {quoted(names)}: {reason}.") from None
    if names is not None:
        columns = len(header) - skipped
        if len(names) != columns:
            if len(names) == len(table):
                raise ValueError(Note("names-for-rows", names=len(names), columns=columns))
            raise ValueError(f"there are {len(names)} names for {columns:,} columns.")
        notes[:] = [note for note in notes if kind_of(note) != "no-header"]
        header[skipped:] = map(labels.clean, names)
    table = table.set_axis(header, axis="columns")
    return table, table.iloc[:, skipped:] if skipped else table
