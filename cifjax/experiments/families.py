"""Families of true distributions, and samples from them."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from cifjax._kernel import matmul, to_jax
from cifjax.exact.tables import draw_indices
from cifjax.geometry import typical_distribution
from cifjax.lattice import Terms, all_states, states_from_indices, superset_sums
from cifjax.learning import Batch
from cifjax.models import BoltzmannMachine, Distribution

# Up to here a sample is a count of each state, whose shape does not depend on its size.
TABLE_VARIABLES = 12

# For a user's data, the truth is the rows that were held out.
Truth: TypeAlias = Distribution | BoltzmannMachine | Batch


class Sample(NamedTuple):
    """A sample as counts of `states`, or if those are `None` of all states."""

    key: PRNGKeyArray  # for whatever learns from it
    states: Float[Array, "m n"] | None
    counts: Float[Array, " m"]
    last_fifth: Float[Array, " m"]
    true_eta: Float[Array, " d"]

    def batch(self, counts: Array | None = None) -> Batch:
        """Return the sample, or its states with other counts."""
        n = len(self.counts).bit_length() - 1
        states = to_jax(all_states(n)) if self.states is None else self.states
        return Batch(states.astype(self.counts.dtype), self.counts if counts is None else counts)


class Draw(NamedTuple):
    """A run's truth, that truth's entropy, and a sample from it, both counted and as rows."""

    truth: Truth
    entropy: Float[Array, ""]
    sample: Sample
    rows: Float[Array, "size n"]


def sparse_ising(key: PRNGKeyArray, n: int) -> BoltzmannMachine:
    """Return spins with fields N(0, 0.3²), and one pair in five coupled by ±0.25 to ±0.5."""
    key_fields, key_pairs = jax.random.split(key)
    coupled, sign, size = jax.random.uniform(key_pairs, (3, n, n))
    return _ising(key_fields, (coupled < 0.2) * jnp.where(sign < 0.5, -1, 1) * (1 + size) / 4)


def dense_ising(key: PRNGKeyArray, n: int, coupling: Any) -> BoltzmannMachine:
    """Return spins with fields N(0, 0.3²), and every pair coupled by N(0, coupling² / n)."""
    key_fields, key_pairs = jax.random.split(key)
    return _ising(key_fields, jax.random.normal(key_pairs, (n, n)) * coupling / n**0.5)


def _ising(key: PRNGKeyArray, couplings: Array) -> BoltzmannMachine:
    upper = jnp.triu(couplings, 1)
    return BoltzmannMachine.from_spins(upper + upper.T, 0.3 * jax.random.normal(key, (len(upper),)))


def _normalized(weights: Array) -> Distribution:
    return Distribution.from_probs(weights / weights.sum())


class Family(NamedTuple):
    """`truth(key, n, value)`, whether it is a whole `table`, and that value's `parameter`."""

    truth: Callable[[PRNGKeyArray, int, Array], Distribution | BoltzmannMachine] | None
    table: bool = True
    parameter: str = ""
    usual: float = math.nan


# Normalised exponentials are uniform on the simplex; normalised uniform numbers are not.
FAMILIES = {
    "simplex": Family(lambda key, n, _: _normalized(jax.random.exponential(key, (2**n,)))),
    "uniform-numbers": Family(lambda key, n, _: _normalized(jax.random.uniform(key, (2**n,)))),
    "dirichlet": Family(
        lambda key, n, a: _normalized(jax.nn.softmax(jax.random.loggamma(key, a, (2**n,)))),
        parameter="concentration",
        usual=1.0,
    ),
    "typical": Family(typical_distribution, parameter="epsilon", usual=1e-6),
    "dense-ising": Family(dense_ising, table=False, parameter="coupling", usual=1.0),
    "sparse-ising": Family(lambda key, n, _: sparse_ising(key, n), table=False),
    "data": Family(None, table=False),
}


def draw(
    family: str, n: int, size: int, seed: Any, data: Batch | None, place: tuple[Array, ...]
) -> Draw:
    """Return the draw at a `place`: the numbers of its distribution and repeat, and a parameter.

    Keys derive from the seed and that place alone. So every method sees the same samples, and
    adding to an axis changes no other run.
    """
    (distribution, repeat, value), terms = place, Terms.up_to(n)
    key_truth, key_runs = jax.random.split(jax.random.fold_in(jax.random.key(seed), distribution))
    key_run = jax.random.fold_in(jax.random.fold_in(key_runs, repeat), size)
    key_sample, key_train = jax.random.split(key_run)
    make = FAMILIES[family].truth
    if make is None:
        rows, truth = _split(key_sample, data, size)
        eta, entropy = truth.moments(terms), jnp.asarray(math.nan)
    elif isinstance(truth := make(key_truth, n, value), Distribution):
        probs = truth.probs()
        rows = states_from_indices(draw_indices(key_sample, probs, size), n)
        eta = superset_sums(probs)[to_jax(terms.bitmasks)]
        entropy = jax.scipy.special.entr(probs).sum()
    else:
        rows, eta, entropy = truth.sample(key_sample, size), truth.eta(), truth.entropy()
    rows = rows.astype(jnp.float32)
    counts = [jnp.ones(size), (jnp.arange(size) >= size - size // 5).astype(float)]
    if n <= TABLE_VARIABLES:
        states = matmul(rows, np.float32(2 ** np.arange(n)[::-1])).astype(jnp.int32)
        # A truth that failed has NaN rows, and so must its counts.
        counts = [jnp.zeros(2**n).at[states].add(own + 0 * rows[:, 0]) for own in counts]
    sample = Sample(key_train, None if n <= TABLE_VARIABLES else rows, counts[0], counts[1], eta)
    return Draw(truth, entropy, sample, rows)


def _split(key: PRNGKeyArray, data: Any, size: int) -> tuple[Array, Batch]:
    """Return `size` of the observations, and the rest."""
    chosen = jax.random.permutation(key, len(data.rows))[:size]
    return data.rows[chosen], Batch(data.rows, jnp.ones(len(data.rows)).at[chosen].set(0))
