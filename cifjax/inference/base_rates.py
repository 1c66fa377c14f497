"""The main effects of each short series, once all else is known."""

import dataclasses
import functools
from typing import cast

import numpy as np
from jaxtyping import Float, Int

from cifjax.inference.engine import Engine
from cifjax.inference.local import log_odds_of
from cifjax.lattice.levels import Levels
from cifjax.lattice.predictor import shifted
from cifjax.objectives import Observations
from cifjax.objectives.design import Design
from cifjax.objectives.swaps import by_series

# Steps of Newton's method, each with one of EM on the series' spread.
_STEPS = 40
_LONGEST_STEP = 1.0
# A prior with this precision only keeps a constant column finite.
_WEAK_PRECISION = 0.01


def base_rates(
    levels: Levels,
    offsets: Float[np.ndarray, "rows indicators"],
    data: Observations,
    members: Int[np.ndarray, " rows"],
    count: int,
    *,
    shrunk: bool = True,
) -> tuple[Float[np.ndarray, "count n"], Float[np.ndarray, " indicators"]]:
    """Return what each series adds to its cells' log-odds, `shrunk` by a prior that is learned.

    For an ordinal variable that is for each step, and all series share what is added to each level.
    """
    from scipy.special import softmax

    ranks = np.arange(max(levels.counts))
    shape = np.zeros(len(levels.owners))
    shaped = np.take(levels.counts, levels.owners) > 2
    seen = levels.chances(data.rates(levels), data.effective_size)
    totals = functools.partial(by_series, members, count)
    weights = np.asarray(data.frequencies)[:, None] * ~data.gaps
    mean = np.zeros(levels.n)
    deviations = np.zeros((count, len(mean)))
    variance = 1.0 if shrunk else 1 / _WEAK_PRECISION
    for _ in range(_STEPS):
        log_odds = offsets + shape + levels.on_indicators(mean + deviations[members])
        chances = softmax(levels.logits(log_odds), axis=2)
        expected = chances @ ranks
        slopes = totals(weights * (data.rows - expected))
        curvatures = totals(weights * (chances @ ranks**2 - expected**2))
        if shaped.any():
            # A step of proportional fitting, less its part along the ranks, which Newton's takes.
            margins = np.einsum("rn,rnk->nk", weights, chances)
            change = levels.log_odds(seen) - levels.log_odds(margins)
            trend = change[levels.ranks == np.take(levels.counts, levels.owners) - 1] / (
                np.array(levels.counts) - 1
            )
            shape += shaped * (change - levels.on_indicators(trend)).clip(
                -_LONGEST_STEP, _LONGEST_STEP
            )
        precisions = curvatures + 1 / variance
        pulls = slopes - deviations / variance
        slope = (slopes - curvatures * pulls / precisions).sum(axis=0) - _WEAK_PRECISION * mean
        step = slope / ((curvatures / (precisions * variance)).sum(axis=0) + _WEAK_PRECISION)
        step = step.clip(-_LONGEST_STEP, _LONGEST_STEP)
        mean += step
        deviations += ((pulls - curvatures * step) / precisions).clip(-_LONGEST_STEP, _LONGEST_STEP)
        if shrunk:
            variance = (deviations**2 + 1 / precisions).mean(axis=0)
    return mean + deviations, shape


def given_margins(engine: Engine, data: Observations) -> tuple[Engine, Observations]:
    """Return the engine and the rows under which each short series has its own means.

    A model's base rates are shrunk, so they vary too little to predict the rows' moments.
    """
    if not data.in_short_series:
        return engine, data
    model, rows, _ = at = engine.at(data)
    design = cast(Design, rows.design)
    fields = cast(np.ndarray, at.fields)
    levels = model.terms.levels
    x = np.where(data.gaps, levels.on_scores(data.rates(levels)), data.rows)
    possible = data.rows + data.gaps
    offsets = log_odds_of(model)(x) + fields
    offsets += rows.space.log_odds(possible.sum(axis=1, keepdims=True) - possible)
    members = design.own_series
    rates, shape = base_rates(levels, offsets, data, members, members.max() + 1, shrunk=False)
    fields = fields[:, levels.ranks == 1] + rates[members]
    n = model.n
    own = Design(fields, np.zeros(n), np.ones(n), np.full(n, -1), design.clusters)
    matched = type(engine)(
        engine.model.with_theta(shifted(model.theta, shape)), engine.data, np.eye(n)
    )
    return matched, dataclasses.replace(data, design=own).under(data.space.potential)
