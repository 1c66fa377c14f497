"""How well a model fits the rows that it was fitted to: one figure, and its misses in words."""

import itertools
import math

import jax
import numpy as np

from cifjax._kernel import seed_key
from cifjax.data import Dataset
from cifjax.inference import Engine
from cifjax.inference.base_rates import given_margins
from cifjax.inference.modes import false_mode
from cifjax.lattice import Terms
from cifjax.lattice.states import products
from cifjax.notes import Note
from cifjax.objectives import Observations
from cifjax.objectives.observations import at_even_steps
from cifjax.results.prediction import Prediction, Shares, checked_cells

# A fit whose moments are further off than this, in standard errors, gets a warning.
_MOST_GAP = 2
# Where the model's moments must be drawn, there are so many draws for each row, within bounds.
_DRAWS_A_ROW = 4
_DRAWS = (16_384, 200_000)
# A product of ranks is no share, and gets its variance from so many rows.
_SPREAD_ROWS = 4096
# The chance of naming a miss of each kind, if the model is right.
_FALSE_ALARMS = 0.05
# Two percentages are rounded so that they differ by this many in the last digit, within a limit.
_STEPS_APART = 4
_MOST_DIGITS = 4


def moment_gap(
    engine: Engine, terms: Terms, data: Observations, kept: np.ndarray, seed: int
) -> tuple[float, list[Note]]:
    """Return the root mean square distance of the kept terms' moments, and any warning on it.

    It is in standard errors of the data's moments, less the noise of any draws. A standard error
    is that of no more rows than the draws are worth.
    """
    data, rows, model = _predicted(engine, data, [terms], seed)
    rows = min(rows, model.worth)
    observed = np.asarray(data.moments(terms))
    spreads = [shares * (1 - shares) for shares in (observed, model.etas[0])]
    if not terms.levels.is_binary:
        some = np.asarray(data.rows)[at_even_steps(data.shares, _SPREAD_ROWS)]
        spreads = [
            np.where(terms.sizes > 1, products(terms, some).var(axis=0), own) for own in spreads
        ]
    variances = np.maximum(spreads[0], 1 / rows) / rows
    squares = ((model.etas[0] - observed) ** 2 - spreads[1] / model.worth) / variances
    gap = math.sqrt(max(0, squares[kept].sum() / max(1, kept.sum())))
    if not model.trusted:
        return math.nan, [Note("unmeasured-moments", gap=gap)]
    return gap, [Note("unmatched-moments", gap=gap)] if gap > _MOST_GAP else []


def false_modes(engine: Engine, data: Observations, seed: int) -> list[Note]:
    """Return a warning if much of the model's mass is far from all of the data."""
    if (mode := false_mode(engine.model, data, seed)) is None:
        return []
    return [Note("false-mode", share=mode.share, ones=mode.ones, usual=data.means().sum())]


def misses(engine: Engine, data: Dataset, seed: int) -> tuple[Note, ...]:
    """Return the clearest miss in the number of ones, and the clearest among pairs and triples."""
    levels = data.coding.scales
    sets = checked_cells(levels, seed)
    prediction = _predicted(*given_margins(engine, data.observations()), sets, seed)
    if not prediction.moments.trusted:
        return (Note("unmeasured-misses"),)
    found = []
    shares = prediction.of_ones(levels)
    if (clarity := _clarity(shares, prediction)).any():
        # Shares sum to 1, so a shortage here is the echo of an excess there, which says more.
        excess = clarity * (shares.observed > shares.predicted)
        ones = int((excess if excess.any() else clarity).argmax())
        kind = "missed-ones" if ones else "missed-none"
        kind = kind if levels.is_binary else "missed-sum"
        found.append(Note(kind, ones=ones, **_percentages(shares, ones)))
    each = map(prediction.of_terms, sets, range(len(sets)))
    shares = Shares(*map(np.concatenate, zip(*each, strict=True)))
    if (clarity := _clarity(shares, prediction)).any():
        place = int(clarity.argmax())
        term = next(itertools.islice(itertools.chain(*sets), place, None))
        names = [data.variables[i] for i in term]
        if not levels.is_binary:
            own = (*sets[0].settings, *sets[1].settings)[place]
            names = list(map(data.coding.name_at, term, np.maximum(own, 1)))
        kind = "missed-term" if levels.is_binary else "missed-cell"
        found.append(Note(kind, names=names, **_percentages(shares, place)))
    return tuple(found) or (Note("no-misses"),)


def _predicted(engine: Engine, data: Observations, sets: list[Terms], seed: int) -> Prediction:
    draws = int(np.clip(_DRAWS_A_ROW * data.effective_size, *_DRAWS))
    # A key of its own, since the fit may have followed the noise of the seed's other draws.
    key = jax.random.fold_in(seed_key(seed), draws)
    return Prediction.of(engine, data, sets, key, seed, draws)


def _clarity(shares: Shares, prediction: Prediction) -> np.ndarray:
    """Return each share's surprise, or 0 if chance can explain it by Bonferroni's rule."""
    from scipy.special import chdtri

    statistics = prediction.surprises(shares)
    return np.where(statistics > chdtri(1, _FALSE_ALARMS / len(statistics)), statistics, 0)


def _percentages(shares: Shares, place: int) -> dict[str, float]:
    """Return two shares, and the decimals of a percentage that tell them apart and from zero."""
    observed = shares.observed[place]
    predicted = shares.predicted[place]
    step = min(abs(observed - predicted) / _STEPS_APART, observed or 1, predicted or 1)
    digits = int(np.clip(math.ceil(-math.log10(100 * step)), 0, _MOST_DIGITS))
    return {"observed": observed, "predicted": predicted, "digits": digits}
