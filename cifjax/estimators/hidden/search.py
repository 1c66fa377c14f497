"""Choosing a recipe by held-out rows: one setting at a time, for as long as that helps."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cifjax.data import Dataset
from cifjax.estimators.hidden.training import Recipe
from cifjax.inference import Quantity, engine_for
from cifjax.models import RestrictedBoltzmannMachine
from cifjax.models.restricted import Machine
from cifjax.notes import clock

# Each setting moves by these factors, and stays within these bounds.
_FACTORS = {"shrinkage": 3, "hidden": 2, "steps": 4}
_BOUNDS = {"shrinkage": (0.01, 10), "hidden": (1, 1024), "steps": (1000, 256_000)}
# The search's work, as `Recipe.seconds` has it, and what judging one machine counts as.
_SECONDS = 480
_JUDGING_SECONDS = 15
# A costlier recipe must gain this share of the log-likelihood.
_LEAST_GAIN = 3e-4
# The share of the rows that is held out, unless that gives too many, or fewer than so many.
_HELD_SHARES = (0.1, 0.25)
_HELD_ROWS = (500, 10_000)


class Trial(NamedTuple):
    """A recipe, its machine, and that machine's `judged` log-likelihood."""

    recipe: Recipe
    machine: RestrictedBoltzmannMachine
    score: float


def split(data: Dataset, seed: int) -> tuple[Dataset, Dataset]:
    """Return the rows to train on, and those held out."""
    least, most = (share * data.size for share in _HELD_SHARES)
    count = int(min(max(least, _HELD_ROWS[0]), most, _HELD_ROWS[1]))
    chosen = np.random.default_rng(seed).choice(data.size, count, replace=False)
    patterns = np.searchsorted(data.counts.cumsum(), chosen, "right")
    held = np.bincount(patterns, minlength=len(data.counts))
    first, second = (
        Dataset.from_rows(data.coding, data.patterns, own, (), data.weights)
        for own in (data.counts - held, held)
    )
    return first, second


def judged(model: Machine, held: Dataset, seed: int) -> Quantity:
    """Return the held-out rows' mean log-likelihood."""
    engine = engine_for(model, held)
    return engine.log_likelihood(engine.psi(seed, held), held, seed)[1]


def cautious(score: Quantity) -> float:
    """Return a score less its standard error, or −∞ if it is in doubt. Noise flatters a winner."""
    return -math.inf if score.doubt or math.isnan(score.value) else score.value - score.stderr


@dataclasses.dataclass
class Search:
    """The `trials` so far on `n` variables, of which `attempt` makes each."""

    attempt: Callable[[Recipe], Trial]
    n: int
    trials: list[Trial] = dataclasses.field(default_factory=list)
    best: Trial = dataclasses.field(init=False)

    def run(self, first: Recipe, free: set[str]) -> Trial:
        """Return the best trial that moving the `free` settings from the `first` leads to."""
        self.best = self.attempt(first)
        self.trials.append(self.best)
        self._climb("shrinkage")
        if "pairs" in free:
            self._gains(self.best.recipe._replace(pairs=not first.pairs))
        # More units need more steps to pay, so their number is tried again after those.
        for setting in ("hidden", "steps", "hidden"):
            if setting in free:
                self._climb(setting)
        return self.best

    def _climb(self, setting: str) -> None:
        """Move a setting up while that helps; or if it does not, down."""
        for factor in (_FACTORS[setting], 1 / _FACTORS[setting]):
            start = self.best
            while True:
                old = getattr(self.best.recipe, setting)
                new = type(old)(np.clip(old * factor, *_BOUNDS[setting]))
                if not self._gains(self.best.recipe._replace(**{setting: new})):
                    break
            if self.best is not start:
                return

    def _gains(self, recipe: Recipe) -> bool:
        """Try a recipe, if it is new and affordable. Return whether it is now the best."""
        recipes = [*(trial.recipe for trial in self.trials), recipe]
        work = sum(own.seconds(self.n) + _JUDGING_SECONDS for own in recipes)
        late = recipe.seconds(self.n) + _JUDGING_SECONDS > clock.seconds_left()
        if recipe in recipes[:-1] or work > _SECONDS or late:
            return False
        trial = self.attempt(recipe)
        self.trials.append(trial)
        costlier = recipe.seconds(self.n) > self.best.recipe.seconds(self.n)
        if not trial.score - costlier * _LEAST_GAIN * abs(trial.score) > self.best.score:
            return False
        self.best = trial
        return True
