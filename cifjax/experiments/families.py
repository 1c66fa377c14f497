"""Families of true distributions, and samples from them."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from cifjax.exact.tables import draw_indices
from cifjax.lattice import states_from_indices
from cifjax.models import BoltzmannMachine, Distribution


class Sample(NamedTuple):
    """A truth, and a sample's count of each state, in shapes that do not depend on its size."""

    key: PRNGKeyArray  # for whatever learns from it
    truth: Float[Array, " states"]
    counts: Float[Array, " states"]
    last_fifth: Float[Array, " states"]


def sparse_ising(key: PRNGKeyArray, n: int) -> BoltzmannMachine:
    """Return spins with fields N(0, 0.3²), and one pair in five coupled by ±0.25 to ±0.5."""
    key_fields, key_pairs = jax.random.split(key)
    coupled, sign, size = jax.random.uniform(key_pairs, (3, n, n))
    upper = jnp.triu((coupled < 0.2) * jnp.where(sign < 0.5, -1, 1) * (1 + size) / 4, 1)
    return BoltzmannMachine.from_spins(upper + upper.T, 0.3 * jax.random.normal(key_fields, (n,)))


# Each gives weights. Normalised exponentials are uniform on the simplex; uniform numbers are not.
FAMILIES: dict[str, Callable[[PRNGKeyArray, int], Array]] = {
    "simplex": lambda key, n: jax.random.exponential(key, (2**n,)),
    "uniform-numbers": lambda key, n: jax.random.uniform(key, (2**n,)),
    "sparse-ising": lambda key, n: Distribution.from_model(sparse_ising(key, n)).probs(),
}


@functools.partial(jax.jit, static_argnums=(1, 2, 3))
def draw_samples(
    key: PRNGKeyArray,
    family: str,
    n: int,
    size: int,
    distributions: np.ndarray,
    repeats: np.ndarray,
) -> tuple[Sample, Float[Array, "runs size n"]]:
    """Return a sample and its rows for each run.

    Keys derive from a run's place alone, so every method sees the same samples, and adding runs or
    sample sizes changes no other run.
    """

    def draw(distribution: Array | np.ndarray, repeat: Array | np.ndarray) -> tuple[Sample, Array]:
        key_truth, key_runs = jax.random.split(jax.random.fold_in(key, distribution))
        key_run = jax.random.fold_in(jax.random.fold_in(key_runs, repeat), size)
        key_sample, key_train = jax.random.split(key_run)
        weights = FAMILIES[family](key_truth, n)
        truth = weights / weights.sum()
        states = draw_indices(key_sample, truth, size)
        counts = (
            jnp.zeros_like(truth).at[part].add(1) for part in (states, states[size - size // 5 :])
        )
        return Sample(key_train, truth, *counts), states_from_indices(states, n).astype(jnp.float32)

    return jax.vmap(draw)(distributions, repeats)
