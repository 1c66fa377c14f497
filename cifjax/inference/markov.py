"""Drawing from a model that is too large to sum: chains, and how well they mix."""

import math
from collections.abc import Iterator

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from cifjax.inference.halves import in_halves
from cifjax.lattice import energies
from cifjax.models import LogLinear
from cifjax.notes import Note
from cifjax.notes.progress import progress
from cifjax.sampling.tempering import Bridge, bridge_to, dispersed, temper

# The usual bound on R̂ for chains that agree, and a looser one for chains that follow a model.
_MOST_R_HAT = 1.05
_SLOWED_R_HAT = 1.15
# Plain chains this far apart are in separate modes, and waiting long is no cure.
_SEPARATE_R_HAT = 2
_SEPARATE_SPACING = 8
# Draws with a correlation time below this are nearly independent, and so wastefully far apart.
_BRISK_TIME = 1.5
# Many short chains fill the vector units, and give R̂ enough to compare.
_RECORDS = 32
_PLAIN_CHAINS = 512
_LADDERS = 128
# A ladder has about one level for each unit of the bridge's length, within these bounds.
_LEVELS = (4, 32)
# Chains that need more sweeps between draws are better served by a ladder.
_MOST_SPACING = 64
# A variable that is on in fewer draws than this says nothing about mixing.
_RARE_DRAWS = 20
# Site updates for one batch of records: some seconds on a CPU.
_MOST_UPDATES = 1e9


class Sampler:
    """Chains that start far apart, and take as many sweeps between draws as they need to agree.

    Plain Gibbs chains come first. If those stay apart, each gets a ladder of temperatures.
    `r_hat` is the largest split R̂ (Gelman et al. 2013) of the variables, their sum and the energy.
    """

    def __init__(self, key: PRNGKeyArray, model: LogLinear) -> None:
        self._key = key
        self.updates = 0
        self.bridge = bridge_to(self._next_key(), model)
        self._start(1)
        self.mix()

    @property
    def levels(self) -> int:
        """The number of temperatures."""
        return len(self._states)

    @property
    def mixed(self) -> bool:
        """Whether the chains agree."""
        return self.r_hat <= _MOST_R_HAT

    @property
    def note(self) -> Note:
        """What the draws are, and how far to trust them."""
        facts = {"chains": self._states.shape[1], "spacing": self.spacing, "r_hat": self.r_hat}
        if self.levels == 1:
            note = Note("gibbs-draws", **facts)
        else:
            note = Note("tempered-draws", levels=self.levels, swaps=self._swaps.min(), **facts)
        return note if self.mixed else Note("unmixed-draws", draws=note)

    def mix(self) -> None:
        """Run until the chains agree, or as long as is affordable."""
        while True:
            self.latest = self._batch()
            self.r_hat, self.correlation_time = _diagnose(self.bridge.model, self.latest)
            if self.mixed:
                return
            separate = self.levels == 1 and self.r_hat > _SEPARATE_R_HAT
            longest = _SEPARATE_SPACING if separate else _MOST_SPACING
            doubled_updates = 2 * _RECORDS * self.spacing * self._states.size
            if self.spacing < longest and doubled_updates <= _MOST_UPDATES:
                self.spacing *= 2
            elif self.levels == 1:
                self._start(int(np.clip(2 * math.ceil(float(self.bridge.length) / 2), *_LEVELS)))
            else:
                return

    def follow(self, model: LogLinear) -> None:
        """Go on with a model that is near the last one."""
        self.bridge = Bridge(model, self.bridge.base, self.bridge.knots, self.bridge.length)
        self._batch()

    def review(self) -> None:
        """Diagnose the latest draws, and take more sweeps or fewer as the chains' pace changes."""
        self.r_hat, self.correlation_time = _diagnose(self.bridge.model, self.latest)
        if self.r_hat > _SLOWED_R_HAT:
            self.mix()
        elif self.correlation_time < _BRISK_TIME:
            self.spacing = max(1, self.spacing // 2)

    def batches(self, count: int) -> Iterator[np.ndarray]:
        """Yield rows, at least `count` in all."""
        for _ in range(-(-count // (_RECORDS * self._states.shape[1]))):
            self.latest = self._batch()
            yield self.latest.reshape(-1, self.latest.shape[-1])

    def draw(self, count: int) -> np.ndarray:
        """Return `count` rows. The first ones come from different chains."""
        batches = progress("drawing", self.batches(count), unit="batch")
        return np.concatenate([self.latest[0, :0], *batches])[:count]

    def affordable(self, count: int) -> int:
        """Return `count`, or fewer draws if so many would take long."""
        return min(
            count, int(_MOST_UPDATES / (self.levels * self.spacing * self.bridge.model.n)) + 1
        )

    def _start(self, levels: int) -> None:
        chains = _PLAIN_CHAINS if levels == 1 else _LADDERS
        n = self.bridge.model.n
        self._states = np.stack([dispersed(self._next_key(), chains, n)] * levels)
        self.spacing = 1
        self._batch()

    def _batch(self) -> np.ndarray:
        self._states, draws, swaps = in_halves(
            lambda key, x: temper(key, self.bridge, x, _RECORDS, self.spacing),
            self._next_key(),
            self._states,
            axis=1,
        )
        self._swaps = swaps.mean(axis=1)
        self.updates += _RECORDS * self.spacing * self._states.size
        return draws

    def _next_key(self) -> PRNGKeyArray:
        self._key, key = jax.random.split(self._key)
        return key


def _diagnose(model: LogLinear, draws: np.ndarray) -> tuple[float, float]:
    """Return the largest split R̂, and how many draws are worth an independent one."""
    x = draws.astype(np.float32)
    energy = np.asarray(energies(model.terms, np.asarray(model.theta, np.float32), x))
    values = np.concatenate(
        [x, x.sum(axis=2, keepdims=True), (energy - energy.mean())[..., None]], axis=2
    )
    halves = values.reshape(2, len(x) // 2, *values.shape[1:])
    within = halves.var(axis=1, ddof=1).mean(axis=(0, 1))
    between = halves.mean(axis=1).var(axis=(0, 1))
    length = len(x) // 2
    floor = _RARE_DRAWS / x[..., 0].size
    total = within * (length - 1) / length + between
    r_hat = np.sqrt((total + floor) / (within + floor)).max()
    return float(r_hat), float(np.max(length * between / (total + floor), initial=1))
