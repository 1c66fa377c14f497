"""Chains on the bridge from independent variables to a model: annealing, and parallel tempering.

At β the bridge has the log-weight β·E(x) + (1 − β)·base·x, where E is the model's energy. Any
hidden units are summed out of that, so for them it is not linear in β.
"""

import functools
import math

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, UInt8

from cifjax._kernel import (
    AnyArray,
    ArrayLike,
    Scalar,
    matmul,
    softplus,
    to_jax,
    whole_number,
    without_derivative,
)
from cifjax.lattice import as_states, energies, pair_matrix
from cifjax.lattice.layers import Layers
from cifjax.lattice.levels import Levels
from cifjax.lattice.own_terms import OwnTerms
from cifjax.lattice.predictor import moves_couplings
from cifjax.lattice.space import EVERY_STATE, Space
from cifjax.models import Family
from cifjax.models.forms import as_machine
from cifjax.models.restricted import Machine
from cifjax.models.summed import potential_of
from cifjax.sampling.chains import Sweep, drawn_level, run_chains, sweeper
from cifjax.sampling.guide import Guide, pair_energies

# A bridge needs only to be roughly even, so its pilot is small and short.
_KNOTS = 64
_PILOT_CHAINS = 256
_PILOT_SWEEPS = 30
# The base gives each value at least this chance, so that it covers what the pilot missed.
_LEAST_CHANCE = 0.01
# This much of the pilot's mean speed is added everywhere, for the same reason. The next keeps the
# knots apart if the model is its own base.
_EVEN_SHARE = 0.25
_LEAST_SPEED = 1e-6
# Starting rates run past 0 and 1, so that a sixth of the chains are all off, and as many all on.
_RATES = (-0.25, 1.25)
# Log-odds that no random number overcomes.
_HELD = 1e30


class Bridge(eqx.Module):
    """A model, the log-odds `base` at β = 0, and `knots`: values of β that are equally far apart.

    Distance is by the Fisher metric, in which the whole bridge has this `length`. Its chains move
    within the `space`.
    """

    model: Machine
    base: Float[Array, " n"]
    knots: Float[Array, " knots"]
    length: Float[Array, ""]
    space: Space = EVERY_STATE

    @property
    def levels(self) -> Levels:
        """The variables' levels. The base has log-odds for each of their indicators."""
        return self.model.terms.levels

    def sweeper(self) -> Sweep:
        """Return the model's sweep."""
        return sweeper(self.model.terms, to_jax(self.model.theta), self.space)

    def beta(self, share: Scalar) -> Array:
        """Return β at a share of the way."""
        # `jnp.interp` would search in a loop, which XLA fails to compile for a GPU.
        place = jnp.clip(jnp.asarray(share, jnp.float32), 0, 1) * (len(self.knots) - 1)
        below = place.astype(jnp.int32)
        above = jnp.minimum(below + 1, len(self.knots) - 1)
        return self.knots[below] + (place - below) * (self.knots[above] - self.knots[below])

    def gain(self, chains: Float[Array, "n chains"], old: Array, new: Array) -> Array:
        """Return how much the log-weights grow from one β to another, which may be by chain."""
        at_base = matmul(self.base, _indicators(self.levels, chains))
        gain = (new - old) * (self._visible_energy(chains) - at_base)
        if (logits := self._hidden_logits(chains)) is None:
            return gain
        before, after = (jnp.broadcast_to(beta, logits.shape) * logits for beta in (old, new))
        return gain + (softplus(after) - softplus(before)).sum(axis=0)

    def tilt(self, chains: Float[Array, "n chains"], beta: Array) -> Float[Array, " chains"]:
        """Return the derivative of the log-weight in β."""
        return jax.jvp(lambda new: self.gain(chains, beta, new), (beta,), (jnp.ones_like(beta),))[1]

    def energy(self, chains: Float[Array, "n chains"]) -> Float[Array, " chains"]:
        """Return the log-weight at β = 1."""
        logits = self._hidden_logits(chains)
        return self._visible_energy(chains) + (
            0 if logits is None else softplus(logits).sum(axis=0)
        )

    @property
    def coins(self) -> float:
        """What the hidden units, which are fair coins at β = 0, add to the base's ψ."""
        terms = self.model.terms
        return terms.hidden * math.log(2) if isinstance(terms, Layers) else 0

    def _visible_energy(self, chains: Array) -> Array:
        terms = self.model.terms
        theta = jnp.asarray(self.model.theta, jnp.float32)
        if isinstance(terms, Layers):
            return terms.split(theta).visible_energies(chains.T)
        terms = terms.to_fit(mains=terms.mains > 0) if isinstance(terms, OwnTerms) else terms
        potential = jnp.float32(self.space.log_weights(chains.T))
        if terms.order > 2 or not self.levels.is_binary:
            return energies(terms, theta, chains.T) + potential
        weights, biases = map(to_jax, pair_matrix(terms, theta))
        return pair_energies(weights, biases, chains) + potential

    def _hidden_logits(self, chains: Array) -> Float[Array, "hidden chains"] | None:
        terms = self.model.terms
        if not isinstance(terms, Layers):
            return None
        parts = terms.split(jnp.asarray(self.model.theta, jnp.float32))
        return matmul(parts.weights.T, chains) + parts.hidden_biases[:, None]


