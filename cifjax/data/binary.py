"""Deciding which columns are variables, and how their values are coded."""

import functools
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from cifjax import limits
from cifjax._kernel import OptionError
from cifjax.data import labels, nonanswers
from cifjax.data.columns import Column, targets
from cifjax.data.dataset import Coding, Labels
from cifjax.data.kinds import Declared, scales_of
from cifjax.data.labels import Key
from cifjax.data.nonanswers import NonAnswers
from cifjax.notes import Note
from cifjax.notes.text import quoted

# The labels to code 1: one, several, or one for each of some columns.
Positive: TypeAlias = str | float | Sequence[str | float] | Mapping[str, object] | None

# An error gives so many columns' reasons, and lists their names to copy if they are this short.
_MOST_REASONS = 50
_MOST_NAME_CHARACTERS = 60
# Probabilities that were rounded for a file sum to 1 within this.
_ROUNDING = 0.011
# With so many rows, whole numbers that hardly ever recur look like identifiers.
_IDENTIFIED_ROWS = 20
_DISTINCT_SHARE = 0.9
_IDENTIFIER = re.compile(r"(?i:(^|[_ .])id$)|[a-z]I[Dd]$")
# More columns of numbers than this are unlikely to be covariates.
_MOST_COVARIATES = 3
# A column with at most so many values may be two answers and some ways to give none.
_FEW_VALUES = 5
_STATISTICS = {
    "median": functools.partial(np.quantile, q=0.5, method="inverted_cdf"),
    "mean": np.average,
}


def choose_coding(
    columns: list[Column],
    weights: np.ndarray | None,
    notes: list[str],
    *,
    positive: Positive,
    threshold: float | str | None,
    binary_only: bool,
    group: str | None,
    na: NonAnswers,
    boxes: Collection[str],
    named: bool,
    declared: Declared,
    counted: bool,
) -> Coding:
    """Return the variables among `columns`, coded, and add what was left out to `notes`.

    The column `group` is never cut. In the `boxes` an empty cell is no, so a lone value is yes.
    An identifier is cut only if the columns were `named`. Rows may be `counted` already.
    """
    if threshold is None and _are_probabilities(columns):
        raise ValueError(
            "this table holds probabilities, but rows of binary data are needed. "
            "For a distribution, use Distribution.from_probs."
        )
    if empty := [column.name for column in columns if not column.values]:
        notes.append(Note("empty-columns", names=empty))
    cuts: dict[Column, float | None] = {}
    for column in (column for column in columns if column.values):
        # Two labels are a variable as they are, whatever their codes.
        labelled = column.codebook.codes is not None and len(column.coded().values) <= 2
        whole = column.name == group or labelled or column.name in declared.names
        cut = None if whole else _cut(column.coded(), threshold, weights)
        cuts[column if cut is None else column.coded()] = cut
    uncut = [column for column, cut in cuts.items() if cut is None]
    wrong = [c for c in uncut if binary_only and len(c.values) > 2 and c.name not in declared.names]
    # The codes of two groups say nothing of the items' scale.
    items = [c for c in uncut if c not in wrong and (c.name != group or c.name in declared.names)]
    scales, reasons = scales_of(items, declared, counted=counted)
    if reasons:
        lines = list(reasons.values())[:_MOST_REASONS]
        lines += [f"and {len(reasons) - len(lines):,} more"] * (len(reasons) > len(lines))
        raise ValueError(Note("lines", lines=[*lines, *_advice(list(reasons), len(columns))]))
    if wrong:
        notes.append(Note("not-binary", names=[column.name for column in wrong]))
        notes += _na_advice([column for column in wrong if _is_binary_but_for_codes(column)])
    unasked = (column for column, cut in cuts.items() if cut is not None and not named)
    if identifiers := list(filter(_is_identifier, unasked)):
        notes.append(Note("identifiers", names=[column.name for column in identifiers]))
    cuts = {column: cut for column, cut in cuts.items() if column not in wrong + identifiers}
    if not cuts:
        raise ValueError("no column is left to use as a variable.")

    numbers = {column: cut for column, cut in cuts.items() if cut is not None}
    nonanswers.require_no_codes(list(numbers), na)
    guessed = [c for c, scale in scales.items() if not (scale.nominal or c.name in declared.names)]
    nonanswers.require_no_filling_codes([column.coded() for column in guessed], na)
    notes += _doubts(numbers)
    lone = (c for c in cuts if len(c.values) == 1 and c.name not in boxes)
    if gapped := [c.name for c in lone if (c.codes < 0).any()]:
        notes.append(Note("tick-boxes", names=gapped))
    binary = (column for column, cut in cuts.items() if cut is None and column not in scales)
    pairs = {c: labels.order_levels(c.values, c.codebook.order) for c in binary}
    full = [list(pair) for pair in dict.fromkeys(tuple(p) for p in pairs.values() if len(p) == 2)]
    levels = {
        column.name: column.levels(pair if len(pair) == 2 else _completed(column, full))
        for column, pair in pairs.items()
    }
    for name in levels.keys() & set(boxes):
        if None in levels[name]:
            tick = levels[name][0] or levels[name][1]
            levels[name] = f"not {tick}", tick
    for name in _reversed(levels, positive):
        levels[name] = levels[name][1], levels[name][0]
    levels |= {
        c.name: (f"≤ {cut:.12g}", f"> {cut:.12g}") for c, cut in cuts.items() if cut is not None
    }
    levels |= {column.name: scale.labels for column, scale in scales.items()}
    names = tuple(column.name for column in cuts)
    nominal = tuple(column.name for column, scale in scales.items() if scale.nominal)
    alike = max(
        ([n for n in nominal if levels[n] == levels[own]] for own in nominal), key=len, default=[]
    )
    if len(set(alike) - declared.nominal) > 1:
        notes.append(Note("shared-labels", names=alike))
    return Coding(names, tuple(levels[name] for name in names), tuple(cuts.values()), nominal)


