"""Rows like a fit's own, drawn from its model, and what they show of the fit's uncertainty.

The base rates and the couplings are orthogonal in the Fisher metric (Amari's mixed coordinates). So
a fit's covariance follows from the rows that its rates are worth, from its couplings' errors, and
from their correlations, which the model gives. None of that needs the data.
"""

import dataclasses
import functools
from collections.abc import Mapping

import jax
import numpy as np
from jaxtyping import Float

from cifjax._kernel import seed_key
from cifjax.data.dataset import number_patterns
from cifjax.inference import Engine, engine_for
from cifjax.inference.engine import Draws
from cifjax.inference.exclusion import space_of
from cifjax.lattice.states import products
from cifjax.models.restricted import Machine
from cifjax.notes.progress import waiting
from cifjax.objectives.observations import Observations, blocks_of
from cifjax.results.moderation import errors_at
from cifjax.results.record import Record
from cifjax.sampling.tempering import settle

_DRAWS = 100_000
# The Fisher matrix of more terms would take longer than their fit.
MOST_TERMS = 1500
# So many draws a term leave little noise in a gradient, and so many in all leave little in a mean.
_DRAWS_A_TERM = 20
_HELD_DRAWS = (4000, 16_384)
_SWEEPS = 32
# So much of the variance that a prior saves is put back, of an error of at most this size.
_FORGONE_SHARE = 0.5
_VAGUE = 1.0
# More are drawn than are expected to reach a least sum: by this factor, and so many.
_SPARE = 1.2
_SPARE_ROWS = 200


