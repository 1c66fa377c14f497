"""Whether rows resemble their neighbours, beyond what the sorting of their table explains.

Independent rows that were sorted are still in a random order among those with one key. So the keys
are found, and each row is set only against its neighbours with the same ones.
"""

from typing import TYPE_CHECKING

import numpy as np

from cifjax import limits
from cifjax.data.dataset import MISSING, number_patterns
from cifjax.data.study import Study
from cifjax.notes import Note

if TYPE_CHECKING:
    import pandas as pd

# The chance that independent rows are taken for a series.
_FALSE_ALARMS = 0.01
# A weaker autocorrelation that soon dies away widens no pair's error by more than 1%.
_LEAST_AUTOCORRELATION = 0.1
# So many of the first cells show it.
_MOST_CELLS = 2_000_000
# A column with fewer rows for each value is no key of blocks, but a counter or a quantity.
_ROWS_A_KEY = 4
# A table that is sorted by a quantity is cut into so many stretches, in which that hardly changes.
_STRETCHES = 10
# In a table that was expanded from counts, at least this share of the rows repeat the last one.
_LEAST_REPEATS = 0.05
# Its distinct rows differ from the next by at least this share of what two at random do.
_LEAST_CHANGE = 0.5
# It keeps a constant column from dividing by zero.
_TINY = 1e-9


