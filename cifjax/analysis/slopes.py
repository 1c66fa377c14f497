"""The test that no coupling depends on a moderator."""

import dataclasses
import math
from typing import cast

import numpy as np

from cifjax.analysis.orders import efficient_scores
from cifjax.analysis.score_test import Units, by_flips
from cifjax.data.study import NO_PLAN
from cifjax.estimators.approximate import higher
from cifjax.estimators.conclusion import extras_of
from cifjax.exact.newton import is_solved
from cifjax.inference.choice import with_completions
from cifjax.inference.engine import EngineName
from cifjax.lattice import Terms
from cifjax.learning.penalized import WEAK_PENALTY, penalized
from cifjax.objectives import Likelihood, Observations
from cifjax.objectives.design import Design
from cifjax.objectives.observations import term_rates


def slopes_p_value(terms: Terms, rows: Observations, engine: EngineName, seed: int) -> float:
    """Return the p-value of the slopes' scores where all are zero; NaN if there is no moderator."""
    moderation = rows.moderation
    if not moderation.columns:
        return math.nan

    def with_slopes_in(columns: list[int]) -> Observations:
        fewer = moderation._replace(columns=tuple(columns))
        design = dataclasses.replace(cast(Design, rows.design), moderation=fewer)
        return dataclasses.replace(rows, design=design, completions=None)

    tested = with_slopes_in(moderation.tested)
    if engine == "exact":
        tested = with_completions(terms, tested)
        loss = Likelihood.of(terms, tested)
    else:
        filled = higher.completed(terms, with_slopes_in([]), seed).rows
        tested = dataclasses.replace(tested, rows=filled, observed=None)
        loss = higher.loss_of(terms, tested)
    predictor = loss.predictor
    slopes = np.isin(np.arange(len(predictor)), predictor.places[terms.levels.width :])
    sample = (term_rates(terms, tested), tested.effective_size, WEAK_PENALTY, ~slopes)
    null = penalized(loss, *sample, extras_of(terms, tested))
    if not is_solved(null.status):
        return math.nan
    scores = efficient_scores(loss, tested, np.asarray(null.theta), ~slopes, slopes)
    units = Units.of(tested, NO_PLAN)
    test = by_flips(np.random.default_rng(seed), units.members(tested) @ scores, units)
    return float(test.p_value)
