"""`anova`: whether a larger model's further parameters are needed."""

import dataclasses
import math
from typing import Unpack

import jax
import numpy as np

from cifjax._kernel import check_seed
from cifjax.analysis.orders import Orders
from cifjax.analysis.result import Fit
from cifjax.analysis.score_test import Units, by_flips, is_unequal
from cifjax.data import Dataset
from cifjax.data.dataset import number_patterns
from cifjax.data.options import Reading, Source
from cifjax.notes import Note
from cifjax.notes.progress import waiting
from cifjax.results.anova import Anova

_USER = "a test of nested models"


@waiting("testing")
def anova(
    smaller: Fit,
    larger: Fit,
    data: "Source | None" = None,
    *,
    seed: int = 0,
    **reading: Unpack[Reading],
) -> Anova:
    """Return the likelihood-ratio test of the terms, covariates and slopes that only `larger` has.

    Both sets are fitted by maximum likelihood, whatever the fits' own methods, and under the larger
    one's design. `data` are the rows, which a loaded fit no longer has.

    >>> from cifjax import fit
    >>> rows, counts = [[0, 0], [0, 1], [1, 0], [1, 1]], [30, 10, 10, 20]
    >>> test = anova(fit(rows, "ml", 1, counts=counts), fit(rows, "ml", counts=counts))
    >>> round(test.statistic, 3), test.df
    (12.429, 1)
    """
    from scipy.special import chdtrc

    check_seed(seed)
    shared = _shared(smaller, larger)
    table = dataclasses.replace(larger._data(data, reading), edge=larger._edge)
    table.require_long_series(_USER)
    table.require_no_sum_terms(_USER)
    _require_rows_of(smaller, table)
    _require_rows_of(larger, table)
    with jax.enable_x64(True):
        nested = Orders.of(table.to_fit(), larger.terms)
        null = nested.fitted(shared)
        full = nested.fitted(np.ones_like(shared))
        if math.isnan(gain := full.log_likelihood - null.log_likelihood):
            raise FloatingPointError("Newton's method did not converge. Try fewer terms.")
        scores = nested.added_scores(null, full)
    rows = nested.rows
    statistic = 2 * float(rows.effective_size) * max(gain, 0)
    df = scores.shape[1]
    p_value = float(chdtrc(df, statistic)) if df else 1.0
    notes = [Note("nested-boundary")] if full.boundary else []
    if is_unequal(rows):
        units = Units.of(rows, table.plan)
        test = by_flips(np.random.default_rng(seed), units.members(rows) @ scores, units)
        p_value = test.p_value
        notes.append(Note("nested-by-signs", units=units.name))
    return Anova(statistic, df, p_value, tuple(notes))


def _shared(smaller: Fit, larger: Fit) -> np.ndarray:
    """Return which of the larger model's parameters the smaller has, or raise `ValueError`."""
    for fit in (smaller, larger):
        if not isinstance(fit, Fit):
            raise ValueError(f"anova takes two fits of terms, but got {type(fit).__name__}.")
        if fit._units or fit._passed_over or fit.plan.sum_terms or fit.plan.moderation.waves:
            raise ValueError(Note("nested-unfit"))
    if smaller.coding != larger.coding:
        raise ValueError("the two fits need the same variables, in the same order and coding.")
    few, many = (fit.plan.effects(fit.coding.score_names) for fit in (smaller, larger))
    terms = set(smaller.terms)
    moderating = {few[column] for column in smaller.plan.moderation.columns}
    moderators = [many[column] for column in larger.plan.moderation.columns]
    if not (terms <= set(larger.terms) and set(few) <= set(many) and moderating <= set(moderators)):
        raise ValueError(Note("not-nested"))
    effects = [effect in few for effect in many] * larger.terms.levels.width
    kept = [term in terms for term in larger.terms]
    slopes = [
        own and name in moderating for own in kept[larger.terms.mains :] for name in moderators
    ]
    shared = np.array(kept + effects + slopes)
    if shared.all():
        raise ValueError("the two fits have the same terms and covariates, so nothing is tested.")
    return shared


def _require_rows_of(fit: Fit, table: Dataset) -> None:
    """Raise `ValueError` if a fit was made from other rows, as far as it knows them."""
    own = table if fit._origin is None else fit._origin.data
    kinds = number_patterns(np.vstack([own.patterns, table.patterns]))
    differences = np.bincount(kinds, np.append(own.shares, -table.shares))
    if fit.rows != table.size or not np.allclose(differences, 0, atol=1e-12):
        raise ValueError("the two fits need the same rows, with the same counts and weights.")
