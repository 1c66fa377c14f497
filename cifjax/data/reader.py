"""The one reader: from a path, standard input, an array or a DataFrame to a `Dataset`."""

import collections
import dataclasses
import inspect
import os
from collections.abc import Iterable, Mapping, Sequence, Sized
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias, TypedDict, Unpack

import numpy as np

from cifjax._kernel import OptionError, switch, whole_number
from cifjax.data import amounts, designs, labels, nonanswers, reshaping, ticks
from cifjax.data.amounts import ROLES, Amounts
from cifjax.data.binary import Positive, choose_coding, require_no_cross_table
from cifjax.data.columns import Column, matches, position
from cifjax.data.covariates import require_clear_labels
from cifjax.data.dataset import NO_CONVENTIONS, Coding, Conventions, Dataset, halves_of, scores_of
from cifjax.data.design_options import DESIGNS, acting_on, is_ordered
from cifjax.data.kinds import Declared, LevelOrder
from cifjax.data.matching import require_same_width, unused_counts
from cifjax.data.neighbours import autocorrelation
from cifjax.data.nonanswers import NonAnswers
from cifjax.data.ranks import require_order
from cifjax.data.reading import surveys
from cifjax.data.reading.cells import Codebook, Limit
from cifjax.data.reading.frames import Table
from cifjax.data.reading.sources import open_table
from cifjax.data.series import Rates
from cifjax.data.study import NO_PLAN, Study
from cifjax.notes import Note, kind_of
from cifjax.notes.progress import waiting
from cifjax.notes.text import listed, quoted

if TYPE_CHECKING:
    import pandas as pd

Source: TypeAlias = "str | os.PathLike[str] | Table | Dataset"
Names: TypeAlias = str | Sequence[str] | None
# The names themselves, or a file of them.
Header: TypeAlias = str | os.PathLike[str] | Sequence[str] | None


class Reading(TypedDict, total=False):
    """The reader's options, which `read` describes."""

    counts: Amounts
    weights: Amounts
    columns: Names
    drop: Names
    binary_only: bool
    threshold: float | str | None
    positive: Positive
    ordinal: Names
    nominal: Names
    level_order: LevelOrder
    na: NonAnswers
    blank_is_no: bool
    split: Names
    long: Sequence[str] | None
    missing: Literal["use", "drop"]
    most_missing: int | None
    transpose: bool
    header: bool | None
    names: Header
    sheet: str | None
    encoding: str


class Designed(Reading, total=False):
    """The reader's options, and those of a study's design."""

    covariates: Names
    categorical: Names
    moderators: Names
    varying: str | None
    cluster: str | None
    time: bool | None
    lag: int | None
    sum_at_least: int | None
    sum_terms: bool | None


class _Matching(Designed, total=False):
    like: Coding | None
    conventions: Conventions
    group: str | None
    most_variables: int | None
    sheet_if_several: bool
    dependent: bool
    rates: Rates


class Rows(NamedTuple):
    """A table as given, with each row's bits, weight and count. A row left out has count 0."""

    table: "pd.DataFrame"
    coding: Coding
    bits: np.ndarray
    counts: np.ndarray
    weights: np.ndarray | None
    notes: tuple[str, ...]
    conventions: Conventions
    study: Study | None = None