class Annealing(eqx.Module):
    """Chains at the end of an annealing, and the logarithms of their estimates of exp ψ."""

    log_weights: Float[Array, " chains"]
    states: Float[Array, "chains n"]

    @property
    def psi(self) -> Array:
        """The estimate of ψ."""
        return jax.nn.logsumexp(self.log_weights, axis=-1) - jnp.log(self.log_weights.shape[-1])

    @property
    def effective_size(self) -> Array:
        """(Σw)² / Σw². Where it is a small share of the chains, the error is not to be trusted."""
        return 1 / jnp.square(jax.nn.softmax(self.log_weights)).sum(axis=-1)

    @property
    def stderr(self) -> Array:
        """The standard error of `psi`. It cannot know of a mode that no chain reached."""
        chains = self.log_weights.shape[-1]
        return jnp.sqrt(jnp.maximum(chains / self.effective_size - 1, 0) / (chains - 1))


def anneal(
    key: PRNGKeyArray, model: Machine | Family, *, chains: int = 512, steps: int = 1000
) -> Annealing:
    """Return ψ by annealed importance sampling (Neal 2001), for a model of any size.

    Each chain takes one Gibbs sweep at each of `steps` temperatures, in float32. Derivatives in θ
    reweight the chains' last states, so those of `psi` estimate η and the Fisher matrix.

    >>> from cifjax import BoltzmannMachine
    >>> model = BoltzmannMachine.from_spins([[0, 1], [1, 0]], [0, 0])
    >>> bool(abs(anneal(jax.random.key(0), model).psi - model.psi()) < 0.01)
    True
    """
    chains = whole_number("chains", chains, least=2)
    steps = whole_number("steps", steps, least=1)
    key_bridge, key_walk = jax.random.split(key)
    machine = as_machine(model)
    fixed = jax.lax.stop_gradient(to_jax(machine.theta))
    bridge = bridge_to(
        key_bridge, machine.with_theta(fixed), Space(potential=potential_of(machine))
    )
    ends = forward(key_walk, bridge, jnp.full((chains, machine.n), jnp.nan), steps)
    return Annealing(ends.log_weights + _zero_with_slope(machine, ends.states), ends.states)


def anneal_back(
    key: PRNGKeyArray, model: Machine | Family, x: ArrayLike, *, chains: int = 16, steps: int = 1000
) -> Float[Array, "*batch"]:
    """Return each log p(x), cautiously, by annealing from x to the base (Burda et al. 2015).

    `anneal` underestimates ψ in the mean, and so flatters a likelihood. On rows like the model's
    own, this errs the other way, and the two meet as the steps grow. It has no derivative.
    """
    chains = whole_number("chains", chains, least=1)
    steps = whole_number("steps", steps, least=1)
    machine = as_machine(model)
    theta = without_derivative(to_jax(machine.theta), "annealing back has no derivative.")
    x = jnp.asarray(as_states(x, machine.terms.levels), theta.dtype)
    key_bridge, key_walk = jax.random.split(key)
    starts = x.reshape(-1, machine.n).repeat(chains, axis=0)
    space = Space(potential=potential_of(machine))
    ends = backward(key_walk, bridge_to(key_bridge, machine, space), starts, steps)
    by_row = Annealing(ends.log_weights.reshape(*x.shape[:-1], chains), ends.states)
    return energies(machine.terms, theta, x) + space.log_weights(x) + by_row.psi


