"""What the estimators that can take an approximate fit share."""

import contextlib
import dataclasses
import math

import equinox as eqx
import numpy as np
from jaxtyping import PRNGKeyArray

from cifjax._kernel import seed_of
from cifjax.estimators.estimator import Estimator
from cifjax.estimators.options import option, positive
from cifjax.notes import clock

_SOLVING_SHARE = 0.7


class MaybeApproximate(Estimator):
    """An estimator that can take a fit that draws its own random numbers. A `seed` fixes those."""

    seed: int | None = eqx.field(default=None, kw_only=True)
    time_limit: float | None = option(
        default=None,
        type=float,
        check=positive,
        help="seconds after which to return the best model so far",
    )

    @property
    def allowed_seconds(self) -> float | None:
        return self.time_limit

    def on_the_clock(self) -> contextlib.AbstractContextManager[None]:
        """Return the limit within which to solve. It leaves time to judge the model."""
        allowed = min(self.time_limit or math.inf, clock.seconds_left())
        return clock.limited_to(_SOLVING_SHARE * allowed)

    def for_resamples(self, seed: int, start: np.ndarray) -> Estimator:
        # With the same random numbers in each, resamples differ by their data alone.
        return dataclasses.replace(self, seed=seed)

    def seed_for(self, key: PRNGKeyArray) -> int:
        """Return the seed of a fit."""
        return seed_of(key) if self.seed is None else self.seed
