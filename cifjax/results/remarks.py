"""Notes on what the data leave open: terms with no estimate, unseen pairs, and one-hot sets."""

import itertools
import math

import numpy as np

from cifjax.data import MISSING, Dataset
from cifjax.data.one_hot import exclusive_pairs, is_full
from cifjax.lattice import Terms
from cifjax.lattice.space import Sets, within_sets
from cifjax.notes import Note
from cifjax.notes.text import listed, quoted
from cifjax.objectives.observations import seen_together

# How many terms are searched for an empty cell, and how many such cells a note gives.
_SEARCHED = 2000
_CAUSES = 6
# How many blocks a note names, and how many variables of each.
_BLOCKS = 4
_NAMES_A_BLOCK = 3
_MOST_EXCLUSIONS = 100


def boundary_note(data: Dataset, terms: Terms, undetermined: np.ndarray, at_limit: bool) -> Note:
    """Return what has no estimate, and the smallest empty cells behind that.

    Without those, the data are known to lie on the boundary only if the fit is `at_limit`.
    """
    lost = list(dict.fromkeys(itertools.compress(terms, undetermined)))
    # A constant column takes all its pairs with it, which says nothing of their other variables.
    known = set(lost)
    least = [t for t in lost if known.isdisjoint(itertools.combinations(t, len(t) - 1))]
    names = [data.variables[i] for i in sorted({i for term in least for i in term})]
    facts = {"lost": undetermined.sum(), "terms": len(terms), "names": names}
    if causes := _empty_cells(data, lost[:_SEARCHED]):
        return Note("empty-cells", **facts, causes=causes)
    return Note("full-margins" if at_limit and len(lost) <= _SEARCHED else "undetermined", **facts)


def unseen_notes(data: Dataset, terms: Terms) -> list[Note]:
    """Return a warning about the model's pairs that no row observes together, if it has any."""
    if not data.incomplete.all():
        return []
    together = np.asarray(seen_together(data.observations()))
    pairs = terms.columns[terms.sizes == 2]
    pairs = pairs[~together[pairs[:, 0], pairs[:, -1]]]
    if not len(pairs):
        return []
    from scipy.sparse.csgraph import connected_components

    count, blocks = connected_components(together)
    if (blocks[pairs[:, 0]] == blocks[pairs[:, -1]]).all():
        first, second = (data.variables[i] for i in pairs[0, :2])
        return [Note("unseen-pairs", pairs=len(pairs), first=first, second=second)]
    names = np.array([quoted(name) for name in data.variables])
    each = (listed(names[blocks == k], _NAMES_A_BLOCK) for k in range(count))
    return [Note("unseen-blocks", blocks=listed(each, _BLOCKS, "; "), members=blocks)]


def one_hot_notes(data: Dataset, sets: Sets) -> list[Note]:
    """Return what the user should know of these one-hot sets, if there are any."""
    if not sets:
        return []
    notes = [Note("one-hot", sets=len(sets), names=[data.variables[i] for i in sets[0]])]
    observations = data.observations()
    full = [members for members in sets if is_full(observations, members)]
    if full:
        means = data.means()
        commonest = [data.variables[max(members, key=lambda i: means[i])] for members in full]
        notes.append(Note("full-one-hot", sets=len(full), names=commonest))
    return notes


def exclusion_notes(data: Dataset, terms: Terms, sets: Sets, theta: np.ndarray) -> list[Note]:
    """Return a note on the pairs outside any set that clearly exclude each other."""
    places = np.flatnonzero((terms.sizes == 2) & ~within_sets(terms, sets) & (theta < 0))
    if not len(places):
        return []
    places = places[exclusive_pairs(data.observations())[*terms.columns[places, :2].T]]
    places = places[np.argsort(theta[places])][:_MOST_EXCLUSIONS]
    names = [":".join(data.variables[i] for i in terms[place]) for place in places]
    return [Note("exclusive-pairs", names=names)] * bool(names)


def _empty_cells(data: Dataset, margins: list[tuple[int, ...]]) -> list[str]:
    causes: dict[frozenset[tuple[int, int | None]], str] = {}
    scales = data.coding.scales
    for term in margins:
        shape = scales.of(term).counts
        # An ordinal variable's coupling needs no particular cell.
        if len(term) > 1 and any(scales.counts[i] > 2 and not scales.nominal[i] for i in term):
            continue
        cells = data.patterns[:, term]
        cells = cells[(cells != MISSING).all(axis=1)]
        seen = np.bincount(np.ravel_multi_index(tuple(cells.T), shape), minlength=math.prod(shape))
        absent = np.argwhere(seen.reshape(shape) == 0).tolist()
        for values in absent if len(cells) else [[None] * len(term)]:
            settings = frozenset(zip(term, values, strict=True))
            if len(causes) < _CAUSES and not any(cause <= settings for cause in causes):
                causes[settings] = " and ".join(_setting(data, *item) for item in sorted(settings))
    return list(causes.values())


def _setting(data: Dataset, variable: int, value: int | None) -> str:
    name = quoted(data.variables[variable])
    if value is None:
        return f"a value for {name}"
    levels = data.levels[variable]
    level = levels[value]
    return f"{name} ≠ {quoted(levels[1 - value])}" if level is None else f"{name} = {quoted(level)}"
