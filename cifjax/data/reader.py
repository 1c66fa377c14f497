"""The one reader: from a path, standard input, an array or a DataFrame to a `Dataset`."""

import dataclasses
from typing import TYPE_CHECKING, NamedTuple, Unpack

import numpy as np

from cifjax._kernel import switch
from cifjax.data import amounts, designs, nonanswers, picking, ticks
from cifjax.data.amounts import ROLES
from cifjax.data.binary import choose_coding, require_no_cross_table
from cifjax.data.columns import Column, matches
from cifjax.data.dataset import NO_CONVENTIONS, Coding, Conventions, Dataset, halves_of, scores_of
from cifjax.data.design_options import DESIGNS, is_ordered
from cifjax.data.kinds import Declared
from cifjax.data.matching import unused_counts
from cifjax.data.neighbours import autocorrelation
from cifjax.data.options import (
    RECODING,
    Matching,
    Reading,
    Source,
    checked,
    has_any,
)
from cifjax.data.picking import Uses
from cifjax.data.ranks import require_order
from cifjax.data.study import NO_PLAN, Study
from cifjax.notes import Note, kind_of
from cifjax.notes.progress import waiting

if TYPE_CHECKING:
    import pandas as pd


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
def read(source: Source, **options: Unpack[Matching]) -> Dataset:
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
def read_rows(source: Source, **options: Unpack[Matching]) -> Rows:
    """Return what `read` does, row by row. The column `group` is always kept, and never cut.

    With two labels that is a variable, and with more it gives the `study` its groups.

    A table that plainly has far more than `most_variables` is refused before it is read. With
    `sheet_if_several`, a file of one table need not have that `sheet`. A table `like` another
    keeps that one's clusters and time only if its rows are to be taken as `dependent`.
    `rates` is what the caller can make of the base rates of series.
    """
    design = checked(options)
    like = options.get("like")
    conventions = options.get("conventions", NO_CONVENTIONS)
    models_plan = conventions.plan if like else None
    notes: list[str] = []
    earlier = source if isinstance(source, Dataset) else None
    if earlier:
        # Its rows have lost their order.
        in_order = is_ordered(design) or conventions.plan.looks_along
        settled = has_any(options, "counts", "weights", "na", "names", *RECODING)
        if settled or options.get("transpose") or in_order:
            raise ValueError(Note("already-read"))
        if earlier.study is not None:
            raise ValueError(Note("already-designed"))
        notes += [note for note in earlier.notes if kind_of(note) != "missing-cells"]
        options["counts"] = earlier.counts
        options["weights"] = earlier.weights
    named = picking.named_table(source, design, options, notes)
    table = named.shaped.table
    numbers = picking.amounts_in(named, options, notes)
    if models_plan is None:
        design = designs.in_table(design, list(table.columns))
    else:
        dependent = options.get("dependent", False)
        design = designs.for_later_rows(models_plan, list(table.columns), dependent=dependent)
        # A table of counts has no order.
        if "counts" in numbers:
            design.pop("time", None)
    roles = {role: given for role in ROLES if isinstance(given := options.get(role), str)}
    amount_names = [numbers[role].name for role in roles if role in numbers]
    uses = picking.sort_out(named, design, amount_names, options, notes)

    if earlier and not like:
        like = earlier.coding.of([earlier.variables.index(c.name) for c in uses.variables])
    coding, boxes, guessed = _coding(uses, table, like, numbers, options, notes)
    own = like.variables if like else [column.name for column in uses.variables]
    by_name = dict(zip(own, uses.variables, strict=True))
    ticked = {i: name for i, name in enumerate(coding.variables) if name in boxes}
    spelled = {i: by_name[name].name for i, name in ticked.items()}
    # Each column is then freed as soon as it has given its bits.
    uses.variables.clear()
    bits = _bits(by_name, coding, len(table), notes)
    if ticked and not earlier:
        ticks.fill_noes(bits, {i: table[name] for i, name in spelled.items()}, coding.levels)
        notes.append(Note("blank-is-no", names=list(ticked.values())))
    gaps = amounts.gaps_of(bits)
    n = len(coding.variables)
    if n > len(bits) and not (options.get("transpose") or like):
        notes.append(Note("wide-table"))

    counts, weights = (amounts.checked(role, numbers.get(role), gaps < n) for role in ROLES)
    counts = np.ones(len(bits)) if counts is None else counts
    study = None
    if design or uses.groups or (models_plan and models_plan.adjusts):
        rates = options.get("rates", "any")
        plan = designs.plan_of(design, uses.aside, models_plan, coding, bits, counts, rates, notes)
        designs.require_levels_suit(plan, coding)
        for covariate in plan.covariates:
            if covariate.levels is None and not like:
                nonanswers.require_no_codes([uses.aside[covariate.name].coded()], options.get("na"))
        scores = scores_of(coding.scales, bits)
        open_series = (models_plan or plan).open_series
        study = designs.study_of(plan, uses.aside, uses.groups, scores, open_series)
        counts = designs.usable(study, scores, counts, notes)
    most = 0 if options.get("missing") == "drop" else options.get("most_missing")
    counts = amounts.used(counts, weights, gaps, n, np.inf if most is None else most, notes)
    if guessed:
        require_order(coding, bits, counts, guessed)
    if study is not None and models_plan is None:
        study = designs.without_unused_levels(study, counts > 0)
        study = designs.centred(study, counts * np.nan_to_num(1 if weights is None else weights))
    notes += () if numbers else unused_counts(uses.spare, bits)

    read_as = Conventions(
        named.no_answers,
        roles.get("counts"),
        roles.get("weights"),
        named.whole.shape[1] if named.by_place else n,
        tuple(ticked.values()),
        named.shaped.listed,
        tuple(item for item in named.descriptions.items() if item[0] in coding.variables),
    )
    read_as = earlier.conventions if earlier else read_as
    read_as = read_as._replace(plan=NO_PLAN if study is None else study.plan)
    return Rows(named.whole, coding, bits, counts, weights, tuple(notes), read_as, study)


