"""One training of a machine with hidden units, by the recipe that serves every table."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray

from cifjax._kernel import matmul
from cifjax.data import MISSING, Dataset
from cifjax.lattice.layers import Layers, Parts
from cifjax.learning import PersistentContrastiveDivergence, Rule
from cifjax.learning.centred import Shrinkage, centred
from cifjax.learning.loop import Position, take_steps
from cifjax.models import RestrictedBoltzmannMachine
from cifjax.notes import clock
from cifjax.notes.progress import progress
from cifjax.objectives import Observations
from cifjax.objectives.observations import at_even_steps, smoothed
from cifjax.sampling.tempering import settle

# Rows in a batch, and chains in a persistent rule.
BATCH = 256
# Past so many steps or units the rate is less, or the machine grows modes that no chain visits.
_RATE = 0.015
_FULL_RATE_STEPS = 32_000
_FULL_RATE_UNITS = 128
# To find such modes, so many persistent chains start afresh after each stride, until near the end.
_RESTARTS = 8
_RESTARTING_UNTIL = 0.97
_ADAM_MEMORY = 0.99
# The spread of the starting weights.
_START_SCALE = 0.1
# Steps come in strides of one compiled program. Missing cells are drawn again before each.
STRIDE = 250
_FILLING_SWEEPS = 2
# Pairs are shrunk this many times as hard as the weights, since each has far fewer rows to go by.
_PAIR_SHRINKAGE = 10
# A unit with no weights feels no gradient, so shrinkage sets in between these shares of the steps.
_SHRINKING_FROM = (0.15, 0.35)
# Weighted rows are resampled to so many times their number. No table is held with more cells.
_OVERSAMPLING = 8
_MOST_CELLS = 2**27
# A step's seconds on two cores: for itself, and for each multiply-add, unit and parameter.
_STEP_SECONDS = (1e-4, 5e-11, 6e-9, 1.5e-8)


class Recipe(NamedTuple):
    """All that is chosen: the machine's shape, the shrinkage of its weights, and the steps."""

    hidden: int
    pairs: bool
    shrinkage: float
    steps: int

    def layers(self, n: int) -> Layers:
        """Return the machine's shape."""
        return Layers(n, self.hidden, self.pairs)

    @property
    def rate(self) -> float:
        """The learning rate at the start."""
        return _RATE * min(
            1, (_FULL_RATE_STEPS / self.steps) ** 0.5, _FULL_RATE_UNITS / self.hidden
        )

    def seconds(self, n: int) -> float:
        """Return about how long it takes. Unlike a clock, this gives every machine the same fit."""
        size = len(self.layers(n))
        work = (1, 6 * BATCH * size, BATCH * (n + 2 * self.hidden), size)
        return self.steps * float(np.dot(_STEP_SECONDS, work))


