"""Whether a column that was set aside holds quantities or labels, and which labels."""

import functools
import re
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from cifjax import limits
from cifjax._kernel import TooLargeError
from cifjax.data import labels
from cifjax.data.columns import Column
from cifjax.data.study import Covariate
from cifjax.notes import Note

# Up to so many values must follow a straight line. More are labels only if no curve of this degree
# explains this share of how the variables differ among them.
_FEW_VALUES = 10
_CURVE_DEGREE = 4
_EXPLAINED = 0.5
# The chance that a quantity is taken for labels, which would cost only some precision.
_FALSE_ALARMS = 1e-3
# Amounts with a currency, a unit or grouped digits; and dates and times.
_WRITTEN_QUANTITY = re.compile(
    r"-?[$€£¥₹] ?-?[\d.,' ]+|-?[\d.,' ]+([%‰$€£¥₹]| [^\W\d]{1,5})|-?\d{1,3}([,.' ]\d{3})+([.,]\d+)?"
    r"|(\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{1,2}:\d\d).*|\d{4}-\d\d"
    r"|\d{1,2}[-. ]+[a-z]{3,9}[-. ]+\d{2,4}|[a-z]{3,9}\.? \d{1,2},? \d{4}"
)
# Beside codes such as EU and APAC, NA may be one more.
_ABBREVIATION = re.compile(r"[A-Z]{2,5}")


def covariate_of(
    column: Column, categorical: bool | None, bits: np.ndarray, counts: np.ndarray, notes: list[str]
) -> Covariate:
    """Return a column as a number, or as its labels. Unless that is said, numbers may be either."""
    numbers = sum(isinstance(value, float) for value in column.coded().values)
    if categorical or column.is_declared:
        return _of_labels(column)
    if 2 * numbers <= len(column.coded().values):
        written = [
            i for i, value in enumerate(column.values) if _WRITTEN_QUANTITY.fullmatch(str(value))
        ]
        if len(written) > max(2, len(column.values) / 2):
            found = column.found(written[0])
            raise ValueError(Note("written-quantity", name=column.name, found=found))
        return _of_labels(column)
    if categorical is None and _has_no_order(column.coded(), bits, counts):
        notes.append(Note("unordered-covariate", name=column.name))
        return _of_labels(column)
    return Covariate(column.name)


def require_clear_labels(column: Column, declared: Collection[str]) -> None:
    """Raise `ValueError` if a column's NA may be a name, unless that is `declared` no answer."""
    texts = [labels.clean(cell) for cell in column.cells]
    coded = all(map(_ABBREVIATION.fullmatch, texts)) and not all(
        map(labels.is_usual, column.values)
    )
    setting = f"{column.name}=NA"
    known = {"na", setting.casefold()} & {text.casefold() for text in declared}
    if "NA" in column.spellings and coded and 2 in map(len, texts) and not known:
        raise ValueError(Note("na-or-name", name=column.name, other=texts[0], value=[setting]))


def levels_of(column: Column) -> tuple[str, ...]:
    """Return a column's labels, in its source's order or else sorted."""
    if column.identifies:
        return tuple(sorted(map(str, column.values), key=_in_natural_order))
    spelled: dict[labels.Key | None, str] = {}
    for text in map(labels.identity, column.spellings):
        value = labels.key(text)
        if text and isinstance(value, float) and spelled.setdefault(value, text) != text:
            raise ValueError(Note("alike-labels", name=column.name, texts=[spelled[value], text]))
    shown = dict(zip(column.values, map(labels.label, column.cells), strict=True))
    return tuple(
        shown[value] for value in labels.order_levels(column.values, column.codebook.order)
    )


def places_among(levels: Sequence[str], cells: Iterable[object]) -> list[int | None]:
    """Return the place of the level with each cell's text, or of the only one with its value."""
    by_text: dict[str | None, int] = {level: place for place, level in enumerate(levels)}
    by_value: dict[labels.Key | None, int | None] = {}
    for place, value in enumerate(map(labels.key, levels)):
        by_value[value] = None if value in by_value else place
    return [by_text.get(labels.identity(cell), by_value.get(labels.key(cell))) for cell in cells]


def places_in(levels: Sequence[str], column: Column) -> np.ndarray:
    """Return each row's place among the levels, or −1 if its cell is missing."""
    places = places_among(levels, column.cells)
    if None in places:
        found = column.found(places.index(None))
        raise ValueError(Note("foreign-category", name=column.name, found=found, levels=levels))
    return np.array([*places, -1])[column.codes]


def values_of(covariate: Covariate, column: Column) -> np.ndarray:
    """Return each row's values of the covariate's effects, which are NaN if its cell is missing."""
    if covariate.levels is None:
        return effects_at(covariate, column.coded().measurements())
    places = places_in(covariate.levels, column.told_apart())
    return effects_at(covariate, np.where(places < 0, np.nan, places))


def effects_at(covariate: Covariate, numbers: np.ndarray) -> np.ndarray:
    """Return the same for some of its numbers, or places among its levels."""
    values = numbers[:, None]
    if covariate.curve is not None:
        values = covariate.curve.cosines(numbers)
    elif covariate.levels is not None:
        values = (values == np.arange(1, len(covariate.levels))) + 0 * values
    return values - (covariate.centres or 0)


def _of_labels(column: Column) -> Covariate:
    column = column.told_apart()
    if len(column.values) > limits.LEVELS:
        facts = {"name": column.name, "levels": len(column.values), "most": limits.LEVELS}
        raise TooLargeError(Note("many-levels", **facts))
    return Covariate(column.name, levels_of(column))


def _in_natural_order(text: str) -> tuple[bool, labels.Key | None, str]:
    value = labels.key(text)
    return isinstance(value, str), value, text


def _has_no_order(column: Column, bits: np.ndarray, counts: np.ndarray) -> bool:
    """Return whether the variables' log-odds clearly depart from a smooth course in the numbers.

    A departure too small to show here is too small to make a pair, which goes by its square.
    """
    from scipy.special import chdtrc

    column.measurements()
    values = np.array(column.values)
    few = len(values) <= _FEW_VALUES
    if not 2 < len(values) <= limits.LEVELS or (not few and (values % 1).any()):
        return False
    rows = np.flatnonzero(column.codes >= 0)
    tally = functools.partial(np.bincount, column.codes[rows], minlength=len(values))
    on = np.transpose([tally(counts[rows] * (x == 1)) for x in bits[rows].T]) + 0.5
    off = np.transpose([tally(counts[rows] * (x == 0)) for x in bits[rows].T]) + 0.5
    roots = np.sqrt(on * off / (on + off)).T
    scaled = roots * np.log(on / off).T

    def misfit(degree: int) -> np.ndarray:
        powers = np.vander((values - values.mean()) / np.ptp(values), degree + 1)
        basis = np.linalg.qr(roots[:, :, None] * powers).Q
        return np.square(scaled).sum(axis=1) - np.square(scaled[:, None] @ basis).sum(axis=(1, 2))

    degree = 1 if few else _CURVE_DEGREE
    left = misfit(degree)
    freedom = len(values) - degree - 1
    chance = min(chdtrc(freedom * len(left), left.sum()), len(left) * chdtrc(freedom, left.max()))
    return bool(2 * chance < _FALSE_ALARMS and (few or left.sum() > _EXPLAINED * misfit(0).sum()))
