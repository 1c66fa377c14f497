"""Empty cells in a model's margins: the usual reason, though not the only one, for no estimate."""

import itertools
from typing import NamedTuple

import numpy as np

from cifjax.data import MISSING, Dataset
from cifjax.lattice import Terms
from cifjax.notes.text import listed, quoted

_SEARCHED = 2000
STAND_INS = (
    "Large values stand in for the terms with no estimate, so what is impossible under this fit "
    "has an arbitrary small probability in place of 0."
)


class EmptyCell(NamedTuple):
    """Values of some variables that no observation has."""

    variables: tuple[int, ...]
    values: tuple[int, ...]

    def terms(self) -> list[tuple[int, ...]]:
        """Return the terms in the expansion of the cell's indicator, which can all run off."""
        choices = [[(i,)] if on else [(), (i,)] for i, on in zip(*self, strict=True)]
        return [term for parts in itertools.product(*choices) if (term := sum(parts, ()))]


def empty_cells(data: Dataset, terms: Terms) -> list[EmptyCell]:
    """Return the empty cells in the margins of `terms`, which must hold their own subsets."""
    count = dict(zip(terms, data.term_sums(terms, data.counts), strict=True)) | {(): data.size}
    cells = []
    for size in range(1, terms.order + 1):
        margins = [term for term in terms if len(term) == size]
        patterns = list(itertools.product((0, 1), repeat=size))
        table = np.array(
            [[count[tuple(itertools.compress(term, on))] for on in patterns] for term in margins]
        ).reshape(-1, *(2,) * size)
        for axis in range(1, size + 1):
            # From "any value" and "on" to "off" and "on".
            view = np.moveaxis(table, axis, 0)
            view[0] -= view[1]
        cells += [EmptyCell(margins[i], tuple(on)) for i, *on in np.argwhere(table == 0).tolist()]
    return cells


def pairs_with_empty_cells(data: Dataset) -> np.ndarray:
    """Return a matrix of the pairs whose 2×2 table has one. Its diagonal has constant columns."""
    off, on = ((data.patterns[data.counts > 0] == bit).astype(np.float32) for bit in (0, 1))
    mixed = off.T @ on == 0
    np.fill_diagonal(mixed, False)
    return mixed | mixed.T | (off.T @ off == 0) | (on.T @ on == 0)


def boundary_note(data: Dataset, terms: Terms, undetermined: np.ndarray) -> str:
    """Return what has no estimate, and the smallest empty cells behind that."""
    lost = [term for term, gone in zip(terms, undetermined, strict=True) if gone]
    # A constant column takes all its pairs with it, which says nothing of their other variables.
    known = set(lost)
    least = [t for t in lost if known.isdisjoint(itertools.combinations(t, len(t) - 1))]
    names = listed((quoted(data.variables[i]) for i in sorted({i for t in least for i in t})), 12)
    note = (
        f"The data lie on the model's boundary: no finite estimate exists for {len(lost):,} of "
        f"{len(terms):,} terms, which involve {names}."
    )
    causes: dict[frozenset[tuple[int, int | None]], str] = {}
    for term in lost[:_SEARCHED]:
        cells = data.patterns[:, term]
        cells = cells[(cells != MISSING).all(axis=1)]
        seen = np.bincount(cells @ 2 ** np.arange(len(term))[::-1], minlength=2 ** len(term))
        absent = np.argwhere(seen.reshape((2,) * len(term)) == 0).tolist()
        for values in absent if len(cells) else [[None] * len(term)]:
            settings = frozenset(zip(term, values, strict=True))
            if len(causes) < 6 and not any(cause <= settings for cause in causes):
                causes[settings] = " and ".join(_setting(data, *item) for item in sorted(settings))
    if not causes:
        certain = "No margin has an empty cell, but s" if len(lost) <= _SEARCHED else "S"
        return f"{note} {certain}ome patterns are absent together."
    return note + f" For example, no row has {'; or '.join(causes.values())}."


def _setting(data: Dataset, variable: int, value: int | None) -> str:
    levels, name = data.levels[variable], quoted(data.variables[variable])
    if value is None:
        return f"a value for {name}"
    level = levels[value]
    return f"{name} ≠ {quoted(levels[1 - value])}" if level is None else f"{name} = {quoted(level)}"
