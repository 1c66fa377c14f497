"""How well a model fits the rows that it was fitted to: one figure, and its misses in words."""

import itertools
import math
from typing import NamedTuple

import jax
import numpy as np

from cifjax._compiling import program
from cifjax._kernel import seed_key
from cifjax.data import Dataset
from cifjax.inference import Engine
from cifjax.inference.engine import Moments
from cifjax.inference.modes import false_mode
from cifjax.lattice import Terms
from cifjax.notes import Note
from cifjax.results.checks import completed, ones_in, some_triples

# A fit whose moments are further off than this, in standard errors, gets a warning.
_MOST_GAP = 2
# Where the model's moments must be drawn, there are so many draws for each row, within bounds.
_DRAWS_A_ROW = 4
_DRAWS = (16_384, 200_000)
# The chance of naming a miss of each kind, if the model is right.
_FALSE_ALARMS = 0.05
# It keeps the logarithm of an impossible event's share finite.
_LEAST_SHARE = 1e-12
# Two percentages are rounded so that they differ by this many in the last digit, within a limit.
_STEPS_APART = 4
_MOST_DIGITS = 4

_fold_in = program(jax.random.fold_in)


class _Compared(NamedTuple):
    """Complete data, how many independent `rows` they are worth, and what the model predicts."""

    data: Dataset
    rows: float
    model: Moments


def moment_gap(
    engine: Engine, terms: Terms, data: Dataset, kept: np.ndarray, seed: int
) -> tuple[float, list[Note]]:
    """Return the root mean square distance of the kept terms' moments, and any warning on it.

    It is in standard errors of the data's moments, less the noise of any draws. A standard error
    is that of no more rows than the draws are worth.
    """
    data, rows, model = _compare(engine, data, [terms], seed)
    rows = min(rows, model.worth)
    observed = data.moments(terms)
    variances = np.maximum(observed * (1 - observed), 1 / rows) / rows
    squares = ((model.etas[0] - observed) ** 2 - _variances(model.etas[0], model.worth)) / variances
    gap = math.sqrt(max(0, squares[kept].sum() / max(1, kept.sum())))
    if not model.trusted:
        return math.nan, [Note("unmeasured-moments", gap=gap)]
    return gap, [Note("unmatched-moments", gap=gap)] if gap > _MOST_GAP else []


def false_modes(engine: Engine, data: Dataset, seed: int) -> list[Note]:
    """Return a warning if much of the model's mass is far from all of the data."""
    if (mode := false_mode(engine.model, data, seed)) is None:
        return []
    return [Note("false-mode", share=mode.share, ones=mode.ones, usual=data.means().sum())]


def misses(engine: Engine, data: Dataset, seed: int) -> tuple[Note, ...]:
    """Return the clearest miss in the number of ones, and the clearest among pairs and triples."""
    sets = [Terms.up_to(data.n, 2), some_triples(data.n, seed)]
    data, rows, model = _compare(engine, data, sets, seed)
    if not model.trusted:
        return (Note("unmeasured-misses"),)
    found = []
    observed = ones_in(data)
    clarity = _clarity(observed, model.ones, rows, model.worth)
    if clarity.any():
        # Shares sum to 1, so a shortage here is the echo of an excess there, which says more.
        excess = clarity * (observed > model.ones)
        ones = int((excess if excess.any() else clarity).argmax())
        kind = "missed-ones" if ones else "missed-none"
        found.append(Note(kind, ones=ones, **_shares(observed[ones], model.ones[ones])))
    observed = np.concatenate([data.moments(terms) for terms in sets])
    predicted = np.concatenate(model.etas)
    clarity = _clarity(observed, predicted, rows, model.worth)
    if clarity.any():
        place = int(clarity.argmax())
        term = next(itertools.islice(itertools.chain(*sets), place, None))
        names = [data.variables[i] for i in term]
        found.append(Note("missed-term", names=names, **_shares(observed[place], predicted[place])))
    return tuple(found) or (Note("no-misses"),)


def _compare(engine: Engine, data: Dataset, sets: list[Terms], seed: int) -> _Compared:
    draws = int(np.clip(_DRAWS_A_ROW * data.effective_size, *_DRAWS))
    # A key of its own, since the fit may have followed the noise of the seed's other draws.
    model = engine.moments(_fold_in(seed_key(seed), draws), sets, draws)
    return _Compared(*completed(engine, data, seed), model)


def _variances(shares: np.ndarray, rows: float) -> np.ndarray:
    return shares * (1 - shares) / rows


def _clarity(observed: np.ndarray, predicted: np.ndarray, rows: float, draws: float) -> np.ndarray:
    """Return each share's binomial likelihood-ratio statistic, or 0 if chance can explain it.

    Unlike a z, it also holds for rare events. The test has Bonferroni's correction.
    """
    from scipy.special import chdtri, rel_entr

    least = max(_LEAST_SHARE, 1 / (draws + 1))
    observed = observed.clip(0, 1)
    predicted = predicted.clip(least, 1 - least)
    divergences = rel_entr(observed, predicted) + rel_entr(1 - observed, 1 - predicted)
    statistics = 2 * divergences / (1 / rows + 1 / draws)
    return np.where(statistics > chdtri(1, _FALSE_ALARMS / len(observed)), statistics, 0)


def _shares(observed: float, predicted: float) -> dict[str, float]:
    """Return two shares, and the decimals of a percentage that tell them apart and from zero."""
    step = min(abs(observed - predicted) / _STEPS_APART, observed or 1, predicted or 1)
    digits = int(np.clip(math.ceil(-math.log10(100 * step)), 0, _MOST_DIGITS))
    return {"observed": observed, "predicted": predicted, "digits": digits}