def require_no_cross_table(columns: list[Column]) -> None:
    """Raise `ValueError` if a table's only two rows hold frequencies, and no observations."""
    amounts = (column for column in columns if column.is_numeric and len(column.codes) == 2)
    if any(max(map(float, column.values), default=0) > 2 for column in amounts):
        raise ValueError(Note("cross-table"))


def _are_probabilities(columns: list[Column]) -> bool:
    if not all(c.is_numeric and all(0 <= float(v) <= 1 for v in c.values) for c in columns):
        return False
    if all(set(column.values) <= {0, 1} for column in columns):
        return False
    return abs(sum(column.numbers().sum() for column in columns) - 1) <= _ROUNDING


def _completed(column: Column, others: list[list[Key]]) -> Sequence[Key | None]:
    """Return both levels of a constant column: those that its source declares, if it has two."""
    pair = [value for value in map(labels.key, column.codebook.order) if value is not None]
    if len(set(pair)) == len(pair) == 2 and column.values[0] in pair:
        return labels.order_levels(pair, pair)
    return labels.complete_levels(column.values[0], others)


def _doubts(cuts: dict[Column, float]) -> Iterator[str]:
    """Yield notes on columns that should perhaps not have been cut as they were."""
    if names := [column.name for column in cuts if _hardly_recurs(column)]:
        yield Note("cut-identifiers", names=names)
    sides = {
        c.name: {float(value) > cut for value in c.values}
        for c, cut in cuts.items()
        if c.is_numeric
    }
    if names := [name for name, side in sides.items() if len(side) == 1]:
        yield Note("cut-constant", names=names)


def _is_identifier(column: Column) -> bool:
    """Return whether a column of numbers is named as an identifier, or counts the rows."""
    if not column.is_numeric:
        return False
    counts_rows = len(column.values) >= _IDENTIFIED_ROWS and (np.diff(column.numbers()) == 1).all()
    return bool(counts_rows or _IDENTIFIER.search(column.name))


def _hardly_recurs(column: Column) -> bool:
    if not column.is_numeric or len(column.values) < _DISTINCT_SHARE * len(column.codes):
        return False
    numbers = np.array(column.values)
    counting = len(numbers) > _FEW_VALUES and np.ptp(numbers) == len(numbers) - 1
    return bool((numbers % 1 == 0).all() and (counting or len(numbers) >= _IDENTIFIED_ROWS))