def autocorrelation(
    table: "pd.DataFrame",
    bits: np.ndarray,
    used: np.ndarray,
    variables: tuple[str, ...],
    study: Study | None,
    groups: np.ndarray,
) -> Note | None:
    """Return a note if a column clearly depends on the last row of its group, beyond covariates."""
    import pandas as pd

    places = np.flatnonzero(used)[: _MOST_CELLS // len(variables)]
    if len(places) < limits.LEAST_TIMES:
        return None
    cells = bits[places]
    groups = groups[places].astype(int)
    covariates = np.zeros((len(places), 0)) if study is None else study.values[places]
    if not _clear_correlations(cells, groups, covariates).any():
        return None
    columns = [table.iloc[places, k].astype(str) for k in range(table.shape[1])]
    keys = [pd.factorize(column, use_na_sentinel=False)[0] for column in columns]
    if _is_expanded(cells, keys):
        return None
    blocks = _blocks([*keys, (cells == 1).sum(axis=1)])
    if by_quantity := any(_is_sorted_quantity(column, blocks) for column in columns):
        blocks = _stretches(blocks)
    strata = blocks * (np.ptp(groups) + 1) + groups
    found = _clear_correlations(cells, strata, covariates, of_whole=by_quantity)
    if not found.any():
        return None
    top = found.argmax() if found.max() > 0 else found.argmin()
    facts = {"columns": np.count_nonzero(found), "name": variables[top], "size": found[top]}
    return Note("autocorrelation", **facts)


def _clear_correlations(
    cells: np.ndarray, strata: np.ndarray, covariates: np.ndarray, *, of_whole: bool = False
) -> np.ndarray:
    """Return each column's autocorrelation within the strata, or 0 if it is weak or unclear.

    It is a share of the variance within them, or `of_whole` columns.
    """
    from scipy.special import gammainc, ndtr

    order = strata.argsort(kind="stable")
    cells = cells[order]
    changes = np.diff(strata[order]) != 0
    starts = np.flatnonzero(np.append(True, changes))
    lengths = np.diff(starts, append=len(cells))
    seen = cells != MISSING

    def totals(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, starts, dtype=float)

    sizes = np.maximum(totals(seen), 1)
    ones = totals(cells == 1)
    residuals = seen * (cells - (ones / sizes).repeat(lengths, axis=0))
    if covariates.size:
        values = covariates[order] - (totals(covariates[order]).T / lengths).T.repeat(lengths, 0)
        values /= np.maximum(np.ptp(covariates, axis=0), _TINY)
        residuals -= seen * (values @ np.linalg.lstsq(values, residuals)[0])
    adjacent = np.vstack([seen[1:] & seen[:-1], seen[:1] & False])
    adjacent[starts[1:] - 1] = False
    pairs = totals(adjacent)
    squares = totals(residuals**2)
    variances = squares / np.maximum(sizes - 1, 1)
    products = np.einsum("rn,rn,rn->n", residuals[1:], residuals[:-1], adjacent[:-1])
    # Residuals sum to zero, so in a random order their products are negative on average.
    excess = products + (pairs * variances / sizes).sum(axis=0)
    spread = (pairs * variances**2).sum(axis=0) + _TINY
    on = ones.sum(axis=0)
    scale = on * (1 - on / np.maximum(seen.sum(axis=0), 1)) if of_whole else squares.sum(axis=0)
    correlations = excess / (scale + _TINY)
    level = _FALSE_ALARMS / 2 / cells.shape[1]
    # Neighbouring ones of a rare variable are few, so the upper tail is Poisson's.
    alike = gammainc(np.maximum(excess + spread, _TINY), spread) < level
    unlike = ndtr(excess / np.sqrt(spread)) < level
    strong = abs(correlations) >= _LEAST_AUTOCORRELATION
    # One column that alternates, as two visits do, widens no error.
    clear = alike | (unlike & (np.count_nonzero(unlike & strong) > 1))
    return np.where(clear & strong, correlations, 0)


def _runs(blocks: np.ndarray, key: np.ndarray) -> np.ndarray | None:
    """Return the blocks cut where the key changes, if none of its values returns within a block."""
    runs = np.append(0, np.cumsum((np.diff(key) != 0) | (np.diff(blocks) != 0)))
    firsts = np.flatnonzero(np.diff(runs, prepend=-1))
    labels = blocks[firsts] * (key.max() + 1) + key[firsts]
    return runs if len(np.unique(labels)) == len(labels) else None


def _blocks(keys: list[np.ndarray]) -> np.ndarray:
    """Return a number for each stretch of rows that agree in all the keys that sort the table."""
    blocks = np.zeros(len(keys[0]), int)
    while True:
        before = blocks[-1]
        for key in keys:
            runs = _runs(blocks, key)
            most = max(len(blocks) / _ROWS_A_KEY, _ROWS_A_KEY * (blocks[-1] + 1))
            if runs is not None and runs[-1] < most and _has_one_order(blocks, key):
                blocks = runs
        if blocks[-1] == before:
            return blocks


def _has_one_order(blocks: np.ndarray, key: np.ndarray) -> bool:
    """Return whether no two values follow each other one way in one block, and back in another."""
    steps = np.flatnonzero((np.diff(key) != 0) & (np.diff(blocks) == 0))
    before, after = key[steps], key[steps + 1]
    return not np.isin(before * len(key) + after, after * len(key) + before).any()


def _is_sorted_quantity(column: "pd.Series", blocks: np.ndarray) -> bool:
    """Return whether its numbers only rise or only fall in the blocks, and not as a counter's."""
    import pandas as pd

    steps = np.diff(pd.to_numeric(column, errors="coerce").to_numpy(float))[np.diff(blocks) == 0]
    steps = steps[np.isfinite(steps) & (steps != 0)]
    many = len(steps) >= len(blocks) / _ROWS_A_KEY
    return many and abs(np.sign(steps).sum()) == len(steps) and not np.allclose(steps, steps[0])


def _stretches(blocks: np.ndarray) -> np.ndarray:
    """Return each block cut into equal stretches."""
    places = np.arange(len(blocks)) - np.searchsorted(blocks, blocks)
    return blocks * _STRETCHES + places * _STRETCHES // np.bincount(blocks)[blocks]


def _is_expanded(cells: np.ndarray, keys: list[np.ndarray]) -> bool:
    """Return whether equal rows stand together, while the distinct ones move in no small steps."""
    import pandas as pd

    kinds = number_patterns(cells)
    for key in keys:
        if key.max() < len(cells) / _ROWS_A_KEY:
            kinds = pd.factorize(kinds * len(cells) + key)[0]
    runs = _runs(np.zeros(len(cells), int), kinds)
    if runs is None or runs[-1] >= (1 - _LEAST_REPEATS) * len(cells):
        return False
    distinct = cells[np.diff(runs, prepend=-1) > 0] == 1
    means = distinct.mean(axis=0)
    changes = np.count_nonzero(np.diff(distinct, axis=0)) / len(distinct)
    return bool(changes >= _LEAST_CHANGE * 2 * means @ (1 - means))
