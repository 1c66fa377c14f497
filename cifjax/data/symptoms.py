"""Signs in a table of a design that nobody named: rows in time order, and low sums cut off."""

import numpy as np

from cifjax.data.dataset import MISSING, Dataset
from cifjax.data.one_hot import is_full
from cifjax.data.study import Study
from cifjax.lattice.space import Sets
from cifjax.notes import Note

# The chance of a note on autocorrelation, if the rows are independent.
_FALSE_ALARMS = 0.01
# A weaker autocorrelation widens no pair's error by more than 4%.
_LEAST_AUTOCORRELATION = 0.2
# So many of the first cells show it.
_MOST_CELLS = 2_000_000
# Low sums are cut off if so many rows were to be expected there. By chance, none would be found in
# one table of 160,000; the rest of the margin is for the roughness of that expectation.
_EXPECTED_ROWS = 12


def autocorrelation(
    bits: np.ndarray, used: np.ndarray, variables: tuple[str, ...], study: Study | None
) -> Note | None:
    """Return a note if some column clearly depends on its previous row, beyond any covariates."""
    places = np.flatnonzero(used)[: _MOST_CELLS // len(variables)]
    cells = bits[places]
    seen = cells != MISSING
    on = cells == 1
    residuals = seen * (on - on.sum(axis=0) / np.maximum(seen.sum(axis=0), 1))
    if study is not None and study.plan.covariates:
        values = study.values[places] - study.values[places].mean(axis=0)
        values /= np.maximum(abs(values).max(axis=0), np.finfo(float).tiny)
        residuals -= seen * (values @ np.linalg.lstsq(values, residuals)[0])
    # Without a sum of squares of at least this, a column is constant.
    squares = np.maximum(np.einsum("rn,rn->n", residuals, residuals), 0.5)
    correlations = np.einsum("rn,rn->n", residuals[1:], residuals[:-1]) / squares
    strong = np.flatnonzero(abs(correlations) >= _LEAST_AUTOCORRELATION)
    series = [on[seen[:, i], i] for i in strong]
    # A table that is sorted by a variable has lost whatever order it had.
    if any(np.count_nonzero(np.diff(column)) == 1 for column in series):
        return None
    clear = strong[[_chance_of_runs(column) < _FALSE_ALARMS / len(variables) for column in series]]
    if not len(clear):
        return None
    top = clear[abs(correlations[clear]).argmax()]
    return Note("autocorrelation", columns=len(clear), name=variables[top], size=correlations[top])


def _chance_of_runs(series: np.ndarray) -> float:
    """Return the exact two-sided p-value of the number of runs of ones, in a random order."""
    from scipy.special import gammaln

    def log_choose(total: int, chosen: np.ndarray | int) -> np.ndarray:
        return gammaln(total + 1) - gammaln(chosen + 1) - gammaln(total - chosen + 1)

    ones = int(series.sum())
    slots = len(series) - ones + 1
    runs = np.count_nonzero(np.diff(series.astype(int), prepend=0) == 1)
    every = np.arange(1, min(ones, slots) + 1)
    ways = log_choose(ones - 1, every - 1) + log_choose(slots, every)
    chances = np.exp(ways - log_choose(len(series), ones))
    return 2 * min(chances[:runs].sum(), chances[runs - 1 :].sum()) if ones else 1.0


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
