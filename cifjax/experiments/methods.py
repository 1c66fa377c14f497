"""The methods and controls of the experiment. Each selects terms, and then estimates them.

Methods that differ only in their selection share one compiled program, and so do all sample sizes
of a method that needs no rows.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from cifjax import exact, learning
from cifjax._kernel import AnyArray, matmul, to_jax
from cifjax.exact.likelihood import Likelihood
from cifjax.experiments.families import Sample
from cifjax.lattice import Terms
from cifjax.learning.optimizers import named_optimizer
from cifjax.learning.penalized import WALD_THRESHOLD, WEAK_PENALTY
from cifjax.learning.pseudo import Pseudo
from cifjax.models import BoltzmannMachine

# Each optimiser's step size and length. The paper gives neither.
SCHEDULES = {"sgd": (0.3, 1000), "adam": (0.03, 1000), "natural": (0.1, 200)}
NAMED_OPTIMIZERS = {name: functools.partial(named_optimizer, name) for name in SCHEDULES}


class Plan(NamedTuple):
    """What a run's program depends on, beside the shapes."""

    terms: Terms
    optimizer: Callable[[Array], Any]  # from a step size to an optax transformation
    steps: int
    sweeps: int


class Task(NamedTuple):
    """What a run estimates from. `rows` is `None` for a method that does not ask for them."""

    sample: Sample
    rows: Array | None
    mask: Array
    learning_rate: AnyArray


class Method(NamedTuple):
    """`select(terms, sample, ratio)` gives a mask, and `estimate(plan, task)` gives θ."""

    label: str
    select: Callable[[Terms, Sample, Array], Array]
    estimate: Callable[[Plan, Task], Array]
    trained: bool = False
    needs_rows: bool = False
    uses_sweeps: bool = False

    @property
    def uses_ratio(self) -> bool:
        """Whether CIF's r matters."""
        return self.select in (_cif, _random)


def method_of(name: str, rule: learning.Rule) -> Method:
    """Return the method that trains by a user's rule."""

    def select(terms: Terms, sample: Sample, ratio: Array) -> Array:
        return rule.mask(terms, sample.batch())

    return Method(name, select, _by(lambda *_: rule), trained=True, needs_rows=True)


def train(plan: Plan, task: Task, rule: learning.Rule, **options: Any) -> learning.Training:
    """Return a full-batch training from zero."""
    data, descent = task.rows, plan.optimizer(to_jax(task.learning_rate))
    if data is None:
        data, options = task.sample.batch().rows, {"counts": task.sample.counts} | options
    start = BoltzmannMachine.zeros(plan.terms.n)
    return learning.train(
        task.sample.key, start, data, rule, plan.steps, descent, mask=task.mask, **options
    )


def _all(terms: Terms, sample: Sample, ratio: Array) -> Array:
    return jnp.ones(len(terms), bool)


def _cif(terms: Terms, sample: Sample, ratio: Array) -> Array:
    # Counts are whole numbers, so tied pairs stay tied whatever the order of the sums.
    return learning.cif_mask(terms, sample.batch().moments(terms), ratio=ratio)


def _random(terms: Terms, sample: Sample, ratio: Array) -> Array:
    mask = _cif(terms, sample, ratio)
    shuffled = jax.random.permutation(jax.random.fold_in(sample.key, 1), mask[terms.n :])
    return mask.at[terms.n :].set(shuffled)


def _wald(terms: Terms, sample: Sample, ratio: Array) -> Array:
    full = learning.ridge(terms, *_summary(terms, sample), WEAK_PENALTY)
    return learning.wald_mask(terms, full.theta, full.stderr, WALD_THRESHOLD)


def _summary(terms: Terms, sample: Sample) -> tuple[Array, Array]:
    # Dividing by a reciprocal can put the mean of a constant column just above 1.
    return jnp.minimum(sample.batch().moments(terms), 1), sample.counts.sum()