@dataclasses.dataclass(frozen=True, eq=False)
class Population:
    """The `engine` of a fit's model at some `values` of the covariates, and `draws` from it."""

    fit: Record
    engine: Engine
    values: np.ndarray
    draws: Draws
    seed: int

    @classmethod
    def of(cls, fit: Record, model: Machine, values: np.ndarray, seed: int) -> "Population":
        """Return it, with enough draws for three digits."""
        with jax.enable_x64(True), waiting("drawing"):
            engine = engine_for(model)
            draws = engine.sample(seed_key(seed), _DRAWS, or_fewer=True)
        return cls(fit, engine, values, draws, seed)

    @property
    def model(self) -> Machine:
        """The model that is drawn from."""
        return self.engine.model

    @functools.cached_property
    def observable(self) -> np.ndarray:
        """The draws that could have been among the fit's rows."""
        return self._observed(self.draws.rows)

    def sample(self, size: int, number: int) -> tuple[np.ndarray, np.ndarray]:
        """Return one of many independent samples of such rows, and each one's count."""
        key = jax.random.fold_in(seed_key(self.seed), number)
        wanted = _SPARE * size * len(self.draws.rows) / len(self.observable) + _SPARE_ROWS
        with jax.enable_x64(True):
            rows = self._observed(self.engine.sample(key, round(wanted)).rows)
        return rows[:size], np.ones(min(size, len(rows)))

    def _observed(self, rows: np.ndarray) -> np.ndarray:
        return rows[rows.sum(axis=1, dtype=int) >= (self.fit.plan.sum_at_least or self.fit._edge)]

    @property
    def has_fisher(self) -> bool:
        """Whether the terms are few enough, and the draws many enough, for their Fisher matrix."""
        size = len(self.fit.terms)
        return size <= MOST_TERMS and len(self.observable) >= size * _DRAWS_A_TERM / 2

    def agreeing(self, fixed: Mapping[int, int]) -> np.ndarray:
        """Return which draws have these levels."""
        return (self.draws.rows[:, list(fixed)] == list(fixed.values())).all(axis=1)

    def held(self, fixed: Mapping[int, int]) -> np.ndarray:
        """Return draws with these levels. If there are few, chains go on from them."""
        rows = self.draws.rows[self.agreeing(fixed)]
        if len(rows) >= np.clip(
            _DRAWS_A_TERM * len(self.fit.terms) * self.has_fisher, *_HELD_DRAWS
        ):
            return rows
        starts = np.resize(rows if len(rows) else self.draws.rows, (_HELD_DRAWS[1], self.model.n))
        starts[:, list(fixed)] = list(fixed.values())
        free = np.broadcast_to(~np.isin(np.arange(self.model.n), list(fixed)), starts.shape)
        with jax.enable_x64(True):
            chains = (starts.astype(np.float32), free, np.ones(_SWEEPS), space_of(self.model, None))
            return np.asarray(settle(seed_key(self.seed), self.model, *chains), np.uint8)

    def gradients(self, rows: np.ndarray, outputs: np.ndarray | None) -> Float[np.ndarray, "m d"]:
        """Return, among some draws, the covariance of sums of the indicators with the features.

        That is the gradient in θ of their means. With no `outputs`, it is the Fisher matrix.
        """
        terms = self.fit.terms
        kinds = number_patterns(rows)
        distinct = Observations(rows[np.unique(kinds, return_index=True)[1]], np.bincount(kinds))
        second = first = np.zeros(())
        for part in blocks_of(distinct, len(terms)):
            features = np.asarray(products(terms, distinct.rows[part] * 1.0))
            values = features if outputs is None else features[:, : terms.mains] @ outputs.T
            second = second + (values.T * distinct.shares[part]) @ features
            first = first + distinct.shares[part] @ features
        return second - np.outer(
            first if outputs is None else outputs @ first[: terms.mains], first
        )

    @functools.cached_property
    def _fisher(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The mains' inverse, the couplings' regression on those, and what is left of theirs."""
        mains = self.fit.terms.mains
        rows = self.observable
        fisher = self.gradients(rows, None) + np.eye(len(self.fit.terms)) / len(rows)
        inverse = np.linalg.inv(fisher[:mains, :mains])
        regression = inverse @ fisher[:mains, mains:]
        return inverse, regression, fisher[mains:, mains:] - fisher[mains:, :mains] @ regression

    def correlations(self, errors: np.ndarray | None = None) -> Float[np.ndarray, "c c"]:
        """Return the couplings' correlations, under a prior that would leave them these errors."""
        usual = self.fit._usual
        precision = self._fisher[2] * self.fit.rows * (1 if usual is None else usual().efficiency)
        covariance = np.linalg.inv(precision)
        if errors is not None:
            wanted = np.fmax(errors, np.sqrt(covariance.diagonal() / _DRAWS))
            prior = np.maximum(wanted**-2 - 1 / covariance.diagonal(), 0)
            covariance = np.linalg.inv(precision + np.diag(prior))
        return _as_correlations(covariance)

    def covariance(self, gradients: Float[np.ndarray, "m d"]) -> Float[np.ndarray, "m m"]:
        """Return that of some functions of θ with these gradients, by the fit's uncertainty."""
        fit = self.fit
        levels = fit.terms.levels
        inverse, regression, _ = self._fisher
        in_mains, in_couplings = np.split(gradients, [fit.terms.mains], axis=1)
        scaled = in_mains / np.sqrt(self.worth)[levels.owners]
        covariance = scaled @ inverse @ scaled.T
        # Away from their means, the covariates' effects add errors of their own.
        away = self.values - (0 if fit._usual is None else fit._usual().covariates)
        errors = np.linalg.norm(np.nan_to_num(fit.effects.stderr) * away, axis=1)
        scaled = levels.on_scores(in_mains) * errors
        of_scores = np.linalg.inv(levels.on_scores(levels.on_scores(np.linalg.inv(inverse)).T))
        covariance += scaled @ _as_correlations(of_scores) @ scaled.T
        # Shrinking moves many couplings alike, which their own errors do not show.
        forgone = np.minimum(fit._evidence.stderr, _VAGUE) ** 2 - fit.stderr**2
        forgone = np.nan_to_num(forgone[fit.terms.mains :]).clip(0)
        errors = np.sqrt(np.nan_to_num(errors_at(fit, self.values)) ** 2 + _FORGONE_SHARE * forgone)
        scaled = (in_couplings - in_mains @ regression) * errors
        return covariance + scaled @ self.correlations(errors) @ scaled.T

    @property
    def worth(self) -> Float[np.ndarray, " n"]:
        """How many independent rows each variable's base rate is worth."""
        fit = self.fit
        return np.full(fit.terms.n, float(fit.rows)) if fit._usual is None else fit._usual().worth


def _as_correlations(covariance: np.ndarray) -> np.ndarray:
    spreads = np.sqrt(covariance.diagonal())
    return covariance / np.outer(spreads, spreads)