@waiting("reading")
def read(source: Source, **options: Unpack[_Matching]) -> Dataset:
    """Return the data in a file, standard input ("-"), a 2-D array or a data frame.

    | option | meaning |
    |---|---|
    | `counts`, `weights` | frequencies, and sampling weights: a column's name, or an array |
    | `columns`, `drop` | the variables in order, and columns to leave out |
    | `binary_only` | leave out every column that is not binary |
    | `threshold` | code numbers above this as 1; or "median" or "mean", of each column |
    | `positive` | the labels to code 1: one, several, or `{column: label}` |
    | `ordinal`, `nominal` | the columns to read so, whatever they look like |
    | `level_order` | ordinal labels from the lowest: a list, or `{column: list}` |
    | `na` | the values that mean no answer: one, several, or `{column: values}` |
    | `blank_is_no` | an empty cell is no in every variable, and not only beside ticks |
    | `split` | columns that list several answers in a cell, each of which becomes a variable |
    | `long` | two columns of a table with a row for each event: whose it is, and which |
    | `missing`, `most_missing` | "drop" incomplete rows, or those with more missing cells than so |
    | `transpose` | the rows are the variables |
    | `header` | whether a text's first line holds names, if that is not to be guessed |
    | `names` | the columns' names: a list, or a file with one on each line |
    | `sheet`, `encoding` | which table of a file with several; how a text is encoded |
    | `covariates`, `categorical` | columns to adjust for, and those whose numbers are labels |
    | `moderators`, `varying` | columns that the couplings depend on, as in `fit` |
    | `cluster`, `time`, `lag`, `sum_at_least`, `sum_terms` | the rest of a design, as in `fit` |
    | `like` | other data's `coding`, to match by name and code alike. Named counts are optional |
    | `conventions` | those data's `conventions`, so that their `na` holds here too |

    Any two labels make a binary variable: an affirmative such as "yes" is coded 1, and otherwise
    the higher code, the later category, or the later in sort order. From 3 to 11 consecutive whole
    numbers, or an ordered category, make an ordinal one, and from 3 to 20 labels a nominal one.
    """
    independent = options.get("time") is not None and not switch("time", options.get("time"))
    given = {name for name, value in options.items() if value is not None}
    given -= {"rates", "time"} if independent else {"rates"}
    if isinstance(source, Dataset) and options.get("sum_at_least") == 0:
        source = dataclasses.replace(source, edge=0)
        given -= {"sum_at_least"}
    if isinstance(source, Dataset) and given <= {"most_variables"}:
        return dataclasses.replace(source, autocorrelation=None) if independent else source
    like = options.get("like")
    if isinstance(source, Dataset) and source.study is not None and like and source.coding == like:
        effects = options.get("conventions", NO_CONVENTIONS).plan.effects(like.score_names)
        planned = source.plan.effects(like.score_names)
        if list(map(str.casefold, planned)) == list(map(str.casefold, effects)):
            return source
    table, coding, bits, counts, weights, notes, conventions, study = read_rows(source, **options)
    data = Dataset.from_rows(coding, bits, counts, notes, weights, study)
    if data.study is not None and like is None:
        designs.require_estimable(data.study, coding.score_names)
    plan = data.plan
    note = None
    independent |= any(one.identifier for one in conventions.listed)
    if isinstance(source, Dataset):
        note = None if independent or like else source.autocorrelation
    elif not (independent or like or "counts" in given or plan.cluster or plan.ordered):
        groups = np.zeros(len(bits), int) if study is None else study.groups
        for place in matches(coding.variables, options.get("group") or ""):
            groups = bits[:, place]
        halves = halves_of(coding.scales, bits)
        note = autocorrelation(table, halves, counts > 0, coding.variables, study, groups)
    sequence = None if isinstance(source, Dataset) else data.sequence
    edge = source.edge if isinstance(source, Dataset) else None
    edge = 0 if "sum_at_least" in given else edge
    return dataclasses.replace(
        data, conventions=conventions, autocorrelation=note, sequence=sequence, edge=edge
    )


