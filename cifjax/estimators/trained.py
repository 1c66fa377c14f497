"""Estimates by steps of the training loop, with settings that suit real data."""

import abc
import dataclasses
import functools
from collections.abc import Callable
from typing import TypeAlias, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray

from cifjax._kernel import AnyArray, Scalar, to_jax
from cifjax.data.design_options import acting_on
from cifjax.estimators.estimate import Estimate, Finding
from cifjax.estimators.estimator import Estimator
from cifjax.estimators.margins import behind_empty_cells
from cifjax.estimators.newton import maximum_likelihood
from cifjax.estimators.options import count, one_of, option, positive
from cifjax.estimators.selection import selected
from cifjax.exact import Status
from cifjax.exact.memory import require_memory
from cifjax.exact.solve import independent_theta
from cifjax.inference.choice import require_exact_fit
from cifjax.lattice import Terms, features
from cifjax.learning import (
    MaximumLikelihood,
    PersistentContrastiveDivergence,
    Rule,
    Training,
    train,
)
from cifjax.learning.optimizers import MOMENTUM, OPTIMIZERS, centred, named_optimizer
from cifjax.learning.statistics import tangent_terms
from cifjax.models import Family, LogLinear
from cifjax.objectives import Centring, Observations

# From a step size, or a schedule of them, to an optimiser.
Descent: TypeAlias = Callable[[optax.ScalarOrSchedule], optax.GradientTransformation]

# Rows a step. More would lessen the noise by less than they cost.
BATCH = 4096
STEPS = 3000
# The first step sizes of the cosine schedule.
_ADAM_RATE = 0.1
_NATURAL_RATE = 0.3
# Persistent chains lag behind θ, and with momentum or long steps the two swing for ever. Their
# steps are shortened by this number over n, where n counts as at least the next.
_LAG_VARIABLES = 5
_LEAST_VARIABLES = 16
# Up to here an exact Fisher matrix, and an exact fit, cost less than the training does.
_CHEAP_VARIABLES = 20
_CHEAP_TERMS = 1500
# How near each moment must be, in standard errors, for a sampled and for an exact gradient.
_SAMPLED_GAP = 1
_EXACT_GAP = 0.01
# So many rows give the variance of a family's scores.
_SPREAD_ROWS = 256


def check_optimizer(name: str, value: object) -> None:
    """Check that a value is an optimiser's name, or a `Descent`."""
    if not callable(value):
        one_of(*OPTIMIZERS)(name, value)


