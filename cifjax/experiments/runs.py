"""One run of §5.2 as a pure function, and many as one compiled program."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Int, PRNGKeyArray

from cifjax._kernel import matmul
from cifjax.exact.tables import draw_indices
from cifjax.lattice import all_states, states_from_indices
from cifjax.learning import Rule, train
from cifjax.models import BoltzmannMachine


class Setting(NamedTuple):
    """What fixes the shapes of a run."""

    variables: int
    sample_size: int
    steps: int
    learning_rate: float


class Outcome(NamedTuple):
    """KL(truth ‖ model) in nats, the same for the uniform distribution, and the pairs learned."""

    kl: Array
    uniform_kl: Array
    pairs_kept: Array


def run(
    key: PRNGKeyArray,
    distribution: Int[Array, ""],
    repeat: Int[Array, ""],
    rule: Rule,
    setting: Setting,
) -> Outcome:
    """Return the outcome of drawing a truth and a sample, and training from zero on the sample.

    Keys derive from the run's place alone, so every rule sees the same samples, and adding
    runs or sample sizes changes no other run.
    """
    n = setting.variables
    key_truth, key_runs = jax.random.split(jax.random.fold_in(key, distribution))
    key_run = jax.random.fold_in(jax.random.fold_in(key_runs, repeat), setting.sample_size)
    key_sample, key_train = jax.random.split(key_run)
    # Normalised exponentials are uniform on the simplex.
    truth = jax.random.exponential(key_truth, (2**n,))
    truth = truth / truth.sum()
    data = states_from_indices(draw_indices(key_sample, truth, setting.sample_size), n)
    optimizer = optax.sgd(setting.learning_rate)
    training = train(key_train, BoltzmannMachine.zeros(n), data, rule, setting.steps, optimizer)
    negative_entropy = -jax.scipy.special.entr(truth).sum()
    return Outcome(
        negative_entropy - matmul(truth, training.model.log_prob(all_states(n))),
        negative_entropy + n * jnp.log(2),
        training.mask.sum() - n,
    )


@functools.partial(jax.jit, static_argnums=4)
def run_all(
    key: PRNGKeyArray,
    distributions: Int[Array, " runs"],
    repeats: Int[Array, " runs"],
    rule: Rule,
    setting: Setting,
) -> Outcome:
    """Return the outcomes of many runs, as one `jit(vmap(run))`."""
    one_run = functools.partial(run, key, rule=rule, setting=setting)
    return jax.vmap(one_run)(distributions, repeats)
