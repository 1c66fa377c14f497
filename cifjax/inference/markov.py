"""Drawing from a model that is too large to sum: chains, and how well they mix."""

import copy
import math
import time
from collections.abc import Iterator

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from cifjax.inference.exclusion import space_of
from cifjax.inference.guide_training import GuideTrainer
from cifjax.inference.threads import on_two_threads
from cifjax.lattice import energies
from cifjax.models.restricted import Machine
from cifjax.notes import Note, clock
from cifjax.notes.progress import extend, progress
from cifjax.objectives import Observations
from cifjax.sampling.chains import updates_a_sweep
from cifjax.sampling.guide import Guide, can_guide
from cifjax.sampling.tempering import bridge_to, dispersed, temper

# The usual bound on R̂ for chains that agree.
_MOST_R_HAT = 1.05
# Plain chains this far apart are in separate modes, and waiting long is no cure.
_SEPARATE_R_HAT = 2
# Those, and any that can have a guide, get no more sweeps between draws than this.
_BRIEF_SPACING = 8
# Many short chains fill the vector units, and give R̂ enough to compare.
_RECORDS = 32
_PLAIN_CHAINS = 512
_LADDERS = 128
# From this many variables there are half as many.
_FEWER_CHAINS_FROM = 400
# A branch is this many draws from where it left.
_PARTING_RECORDS = 8
# A ladder has about one level for each unit of the bridge's length, within these bounds.
_LEVELS = (4, 32)
# Chains that need more sweeps between draws are better served by a ladder.
_MOST_SPACING = 64
# A variable that is on in fewer draws than this says nothing about mixing.
_RARE_DRAWS = 20
# Site updates for one batch of records: some seconds on a CPU.
_MOST_UPDATES = 1e9
# A sweep with a jump takes as long as so many plain ones.
_SWEEPS_A_JUMP = 4
# A guide is taught at most so often, each time about the chains that are still caught.
_MOST_TRAININGS = 3
# Under a time limit, draws take this share of what is left, and another kind of chain is tried only
# if there is time for so many batches.
_TIME_SHARE = 0.3
_BATCHES_A_TRY = 8


