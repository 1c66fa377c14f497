"""The methods and controls of the experiment. Each selects terms, and then estimates them.

Methods that differ only in their selection share one compiled program, and so do all sample sizes
of a method that needs no rows.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from cifjax import exact, learning
from cifjax._kernel import to_jax
from cifjax.exact.likelihood import Likelihood
from cifjax.experiments.families import Sample
from cifjax.lattice import Terms, all_states, superset_sums
from cifjax.learning.optimizers import named_optimizer
from cifjax.learning.penalized import WALD_THRESHOLD, WEAK_PENALTY
from cifjax.models import BoltzmannMachine


class Plan(NamedTuple):
    """What a run's program depends on, beside the shapes."""

    terms: Terms
    optimizer: str
    steps: int


class Task(NamedTuple):
    """What a run estimates from. `rows` is `None` for a method that does not ask for them."""

    sample: Sample
    rows: Array | None
    mask: Array
    learning_rate: Array


class Method(NamedTuple):
    """`select(terms, sample, ratio)` gives a mask, and `estimate(plan, task)` gives θ."""

    label: str
    select: Callable[[Terms, Sample, Array], Array]
    estimate: Callable[[Plan, Task], Array]
    needs_rows: bool = False


def moments(terms: Terms, weights: Array) -> Array:
    """Return the η of a table of counts or probabilities."""
    return superset_sums(weights / weights.sum())[to_jax(terms.bitmasks)]


def train(plan: Plan, task: Task, rule: learning.Rule, **options: Any) -> learning.Training:
    """Return a full-batch training from zero."""
    n, descent = plan.terms.n, named_optimizer(plan.optimizer, task.learning_rate)
    if task.rows is None:
        options = {"counts": task.sample.counts} | options
    start, data = BoltzmannMachine.zeros(n), all_states(n) if task.rows is None else task.rows
    return learning.train(
        task.sample.key, start, data, rule, plan.steps, descent, mask=task.mask, **options
    )


def _all(terms: Terms, sample: Sample, ratio: Array) -> Array:
    return jnp.ones(len(terms), bool)


def _cif(terms: Terms, sample: Sample, ratio: Array) -> Array:
    # Counts are whole numbers, so tied pairs stay tied whatever the order of the sums.
    eta = superset_sums(sample.counts)[to_jax(terms.bitmasks)] / sample.counts.sum()
    return learning.cif_mask(terms, eta, ratio=ratio)


def _random(terms: Terms, sample: Sample, ratio: Array) -> Array:
    mask = _cif(terms, sample, ratio)
    shuffled = jax.random.permutation(jax.random.fold_in(sample.key, 1), mask[terms.n :])
    return mask.at[terms.n :].set(shuffled)


def _wald(terms: Terms, sample: Sample, ratio: Array) -> Array:
    full = learning.ridge(terms, moments(terms, sample.counts), sample.counts.sum(), WEAK_PENALTY)
    return learning.wald_mask(terms, full.theta, full.stderr, WALD_THRESHOLD)


def _by(rule: learning.Rule) -> Callable[[Plan, Task], Array]:
    return lambda plan, task: to_jax(train(plan, task, rule).model.theta)


def _stopped_early(plan: Plan, task: Task) -> Array:
    """Return ML at the step that does best on a fifth of the sample, if trained on the rest."""
    counts, held = task.sample.counts, task.sample.last_fifth
    steps = np.unique(np.geomspace(1, plan.steps, 24).astype(int)) - 1

    def path(counts: Array) -> Array:
        training = train(plan, task, learning.MaximumLikelihood(), counts=counts, record=True)
        return to_jax(training.trajectory)[steps]

    rehearsal, final = jax.lax.map(path, jnp.stack([counts - held, counts]))
    return final[jax.vmap(Likelihood(plan.terms, moments(plan.terms, held)))(rehearsal).argmin()]


def _ridge(penalty: float) -> Callable[[Plan, Task], Array]:
    def estimate(plan: Plan, task: Task) -> Array:
        eta, size = moments(plan.terms, task.sample.counts), task.sample.counts.sum()
        return _solved(learning.ridge(plan.terms, eta, size, penalty, mask=task.mask))

    return estimate


def _auto(plan: Plan, task: Task) -> Array:
    counts = task.sample.counts
    return _solved(learning.auto(plan.terms, moments(plan.terms, counts), counts.sum()))


def _projection(plan: Plan, task: Task) -> Array:
    return _solved(exact.match_moments(plan.terms, moments(plan.terms, task.sample.truth)))


def _solved(result: learning.Posterior | exact.Solution) -> Array:
    return jnp.where(result.status <= exact.Status.BOUNDARY, result.theta, jnp.nan)


_CD, _EXACT = _by(learning.ContrastiveDivergence(sweeps=1)), _ridge(WEAK_PENALTY)

METHODS = {
    "ml": Method("ML", _all, _by(learning.MaximumLikelihood())),
    "cd": Method("CD-1", _all, _CD, needs_rows=True),
    "cd-cif": Method("CD-CIF", _cif, _CD, needs_rows=True),
    "auto": Method("auto", _all, _auto),
    "cif": Method("CIF mask, exact", _cif, _EXACT),
    "wald": Method("Wald", _wald, _EXACT),
    "ridge": Method("ridge", _all, _ridge(1.0)),
    "ml-mcmc": Method("ML by MCMC", _all, _by(learning.MaximumLikelihood(chains=100, sweeps=5))),
    "cd-random": Method("CD-1, random mask", _random, _CD, needs_rows=True),
    "early-stopping": Method("early stopping", _all, _stopped_early),
    "independent": Method("independent", lambda terms, *_: to_jax(terms.sizes == 1), _EXACT),
    "uniform": Method("uniform", lambda terms, *_: to_jax(terms.sizes == 0), _EXACT),
    "floor": Method("best pairwise", _all, _projection),
}