class Trained(Estimator):
    """Steps of a rule from the independent model, in batches and on a cosine schedule.

    If it is `plain`, they are the paper's: from zero, on all rows, and of one size. It has
    converged if the rule then matches each moment to within one standard error, or a hundredth of
    one if the rule is exact.
    """

    optimizer: str | Descent = option(
        default="adam", type=str, check=check_optimizer, help="sgd, adam (default) or natural"
    )
    steps: int | None = option(
        default=None, type=int, check=count, help=f"training steps (default {STEPS})"
    )
    learning_rate: Scalar | None = option(
        default=None,
        type=float,
        check=positive,
        help="the first step size (default 0.1 for adam; smaller for pcd)",
    )
    plain: bool = eqx.field(default=False, kw_only=True)

    @abc.abstractmethod
    def rule_for(self, rows: int) -> Rule:
        """Return the rule, for so many rows."""

    @property
    def takes_steps(self) -> bool:
        return True

    @property
    def designs(self) -> tuple[str, ...]:
        return acting_on("errors")

    @property
    def _limitation(self) -> str:
        return "it matches the moments of complete rows to those of one distribution"

    @property
    def length(self) -> int:
        """The number of steps."""
        return self.steps or STEPS

    @property
    def chooser(self) -> str:
        """What a note calls the source of the `mask`."""
        return "The rule"

    def mask(self, key: PRNGKeyArray, terms: Terms, batch: Observations) -> AnyArray:
        """Return which terms are learned."""
        return self.rule_for(len(batch.rows)).mask(terms, batch)

    def suited_to(self, terms: Terms, observations: Observations) -> Estimator:
        rows = len(observations.rows)
        if _is_exact(self.rule_for(BATCH)):
            require_exact_fit(terms)
        require_memory(
            16 * (BATCH + rows) * (terms.n + _factors(terms)),
            f"training {len(terms):,} terms on {rows:,} patterns",
            "Use a lower order or fewer variables.",
        )
        return self

    def wants_rows(self, size: int) -> bool:
        return self.plain or size <= BATCH

    def numbers_held(self, terms: Terms, rows: int) -> int:
        batch = rows if self.plain else BATCH
        features = len(terms) if self.optimizer == "natural" else _factors(terms)
        return 2 * batch * (terms.n + features)

    def solve(self, key: PRNGKeyArray, terms: Terms, observations: Observations) -> Estimate:
        training = self.descend(key, terms, observations)
        exact = _is_exact(self.rule_for(len(observations.rows)))
        size = observations.effective_size
        rows = size if exact else jnp.minimum(size, BATCH)
        gap = _largest_gap(training.residual, observations.moments(terms), rows)
        masked = selected("masked", ~training.mask.all(), self.chooser, terms, training.mask)
        estimate = self._judged(training.model.theta, training.mask, gap, exact, masked)
        undetermined = _undetermined(terms, observations, training.mask)
        return dataclasses.replace(estimate, undetermined=undetermined, may_miss_moments=not exact)

    def of_family(self, key: PRNGKeyArray, model: Family, data: Observations) -> Estimate:
        """Return the estimate of a family's parameters, by steps from the model's own."""
        batch = _as_batch(data)
        rule = self.rule_for(len(batch.rows))
        tangents = cast(Terms, tangent_terms(model))
        descent = self._descent(tangents, rule, scheduled=True)
        mask = self.mask(key, tangents, batch)
        given = {"counts": batch.counts, "batch_size": _batch_size(rule, batch), "mask": mask}
        training = train(key, model, batch.rows, rule, self.length, descent, **given)
        exact = _is_exact(rule)
        rows = data.effective_size if exact else jnp.minimum(data.effective_size, BATCH)
        some = batch.resample(key, _SPREAD_ROWS).rows
        spread = features(cast(Terms, tangent_terms(training.model)), to_jax(some)).var(axis=0)
        gap = jnp.max(abs(training.residual) / jnp.sqrt((spread + 1 / rows) / rows))
        return self._judged(training.model, training.mask, gap, exact)

    def descend(
        self, key: PRNGKeyArray, terms: Terms, data: Observations, *, record: bool = False
    ) -> Training[LogLinear]:
        """Return the training. Rules that sample draw their batches from any counts."""
        batch = _as_batch(data)
        rule = self.rule_for(len(batch.rows))
        mask = self.mask(key, terms, batch)
        run = functools.partial(train, counts=batch.counts, mask=mask, record=record)
        descent = self._descent(terms, rule, scheduled=not self.plain)
        if self.plain:
            start = LogLinear(terms, np.zeros(len(terms)))
            return run(key, start, batch.rows, rule, self.length, descent)
        eta = batch.moments(terms)
        persistent = isinstance(rule, PersistentContrastiveDivergence)
        if persistent and self.optimizer != "natural" and terms.order == 2:
            descent = centred(descent, Centring.on(terms, eta[: terms.n]))
        start = LogLinear(terms, independent_theta(terms, eta))
        size = _batch_size(rule, batch)
        return run(key, start, batch.rows, rule, self.length, descent, batch_size=size)

    def _judged(
        self, fitted: AnyArray | Family, mask: Array, gap: Array, exact: bool, *more: Finding
    ) -> Estimate:
        """Return the estimate, which has converged if its moments' largest `gap` is small."""
        unsettled = ~(gap <= (_EXACT_GAP if exact else _SAMPLED_GAP))
        last = Finding("unsettled", unsettled, steps=self.length, gap=gap)
        return Estimate(
            fitted,
            jnp.where(unsettled, Status.NOT_CONVERGED, Status.CONVERGED),
            kept=mask,
            findings=[Finding("no-errors"), *more, last],
            engine="exact" if exact else "approximate",
        )

    def _rate(self, terms: Terms, rule: Rule) -> Array | float:
        if self.learning_rate is not None:
            return to_jax(self.learning_rate)
        rate = _NATURAL_RATE if self.optimizer == "natural" else _ADAM_RATE
        if self.optimizer == "sgd":
            # It is stable below 2 over the Fisher matrix's largest eigenvalue, at most d / 4.
            rate = min(1, 8 / len(terms))
        if isinstance(rule, PersistentContrastiveDivergence):
            return rate * _LAG_VARIABLES / max(terms.n, _LEAST_VARIABLES)
        return rate

    def _descent(
        self, terms: Terms, rule: Rule, *, scheduled: bool
    ) -> optax.GradientTransformation:
        rate = self._rate(terms, rule)
        if scheduled:
            rate = optax.cosine_decay_schedule(rate, self.length)  # pyright: ignore[reportArgumentType]
        if callable(self.optimizer):
            return self.optimizer(rate)
        lags = scheduled and isinstance(rule, PersistentContrastiveDivergence)
        momentum = 0.0 if lags else MOMENTUM
        metric = "sampled" if scheduled and terms.n > _CHEAP_VARIABLES else "exact"
        return named_optimizer(self.optimizer, rate, momentum=momentum, metric=metric)


class ByRule(Trained):
    """Training by a user's own rule."""

    rule: Rule = eqx.field(kw_only=True)

    def rule_for(self, rows: int) -> Rule:
        return self.rule


def _as_batch(data: Observations) -> Observations:
    """Return the rows as JAX's floats, with any weights folded into their counts."""
    counts = None if data.counts is None and data.weights is None else to_jax(data.frequencies)
    return Observations(jnp.asarray(data.rows, float), counts)


def _batch_size(rule: Rule, batch: Observations) -> int | None:
    return None if batch.counts is None or isinstance(rule, MaximumLikelihood) else BATCH


def _is_exact(rule: Rule) -> bool:
    return isinstance(rule, MaximumLikelihood) and rule.chains is None


def _factors(terms: Terms) -> int:
    """Return how many numbers a row's features take. Pairs need none, but only a product."""
    return len(terms) * terms.order if terms.order > 2 else 0


@jax.jit
def _largest_gap(residual: Array, eta: Array, rows: Scalar) -> Array:
    """Return the largest residual, in standard errors of a moment of so many rows."""
    return jnp.max(abs(residual) / jnp.sqrt(jnp.maximum(eta * (1 - eta), 1 / rows) / rows))


def _undetermined(terms: Terms, data: Observations, free: Array) -> AnyArray:
    """Return the terms whose value would depend only on how long training ran."""
    if terms.n <= _CHEAP_VARIABLES and len(terms) <= _CHEAP_TERMS:
        return maximum_likelihood(terms, dataclasses.replace(data, design=None), free).undetermined
    return behind_empty_cells(terms, data, free)