class Sampler:
    """Chains that start far apart, and take as many sweeps between draws as they need to agree.

    Plain Gibbs chains come first. If those stay apart, and the sampler is `patient`, they get a
    guide. If that fails too, each gets a ladder of temperatures. `r_hat` is the largest split R̂
    (Gelman et al. 2013) of the variables, their sum and the energy. The model's `data`, or a guide
    to a model `near` it, spares the search for its modes.
    """

    def __init__(
        self,
        key: PRNGKeyArray,
        model: Machine,
        *,
        data: Observations | None = None,
        near: Guide | None = None,
        patient: bool = True,
    ) -> None:
        self._key = key
        self.guide: Guide | None = None
        self.bridge = bridge_to(self._next_key(), model, space_of(model))
        guidable = can_guide(model.terms)
        self._start(1)
        self._mix(_BRIEF_SPACING if guidable or not patient else _MOST_SPACING)
        if not patient:
            return
        if guidable and self._can_try_more():
            self._find_guide(GuideTrainer(self._next_key(), self.bridge, data, near))
        hopeless = self.guide is None or self.r_hat > _SEPARATE_R_HAT
        if hopeless and self._can_try_more():
            self._try_ladders()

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
        if self.levels > 1:
            note = Note("tempered-draws", levels=self.levels, swaps=self._swaps.min(), **facts)
        elif self.guide is not None:
            note = Note("guided-draws", **facts)
        else:
            note = Note("gibbs-draws", **facts)
        return note if self.mixed else Note("unmixed-draws", draws=note)

    def branch(self, key: PRNGKeyArray) -> "Sampler":
        """Return a copy that has gone its own way."""
        other = copy.copy(self)
        other._key = key
        other.spacing = -(-self.spacing * _PARTING_RECORDS // _RECORDS)
        other._batch()
        other.spacing = self.spacing
        return other

    def batches(self, count: int) -> Iterator[np.ndarray]:
        """Yield rows, at least `count` in all."""
        batches = range(-(-count // (_RECORDS * self._states.shape[1])))
        for _ in progress("drawing", batches, unit="batch"):
            yield self._batch().reshape(-1, self.bridge.model.n)

    def draw(self, count: int) -> np.ndarray:
        """Return `count` rows. The first ones come from different chains."""
        none = np.zeros((0, self.bridge.model.n), np.uint8)
        return np.concatenate([none, *self.batches(count)])[:count]

    def affordable(self, count: int, patience: float = 1) -> int:
        """Return `count`, or fewer draws if so many would take long, or run past a time limit."""
        by_work = patience * _MOST_UPDATES / self._updates_a_batch()
        by_time = _TIME_SHARE * clock.seconds_left() / self._seconds_a_batch
        return min(count, int(max(1, min(by_work, by_time)) * _RECORDS * self._states.shape[1]))

    @property
    def _seconds_a_batch(self) -> float:
        return self._seconds_a_sweep * self.spacing

    def _can_try_more(self) -> bool:
        return not self.mixed and clock.seconds_left() > _BATCHES_A_TRY * self._seconds_a_batch

    def _updates_a_batch(self) -> float:
        sweeps = _RECORDS * self.spacing * self.levels * self._states.shape[1]
        cost = 1 if self.guide is None else _SWEEPS_A_JUMP
        return sweeps * cost * updates_a_sweep(self.bridge.model.terms)

    def _mix(self, longest: int) -> None:
        """Run until the chains agree, or as long as is affordable."""
        with progress("waiting for the chains to agree", total=self.spacing, unit="sweep") as bar:
            while True:
                self.r_hat, self.correlation_time = _diagnose(self.bridge.model, self._batch())
                bar.update(self.spacing)
                if self.mixed or self.spacing >= longest or not self._is_worth_doubling():
                    return
                self.spacing *= 2
                extend(bar, self.spacing, self._seconds_a_batch)

    def _is_worth_doubling(self) -> bool:
        plain = self.levels == 1 and self.guide is None
        separate = plain and self.r_hat > _SEPARATE_R_HAT and self.spacing >= _BRIEF_SPACING
        dear = 2 * self._updates_a_batch() > _MOST_UPDATES
        late = _TIME_SHARE * clock.seconds_left() < 2 * self._seconds_a_batch
        return not (separate or dear or late)

    def _find_guide(self, trainer: GuideTrainer) -> None:
        for _ in range(_MOST_TRAININGS):
            self.guide = trainer.extended(np.asarray(self._states[0]))
            self.spacing = 1
            self._batch()
            self._mix(_BRIEF_SPACING)
            if not self._can_try_more():
                return
        self._mix(_MOST_SPACING)

    def _try_ladders(self) -> None:
        """Go over to ladders, unless those agree even less."""
        ladders = copy.copy(self)
        ladders.guide = None
        ladders._start(int(np.clip(2 * math.ceil(float(self.bridge.length) / 2), *_LEVELS)))
        ladders._mix(_MOST_SPACING)
        if ladders.r_hat < self.r_hat:
            vars(self).update(vars(ladders))

    def _start(self, levels: int) -> None:
        n = self.bridge.model.n
        chains = _PLAIN_CHAINS if levels == 1 else _LADDERS
        chains //= 1 if n < _FEWER_CHAINS_FROM else 2
        self._states = np.stack([dispersed(self._next_key(), chains, self.bridge.levels)] * levels)
        self.spacing = 1
        self._batch()

    def _batch(self) -> np.ndarray:
        started = time.monotonic()
        self._states, draws, swaps = on_two_threads(
            lambda key, x: temper(key, self.bridge, x, _RECORDS, self.spacing, self.guide),
            self._next_key(),
            self._states,
            axis=1,
        )
        draws, swaps = jax.device_get((draws, swaps))
        self._swaps = swaps.mean(axis=1)
        self._seconds_a_sweep = (time.monotonic() - started) / self.spacing
        return draws

    def _next_key(self) -> PRNGKeyArray:
        self._key, key = jax.random.split(self._key)
        return key


def _diagnose(model: Machine, draws: np.ndarray) -> tuple[float, float]:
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
