"""Estimates by contrastive divergence and its variants, with settings that suit real data."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax

from cifjax._kernel import seed_key
from cifjax.analysis import likelihood
from cifjax.analysis.estimate import Estimate
from cifjax.analysis.margins import empty_cells
from cifjax.data import Dataset
from cifjax.exact.memory import require_memory
from cifjax.exact.solve import independent_theta
from cifjax.lattice import Terms
from cifjax.learning import PersistentContrastiveDivergence, Rule, train
from cifjax.models import LogLinear

BATCH = 4096
_EXACT_CHECK_VARIABLES = 20
_EXACT_CHECK_TERMS = 1500


def by_training(
    data: Dataset, terms: Terms, rule: Rule, *, seed: int, steps: int, learning_rate: float | None
) -> Estimate:
    """Return the estimate after Adam steps from the independent model.

    Its status is "converged" if the rule then matches each moment to within one standard error.
    """
    features = len(terms) * (terms.order if terms.order > 2 else 0)
    require_memory(
        16 * (BATCH + len(data.counts)) * (terms.n + features),
        f"training {len(terms):,} terms on {len(data.counts):,} patterns",
        "Use a lower order or fewer variables.",
    )
    eta = data.moments(terms)
    start = LogLinear(terms, independent_theta(terms, jnp.asarray(eta)))
    run = functools.partial(train, seed_key(seed), start)
    # Persistent chains lag behind θ, and with momentum or long steps the two swing for ever.
    persistent = isinstance(rule, PersistentContrastiveDivergence)
    rate, momentum = (0.5 / max(terms.n, 16), 0.0) if persistent else (0.1, 0.9)
    optimizer = optax.adam(optax.cosine_decay_schedule(learning_rate or rate, steps), momentum)
    if data.size <= BATCH:
        training = run(data.rows(), rule, steps, optimizer)
    else:
        training = run(data.patterns, rule, steps, optimizer, batch_size=BATCH, counts=data.counts)
    theta, free, residual = jax.device_get((training.model.theta, training.mask, training.residual))
    if training.diverged:
        raise FloatingPointError("training diverged. Try a smaller --learning-rate.")

    undetermined = _undetermined(data, terms, free)
    rows = min(data.size, BATCH)
    gap = np.max(np.abs(residual) / np.sqrt(np.maximum(eta * (1 - eta), 1 / rows) / rows))
    notes = ['This method gives no standard errors; the method "ml" does.']
    if not free.all():
        interactions = terms.sizes > 1
        kept = f"{free[interactions].sum():,} of {interactions.sum():,}"
        notes.append(f"CIF kept {kept} interactions, and holds the others at zero.")
    status = "boundary" if undetermined.any() else "converged"
    if gap > 1:
        status = "not-converged"
        notes.append(
            f"After {steps:,} steps a moment is still {gap:.1f} standard errors from the data's. "
            "Try more --steps, or another --learning-rate."
        )
    stderr = np.full(len(terms), np.nan)
    return Estimate(theta, stderr, status, free, undetermined, None, tuple(notes))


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