@waiting("reading")
def read_rows(
    source: Source,
    *,
    counts: Amounts = None,
    weights: Amounts = None,
    columns: Names = None,
    drop: Names = None,
    binary_only: bool = False,
    threshold: float | str | None = None,
    positive: Positive = None,
    ordinal: Names = None,
    nominal: Names = None,
    level_order: LevelOrder = None,
    na: NonAnswers = None,
    blank_is_no: bool = False,
    split: Names = None,
    long: Sequence[str] | None = None,
    missing: Literal["use", "drop"] = "use",
    most_missing: int | None = None,
    transpose: bool = False,
    header: bool | None = None,
    names: Header = None,
    sheet: str | None = None,
    encoding: str = "utf-8-sig",
    like: Coding | None = None,
    conventions: Conventions = NO_CONVENTIONS,
    group: str | None = None,
    most_variables: int | None = None,
    sheet_if_several: bool = False,
    dependent: bool = False,
    rates: Rates = "any",
    **settings: object,
) -> Rows:
    """Return what `read` does, row by row. The column `group` is always kept, and never cut.

    With two labels that is a variable, and with more it gives the `study` its groups.

    A table that plainly has far more than `most_variables` is refused before it is read. With
    `sheet_if_several`, a file of one table need not have that `sheet`. A table `like` another
    keeps that one's clusters and time only if its rows are to be taken as `dependent`.
    `rates` is what the caller can make of the base rates of series.
    """
    if missing not in ("use", "drop"):
        raise OptionError("missing", f"must be use or drop, but is {missing!r}.")
    binary_only = switch("binary_only", binary_only)
    transpose = switch("transpose", transpose)
    blank_is_no = switch("blank_is_no", blank_is_no)
    header = None if header is None else switch("header", header)
    if not isinstance(encoding, str):
        raise ValueError(f'encoding must be a name such as "latin-1", but is {encoding!r}.')
    for option, given in {"columns": columns, "drop": drop, "names": names}.items():
        position_given = option != "names" and type(given) is int
        if not (given is None or position_given or isinstance(given, os.PathLike | Iterable)):
            raise ValueError(f"{option} must be a list of names, but is {given!r}.")
    most = np.inf if most_missing is None else whole_number("most_missing", most_missing, least=0)
    recoding = (threshold, positive, ordinal, nominal, level_order)
    if like and (
        binary_only or any(v is not None for v in (columns, drop, split, long, *recoding))
    ):
        raise ValueError(
            "the model fixes the variables and their coding, so pass no option on those."
        )
    design = designs.checked(settings)
    if like and design:
        raise ValueError(Note("design-is-fixed"))
    models_plan = conventions.plan if like else None
    notes: list[str] = []
    earlier = source if isinstance(source, Dataset) else None
    if isinstance(source, Dataset):
        settled = (counts, weights, na, names, split, long, *recoding)
        # Its rows have lost their order.
        in_order = is_ordered(design) or conventions.plan.looks_along
        if any(option is not None for option in settled) or transpose or in_order:
            raise ValueError(Note("already-read"))
        if source.study is not None:
            raise ValueError(Note("already-designed"))
        notes += [note for note in source.notes if kind_of(note) != "missing-cells"]
        counts = source.counts
        weights = source.weights
        source = _as_table(source)
    all_used = columns is None and like is None and not binary_only
    dropped = len(drop) if isinstance(drop, Sized) and not isinstance(drop, str) else 1
    dropped += len(designs.columns_of(design))
    limit = Limit(most_variables, dropped) if most_variables and all_used else None
    cells = open_table(
        source,
        notes,
        transpose=transpose,
        header=header,
        sheet=sheet,
        if_several=sheet_if_several,
        encoding=encoding,
        limit=limit,
    )
    cells = cells if earlier else surveys.without_headers(cells, notes)
    by_place = not cells.named and names is None
    whole, table = _named(cells.table, names, encoding, notes)
    codebooks = {whole.columns[place]: book for place, book in cells.codebooks.items()}
    no_answers = nonanswers.declared_codes(na, list(whole.columns))
    no_answers = () if earlier else tuple(dict.fromkeys([*conventions.na, *no_answers]))
    lists = conventions.listed if like else reshaping.asked(split, long, list(table.columns))
    shaped = reshaping.reshaped(table, lists, no_answers, notes)
    if shaped.listed:
        whole = table = shaped.table
        codebooks = codebooks if len(table) == len(cells.table) else {}
    numbers = {}
    amount_names = []
    for role, given in {"counts": counts, "weights": weights}.items():
        if isinstance(given, str) and (like is None or matches(list(table.columns), given)):
            (name,) = _find(table, given)
            numbers[role] = Column.of(name, table[name], codebooks.get(name)).coded()
            amount_names.append(name)
        elif isinstance(given, str):
            notes.append(Note("absent-column", name=given, role=role))
        elif given is not None:
            numbers[role] = amounts.from_array(role, given, table.index)

    if models_plan is None:
        design = designs.in_table(design, list(table.columns))
    else:
        design = designs.for_later_rows(models_plan, list(table.columns), dependent=dependent)
        # A table of counts has no order.
        if "counts" in numbers:
            design.pop("time", None)
    set_aside = designs.columns_of(design)
    cluster = design.get("cluster", "")
    identifier = next((set_aside[i] for i in matches(set_aside, cluster)), None)
    aside = _columns(table, set_aside, codebooks, identifier) if set_aside else []
    taken = [*set_aside, *amount_names]
    columns, drop = map(shaped.spelled_out, (columns, drop))
    chosen = [name for name in _chosen(table, columns, drop, like) if name not in taken]
    group = None if group is None else _find(table, group)[0]
    if columns is None and like is None:
        chosen = shaped.variables_among(chosen, cells.aside, group, notes)
    if shaped.truncated and like is None and settings.get("sum_at_least") is None:
        shaped.require_events(chosen, group)
        design["sum_at_least"] = 1
        notes.append(Note("no-event-no-row"))
    spare = table.loc[:, ~table.columns.isin(chosen + taken)] if like else table.iloc[:, :0]
    if like and by_place:
        require_same_width(whole.shape[1], list(spare.columns), conventions, notes)
    chosen = chosen if group is None or group in chosen else [group, *chosen]
    found = _columns(table, chosen, codebooks) + aside
    if like is None:
        nonanswers.require_columns(no_answers, found, list(whole.columns))
    found = nonanswers.blanked(found, no_answers, list(whole.columns), notes, identifier)
    aside = {column.name: column for column in found[len(chosen) :]}
    for column in (column for column in found if column.name == group or column.name in aside):
        require_clear_labels(column, no_answers)
    # As a variable, a column of two groups would have lags, and count towards a row's sum.
    apart = any(name in design for name in acting_on("predictor", "states"))
    apart |= {"cluster", "time"} <= design.keys()
    groups = next((c for c in found if c.name == group and (len(c.values) > 2 or apart)), None)
    found = [column for column in found[: len(chosen)] if column is not groups]
    if groups and (codes := nonanswers.suspects(groups)):
        notes.append(Note("group-codes", codes=codes, values=[f"{group}={code}" for code in codes]))
    # A median is of observations, not of lines.
    factors = [amounts.checked(role, column, False) for role, column in numbers.items()]
    worth = np.prod(np.array(factors), axis=0) if factors and threshold is not None else None
    if earlier and not like:
        like = earlier.coding.of([earlier.variables.index(column.name) for column in found])
    declared = Declared.of(found, ordinal, nominal, level_order)
    if not (like or numbers or declared.names or threshold is not None):
        require_no_cross_table(found)
    boxes = conventions.boxes if like else ticks.tick_boxes(found, table)
    if blank_is_no and like:
        boxes = [name for name, kind in like.kinds.items() if kind == "binary"]
    elif blank_is_no:
        boxes = [c.name for c in found if len(c.values) <= 2 or threshold is not None]
    coding = like or choose_coding(
        found,
        worth,
        notes,
        positive=positive,
        threshold=threshold,
        binary_only=binary_only,
        group=group,
        na=na,
        boxes=boxes,
        named=columns is not None,
        declared=declared,
        counted=bool(numbers),
    )
    ranked = {name for name, kind in coding.kinds.items() if kind == "ordinal"} - declared.names
    guessed = [c.name for c in found if c.name in ranked and not (like or c.codebook.ordered)]
    by_name = dict(zip(like.variables, found, strict=True)) if like else {c.name: c for c in found}
    bits = np.empty((len(table), len(coding.variables)), np.uint8, order="F")
    spelled = [by_name[name].name for name in coding.variables]
    described = tuple(item for item in cells.descriptions.items() if item[0] in coding.variables)
    del cells, found
    for i, (name, levels, cut) in enumerate(coding.each()):
        column = by_name.pop(name)
        column = column if cut is None else column.coded()
        bits[:, i] = column.bits(levels, cut)
        if cut is not None and not 0 <= cut < 1 and column.values and set(column.values) <= {0, 1}:
            notes.append(Note("cut-bits", name=name, cut=cut))
    boxes = {name for name, kind in coding.kinds.items() if name in boxes and kind == "binary"}
    ticked = {i: name for i, name in enumerate(coding.variables) if name in boxes - {group}}
    if ticked and not earlier:
        ticks.fill_noes(bits, {i: table[spelled[i]] for i in ticked}, coding.levels)
        notes.append(Note("blank-is-no", names=list(ticked.values())))
    gaps = amounts.gaps_of(bits)
    n = len(coding.variables)
    if n > len(bits) and not (transpose or like):
        notes.append(Note("wide-table"))
    frequencies, shares = (amounts.checked(role, numbers.get(role), gaps < n) for role in ROLES)
    frequencies = np.ones(len(bits)) if frequencies is None else frequencies
    most = 0 if missing == "drop" else most
    study = None
    if design or groups or (models_plan and models_plan.adjusts):
        halves = halves_of(coding.scales, bits)
        shape = (halves, frequencies, rates, coding.scales.width)
        plan = designs.plan_of(design, aside, models_plan, *shape, notes)
        designs.require_levels_suit(plan, coding)
        scores = scores_of(coding.scales, bits)
        for numeric in (
            () if like else (covariate for covariate in plan.covariates if covariate.levels is None)
        ):
            nonanswers.require_no_codes([aside[numeric.name].coded()], na)
        study = designs.study_of(plan, aside, groups, scores, (models_plan or plan).open_series)
        frequencies = designs.usable(study, scores, frequencies, notes)
    frequencies = amounts.used(frequencies, shares, gaps, n, most, notes)
    if guessed:
        require_order(coding, bits, frequencies, guessed)
    if study is not None and models_plan is None:
        study = designs.without_unused_levels(study, frequencies > 0)
        study = designs.centred(study, frequencies * np.nan_to_num(1 if shares is None else shares))
    notes += () if numbers else unused_counts(spare, bits)
    roles = {"counts": counts, "weights": weights}
    named = {role: given for role, given in roles.items() if isinstance(given, str)}
    width = whole.shape[1] if by_place else n
    read_as = Conventions(
        no_answers,
        named.get("counts"),
        named.get("weights"),
        width,
        tuple(ticked.values()),
        shaped.listed,
        described,
    )
    read_as = earlier.conventions if earlier else read_as
    read_as = read_as._replace(plan=NO_PLAN if study is None else study.plan)
    return Rows(whole, coding, bits, frequencies, shares, tuple(notes), read_as, study)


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


