"""Variables that no row observes together, as when a questionnaire has several forms."""

import numpy as np

from cifjax.data import MISSING, Dataset
from cifjax.lattice import Terms
from cifjax.notes.text import counted, listed, quoted

# How the notes begin. A stored model's are known by it.
UNSEEN = "No row observes"


def unseen_terms(data: Dataset, terms: Terms) -> np.ndarray:
    """Return which terms hold a pair that is never observed together."""
    columns = terms.columns
    seen = _together(data)[columns[:, :, None], columns[:, None, :]]
    return ~np.asarray(seen.all(axis=(1, 2)))


def unseen_notes(data: Dataset, terms: Terms) -> list[str]:
    """Return a warning about such pairs, if the model has any."""
    if (together := _together(data)).all():
        return []
    pairs = terms.columns[terms.sizes == 2]
    if not len(pairs := pairs[~together[pairs[:, 0], pairs[:, -1]]]):
        return []
    from scipy.sparse.csgraph import connected_components

    names = np.array([quoted(name) for name in data.variables])
    count, blocks = connected_components(together)
    if (blocks[pairs[:, 0]] != blocks[pairs[:, -1]]).any():
        shown = listed((listed(names[blocks == k], 3) for k in range(count)), 4, "; ")
        return [
            f"{UNSEEN} more than one of these blocks: {shown}. Whatever the model says "
            "between blocks is arbitrary, even in sign and however confident. Fit each block on "
            "its own, with --columns."
        ]
    return [
        f"{UNSEEN} both variables of {counted(len(pairs), 'pair')}, such as "
        f"{names[pairs[0, 0]]} and {names[pairs[0, -1]]}. What the model says of those, "
        "confidences too, rests on its form and not on direct evidence."
    ]


def _together(data: Dataset) -> np.ndarray:
    if not data.incomplete.all():
        return np.ones((data.n, data.n), bool)
    observed = (data.patterns != MISSING).astype(np.float32)
    return observed.T @ observed > 0
