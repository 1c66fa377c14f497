"""Teaching a guide a model that is already fitted, so that its chains can jump between modes."""

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from cifjax._kernel import seed_of
from cifjax.inference.annealing import some_rows
from cifjax.notes import clock
from cifjax.notes.progress import progress
from cifjax.objectives import Observations
from cifjax.sampling.guide import Guide
from cifjax.sampling.guided import teach
from cifjax.sampling.tempering import Bridge, dispersed

# A guide learns from so many chains. The first few are anchors, which never jump.
_CHAINS = 256
_ANCHORS = 48
# A round has so many strides of so many steps. A new guide first gets twice as many.
_STRIDES = 6
_STRIDE = 100


class GuideTrainer:
    """A guide, and the chains that it learns from. With neither hint, those cool from the base."""

    def __init__(
        self, key: PRNGKeyArray, bridge: Bridge, data: Observations | None, near: Guide | None
    ) -> None:
        self._key, key_start = jax.random.split(key)
        self._bridge = bridge
        self._rounds = 0
        self._chains = np.array(dispersed(key_start, _CHAINS, bridge.levels))
        self._guide = near or Guide.independent(jax.nn.sigmoid(bridge.base))
        steps = 2 * _STRIDES * _STRIDE
        if near is not None:
            self._chains = np.array(_draw(key_start, near, self._chains.T).T)
        elif data is not None:
            self._chains = some_rows(bridge, data, _CHAINS, seed_of(key_start))
            self._teach(np.ones(steps), np.ones(steps), 0)
        else:
            self._teach(np.linspace(0, 1, steps), np.ones(steps), 0)

    def extended(self, chains: np.ndarray) -> Guide:
        """Return the guide, once it also covers those of the `chains` that it covers the least."""
        tilts = np.asarray(_tilts(self._bridge, self._guide, chains.T))
        # Half of the earlier anchors stay, or their modes would be forgotten.
        places = np.arange(self._rounds % 2, _ANCHORS, 2 if self._rounds else 1)
        self._chains[places] = chains[np.argsort(-tilts)[: len(places)]]
        self._rounds += 1
        steps = _STRIDES * _STRIDE
        self._teach(np.ones(steps), np.linspace(1, 0, steps), _ANCHORS)
        return self._guide

    def _teach(self, shares: np.ndarray, paces: np.ndarray, anchors: int) -> None:
        anchored = np.arange(_CHAINS) < anchors
        starts = range(0, len(shares), _STRIDE)
        for start in progress("learning to jump between modes", starts, unit="stride"):
            self._key, key = jax.random.split(self._key)
            plan = (anchored, shares[start : start + _STRIDE], paces[start : start + _STRIDE])
            self._guide, chains = teach(key, self._bridge, self._guide, self._chains, *plan)
            self._chains = np.array(chains)
            if clock.out_of_time():
                return


_draw = jax.jit(lambda key, guide, like: guide.draw(key, like))
_tilts = jax.jit(lambda bridge, guide, x: bridge.energy(x) - guide.log_prob(x))