def _find(table: "pd.DataFrame", names: str | Sequence[str]) -> list[str]:
    header = list(table.columns)
    return [
        header[position(header, name)]
        for name in ([names] if isinstance(names, str | int) else names)
    ]


def _chosen(table: "pd.DataFrame", columns: Names, drop: Names, like: Coding | None) -> list[str]:
    if like is not None:
        return _find(table, like.variables)
    dropped = set() if drop is None else set(_find(table, drop))
    names = table.columns if columns is None else _find(table, columns)
    return [name for name in names if name not in dropped]


def _columns(
    table: "pd.DataFrame",
    names: list[str],
    codebooks: Mapping[str, Codebook],
    identifier: str | None = None,
) -> list[Column]:
    if not names:
        raise ValueError("no column is left to use as a variable.")
    if "" in names:
        stray = Column.of("", table.loc[:, [""]].iloc[:, -1])
        where = f", or a line is too long: see {stray.found(0)}" if stray.values else ""
        raise ValueError(f"a column has no name{where}.")
    if twice := [name for name, times in collections.Counter(names).items() if times > 1]:
        raise ValueError(f"the column {listed(map(quoted, twice))} is given more than once.")
    return [
        Column.of(name, table[name], codebooks.get(name), identifies=name == identifier)
        for name in names
    ]


_KEYWORDS = frozenset(inspect.signature(read_rows).parameters) - {
    "source",
    "most_variables",
    "sheet_if_several",
    "dependent",
    "rates",
    "settings",
}


def reading_options() -> set[str]:
    """Return the keywords of `read`."""
    return {*_KEYWORDS, *DESIGNS}
