"""One training of a machine with hidden units, by the recipe that serves every table."""

import math
from typing import NamedTuple, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from cifjax._kernel import matmul
from cifjax.lattice import Terms
from cifjax.lattice.layers import Layers, Parts
from cifjax.lattice.predictor import Predictor
from cifjax.learning import PersistentContrastiveDivergence, Rule
from cifjax.learning.centred import Shrinkage, centred
from cifjax.learning.loop import Position, take_steps
from cifjax.models import RestrictedBoltzmannMachine
from cifjax.notes import clock
from cifjax.notes.progress import progress
from cifjax.objectives import Observations
from cifjax.objectives.observations import at_even_steps, guessed, smoothed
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
    """Rows of equal weight, with guesses in their `gaps` and followed by any covariates."""

    rows: np.ndarray
    gaps: np.ndarray
    means: np.ndarray
    size: float

    @classmethod
    def of(cls, data: Observations, seed: int) -> "Table":
        """Return the data's own rows if they are few and unweighted, and else an even resample."""
        whole = data.weights is None and not (data.frequencies % 1).any()
        wanted = math.ceil(data.size) * (1 if whole else _OVERSAMPLING)
        some = data.only(at_even_steps(data.shares, min(wanted, _MOST_CELLS // data.rows.shape[1])))
        means = np.asarray(smoothed(data.means(), data.effective_size), np.float32)
        rows = np.hstack([guessed(some, means, seed), some.covariates], dtype=np.float32)
        return cls(rows, some.gaps, means, float(data.effective_size))


def trained(
    key: PRNGKeyArray, table: Table, recipe: Recipe, rule: Rule
) -> tuple[RestrictedBoltzmannMachine, Float[np.ndarray, "n k"]]:
    """Return the machine and the centred covariates' effects, in float64.

    Its rate falls to zero by the last step, or by a deadline.
    """
    n = len(table.means)
    layers = recipe.layers(n)
    size = len(layers)
    shell = RestrictedBoltzmannMachine.random(key, n, recipe.hidden, pairs=recipe.pairs)
    means = jnp.asarray(table.means)
    rows = jnp.asarray(table.rows)
    k = rows.shape[1] - n
    incomplete = np.flatnonzero(table.gaps.any(axis=1))
    position = _start(key, layers, rule, rows, means)
    strides = -(-recipe.steps // STRIDE)
    allowed = clock.seconds_left()
    for stride in progress(f"training {recipe.hidden} hidden units", range(strides), unit="stride"):
        key, key_fill, key_steps, key_restart = jax.random.split(key, 4)
        if len(incomplete):
            x, covariates = jnp.split(rows[incomplete], [n], axis=1)
            fields = matmul(covariates, position.theta[size:].reshape(n, k).T) if k else None
            machine = shell.with_theta(position.theta[:size])
            sweeps = (table.gaps[incomplete], np.ones(_FILLING_SWEEPS))
            rows = rows.at[incomplete, :n].set(settle(key_fill, machine, x, *sweeps, fields=fields))
        spent = 0 if np.isinf(allowed) else 1 - clock.seconds_left() / max(allowed, 1e-9)
        done = max((stride + 0.5) / strides, spent)
        rate = recipe.rate * np.cos(np.pi / 2 * done) ** 2
        pull = recipe.shrinkage * np.interp(done, _SHRINKING_FROM, (0, 1))
        shrinkage = Shrinkage(table.size, pull, _PAIR_SHRINKAGE * recipe.shrinkage)
        pace = jax.tree.map(np.float32, (shrinkage, rate))
        position = _stride(key_steps, layers, rule, position, rows, means, *pace)
        if isinstance(rule, PersistentContrastiveDivergence):
            # A chain keeps its row's covariates, so the chains must move on to other rows.
            chains = rule.init(key_fill, layers, Observations(rows)) if k else position.rule_state
            if done < _RESTARTING_UNTIL:
                chains = chains.at[:, :n].set(_restarted(key_restart, chains[:, :n]))
            position = position._replace(rule_state=chains)
        jax.block_until_ready(position)
        if clock.out_of_time():
            break
    parameters = np.asarray(position.theta, float)
    return shell.with_theta(parameters[:size]), parameters[size:].reshape(n, k)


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
    theta = jnp.pad(theta, (0, layers.n * (rows.shape[1] - layers.n)))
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
    every = jnp.ones(len(position.theta), bool)
    k = rows.shape[1] - layers.n
    structure = cast(Layers, Predictor(cast(Terms, layers), k)) if k else layers
    settings = (rule, every, optimizer, STRIDE, BATCH)
    return take_steps(key, structure, position, Observations(rows), None, *settings)[0]