def _by(rule: Callable[[Plan, Any], learning.Rule]) -> Callable[[Plan, Task], Array]:
    return lambda plan, task: to_jax(train(plan, task, rule(plan, task.rows)).model.theta)


def _stopped_early(plan: Plan, task: Task) -> Array:
    """Return ML at the step that does best on a fifth of the sample, if trained on the rest."""
    counts, held = task.sample.counts, task.sample.last_fifth
    steps = np.unique(np.geomspace(1, plan.steps, 24).astype(int)) - 1

    def path(counts: Array) -> Array:
        training = train(plan, task, learning.MaximumLikelihood(), counts=counts, record=True)
        return to_jax(training.trajectory)[steps]

    rehearsal, final = jax.lax.map(path, jnp.stack([counts - held, counts]))
    loss = Likelihood(plan.terms, task.sample.batch(held).moments(plan.terms))
    return final[jax.lax.map(loss, rehearsal).argmin()]


def _ridge(penalty: float) -> Callable[[Plan, Task], Array]:
    def estimate(plan: Plan, task: Task) -> Array:
        eta, size = _summary(plan.terms, task.sample)
        return _solved(learning.ridge(plan.terms, eta, size, penalty, mask=task.mask))

    return estimate


def _auto(plan: Plan, task: Task) -> Array:
    return _solved(learning.auto(plan.terms, *_summary(plan.terms, task.sample)))


def _pseudo(plan: Plan, task: Task) -> Array:
    n, batch, places = plan.terms.n, task.sample.batch(), tuple(plan.terms.columns.T)
    free = jnp.triu(jnp.ones((n, n), bool))
    data = Pseudo(batch.rows, task.sample.counts, jnp.zeros(n), free, jnp.arange(n)[None])

    def loss(theta: Array) -> Array:
        penalty = WEAK_PENALTY * matmul(theta, theta) / 2
        return (data.loss(jnp.zeros((n, n)).at[places].set(theta)) + penalty) / batch.size

    return _solved(exact.minimize(loss, jnp.zeros(len(plan.terms))))


def _projection(plan: Plan, task: Task) -> Array:
    return _solved(exact.match_moments(plan.terms, task.sample.true_eta))


def _solved(result: learning.Posterior | exact.Solution) -> Array:
    return jnp.where(result.status <= exact.Status.BOUNDARY, result.theta, jnp.nan)


def _chains(label: str, select: Any, estimate: Any) -> Method:
    return Method(label, select, estimate, trained=True, needs_rows=True, uses_sweeps=True)


_CD = _by(lambda plan, _: learning.ContrastiveDivergence(plan.sweeps))
_PCD = _by(
    lambda plan, rows: learning.PersistentContrastiveDivergence(plan.sweeps, chains=len(rows))
)
_MCMC = _by(lambda *_: learning.MaximumLikelihood(chains=100, sweeps=5))
_EXACT = _ridge(WEAK_PENALTY)

METHODS = {
    "ml": Method("ML", _all, _by(lambda *_: learning.MaximumLikelihood()), trained=True),
    "cd": _chains("CD-1", _all, _CD),
    "cd-cif": _chains("CD-CIF", _cif, _CD),
    "pcd": _chains("persistent CD", _all, _PCD),
    "auto": Method("auto", _all, _auto),
    "cif": Method("CIF mask, exact", _cif, _EXACT),
    "wald": Method("Wald", _wald, _EXACT),
    "ridge": Method("ridge", _all, _ridge(1.0)),
    "pseudo": Method("pseudo-likelihood", _all, _pseudo),
    "ml-mcmc": Method("ML by MCMC", _all, _MCMC, trained=True),
    "cd-random": _chains("CD-1, random mask", _random, _CD),
    "early-stopping": Method("early stopping", _all, _stopped_early, trained=True),
    "independent": Method("independent", lambda terms, *_: to_jax(terms.sizes == 1), _EXACT),
    "uniform": Method("uniform", lambda terms, *_: to_jax(terms.sizes == 0), _EXACT),
    "floor": Method("best pairwise", _all, _projection),
}
