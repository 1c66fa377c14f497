"""Signs in a table that rows with low sums were cut off."""

import numpy as np

from cifjax.data.dataset import Dataset
from cifjax.data.one_hot import is_full
from cifjax.lattice.space import Sets
from cifjax.notes import Note

# Low sums are cut off if so many rows were to be expected there. By chance, none would be found in
# one table of 160,000; the rest of the margin is for the roughness of that expectation.
_EXPECTED_ROWS = 12


def truncated_sums(data: Dataset, sets: Sets) -> list[Note]:
    """Return a note if no complete row has a low sum, though many would be expected to."""
    complete = data.patterns[~data.incomplete]
    counts = data.counts[~data.incomplete]
    sums = np.bincount(complete.sum(axis=1, dtype=int), counts, data.n + 1)
    least = int(np.argmax(sums > 0))
    if least == 0 or np.count_nonzero(sums) < 2:
        return []
    # Each question that everybody answers adds one to every sum.
    if least <= sum(is_full(data.observations(), members) for members in sets):
        return []
    law = np.ones(1)
    for mean in np.einsum("r,rn->n", counts, complete) / counts.sum():
        law = np.convolve(law, [1 - mean, mean])
    independent = counts.sum() * law[:least].sum()
    # The counts' ratio to that law goes on as a parabola, as it does in a pairwise model.
    ratios = np.log(sums + 0.5) - np.log(np.maximum(law, np.finfo(float).tiny))
    nearest = ratios[least : least + 3]
    onward = np.polyval(np.polyfit(range(len(nearest)), nearest, len(nearest) - 1), -1)
    with np.errstate(divide="ignore"):
        continued = onward + np.log(law[least - 1])
    if independent < _EXPECTED_ROWS or continued < np.log(_EXPECTED_ROWS):
        return []
    return [Note("truncated-sums", least=least, rows=int(sums[least]))]