class Table(NamedTuple):
    """Rows of equal weight, with a guess in each of their `gaps`, and what they stand for."""

    rows: np.ndarray
    gaps: np.ndarray
    means: np.ndarray
    size: float

    @classmethod
    def of(cls, data: Dataset, seed: int) -> "Table":
        """Return the data's own rows if they are few and unweighted, and else an even resample."""
        wanted = data.size * (1 if data.weights is None else _OVERSAMPLING)
        count = min(wanted, _MOST_CELLS // data.n)
        patterns = data.patterns[at_even_steps(data.shares, count)]
        means = np.asarray(smoothed(data.means(), data.effective_size), np.float32)
        gaps = patterns == MISSING
        rows = patterns.astype(np.float32)
        rows[gaps] = np.random.default_rng(seed).random(gaps.sum()) < means[gaps.nonzero()[1]]
        return cls(rows, gaps, means, data.effective_size)


def trained(
    key: PRNGKeyArray, table: Table, recipe: Recipe, rule: Rule
) -> RestrictedBoltzmannMachine:
    """Return the machine, in float64. Its rate falls to zero by the last step, or by a deadline."""
    n = len(table.means)
    layers = recipe.layers(n)
    shell = RestrictedBoltzmannMachine.random(key, n, recipe.hidden, pairs=recipe.pairs)
    means = jnp.asarray(table.means)
    rows = jnp.asarray(table.rows)
    incomplete = np.flatnonzero(table.gaps.any(axis=1))
    position = _start(key, layers, rule, rows, means)
    strides = -(-recipe.steps // STRIDE)
    allowed = clock.seconds_left()
    for stride in progress(f"training {recipe.hidden} hidden units", range(strides), unit="stride"):
        key, key_fill, key_steps, key_restart = jax.random.split(key, 4)
        if len(incomplete):
            own = (rows[incomplete], table.gaps[incomplete], np.ones(_FILLING_SWEEPS))
            rows = rows.at[incomplete].set(settle(key_fill, shell.with_theta(position.theta), *own))
        spent = 0 if np.isinf(allowed) else 1 - clock.seconds_left() / max(allowed, 1e-9)
        done = max((stride + 0.5) / strides, spent)
        rate = recipe.rate * np.cos(np.pi / 2 * done) ** 2
        pull = recipe.shrinkage * np.interp(done, _SHRINKING_FROM, (0, 1))
        shrinkage = Shrinkage(table.size, pull, _PAIR_SHRINKAGE * recipe.shrinkage)
        pace = jax.tree.map(np.float32, (shrinkage, rate))
        position = _stride(key_steps, layers, rule, position, rows, means, *pace)
        if isinstance(rule, PersistentContrastiveDivergence) and done < _RESTARTING_UNTIL:
            position = position._replace(rule_state=_restarted(key_restart, position.rule_state))
        jax.block_until_ready(position)
        if clock.out_of_time():
            break
    return shell.with_theta(np.asarray(position.theta, float))


@jax.jit
def _restarted(key: PRNGKeyArray, chains: Array) -> Array:
    """Return the chains, with a few at random states, each with its own share of ones."""
    key_places, key_shares, key_states = jax.random.split(key, 3)
    places = jax.random.randint(key_places, (_RESTARTS,), 0, len(chains))
    shares = jax.random.uniform(key_shares, (_RESTARTS, 1))
    states = jax.random.bernoulli(key_states, shares, (_RESTARTS, chains.shape[1]))
    return chains.at[places].set(states.astype(chains.dtype))


def _adam(rate: Array | float) -> optax.GradientTransformation:
    return optax.chain(optax.scale_by_adam(b2=_ADAM_MEMORY), optax.scale_by_learning_rate(rate))


@eqx.filter_jit
def _start(key: PRNGKeyArray, layers: Layers, rule: Rule, rows: Array, means: Array) -> Position:
    """Return a start at which the variables have their means, and each unit is on half the time."""
    key_weights, key_rule = jax.random.split(key)
    weights = _START_SCALE * jax.random.normal(key_weights, (layers.n, layers.hidden), jnp.float32)
    visible = jax.scipy.special.logit(means) - weights.sum(axis=1) / 2
    pairs = jnp.zeros((layers.n, layers.n), jnp.float32) if layers.pairs else None
    theta = jnp.asarray(layers.join(Parts(weights, visible, -matmul(means, weights), pairs)))
    return Position(theta, _adam(0.0).init(theta), rule.init(key_rule, layers, Observations(rows)))


@eqx.filter_jit
def _stride(
    key: PRNGKeyArray,
    layers: Layers,
    rule: Rule,
    position: Position,
    rows: Array,
    means: Array,
    shrinkage: Shrinkage,
    rate: Array,
) -> Position:
    optimizer = centred(_adam(rate), layers, means, shrinkage)
    every = jnp.ones(len(layers), bool)
    settings = (rule, every, optimizer, STRIDE, BATCH)
    return take_steps(key, layers, position, Observations(rows), None, *settings)[0]