@jax.jit
def bridge_to(
    key: PRNGKeyArray,
    model: Machine,
    space: Space = EVERY_STATE,
    means: Float[AnyArray, " n"] | None = None,
) -> Bridge:
    """Return a bridge that pilot chains lay out, from a base with these `means`.

    Without them, the base covers every mode that the pilot finds.
    """
    key_start, key_run, key_draw, key_walk = jax.random.split(key, 4)
    levels = model.terms.levels
    if means is None:
        theta = to_jax(model.theta)
        pilot_space = Space(potential=space.potential)
        start = dispersed(key_start, _PILOT_CHAINS, levels)
        ends = run_chains(key_run, model.terms, theta, start, _PILOT_SWEEPS, pilot_space)
        means = levels.indicators(ends).mean(axis=0)
    means = jnp.asarray(means, jnp.float32)
    base = to_jax(levels.log_odds(levels.chances(means, 0.5 / _LEAST_CHANCE - 1)))
    even = jnp.linspace(0, 1, _KNOTS + 1, dtype=jnp.float32)
    pilot = Bridge(model, base, even, jnp.float32(1), space)
    sweep = pilot.sweeper()

    def step(chains: Array, k: Array) -> tuple[Array, Array]:
        beta = jnp.full(_PILOT_CHAINS, (k + 0.5) / (2 * _KNOTS), jnp.float32)
        chains = sweep(jax.random.fold_in(key_walk, k), chains, beta, jnp.outer(base, 1 - beta))
        return chains, pilot.tilt(chains, beta).std()

    first = _draw_base(key_draw, levels, base, _PILOT_CHAINS)
    speeds = jax.lax.scan(step, first, jnp.arange(2 * _KNOTS))[1].reshape(_KNOTS, 2).mean(axis=1)
    distances = jnp.pad(jnp.cumsum(speeds + speeds.mean() * _EVEN_SHARE + _LEAST_SPEED), (1, 0))
    knots = jnp.interp(even, distances / distances[-1], even)
    return Bridge(model, base, knots.at[-1].set(1), speeds.mean(), space)


def dispersed(key: PRNGKeyArray, chains: int, levels: Levels) -> Float[Array, "chains n"]:
    """Return starting states that range from all off to all on, or at their last level."""
    rates = jnp.linspace(*_RATES, chains, dtype=jnp.float32)
    steps = jax.random.uniform(key, (chains, len(levels.owners)), jnp.float32) < rates[:, None]
    return levels.by_level(steps.astype(jnp.float32)).sum(axis=2)


@jax.jit
def forward(
    key: PRNGKeyArray,
    bridge: Bridge,
    given: Float[Array, "chains n"],
    steps: int,
    fields: Float[Array, "chains n"] | None = None,
) -> Annealing:
    """Return an annealing over the sites that are NaN in `given`. The others are held.

    Each chain's `fields` add to its log-odds all the way.
    """
    key_start, key_walk = jax.random.split(key)
    levels = bridge.levels
    free = jnp.isnan(given.T)
    offsets = 0 if fields is None else fields.T.astype(jnp.float32)
    base = bridge.base[:, None] + offsets
    drawn = _draw_base(key_start, levels, base, len(given))
    start = jnp.where(free, drawn, given.T).astype(jnp.float32)
    gains, chains = _walk(key_walk, bridge, start, free, steps, (0, 1), offsets)
    base = base.astype(gains.dtype)
    held = jnp.where(free[levels.owners], 0, base * _indicators(levels, start)).sum(axis=0)
    at_base = (free * _log_totals(levels, base)).sum(axis=0) + held + bridge.coins
    return Annealing(gains + at_base, chains.T)


@jax.jit
def backward(
    key: PRNGKeyArray, bridge: Bridge, states: Float[Array, "chains n"], steps: int
) -> Annealing:
    """Return an annealing from `states` to the base, whose `psi` estimates −ψ (Burda et al. 2015).

    It implies a larger ψ than `forward` if the states lie in a mode that `forward` misses.
    """
    start = states.T.astype(jnp.float32)
    gains, chains = _walk(key, bridge, start, jnp.ones(start.shape, bool), steps, (1, 0))
    at_base = (
        _log_totals(bridge.levels, bridge.base.astype(gains.dtype)[:, None]).sum() + bridge.coins
    )
    return Annealing(gains - at_base, chains.T)


@jax.jit
def settle(
    key: PRNGKeyArray,
    model: Machine,
    x: Array,
    free: Array,
    betas: Array,
    space: Space = EVERY_STATE,
    fields: Float[AnyArray, "chains n"] | None = None,
) -> Array:
    """Return the chains `x[chains, n]` after a sweep of their `free` sites at each β·E.

    Each chain's `fields` add to the start of the model's θ.
    """
    if moves_couplings(model.terms, fields):

        def alone(key: PRNGKeyArray, x: Array, free: Array, field: Array) -> Array:
            own = model.with_theta(model.theta + field)
            return settle(key, own, x[None], free[None], betas, space)[0]

        return jax.vmap(alone)(jax.random.split(key, len(x)), x, free, jnp.asarray(fields))
    sweep = sweeper(model.terms, to_jax(model.theta), space)
    start = x.T.astype(jnp.float32)
    held = _holding(model.terms.levels, start, free.T)

    def step(chains: Array, inputs: tuple[Array, Array]) -> tuple[Array, None]:
        offset = held if fields is None else held + (inputs[1] * fields.T).astype(jnp.float32)
        return sweep(inputs[0], chains, jnp.full(len(x), inputs[1], jnp.float32), offset), None

    return jax.lax.scan(step, start, (jax.random.split(key, len(betas)), betas))[0].T


