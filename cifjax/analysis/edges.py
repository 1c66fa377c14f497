"""Rows that were included for their sum: the sharp lower edge that shows it, and what lies below.

The terms are then fitted to the rows that reach the edge, given that they do. The model gets a
potential on the lower sums, under which each is as rare as in the data.
"""

import dataclasses

import jax
import numpy as np

from cifjax._kernel import seed_key
from cifjax.data import Dataset
from cifjax.data.one_hot import is_full, one_hot_sets
from cifjax.estimators.auto import Auto
from cifjax.estimators.estimate import Estimate
from cifjax.estimators.estimator import solved
from cifjax.estimators.registry import suited
from cifjax.inference import Engine, engine_for
from cifjax.inference.engine import Placed
from cifjax.inference.rare_sums import beyond
from cifjax.lattice import Terms
from cifjax.lattice.space import at_least
from cifjax.models.boltzmann import model_of
from cifjax.notes import Note
from cifjax.notes.progress import waiting
from cifjax.objectives import Observations
from cifjax.objectives.dependence import Dependence
from cifjax.results.prediction import completed

# An edge has so many rows, and at most this share of as many lie below it.
_LEAST_ROWS = 10
_STRAY_SHARE = 0.1
# The sum below it has at most this share of the rows that the model expects there.
_SHORTFALL = 0.5
# So few have at most this chance. False alarms are rarer, since the model has seen the rows.
_CHANCE = 0.01
# A row at the edge speaks for at most so many below it, or one rare pattern could decide.
_MOST_ROWS_BELOW = 2
# With a mean sum further above an edge, the rows below it may be lacking only by chance.
_MOSTLY_AT_THE_EDGE = 0.5


def is_open(data: Dataset) -> bool:
    """Return whether it is left to us to say if the rows were included for their sum."""
    settled = data.edge is not None or data.plan.sum_at_least or data.plan.sum_terms
    return data.coding.scales.is_binary and not settled


def edge_of(rows: Observations, terms: Terms, seed: int, fitted: Estimate | None = None) -> int:
    """Return the lower edge of the sums that pairs and one-hot sets do not explain, or else 0.

    It goes by the `fitted` estimate, or else by a rough one of the pairs among the terms.
    """
    if terms.order == 1 or not (candidates := _sharp_sums(rows)):
        return 0
    # Each question that everybody answers adds one to every sum.
    full = [members for members in one_hot_sets(rows) if is_full(rows, members)]
    if not (candidates := [ones for ones in candidates if len(full) < ones < terms.n - 1]):
        return 0
    with jax.enable_x64(True), waiting("looking at the sums"):
        if fitted is None:
            terms = terms.where(terms.sizes <= 2)
            estimator, ready = suited(Auto(refine=False), terms, rows)
            fitted = solved(estimator, seed_key(seed), terms, ready)
        engine = _engine(fitted, terms)
        at = engine.at(completed(engine, rows, seed)[0])
    movable = ~np.isin(np.arange(terms.n), [column for members in full for column in members])
    chances = [_chance(at, ones, movable) for ones in candidates]
    return candidates[int(np.argmin(chances))] if min(chances) < _CHANCE else 0


def keeps_to(rows: Observations, edge: int) -> bool:
    """Return whether all but stray rows can reach this sum."""
    most = np.sum(rows.rows + rows.gaps, axis=1)
    frequencies = np.asarray(rows.frequencies)
    return bool(frequencies[most < edge].sum() <= _STRAY_SHARE * frequencies[most == edge].sum())


def allowing_for_edge(data: Dataset, terms: Terms, seed: int) -> Dataset:
    """Return the data with their edge, and a note if they have one."""
    if not is_open(data):
        return data
    rows = data.observations()
    edge = edge_of(rows, terms, seed)
    notes = [Note("taken-as-selected", least=edge)] if edge else []
    # Pairs can explain an edge just below the top, and nothing else can be told from it.
    top = data.n - 1
    if top > 1 and top in _sharp_sums(rows) and rows.means().sum() < top + _MOSTLY_AT_THE_EDGE:
        notes.append(Note("edge-at-the-top"))
    return dataclasses.replace(data, edge=edge, notes=(*data.notes, *notes))


def with_low_sums(estimate: Estimate, terms: Terms, data: Dataset, seed: int) -> Estimate:
    """Return the estimate with the potential below the data's edge, if they have one."""
    if not data.edge:
        return estimate
    engine = _engine(estimate, terms)
    rows = completed(engine, data.observations().under(at_least(data.n, data.edge)), seed)[0]
    potential = beyond(engine.at(rows), np.zeros(data.n + 1), data.edge, -1)
    return dataclasses.replace(estimate, potential=potential)


def _sharp_sums(rows: Observations) -> list[int]:
    """Return the sums that may be an edge: of the complete rows, or of all rows' observed cells."""
    sums = np.asarray(rows.rows).sum(axis=1, dtype=int)
    found = set()
    for frequencies in (rows.frequencies, rows.frequencies * ~rows.incomplete):
        seen = np.bincount(sums, frequencies)
        below = seen.cumsum() - seen
        sharp = (seen >= _LEAST_ROWS) & (below <= _STRAY_SHARE * seen)
        # A sum that is fixed, with no row above it either, is no sign of a selection.
        found |= set(np.flatnonzero(sharp & (seen.cumsum() < seen.cumsum()[-1])).tolist())
    return sorted(found - {0})


def _chance(at: Placed, edge: int, movable: np.ndarray) -> float:
    """Return the chance of so few rows just below the edge, among those at it or just below.

    Each row at the edge tells by the odds of losing each of its ones how many to expect there.
    """
    from scipy.special import betainc

    x = np.asarray(at.rows.rows, float)
    sums = x.sum(axis=1)
    here = sums == edge
    frequencies = np.asarray(at.rows.frequencies)
    if (dependence := Dependence.of(at.rows)) is not None:
        frequencies = frequencies / dependence.inflation(here[:, None] * 1.0, at.rows)
    log_odds = at.log_odds()(x[here], here)
    with np.errstate(over="ignore"):
        odds = np.where(x[here] * movable, np.exp(-log_odds), 0).sum(axis=1)
    expected = frequencies[here] @ np.minimum(odds / (x.shape[1] - edge + 1), _MOST_ROWS_BELOW)
    below = frequencies[sums == edge - 1].sum()
    if not below < _SHORTFALL * expected:
        return 1.0
    reached = frequencies[here].sum()
    return float(betainc(reached, below + 1, reached / (reached + expected)))


def _engine(estimate: Estimate, terms: Terms) -> Engine:
    effects = None if estimate.effects is None else np.nan_to_num(estimate.effects.values)
    model = estimate.machine or model_of(terms, np.nan_to_num(estimate.theta))
    return engine_for(model, effects=effects)
