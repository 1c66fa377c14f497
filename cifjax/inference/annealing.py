"""Sums that are too large to take, estimated by annealed importance sampling."""

import dataclasses
import math
import time
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from cifjax._kernel import AnyArray, seed_key
from cifjax.inference.exclusion import space_of
from cifjax.inference.quantity import CHAINS, Quantity
from cifjax.inference.threads import on_two_threads
from cifjax.lattice import energies
from cifjax.lattice.predictor import moves_couplings, shifted, tilt_of
from cifjax.lattice.space import Space
from cifjax.models.restricted import Machine
from cifjax.notes import Note, clock
from cifjax.notes.progress import extend, progress
from cifjax.objectives import Observations
from cifjax.objectives.observations import guessed
from cifjax.sampling.chains import updates_a_sweep
from cifjax.sampling.guide import Guide
from cifjax.sampling.guided import anneal_by_jumps
from cifjax.sampling.tempering import Annealing, Bridge, backward, bridge_to, forward, settle

# In nats: less than differences between models that matter.
_WANTED_ERROR = 0.02
# On sparse data that is much of a likelihood, so the error is also at most this share of the
# entropy of independent variables.
_RELATIVE_ERROR = 0.0005
# Site updates for one annealing: some seconds on a CPU.
_MOST_UPDATES = 1.5e9
# So many take about a second.
_BRIEF_UPDATES = 2e8
# Fewer steps save little beside compiling, and a model that needs more has other troubles.
_LEAST_STEPS = 256
_MOST_STEPS = 16384
# Log-weights have a variance of about length² / steps, if each sweep forgets the last.
_STEPS_A_SQUARED_LENGTH = 20
# From a guide the way is short, but most offers may be refused. It counts as about this long.
_GUIDED_LENGTH = np.float32(5)
# With fewer effective chains, the standard error is itself a poor estimate.
_LEAST_EFFECTIVE = CHAINS / 8
# The two directions disagree if they differ by this many nats, beyond so many standard errors.
_HARMLESS_GAP = 0.1
_GAP_ERRORS = 4
# Their log-likelihoods agree if they are within this share of each other.
_AGREEMENT = 0.005
# Sweeps that take a row's missing cells from their means to the model.
_FILLING_SWEEPS = 32
# Under a time limit, one walk takes at most this share of what is left.
_TIME_SHARE = 0.25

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


