"""False modes: mass that a model puts far from all of its data, where no chain from them goes."""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from cifjax._kernel import seed_key
from cifjax.inference.annealing import anneal_on_threads
from cifjax.inference.exclusion import space_of
from cifjax.inference.listing import log_weights
from cifjax.inference.quantity import CHAINS
from cifjax.models.restricted import Machine
from cifjax.objectives import Observations
from cifjax.sampling.tempering import bridge_to, dispersed, forward, settle

# A state is far if a measure of it lies a standard deviation beyond all but this share of the rows.
_TAIL = 0.01
# A model has a false mode if more than this share of its mass is far.
_MOST_SHARE = 0.25
# A chain is caught if it is far at each of so many looks, so many sweeps apart.
_LOOKS = 4
_SWEEPS_A_LOOK = 16
# The masses to tell apart usually differ by many nats, so a short annealing does.
_STEPS = 300
# With fewer rows, the data do not show what is far.
_LEAST_ROWS = 20


class FalseMode(NamedTuple):
    """The `share` of a model's mass that is far from the data, and the mean `ones` there."""

    share: float
    ones: float


@dataclasses.dataclass(frozen=True)
class _Reach:
    """The bounds that the data keep to: on their ones, their rarer values, and their energy."""

    model: Machine
    directions: np.ndarray
    bounds: np.ndarray
    highest_energy: float

    @classmethod
    def of(cls, model: Machine, data: Observations) -> "_Reach":
        means = np.asarray(data.means())
        shares = np.asarray(data.shares)
        directions = np.column_stack([np.ones(model.n), -np.ones(model.n), 1 - 2 * means.round()])
        observed = ~data.gaps
        # An incomplete row is taken to go on as it began, which can only widen the bounds.
        stretch = model.n / np.maximum(observed.sum(axis=1, keepdims=True), 1)
        deviations = np.where(observed, data.rows - means.astype(np.float32), 0)
        measures = stretch * (deviations @ directions) + means @ directions
        # Rows with a fixed number of ones still leave room for one more.
        bounds = np.array([_bound(measure, shares) + 1 for measure in measures.T])
        if data.incomplete.any():
            return cls(model, directions, bounds, np.inf)
        energies = log_weights(model, np.asarray(data.rows))
        return cls(model, directions, bounds, _bound(energies, shares) + 1)

    def is_far(self, x: np.ndarray) -> np.ndarray:
        energies = log_weights(self.model, x)
        return (x @ self.directions > self.bounds).any(axis=1) | (energies > self.highest_energy)


def false_mode(model: Machine, data: Observations, seed: int) -> FalseMode | None:
    """Return the model's false mode, if chains that start far from the data find one.

    A mode that catches chains may still have no mass. So it is weighed against the data's own, by
    annealing from a base at each.
    """
    if data.effective_size < _LEAST_ROWS or not model.terms.levels.is_binary:
        return None
    key_chains, key_far, key_near = jax.random.split(jax.random.fold_in(seed_key(seed), 2), 3)
    reach = _Reach.of(model, data)
    means = np.asarray(data.means())
    caught = _trapped_chains(key_chains, reach, means)
    if not len(caught):
        return None
    states, far_weights = _annealed(key_far, model, caught.mean(axis=0))
    is_far = reach.is_far(states)
    others, near_weights = _annealed(key_near, model, means)
    far = np.logaddexp.reduce(far_weights[is_far])
    near = np.logaddexp.reduce(near_weights[~reach.is_far(others)])
    if not is_far.any() or (share := np.exp(far - np.logaddexp(far, near))) <= _MOST_SHARE:
        return None
    ones = np.exp(far_weights[is_far] - far) @ states[is_far].sum(axis=1)
    return FalseMode(float(share), float(ones))


def _annealed(
    key: PRNGKeyArray, model: Machine, means: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the ends of an annealing from a base with these means, and their log-weights."""
    key_bridge, key_walk = jax.random.split(key)
    bridge = bridge_to(key_bridge, model, space_of(model), means.astype(np.float32))
    ends = anneal_on_threads(forward, key_walk, bridge, np.full((CHAINS, model.n), np.nan), _STEPS)
    return np.asarray(ends.states), np.asarray(ends.log_weights)


def _trapped_chains(key: PRNGKeyArray, reach: _Reach, means: np.ndarray) -> np.ndarray:
    model = reach.model
    x = np.array(dispersed(key, CHAINS, model.terms.levels))
    # Every other chain lies between the columns' usual values and their opposites.
    x[::2] = abs(x[::2] - means.round())
    free = np.ones(x.shape, bool)
    space = space_of(model)
    caught = np.ones(CHAINS, bool)
    for look in jax.random.split(key, _LOOKS):
        x = np.asarray(settle(look, model, x, free, np.ones(_SWEEPS_A_LOOK), space))
        caught &= reach.is_far(x)
    return x[caught]


def _bound(values: np.ndarray, shares: np.ndarray) -> float:
    spread = np.sqrt(shares @ (values - shares @ values) ** 2)
    return float(np.quantile(values, 1 - _TAIL, weights=shares, method="inverted_cdf") + spread)
