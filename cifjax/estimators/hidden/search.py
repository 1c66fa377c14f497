"""Choosing a recipe by held-out rows: one setting at a time, for as long as that helps."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cifjax.estimators.hidden.training import STRIDE, Recipe
from cifjax.estimators.refits import subsample
from cifjax.inference import Quantity, engine_for
from cifjax.models import RestrictedBoltzmannMachine
from cifjax.models.restricted import Machine
from cifjax.notes import clock
from cifjax.objectives import Observations
from cifjax.objectives.dependence import Dependence
from cifjax.objectives.sandwich import score_covariance

# Each setting moves by these factors, and stays within these bounds.
_FACTORS = {"shrinkage": 3, "hidden": 2, "steps": 4}
_BOUNDS = {"shrinkage": (0.01, 10), "hidden": (1, 1024), "steps": (1000, 256_000)}
# The search's work, as `Recipe.seconds` has it. Wide tables take longer outside it.
_SECONDS = 700
_SECONDS_A_VARIABLE = 0.4
# What judging one machine counts as: in any case, and for each parameter.
_JUDGING_SECONDS = (15, 1e-4)
# Hidden units must beat the pairwise model by so many standard errors. They had many tries.
_CLEAR_ERRORS = 2
# A costlier recipe must gain this share of the log-likelihood.
_LEAST_GAIN = 3e-4
# The longest training takes more units if those lost at most this share in a shorter one.
_MOST_LOSS = 2e-3
# The share of the rows that is held out, unless that gives too many, or fewer than so many.
_HELD_SHARES = (0.1, 0.25)
_HELD_ROWS = (500, 10_000)


class Verdict(NamedTuple):
    """The log-likelihood of `each` held-out pattern, and their `mean`."""

    each: np.ndarray
    mean: Quantity


class Trial(NamedTuple):
    """A recipe, its machine and any covariates' effects, and what the held-out rows say."""

    recipe: Recipe
    machine: RestrictedBoltzmannMachine
    verdict: Verdict
    effects: np.ndarray | None = None

    @property
    def score(self) -> float:
        """The mean less its standard error, since noise flatters a winner; or −∞ if in doubt."""
        mean = self.verdict.mean
        return -math.inf if mean.doubt or math.isnan(mean.value) else mean.value - mean.stderr


def split(data: Observations, seed: int) -> tuple[Observations, Observations]:
    """Return the rows to train on, and those held out: singly, by cluster or as one stretch."""
    share = float(np.clip(_HELD_ROWS[0] / data.size, *_HELD_SHARES))
    data = dataclasses.replace(
        data, counts=data.frequencies if data.counts is None else data.counts
    )
    rng = np.random.default_rng(seed)
    held = subsample(rng, data, min(share, _HELD_ROWS[1] / float(data.size))).counts
    if not 0 < held.sum() < data.size:
        raise ValueError("there are too few clusters to hold some out. Pass valid rows.")
    first, second = (
        dataclasses.replace(data, counts=counts).only(np.asarray(counts > 0))
        for counts in (np.asarray(data.counts) - held, held)
    )
    return first, second


def judged(
    model: Machine, held: Observations, seed: int, effects: np.ndarray | None = None
) -> Verdict:
    """Return the held-out rows' log-likelihoods."""
    return Verdict(*engine_for(model, held, effects).log_likelihood(held, seed=seed))


def clearly_beats(trial: Trial, rival: Verdict, held: Observations) -> bool:
    """Return whether a trial's gain, row by row, is more than chance and annealing explain."""
    gains = trial.verdict.each - rival.each
    scores = (gains - held.shares @ gains)[:, None]
    variance = score_covariance([scores], held, Dependence.of(held))[0, 0]
    error = math.hypot(math.sqrt(variance), rival.mean.stderr)
    return trial.score - rival.mean.value > _CLEAR_ERRORS * error


@dataclasses.dataclass
class Search:
    """The `trials` so far on `n` variables, of which `attempt` makes each.

    If the best is to be `retrained`, the longest training leaves room for that.
    """

    attempt: Callable[[Recipe], Trial]
    n: int
    retrained: bool = False
    trials: list[Trial] = dataclasses.field(default_factory=list)
    best: Trial = dataclasses.field(init=False)

    def run(self, first: Recipe, free: set[str]) -> Trial:
        """Return the best trial that moving the `free` settings from the `first` leads to."""
        self.best = self.attempt(first)
        self.trials.append(self.best)
        self._climb("shrinkage")
        if "pairs" in free:
            self._gains(self.best.recipe._replace(pairs=not first.pairs))
        if "hidden" in free:
            self._climb("hidden")
        if "steps" not in free:
            return self.best
        if not self._gains(self._moved("steps", _FACTORS["steps"])):
            self._gains(self._moved("steps", 1 / _FACTORS["steps"]))
            return self.best
        # More units need more steps to pay, so their number is tried again.
        if "hidden" in free:
            self._gains(self._moved("hidden", _FACTORS["hidden"]))
        while self._gains(self._longer()):
            pass
        return self.best

    def _climb(self, setting: str) -> None:
        """Move a setting up while that helps; or if it does not, down."""
        for factor in (_FACTORS[setting], 1 / _FACTORS[setting]):
            start = self.best
            while self._gains(self._moved(setting, factor)):
                pass
            if self.best is not start:
                return

    def _moved(self, setting: str, factor: float) -> Recipe:
        old = getattr(self.best.recipe, setting)
        new = type(old)(np.clip(old * factor, *_BOUNDS[setting]))
        return self.best.recipe._replace(**{setting: new})

    def _longer(self) -> Recipe:
        """Return the next longer training. The last one that is affordable takes all the work."""
        recipe = self._moved("steps", _FACTORS["steps"])
        left = min(self._work_left, clock.seconds_left()) / (1 + self.retrained)
        if (1 + _FACTORS["steps"]) * self._seconds(recipe) <= left:
            return recipe
        best = self.best.recipe
        widths = [
            trial.recipe.hidden
            for trial in self.trials
            if trial.recipe._replace(hidden=best.hidden) == best
            and trial.score >= self.best.score - _MOST_LOSS * abs(self.best.score)
        ]
        stride = best._replace(hidden=max(widths), steps=STRIDE)
        strides = (left - self._seconds(stride)) // stride.seconds(self.n)
        steps = int(min(strides * STRIDE, _BOUNDS["steps"][1]))
        return stride._replace(steps=steps) if steps > best.steps else best

    @property
    def _work_left(self) -> float:
        spent = sum(self._seconds(trial.recipe) for trial in self.trials)
        return _SECONDS - _SECONDS_A_VARIABLE * self.n - spent

    def _seconds(self, recipe: Recipe) -> float:
        judging = np.dot(_JUDGING_SECONDS, (1, len(recipe.layers(self.n))))
        return recipe.seconds(self.n) + float(judging)

    def _gains(self, recipe: Recipe) -> bool:
        """Try a recipe, if it is new and affordable. Return whether it is now the best."""
        tried = any(recipe == trial.recipe for trial in self.trials)
        if tried or self._seconds(recipe) > min(self._work_left, clock.seconds_left()):
            return False
        trial = self.attempt(recipe)
        self.trials.append(trial)
        costlier = recipe.seconds(self.n) > self.best.recipe.seconds(self.n)
        if not trial.score - costlier * _LEAST_GAIN * abs(trial.score) > self.best.score:
            return False
        self.best = trial
        return True