@functools.partial(jax.jit, static_argnums=3)
def temper(
    key: PRNGKeyArray,
    bridge: Bridge,
    x: Float[Array, "levels chains n"],
    records: int,
    spacing: int,
    guide: Guide | None = None,
) -> tuple[Float[Array, "levels chains n"], UInt8[Array, "records chains n"], Array]:
    """Return the ladders `x` moved on, level 0 after every `spacing` sweeps, and their swap rates.

    Level 0 is the model, and the last is the base. After each sweep, even and odd neighbours take
    turns to offer a swap (Okabe et al. 2001). With one level this is plain Gibbs sampling, in
    which a `guide` may offer a jump after each sweep.
    """
    levels, chains, n = x.shape
    sweep = bridge.sweeper()
    betas = bridge.beta(jnp.linspace(1, 0, levels))
    level = jnp.arange(levels)
    beta = jnp.repeat(betas, chains)
    offset = jnp.outer(bridge.base, 1 - beta)

    def step(time: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        key_sweep, key_swap = jax.random.split(jax.random.fold_in(key, time))
        if levels == 1:
            state = sweep(key_sweep, carry[0])
            return state if guide is None else guide.jump(key_swap, bridge.energy, state), carry[1]
        state = sweep(key_sweep, carry[0], beta, offset)
        partner = jnp.clip(level + 1 - 2 * ((level + time) % 2), 0, levels - 1)
        gain = bridge.gain(state, beta, betas[partner].repeat(chains)).reshape(levels, chains)
        gain += gain[partner]
        noise = jax.random.uniform(key_swap, gain.shape, jnp.float32)[jnp.minimum(level, partner)]
        swap = noise < jnp.exp(gain)
        state = state.reshape(n, levels, chains)
        state = jnp.where(swap[None], state[:, partner], state).reshape(n, -1)
        return state, carry[1] + ((partner > level)[:, None] & swap)

    def record(carry: tuple[Array, Array], k: Array) -> tuple[tuple[Array, Array], Array]:
        carry = jax.lax.fori_loop(k * spacing, (k + 1) * spacing, step, carry)
        return carry, carry[0][:, :chains].T.astype(jnp.uint8)

    first = x.reshape(-1, n).T.astype(jnp.float32), jnp.zeros((levels, chains), jnp.float32)
    (state, swaps), draws = jax.lax.scan(record, first, jnp.arange(records))
    return state.T.reshape(x.shape), draws, 2 * swaps[:-1] / (records * spacing)


def _zero_with_slope(model: Machine, states: Array) -> Array:
    """Return zeros whose derivatives are those of each state's log-weight."""
    theta = to_jax(model.theta)
    log_weights = energies(model.terms, theta, states.astype(theta.dtype))
    return log_weights - jax.lax.stop_gradient(log_weights)


def _draw_base(
    key: PRNGKeyArray, levels: Levels, base: Array, chains: int
) -> Float[Array, "n chains"]:
    noise = jax.random.uniform(key, (levels.n, chains), jnp.float32)
    return drawn_level(to_jax(levels.logits(base.reshape(len(base), -1).T)).T, noise)


def _log_totals(levels: Levels, base: Array) -> Float[Array, "n chains"]:
    """Return each variable's ψ under independent log-odds `[indicators, chains]`."""
    return jax.nn.logsumexp(levels.logits(base.T), axis=2).T


def _indicators(levels: Levels, chains: Array) -> Array:
    return chains if levels.is_binary else to_jax(levels.indicators(chains.T)).T


def _holding(levels: Levels, chains: Array, free: Array) -> Array:
    return jnp.where(free[levels.owners], 0, _HELD * (2 * _indicators(levels, chains) - 1))


def _walk(
    key: PRNGKeyArray,
    bridge: Bridge,
    start: Array,
    free: Array,
    steps: int,
    ends: tuple[int, int],
    fields: Array | int = 0,
) -> tuple[Array, Array]:
    """Return each chain's log importance weight from one end to the other, and its last state."""
    theta = to_jax(bridge.model.theta)
    sweep = bridge.sweeper()
    held = _holding(bridge.levels, start, free) + fields

    def step(k: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        gains, chains = carry
        old, new = (bridge.beta(ends[0] + (ends[1] - ends[0]) * i / steps) for i in (k, k + 1))
        gains += bridge.gain(chains, old, new).astype(gains.dtype)
        beta = jnp.full(len(gains), new)
        offset = held + (1 - new) * bridge.base[:, None]
        return gains, sweep(jax.random.fold_in(key, k), chains, beta, offset)

    return jax.lax.fori_loop(0, steps, step, (jnp.zeros(start.shape[1], theta.dtype), start))
