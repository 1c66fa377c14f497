"""A model's local minima, the states that descend to each, and the passes between them.

A step flips one variable, and a descent always takes the step that lowers the energy most.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from cifjax import limits
from cifjax._kernel import TooLargeError
from cifjax.inference.listing import log_weights
from cifjax.inference.local import log_odds_of
from cifjax.models import Distribution
from cifjax.models.restricted import Machine
from cifjax.notes.progress import progress

# Without a table, passes are searched for between the minima that most rows descend to.
_SEARCHED_MINIMA = 30
# Energies that agree to so many decimals tie.
_DECIMALS = 9


class Basins(NamedTuple):
    """The `minima` with their `energies`, and each basin's number of states and its probability.

    `saddles` is the highest energy on the best path between two minima, for the first so many.
    `basin_of` gives the number of the minimum that each of some rows descends to.
    """

    minima: Int[np.ndarray, "minima n"]
    energies: Float[np.ndarray, " minima"]
    sizes: Int[np.ndarray, " minima"]
    probabilities: Float[np.ndarray, " minima"]
    saddles: Float[np.ndarray, "some some"]
    basin_of: Callable[[np.ndarray], np.ndarray]


def by_listing(model: Machine) -> Basins:
    """Return the basins of all states, with the lowest minimum first."""
    from scipy.special import softmax

    n = model.n
    energies = 0.0 - np.asarray(Distribution.from_model(model).table)
    levels = energies.round(_DECIMALS)
    ends = _descents(levels, n)
    minima = np.flatnonzero(ends == np.arange(len(ends), dtype=ends.dtype))
    if len(minima) > limits.MINIMA:
        raise TooLargeError(
            f"this model has {len(minima):,} local minima, and a landscape takes {limits.MINIMA:,}."
        )
    minima = minima[np.argsort(levels[minima], kind="stable")]
    del levels
    numbers = np.zeros(len(ends), np.int16)
    numbers[minima] = np.arange(len(minima))
    labels = numbers[ends]
    del ends, numbers
    saddles = _best_paths(_borders(energies, labels, len(minima)), energies[minima])
    # A level stretch that leads on downhill, or to an equal minimum, is no basin of its own.
    level_with = saddles <= energies[minima, None] + 10.0**-_DECIMALS
    kept, merged = np.unique(level_with.argmax(axis=1), return_inverse=True)
    labels = merged.astype(np.int16)[labels]
    powers = 1 << np.arange(n)[::-1]
    return Basins(
        (minima[kept, None] & powers > 0).astype(np.uint8),
        energies[minima[kept]],
        np.bincount(labels),
        np.bincount(labels, softmax(-energies)),
        saddles[np.ix_(kept, kept)],
        lambda rows: labels[rows.astype(np.int64) @ powers],
    )


def by_descent(model: Machine, rows: np.ndarray, shares: np.ndarray) -> Basins:
    """Return the basins that these distinct rows descend to, with the most visited first.

    Sizes count only those rows, and the saddles are the highest points of greedy paths.
    """
    log_odds = log_odds_of(model)
    minima, labels = np.unique(_descended(log_odds, rows), axis=0, return_inverse=True)
    probabilities = np.bincount(labels, shares)
    order = np.argsort(-probabilities, kind="stable")
    minima = minima[order]
    energies = 0.0 - log_weights(model, minima)
    some = slice(_SEARCHED_MINIMA)
    saddles = _best_paths(_greedy_passes(log_odds, minima[some], energies[some]), energies[some])
    numbers = {state.tobytes(): k for k, state in enumerate(minima)}
    pairs = zip(rows.astype(np.uint8), order.argsort()[labels], strict=True)
    numbers |= {row.tobytes(): label for row, label in pairs}

    def basin_of(rows: np.ndarray) -> np.ndarray:
        return np.array([numbers[row.tobytes()] for row in rows.astype(np.uint8)], int)

    sizes = np.bincount(labels)[order]
    return Basins(minima, energies, sizes, probabilities[order], saddles, basin_of)


def _descents(energies: np.ndarray, n: int) -> Int[np.ndarray, " states"]:
    """Return the state at which each state's descent ends. A tie goes to the lower number."""
    lowest = energies.copy()
    steps = np.zeros(len(energies), np.int32)
    for bit in progress("descending", range(n), unit="variable"):
        here, best, step = (array.reshape(-1, 2, 1 << bit) for array in (energies, lowest, steps))
        for side, is_lower in enumerate([np.less, np.less_equal]):
            better = is_lower(here[:, 1 - side], best[:, side])
            np.copyto(best[:, side], here[:, 1 - side], where=better)
            np.copyto(step[:, side], 1 << bit, where=better)
    del lowest
    ends = steps ^ np.arange(len(steps), dtype=np.int32)
    while not np.array_equal(further := ends[ends], ends):
        ends = further
    return ends


def _borders(energies: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """Return the lowest step from each basin into each other one; infinite where there is none."""
    lowest = np.full(count * count, np.inf)
    for bit in progress("finding barriers", range(len(labels).bit_length() - 1), unit="variable"):
        basins, heights = (array.reshape(-1, 2, 1 << bit) for array in (labels, energies))
        crossing = basins[:, 0] != basins[:, 1]
        places = basins[:, 0][crossing].astype(np.int32) * count + basins[:, 1][crossing]
        np.minimum.at(lowest, places, np.maximum(heights[:, 0][crossing], heights[:, 1][crossing]))
    return lowest.reshape(count, count)


def _best_paths(passes: np.ndarray, energies: np.ndarray) -> np.ndarray:
    """Return the least, over all chains of these passes, of the highest one on the way."""
    from scipy.cluster.hierarchy import cophenet, linkage
    from scipy.spatial.distance import squareform

    if len(passes) < 2:
        return energies[:, None]
    heights = np.minimum(passes, passes.T)[np.triu_indices(len(passes), 1)]
    # That is single linkage. By ranks, the heights come back to the last digit.
    values, ranks = np.unique(heights, return_inverse=True)
    saddles = values[squareform(cophenet(linkage(ranks * 1.0, "single"))).astype(int)]
    np.fill_diagonal(saddles, energies)
    return saddles


def _descended(log_odds: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> np.ndarray:
    x = rows.astype(np.uint8)
    moving = np.arange(len(x))
    while len(moving):
        rises = (2.0 * x[moving] - 1) * log_odds(x[moving])
        falls = rises.min(axis=1) < -(10.0**-_DECIMALS)
        moving = moving[falls]
        x[moving, rises.argmin(axis=1)[falls]] ^= 1
    return x


def _greedy_passes(
    log_odds: Callable[[np.ndarray], np.ndarray], minima: np.ndarray, energies: np.ndarray
) -> np.ndarray:
    """Return the top of a path between each two minima, by the cheapest flip that differs."""
    starts, goals = np.indices((len(minima),) * 2).reshape(2, -1)
    x = minima[starts]
    height = energies[starts]
    top = height.copy()
    while len(moving := np.flatnonzero((x != minima[goals]).any(axis=1))):
        rises = (2.0 * x[moving] - 1) * log_odds(x[moving])
        rises[x[moving] == minima[goals[moving]]] = np.inf
        x[moving, rises.argmin(axis=1)] ^= 1
        height[moving] += rises.min(axis=1)
        top = np.maximum(top, height)
    return top.reshape(len(minima), -1)