def estimate_psi(
    model: Machine,
    seed: int = 0,
    data: Observations | None = None,
    guide: Guide | None = None,
    potential: AnyArray | None = None,
) -> Quantity:
    """Return ψ by annealing, slowly enough for an error of at most 0.02 if that is affordable.

    Rows of `data` are annealed backwards, which shows any mode of theirs that was missed. The
    chains start from the `guide` if there is one, and otherwise from independent variables.
    """
    key_bridge, key_forward, key_back = jax.random.split(seed_key(seed), 3)
    bridge = _bridge(key_bridge, model, guide, potential)
    there = _walk(guide, back=False)
    unknown = np.full((CHAINS, model.n), np.nan)
    wanted = _wanted_error(model, data)
    result, steps = _slow_enough(
        there, key_forward, bridge, unknown, lambda run: bool(run.stderr <= wanted)
    )
    psi = Quantity(float(result.psi), False, float(result.stderr), float(result.effective_size))
    if result.effective_size < _LEAST_EFFECTIVE:
        return psi._replace(doubt="a few chains carry nearly all the weight")
    if data is None:
        return psi
    rows = some_rows(bridge, data, CHAINS, seed)
    steps = min(steps, _most_steps(model) // 2)
    back = anneal_on_threads(_walk(guide, back=True), key_back, bridge, rows, steps)
    gap = -float(back.psi) - psi.value
    if gap > _HARMLESS_GAP + _GAP_ERRORS * math.hypot(psi.stderr, float(back.stderr)):
        doubt = f"annealing back from the data gives a log Z that is {gap:.2g} higher"
        return psi._replace(doubt=doubt)
    return psi


def other_side(
    model: Machine, psi: float, mean: float, data: Observations, seed: int, guide: Guide | None
) -> Note:
    """Return how the `mean` log-likelihood of `data` under `psi` compares with annealing back.

    Annealing to the model flatters a likelihood in the mean. The mean log-weight of annealing back
    from the rows errs the other way (Burda et al. 2015), and the two meet as the steps grow.
    """
    key_bridge, key_back = jax.random.split(jax.random.fold_in(seed_key(seed), 1))
    bridge = _bridge(key_bridge, model, guide)

    def figure(back: Annealing) -> float:
        return mean + psi + float(back.log_weights.mean())

    def agrees(back: Annealing) -> bool:
        return abs(figure(back) - mean) <= _AGREEMENT * abs(mean)

    rows = some_rows(bridge, data, CHAINS, seed)
    back, _ = _slow_enough(_walk(guide, back=True), key_back, bridge, rows, agrees)
    kind = "sides-agree" if agrees(back) else "sides-differ"
    return Note(kind, forwards=mean, backwards=figure(back), rows=CHAINS, within=_AGREEMENT)


def anneal_rows(
    model: Machine, data: Observations, seed: int, fields: np.ndarray | None = None
) -> AnnealedRows:
    """Return the sums over the missing cells. A completion is drawn from the chains by weight.

    Each row's `fields` add to the start of θ.
    """
    walk = forward
    if fields is not None:
        usual = fields.mean(axis=0)
        model = model.with_theta(shifted(model.theta, usual))
        fields = fields - usual
        walk = _forward_in_fields
    key = seed_key(seed)
    rng = np.random.default_rng(seed)
    bridge = bridge_to(key, model, space_of(model, data.space.potential))
    gaps = data.gaps
    padding = (0, -len(gaps) % _ROWS_A_BATCH)
    given = np.where(gaps, np.nan, data.rows)
    given = given if fields is None else np.hstack([given, fields])
    given = np.pad(given.astype(np.float32), (padding, (0, 0)))
    wanted = _ROW_STEPS_A_SQUARED_LENGTH * float(bridge.length) ** 2 * gaps.mean()
    steps = int(np.clip(wanted, *_ROW_STEPS))
    shape = (_ROWS_A_BATCH, _ROW_CHAINS)
    parts = []
    batches = given.reshape(-1, _ROWS_A_BATCH, given.shape[1])
    for k, rows in enumerate(progress("summing over missing cells", batches)):
        chains = rows.repeat(_ROW_CHAINS, axis=0)
        result = anneal_on_threads(walk, jax.random.fold_in(key, k), bridge, chains, steps)
        by_row = Annealing(result.log_weights.reshape(shape), result.states.reshape(*shape, -1))
        chosen = (by_row.log_weights + rng.gumbel(size=shape)).argmax(axis=1)
        states = np.asarray(by_row.states, np.uint8)[np.arange(_ROWS_A_BATCH), chosen]
        parts.append((by_row.psi, by_row.stderr, states))
    columns = zip(*parts, strict=True)
    return AnnealedRows(*(np.concatenate(column)[: len(gaps)] for column in columns))


def _forward_in_fields(
    key: PRNGKeyArray, bridge: Bridge, both: np.ndarray, steps: int
) -> Annealing:
    given, fields = np.split(both, [bridge.model.n], axis=1)
    if moves_couplings(bridge.model.terms, fields):
        return _forward_row_by_row(key, bridge, given, steps, fields)
    return forward(key, bridge, given, steps, fields)


@jax.jit
def _forward_row_by_row(
    key: PRNGKeyArray, bridge: Bridge, given: Array, steps: int, fields: Array
) -> Annealing:
    """Return the same where each row's chains have couplings of their own."""

    def of_row(key: PRNGKeyArray, given: Array, field: Array) -> Annealing:
        model = bridge.model.with_theta(bridge.model.theta + field)
        return forward(key, dataclasses.replace(bridge, model=model), given, steps)

    rows = given.reshape(-1, _ROW_CHAINS, given.shape[1])
    ends = jax.vmap(of_row)(jax.random.split(key, len(rows)), rows, fields[::_ROW_CHAINS])
    return Annealing(ends.log_weights.ravel(), ends.states.reshape(given.shape))


def search_rows(model: Machine, data: Observations, fields: np.ndarray | None = None) -> np.ndarray:
    """Return each pattern's best completion among a few that were drawn and then cooled."""
    gaps = data.gaps
    best = np.array(data.rows, np.uint8)
    highest = np.full(len(gaps), -np.inf)
    drawn = anneal_rows(model, data, 0, fields).states
    space = space_of(model, data.space.potential)
    for key in jax.random.split(seed_key(0), _SEARCHES):
        cooled = settle(key, model, drawn, gaps, _COOLING, space, fields)
        energy = np.asarray(energies(model.terms, np.asarray(model.theta), cooled))
        energy = energy + np.asarray(space.log_weights(cooled))
        if fields is not None:
            energy = energy + tilt_of(model.terms, fields, np.asarray(cooled))
        better = energy > highest
        best[better] = np.asarray(cooled)[better]
        highest[better] = energy[better]
        drawn = settle(jax.random.fold_in(key, 1), model, cooled, gaps, _WARMING, space, fields)
    return best


def _wanted_error(model: Machine, data: Observations | None) -> float:
    if data is None:
        return _WANTED_ERROR
    from scipy.special import entr

    means = np.asarray(data.rates(model.terms.levels))
    return min(_WANTED_ERROR, _RELATIVE_ERROR * float((entr(means) + entr(1 - means)).sum()))


def _bridge(
    key: PRNGKeyArray, model: Machine, guide: Guide | None, potential: AnyArray | None = None
) -> Bridge:
    bridge = bridge_to(key, model, space_of(model, potential))
    return bridge if guide is None else dataclasses.replace(bridge, length=_GUIDED_LENGTH)


def _walk(guide: Guide | None, *, back: bool) -> Callable[..., Annealing]:
    """Return the annealing to the model, or the one `back`."""
    if guide is None:
        return backward if back else forward
    return lambda key, bridge, x, steps: anneal_by_jumps(key, bridge, guide, x, steps, back)


def some_rows(bridge: Bridge, data: Observations, count: int, seed: int) -> np.ndarray:
    """Return rows at random, in float32, with their missing cells drawn."""
    some = data.only(np.random.default_rng(seed).choice(len(data.rows), count, p=data.shares))
    return drawn_by_chains(bridge.model, some, data.means(), seed, bridge.space)


def drawn_by_chains(
    model: Machine, data: Observations, means: AnyArray, seed: int, space: Space
) -> np.ndarray:
    """Return the rows in float32, with their gaps drawn by Gibbs sweeps from these `means`."""
    rows = guessed(data, means, seed).astype(np.float32)
    if data.observed is None:
        return rows
    return np.array(settle(seed_key(seed), model, rows, data.gaps, np.ones(_FILLING_SWEEPS), space))


def _most_steps(model: Machine) -> int:
    updates = CHAINS * updates_a_sweep(model.terms)
    return int(np.clip(_MOST_UPDATES / updates, _LEAST_STEPS, _MOST_STEPS))


def _slow_enough(
    walk: Callable[..., Annealing],
    key: PRNGKeyArray,
    bridge: Bridge,
    x: np.ndarray,
    is_good: Callable[[Annealing], bool],
) -> tuple[Annealing, int]:
    """Return an annealing that `is_good`, or else the longest that is affordable; and its steps."""
    most = _most_steps(bridge.model)
    wanted = int(np.clip(_STEPS_A_SQUARED_LENGTH * float(bridge.length) ** 2, _LEAST_STEPS, most))
    # Before a long walk, or under a time limit, a short one shows what a step takes.
    brief = wanted * CHAINS * updates_a_sweep(bridge.model.terms) <= _BRIEF_UPDATES
    steps = wanted if brief and math.isinf(clock.seconds_left()) else _LEAST_STEPS
    with progress("estimating the likelihood", total=steps, unit="step") as bar:
        while True:
            started = time.monotonic()
            result = anneal_on_threads(walk, jax.random.fold_in(key, steps), bridge, x, steps)
            pace = steps / (time.monotonic() - started)
            bar.update(steps)
            in_time = _TIME_SHARE * clock.seconds_left() * pace
            longer = int(min(max(4 * steps, wanted), most, in_time))
            if is_good(result) or longer < 2 * steps:
                return result, steps
            steps = longer
            extend(bar, steps, steps / pace)


def anneal_on_threads(
    walk: Callable[..., Annealing], key: PRNGKeyArray, bridge: Bridge, x: np.ndarray, steps: int
) -> Annealing:
    """Return `forward` or `backward` from the chains `x`, on two threads."""
    ends = on_two_threads(
        lambda key, half: walk(key, bridge, half, steps), key, x.astype(np.float32)
    )
    return jax.device_get(ends)
