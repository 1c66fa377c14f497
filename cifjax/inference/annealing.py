"""Sums that are too large to take, estimated by annealed importance sampling."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from cifjax._kernel import seed_key
from cifjax.data import MISSING, Dataset
from cifjax.inference.halves import in_halves
from cifjax.inference.quantity import CHAINS, Quantity
from cifjax.lattice import energies
from cifjax.models import LogLinear
from cifjax.notes.progress import progress
from cifjax.sampling.tempering import Annealing, Bridge, backward, bridge_to, forward, settle

# In nats: less than differences between models that matter.
_WANTED_ERROR = 0.02
# Site updates for one annealing: some seconds on a CPU.
_MOST_UPDATES = 1.5e9
# Fewer steps save little beside compiling, and a model that needs more has other troubles.
_LEAST_STEPS = 256
_MOST_STEPS = 16384
# Log-weights have a variance of about length² / steps, if each sweep forgets the last.
_STEPS_A_SQUARED_LENGTH = 20
# This many factors of high-order terms take as long as a site update of pairs.
_FACTORS_AN_UPDATE = 20
# With fewer effective chains, the standard error is itself a poor estimate.
_LEAST_EFFECTIVE = CHAINS / 8
# The two directions disagree if they differ by this many nats, beyond so many standard errors.
_HARMLESS_GAP = 0.1
_GAP_ERRORS = 4
# More than the bridge, every lengthening of the walk, and the way back can use.
_KEYS = 16

# A row's error may be far larger than ψ's, since it averages out over the rows.
# So rows get fewer chains and steps, by the same rule, in batches of one shape.
_ROW_CHAINS = 32
_ROWS_A_BATCH = 64
_ROW_STEPS = (32, 1024)
_ROW_STEPS_A_SQUARED_LENGTH = 8

# Inverse temperatures at which a search for the likeliest completion cools, and then warms again.
_COOLING = np.append(np.geomspace(1, 20, 30), [1e4] * 3)
_WARMING = np.full(len(_COOLING), 0.7)
# Each search can end in another local mode, and the best is kept.
_SEARCHES = 16


class AnnealedRows(NamedTuple):
    """Each pattern's log Σ exp(energy) over its completions, its error, and a random completion."""

    log_sums: np.ndarray
    errors: np.ndarray
    states: np.ndarray


def estimate_psi(model: LogLinear, seed: int = 0, data: Dataset | None = None) -> Quantity:
    """Return ψ by annealing, slowly enough for an error of 0.02 if that is affordable.

    Rows of `data` are annealed backwards, which shows any mode of theirs that was missed.
    """
    keys = iter(jax.random.split(seed_key(seed), _KEYS))
    bridge = bridge_to(next(keys), model)
    unknown = np.full((CHAINS, model.n), np.nan)
    factors = len(model.terms) * model.terms.order if model.terms.order > 2 else 0
    updates = CHAINS * max(model.n, factors // _FACTORS_AN_UPDATE)
    most = int(np.clip(_MOST_UPDATES / updates, _LEAST_STEPS, _MOST_STEPS))
    steps = int(np.clip(_STEPS_A_SQUARED_LENGTH * float(bridge.length) ** 2, _LEAST_STEPS, most))
    with progress("estimating the likelihood", unit="step") as bar:
        while True:
            result = _anneal(forward, next(keys), bridge, unknown, steps)
            bar.update(steps)
            if result.stderr <= _WANTED_ERROR or 2 * steps > most:
                break
            steps = min(4 * steps, most)
    psi = Quantity(float(result.psi), False, float(result.stderr), float(result.effective_size))
    if result.effective_size < _LEAST_EFFECTIVE:
        return psi._replace(doubt="a few chains carry nearly all the weight")
    if data is None:
        return psi
    back = _anneal(backward, next(keys), bridge, _filled_rows(data, seed), min(steps, most // 2))
    gap = -float(back.psi) - psi.value
    if gap > _HARMLESS_GAP + _GAP_ERRORS * math.hypot(psi.stderr, float(back.stderr)):
        doubt = f"annealing back from the data gives a log Z that is {gap:.2g} higher"
        return psi._replace(doubt=doubt)
    return psi


def anneal_rows(model: LogLinear, patterns: np.ndarray, seed: int) -> AnnealedRows:
    """Return the sums over the missing cells. A completion is drawn from the chains by weight."""
    key = seed_key(seed)
    rng = np.random.default_rng(seed)
    bridge = bridge_to(key, model)
    gaps = patterns == MISSING
    padding = (0, -len(patterns) % _ROWS_A_BATCH)
    given = np.pad(np.where(gaps, np.nan, patterns).astype(np.float32), (padding, (0, 0)))
    wanted = _ROW_STEPS_A_SQUARED_LENGTH * float(bridge.length) ** 2 * gaps.mean()
    steps = int(np.clip(wanted, *_ROW_STEPS))
    shape = (_ROWS_A_BATCH, _ROW_CHAINS)
    parts = []
    batches = given.reshape(-1, _ROWS_A_BATCH, model.n)
    for k, rows in enumerate(progress("summing over missing cells", batches)):
        chains = rows.repeat(_ROW_CHAINS, axis=0)
        result = _anneal(forward, jax.random.fold_in(key, k), bridge, chains, steps)
        by_row = Annealing(result.log_weights.reshape(shape), result.states.reshape(*shape, -1))
        chosen = (by_row.log_weights + rng.gumbel(size=shape)).argmax(axis=1)
        states = np.asarray(by_row.states, np.uint8)[np.arange(_ROWS_A_BATCH), chosen]
        parts.append((by_row.psi, by_row.stderr, states))
    columns = zip(*parts, strict=True)
    return AnnealedRows(*(np.concatenate(column)[: len(patterns)] for column in columns))


def search_rows(model: LogLinear, patterns: np.ndarray) -> np.ndarray:
    """Return each pattern's best completion among a few that were drawn and then cooled."""
    gaps = patterns == MISSING
    best = patterns.copy()
    highest = np.full(len(patterns), -np.inf)
    drawn = anneal_rows(model, patterns, 0).states
    for key in jax.random.split(seed_key(0), _SEARCHES):
        cooled = settle(key, model, drawn, gaps, _COOLING)
        energy = np.asarray(energies(model.terms, np.asarray(model.theta), cooled))
        better = energy > highest
        best[better] = np.asarray(cooled)[better]
        highest[better] = energy[better]
        drawn = settle(jax.random.fold_in(key, 1), model, cooled, gaps, _WARMING)
    return best


def _filled_rows(data: Dataset, seed: int) -> np.ndarray:
    """Return a random row for each chain, with its missing cells drawn from their means."""
    rng = np.random.default_rng(seed)
    rows = data.patterns[rng.choice(len(data.shares), CHAINS, p=data.shares)]
    return np.where(rows == MISSING, rng.random(rows.shape) < data.means(), rows)


def _anneal(
    walk: Callable[..., Annealing], key: PRNGKeyArray, bridge: Bridge, x: np.ndarray, steps: int
) -> Annealing:
    return in_halves(lambda key, half: walk(key, bridge, half, steps), key, x.astype(np.float32))