def reading_options() -> set[str]:
    """Return the keywords of `read`."""
    return {*Reading.__annotations__, *DESIGNS, "like", "conventions", "group"}


def _coding(
    uses: Uses,
    table: "pd.DataFrame",
    like: Coding | None,
    numbers: dict[str, Column],
    options: Matching,
    notes: list[str],
) -> tuple[Coding, set[str], list[str]]:
    """Return the coding, the variables in which an empty cell is no, and those guessed ordinal."""
    found = uses.variables
    threshold = options.get("threshold")
    factors = [amounts.checked(role, column, False) for role, column in numbers.items()]
    if like:
        coding = like
        boxes = options.get("conventions", NO_CONVENTIONS).boxes
        boxes = like.variables if options.get("blank_is_no") else boxes
        guessed = []
    else:
        # A median is of observations, not of lines.
        worth = np.prod(np.array(factors), axis=0) if factors and threshold is not None else None
        declared = Declared.of(
            found, options.get("ordinal"), options.get("nominal"), options.get("level_order")
        )
        if not (numbers or declared.names or threshold is not None):
            require_no_cross_table(found)
        boxes = ticks.tick_boxes(found, table)
        if options.get("blank_is_no"):
            boxes = [c.name for c in found if len(c.values) <= 2 or threshold is not None]
        coding = choose_coding(
            found,
            worth,
            notes,
            positive=options.get("positive"),
            threshold=threshold,
            binary_only=options.get("binary_only", False),
            group=uses.group,
            na=options.get("na"),
            boxes=boxes,
            named=options.get("columns") is not None,
            declared=declared,
            counted=bool(numbers),
        )
        ranked = {name for name, kind in coding.kinds.items() if kind == "ordinal"} - declared.names
        guessed = [c.name for c in found if c.name in ranked and not c.codebook.ordered]
    binary = {name for name, kind in coding.kinds.items() if kind == "binary"}
    return coding, binary.intersection(boxes) - {uses.group}, guessed


def _bits(columns: dict[str, Column], coding: Coding, rows: int, notes: list[str]) -> np.ndarray:
    """Return each row's levels, taking each variable out of the `columns`."""
    bits = np.empty((rows, len(coding.variables)), np.uint8, order="F")
    for i, (name, levels, cut) in enumerate(coding.each()):
        column = columns.pop(name)
        column = column if cut is None else column.coded()
        bits[:, i] = column.bits(levels, cut)
        if cut is not None and not 0 <= cut < 1 and column.values and set(column.values) <= {0, 1}:
            notes.append(Note("cut-bits", name=name, cut=cut))
    return bits
