"""Families of true distributions, and samples from them."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from cifjax._kernel import AnyArray, Scalar, matmul, to_jax
from cifjax.exact.tables import draw_indices
from cifjax.geometry import typical_distribution
from cifjax.lattice import Terms, all_states, states_from_indices, superset_sums
from cifjax.models import BoltzmannMachine, Distribution
from cifjax.objectives import Observations

# Up to here a sample is a count of each state, whose shape does not depend on its size.
COUNTED_VARIABLES = 12
# The Ising truths: the fields' standard deviation, and the share of pairs coupled in a sparse one.
_FIELD = 0.3
_COUPLED = 0.2

# For a user's data, the truth is the rows that were held out.
Truth: TypeAlias = Distribution | BoltzmannMachine | Observations


class Draw(NamedTuple):
    """A run's truth, with its entropy and η; a sample from it; and a `key` to learn from that.

    The sample is given as `rows`, and as `counts`: of all states if those are few, or else of rows.
    """

    truth: Truth
    entropy: Float[Array, ""]
    true_eta: Float[Array, " d"]
    key: PRNGKeyArray
    rows: Float[Array, "size n"] | None
    counts: Float[Array, " m"] | None

    def counted(self, n: int) -> "Draw":
        """Return the draw with only what `observations` needs for a sample with counts."""
        return self._replace(rows=None) if n <= COUNTED_VARIABLES else self


def observations(n: int, rows: AnyArray | None, counts: AnyArray | None) -> Observations:
    """Return a draw's sample, from its rows, its counts of all states, or its rows and counts."""
    # In float32, the moments of a sample on the boundary would be rounded off it.
    return Observations((all_states(n) if rows is None else rows).astype(float), counts)


def sparse_ising(key: PRNGKeyArray, n: int) -> BoltzmannMachine:
    """Return spins with fields N(0, 0.3²), and one pair in five coupled by ±0.25 to ±0.5."""
    key_fields, key_pairs = jax.random.split(key)
    coupled, sign, size = jax.random.uniform(key_pairs, (3, n, n))
    return _ising(key_fields, (coupled < _COUPLED) * jnp.where(sign < 0.5, -1, 1) * (1 + size) / 4)


def dense_ising(key: PRNGKeyArray, n: int, coupling: Scalar) -> BoltzmannMachine:
    """Return spins with fields N(0, 0.3²), and every pair coupled by N(0, coupling² / n)."""
    key_fields, key_pairs = jax.random.split(key)
    return _ising(key_fields, jax.random.normal(key_pairs, (n, n)) * coupling / n**0.5)


def _ising(key: PRNGKeyArray, couplings: Array) -> BoltzmannMachine:
    upper = jnp.triu(couplings, 1)
    return BoltzmannMachine.from_spins(
        upper + upper.T, _FIELD * jax.random.normal(key, (len(upper),))
    )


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
    family: str, n: int, size: int, seed: Array, data: Array, place: tuple[Array, ...]
) -> Draw:
    """Return the draw at a `place`: the numbers of its distribution and repeat, and a parameter.

    Keys derive from the seed and that place alone. So every method sees the same samples, and
    adding to an axis changes no other run.
    """
    distribution, repeat, value = place
    terms = Terms.up_to(n)
    key_truth, key_runs = jax.random.split(jax.random.fold_in(jax.random.key(seed), distribution))
    key_run = jax.random.fold_in(jax.random.fold_in(key_runs, repeat), size)
    key_sample, key_train = jax.random.split(key_run)
    make = FAMILIES[family].truth
    if make is None:
        rows, truth = _split(key_sample, data, size)
        eta = truth.moments(terms)
        entropy = jnp.asarray(math.nan)
    elif isinstance(truth := make(key_truth, n, value), Distribution):
        probs = truth.probs()
        rows = states_from_indices(draw_indices(key_sample, probs, size), n)
        eta = superset_sums(probs)[to_jax(terms.bitmasks)]
        entropy = jax.scipy.special.entr(probs).sum()
    else:
        rows = truth.sample(key_sample, size)
        eta = truth.eta()
        entropy = truth.entropy()
    rows = rows.astype(jnp.float32)
    counts = jnp.ones(size)
    if n <= COUNTED_VARIABLES:
        states = matmul(rows, np.float32(2 ** np.arange(n)[::-1])).astype(jnp.int32)
        # A truth that failed has NaN rows, and so must its counts.
        counts = jnp.zeros(2**n).at[states].add(counts + 0 * rows[:, 0])
    return Draw(truth, entropy, eta, key_train, rows, counts)


def _split(key: PRNGKeyArray, data: Array, size: int) -> tuple[Array, Observations]:
    """Return `size` of the observations, and the rest."""
    chosen = jax.random.permutation(key, len(data))[:size]
    return data[chosen], Observations(data, jnp.ones(len(data)).at[chosen].set(0))
