"""Learning by persistent chains that jump between modes, and restart to find false ones."""

from typing import NamedTuple, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree

from cifjax._kernel import AnyArray, Scalar, matmul, to_jax
from cifjax.lattice import Terms, feature_sums, pair_matrix
from cifjax.lattice.layers import Structure
from cifjax.lattice.space import Space
from cifjax.learning.loop import Position, take_steps
from cifjax.learning.rules import Rule
from cifjax.objectives import Observations, Prior
from cifjax.sampling.chains import pair_sweeper
from cifjax.sampling.guide import Guide, can_guide, pair_energies

# One chain in so many restarts. Without a guide nothing else controls a far mode's mass, so there
# are more: a few that stay caught could pass for the data's fullest rows, and then push no further.
_CHAINS_A_RESTART = 32
_UNGUIDED_CHAINS_A_RESTART = 8
# More than the restarts' share of any gradient.
RESTARTED_SHARE = 1 / _UNGUIDED_CHAINS_A_RESTART
# Those start anew after so many steps, and count from half of them.
_RESTART_STEPS = 64
# Restarts take turns to have these chances of each variable's rarer value, and of its being on.
_FAR_STARTS = (1.0, 0.6)
_PLAIN_STARTS = (1.0, 0.0)
# Adam with no momentum, since persistent chains lag behind the parameters as it is.
_SCALING = optax.scale_by_adam(b1=0.0)


class ChainState(NamedTuple):
    """The chains, restarts first; their guide, if any; and how many steps they have taken."""

    chains: Float[Array, "n chains"]
    guide: Guide | None
    steps: Array


class RestartedChains(Rule):
    """Persistent chains of a pairwise model, whose parameters and moments are centred on `means`.

    Chains that start at the data never see a far mode, however much mass it gains. So a few restart
    far away, again and again. One that has come back is a draw like any other, and one that has not
    pushes down the mode that holds it. That bias leaves a model whose chains mix.
    """

    means: Float[Array, " n"]
    space: Space
    chains: int = eqx.field(static=True)
    pace: Scalar = 1.0

    def init(self, key: PRNGKeyArray, terms: Structure, data: Observations) -> ChainState:
        chains = jnp.asarray(data.resample(key, self.chains).rows, jnp.float32).T
        guide = Guide.independent(self.means) if can_guide(terms) else None
        return ChainState(chains, guide, jnp.int32(0))

    def model_moments(
        self,
        key: PRNGKeyArray,
        terms: Structure,
        theta: Array,
        batch: Observations,
        state: ChainState,
    ) -> tuple[Array, ChainState]:
        if not isinstance(terms, Terms):
            raise ValueError("restarts are for pairwise terms, with no hidden units.")
        key_start, key_sweep, key_jump = jax.random.split(key, 3)
        weights, biases = map(to_jax, pair_matrix(terms, theta))
        biases = biases - matmul(weights, self.means)

        def log_weights(x: Array) -> Array:
            return pair_energies(weights, biases, x) + jnp.float32(self.space.log_weights(x.T))

        ages = self._ages(state, state.steps)
        restarts = len(ages)
        starts = self._starts(key_start, restarts)
        renewed = jnp.where(ages[None, :] == 0, starts, state.chains[:, :restarts])
        x = state.chains.at[:, :restarts].set(renewed)
        x = pair_sweeper(weights, biases, self.space)(key_sweep, x)
        settled = jnp.ones(self.chains, jnp.float32).at[:restarts].set(0)
        taught = None
        if state.guide is not None:
            taught = state.guide.learned(x, settled / settled.sum(), self.pace)
            x = state.guide.jump(key_jump, log_weights, x)
        counted = settled.at[:restarts].set(ages >= _RESTART_STEPS // 2)
        moments = centred_moments(terms, x.T, counted / counted.sum(), self.means)
        return moments, ChainState(x, taught, state.steps + 1)

    def counted_restarts(self, state: ChainState) -> Float[np.ndarray, "restarts n"]:
        """Return the restarts that joined the last gradient."""
        ages = np.asarray(self._ages(state, state.steps - 1))
        return np.asarray(state.chains).T[: len(ages)][ages >= _RESTART_STEPS // 2]

    def _ages(self, state: ChainState, steps: Array) -> Array:
        each = _UNGUIDED_CHAINS_A_RESTART if state.guide is None else _CHAINS_A_RESTART
        restarts = self.chains // each
        return (steps + jnp.arange(restarts) * _RESTART_STEPS // restarts) % _RESTART_STEPS

    def _starts(self, key: PRNGKeyArray, restarts: int) -> Array:
        usual = self.means.round()
        kinds = [abs(usual - chance) for chance in _FAR_STARTS]
        kinds += [jnp.full_like(usual, chance) for chance in _PLAIN_STARTS]
        chances = jnp.stack(kinds, 1)[:, jnp.arange(restarts) % len(kinds)]
        return (jax.random.uniform(key, chances.shape, jnp.float32) < chances).astype(jnp.float32)


def centred_moments(terms: Terms, rows: Array, shares: Array, means: Array) -> Float[Array, " d"]:
    """Return the moments of the centred features of pairwise terms that have every main effect."""
    centred = rows - means[None, :]
    return feature_sums(terms, centred, shares).at[: terms.n].set(matmul(shares, centred))


def starting_position(
    key: PRNGKeyArray, terms: Terms, phi: AnyArray, data: Observations, rule: RestartedChains
) -> Position:
    """Return where learning starts: at `phi`, with chains at rows of the data."""
    start = jnp.asarray(phi, jnp.float32)
    return Position(start, _SCALING.init(start), rule.init(key, terms, data))


@eqx.filter_jit
def advance(
    key: PRNGKeyArray,
    terms: Terms,
    position: Position,
    rule: RestartedChains,
    target: Float[Array, " d"],
    prior: Prior,
    mask: Bool[Array, " d"],
    rate: Array,
    steps: int,
) -> Position:
    """Return the position after steps of one size towards the centred moments `target`.

    The `prior` is that of one observation. Only the terms in the `mask` move.
    """

    def update(updates: PyTree, state: PyTree, params: PyTree = None) -> tuple[PyTree, PyTree]:
        direction, state = _SCALING.update(updates + prior.slope(params), state)
        return -rate * cast(Array, direction), state

    optimizer = optax.GradientTransformation(_SCALING.init, update)
    # The rule needs no more of the data than its moments.
    no_rows = Observations(jnp.zeros((0, terms.n)))
    return take_steps(key, terms, position, no_rows, target, rule, mask, optimizer, steps)[0]