def _is_binary_but_for_codes(column: Column) -> bool:
    return len(column.values) - len(nonanswers.suspects(column)) <= 2


def _codes(columns: list[Column]) -> list[str]:
    return list(dict.fromkeys(code for column in columns for code in nonanswers.suspects(column)))


def _na_advice(columns: list[Column]) -> list[str]:
    codes = _codes(columns)
    return [Note("advise-na", values=codes)] if codes else []


def _cut(column: Column, threshold: float | str | None, weights: np.ndarray | None) -> float | None:
    if threshold is None:
        return None
    statistic = _STATISTICS.get(str(threshold).lower())
    number = labels.key(threshold)
    if statistic is None and not (isinstance(number, float) and math.isfinite(number)):
        raise OptionError(
            "threshold", f"must be a number, median or mean, but is {quoted(threshold)}."
        )
    values = set(column.values)
    # A stray word among numbers is an error later, when they are cut.
    numeric = column.is_numeric or sum(isinstance(value, float) for value in values) > 2
    if not numeric or values <= {0, 1} or values <= {-1, 1}:
        return None
    if statistic is None:
        # Such a column is no item of the scale, but sex or the like.
        return None if values == {1, 2} and not 1 <= float(number or 0) < 2 else float(number or 0)
    numbers = column.measurements()
    weights = np.where(np.isnan(numbers), 0, 1 if weights is None else weights)
    counted = numbers[weights > 0]
    if len(values) <= 2 or not counted.size:
        return None
    return float(statistic(counted, weights=weights[weights > 0]))


def _reversed(levels: dict[str, Labels], positive: Positive) -> set[str]:
    """Return the columns whose level 0 the user wants coded 1."""
    if isinstance(positive, Mapping):
        settings = [f"{name}={label}" for name, label in positive.items()]
    elif isinstance(positive, Sequence) and not isinstance(positive, str):
        settings = list(positive)
    else:
        settings = [] if positive is None else [positive]
    chosen: dict[str, int] = {}
    # A setting for one column comes last, and so overrides a setting for all.
    for setting in sorted(map(str, settings), key=lambda setting: "=" in setting):
        names = list(levels)
        places, label = targets(names, setting)
        names = names if places is None else [names[place] for place in places]
        hits = {
            name: bit
            for name in names
            for bit, level in enumerate(levels[name])
            if level is not None and labels.key(level) == labels.key(label)
        }
        if not hits:
            raise OptionError(
                "positive", f"{quoted(setting)} is no column's label, nor COLUMN=LABEL."
            )
        chosen |= hits
    return {name for name, bit in chosen.items() if bit == 0}


def _advice(wrong: list[Column], columns: int) -> Iterator[str]:
    """Yield the ways out for columns that cannot be read, the likeliest first."""
    numeric = [c for c in wrong if c.is_numeric and not _is_binary_but_for_codes(c)]
    yield from (offered := _na_advice([c for c in wrong if len(c.values) < _IDENTIFIED_ROWS]))
    names = [column.name for column in wrong]
    them = "it" if len(wrong) == 1 else "them"
    # Where most columns are numbers, they are the variables, and want a cut.
    if len(numeric) == len(wrong) <= min(_MOST_COVARIATES, columns // 2):
        yield Note("advise-covariates", them=them, names=names)
    if len(wrong) == 1 and wrong[0].is_numeric and min(map(float, wrong[0].values)) >= 0:
        yield Note("advise-amounts", name=wrong[0].name)
    if any(len(c.values) == 3 and c.tally().min() == 1 for c in wrong):
        yield "If that cell is a slip, or its line is a footer or a total, mend the file."
    if not offered and any(len(column.values) <= _FEW_VALUES for column in wrong):
        yield Note("advise-some-na")
    if len(",".join(names)) <= _MOST_NAME_CHARACTERS:
        yield Note("advise-drop", them=them, names=names)
    else:
        yield Note("advise-binary-only", them=them)
    if few := [c.name for c in wrong if len(c.values) <= limits.VARIABLE_LEVELS]:
        yield Note("advise-kind", names=few)
    if numeric:
        yield Note("advise-threshold")
    if columns > len(wrong[0].codes):
        yield Note("wide-table")
