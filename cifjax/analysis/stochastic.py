"""Estimates by contrastive divergence and its variants, with settings that suit real data."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import PRNGKeyArray

from cifjax._kernel import seed_key
from cifjax.analysis import likelihood
from cifjax.analysis.estimate import UNMATCHED, Estimate
from cifjax.analysis.margins import empty_cells
from cifjax.data import Dataset
from cifjax.exact.memory import require_memory
from cifjax.exact.solve import independent_theta
from cifjax.lattice import Terms
from cifjax.learning import (
    Batch,
    MaximumLikelihood,
    PersistentContrastiveDivergence,
    Rule,
    Training,
    train,
)
from cifjax.learning.optimizers import centred, named_optimizer
from cifjax.models import LogLinear
from cifjax.notes.text import counted

BATCH = 4096
_EXACT_CHECK_VARIABLES = 20
_EXACT_CHECK_TERMS = 1500


class Schedule(NamedTuple):
    """A named optimiser, its number of steps, and its first step size if not the usual one."""

    optimizer: str
    steps: int
    learning_rate: float | None


def descend(
    key: PRNGKeyArray, terms: Terms, data: Batch, rule: Rule, schedule: Schedule
) -> Training[LogLinear]:
    """Return a training from the independent model. Sampling rules draw batches from counts."""
    eta = data.moments(terms)
    start = LogLinear(terms, independent_theta(terms, eta))
    whole = data.counts is None or isinstance(rule, MaximumLikelihood)
    options = {"counts": data.counts, "batch_size": None if whole else BATCH}
    descent = _optimizer(terms, rule, *schedule)
    if isinstance(rule, PersistentContrastiveDivergence) and schedule.optimizer != "natural":
        descent = centred(descent, terms, eta[: terms.n])
    return train(key, start, data.rows, rule, schedule.steps, descent, **options)


def by_training(data: Dataset, terms: Terms, rule: Rule, schedule: Schedule, seed: int) -> Estimate:
    """Return the estimate after steps of a named optimiser from the independent model.

    Its status is "converged" if the rule then matches each moment to within one standard error,
    or a hundredth of one if it is exact.
    """
    features = len(terms) * (terms.order if terms.order > 2 else 0)
    require_memory(
        16 * (BATCH + len(data.counts)) * (terms.n + features),
        f"training {len(terms):,} terms on {len(data.counts):,} patterns",
        "Use a lower order or fewer variables.",
    )
    eta, exact = data.moments(terms), isinstance(rule, MaximumLikelihood)
    if data.size <= BATCH and data.weights is None and not exact:
        batch = Batch(jnp.asarray(data.rows(), float))
    else:
        batch = Batch(jnp.asarray(data.patterns, float), jnp.asarray(data.frequencies, float))
    training = descend(seed_key(seed), terms, batch, rule, schedule)
    theta, free, residual = jax.device_get((training.model.theta, training.mask, training.residual))
    if training.diverged:
        raise FloatingPointError("training diverged. Try a smaller --learning-rate.")

    undetermined = _undetermined(data, terms, free)
    rows = data.effective_size if exact else min(data.effective_size, BATCH)
    gap = np.max(np.abs(residual) / np.sqrt(np.maximum(eta * (1 - eta), 1 / rows) / rows))
    notes = [
        'This fit has no standard errors; the method "ml", with its own optimizer, gives them.'
    ]
    notes += [UNMATCHED] * (not exact)
    if not free.all():
        interactions = terms.sizes > 1
        kept = f"{free[interactions].sum():,} of {interactions.sum():,}"
        notes.append(f"CIF kept {kept} interactions, and holds the others at zero.")
    status = "boundary" if undetermined.any() else "converged"
    if gap > (0.01 if exact else 1):
        status = "not-converged"
        notes.append(
            f"After {counted(schedule.steps, 'step')} a moment is still {gap:.2g} standard errors "
            "from the data's. Try more --steps, or another --learning-rate."
        )
    stderr = np.full(len(terms), np.nan)
    return Estimate(
        theta,
        stderr,
        status,
        free,
        undetermined,
        notes=tuple(notes),
        engine="exact" if exact else "approximate",
    )


def _optimizer(
    terms: Terms, rule: Rule, name: str, steps: int, learning_rate: float | None
) -> optax.GradientTransformation:
    # SGD is stable below 2 over the Fisher matrix's largest eigenvalue, which is at most d / 4.
    rate, momentum = {"sgd": min(1, 8 / len(terms)), "natural": 0.3}.get(name, 0.1), 0.9
    if isinstance(rule, PersistentContrastiveDivergence):
        # Persistent chains lag behind θ, and with momentum or long steps the two swing for ever.
        rate, momentum = rate * 5 / max(terms.n, 16), 0.0
    schedule = optax.cosine_decay_schedule(learning_rate or rate, steps)
    metric = "exact" if terms.n <= _EXACT_CHECK_VARIABLES else "sampled"
    return named_optimizer(name, schedule, momentum=momentum, metric=metric)


def _undetermined(data: Dataset, terms: Terms, free: np.ndarray) -> np.ndarray:
    """Return the terms whose value would depend only on how long training ran."""
    learned = Terms(terms.n, (term for term, kept in zip(terms, free, strict=True) if kept))
    undetermined = np.zeros(len(terms), bool)
    if terms.n <= _EXACT_CHECK_VARIABLES and len(learned) <= _EXACT_CHECK_TERMS:
        undetermined[free] = likelihood.maximum_likelihood(data, learned).undetermined
        return undetermined
    for cell in empty_cells(data, terms):
        positions = [terms.index(term) for term in cell.terms()]
        undetermined[positions] |= free[positions].all()
    return undetermined
