"""Families of true distributions, and samples from them."""

import dataclasses
import inspect
import math
from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from cifjax import models
from cifjax._kernel import AnyArray, ArrayLike, Scalar, matmul, to_jax
from cifjax.exact.tables import draw_indices
from cifjax.geometry import typical_distribution
from cifjax.geometry.divergences import moments_under
from cifjax.lattice import Terms, all_states, states_from_indices, superset_sums
from cifjax.models import BoltzmannMachine, Curved, Distribution, LogLinear
from cifjax.models.forms import flattened
from cifjax.objectives import Observations

# Up to here a sample is a count of each state, whose shape does not depend on its size.
COUNTED_VARIABLES = 12
# The Ising truths: the fields' standard deviation, and the share of pairs coupled in a sparse one.
_FIELD = 0.3
_COUPLED = 0.2

# For a user's data, the truth is the rows that were held out.
Truth: TypeAlias = Distribution | LogLinear | Curved | Observations
# What a user's family may return: a model, a `Distribution`, or 2^n probabilities.
AnyTruth: TypeAlias = Distribution | models.Family | ArrayLike
# It takes a key, n, and keywords of its own.
Maker: TypeAlias = Callable[..., AnyTruth]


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
    """`truth(key, n, value)`, whether it is a whole `table`, and that value's `parameter`.

    With no `truth`, the sweep has a file to take it from.
    """

    truth: Callable[[PRNGKeyArray, int, Array], AnyTruth] | None
    table: bool = True
    parameter: str = ""
    usual: float = math.nan
    # Of a user's family, a number from one of its truths, by which a folder knows it.
    mark: str = ""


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
    "model": Family(None, table=False),
}


@dataclasses.dataclass(frozen=True)
class _Bound:
    """A user's family at one value of each keyword. Equal ones share a program."""

    make: Maker
    keywords: tuple[tuple[str, Hashable], ...]

    def __call__(self, key: PRNGKeyArray, n: int, _: Array) -> AnyTruth:
        return self.make(key, n, **dict(self.keywords))


def keywords_of(make: Maker) -> dict[str, bool]:
    """Return the keywords of a user's family, and whether each must be given."""
    parameters = list(inspect.signature(make).parameters.values())[2:]
    named = (
        parameter
        for parameter in parameters
        if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
    )
    return {parameter.name: parameter.default is parameter.empty for parameter in named}


def custom_family(name: str, make: Maker, n: int, keywords: Mapping[str, Hashable]) -> Family:
    """Return a user's family, or raise `ValueError` if it gives no truth on n variables."""
    bound = _Bound(make, tuple(keywords.items()))
    impure = f"the family {name!r} must work under jax.jit: draw with jax.random, from its key."
    try:
        with jax.enable_x64(True):
            key = jax.random.key(0)
            jax.eval_shape(lambda key: _as_truth(bound(key, n, key)), key)
            truth = _as_truth(bound(key, n, key))
            numbers = _numbers(truth)
            again = _numbers(_as_truth(bound(key, n, key)))
    except jax.errors.JAXTypeError:
        raise ValueError(impure) from None
    except ValueError as error:
        raise ValueError(f"the family {name!r} gives no distribution: {error}") from None
    # Under `jit`, another generator would draw once, and give every run the same truth.
    if not np.allclose(numbers, again, equal_nan=True):
        raise ValueError(impure)
    if truth.n != n:
        raise ValueError(f"the family {name!r} was asked for {n} variables, but gave {truth.n}.")
    mark = f"{numbers @ np.sqrt(1 + np.arange(len(numbers))):.6g}"
    return Family(bound, table=isinstance(truth, Distribution), mark=mark)


def _numbers(truth: Distribution | LogLinear | Curved) -> np.ndarray:
    return np.asarray(truth.probs() if isinstance(truth, Distribution) else truth.theta)


def _as_truth(value: AnyTruth) -> Distribution | LogLinear | Curved:
    if not isinstance(value, models.Family):
        return value if isinstance(value, Distribution) else Distribution.from_probs(value)
    listed = isinstance(value.structure, Terms) and value.structure.of_bits
    return portable(value) if listed else Distribution.from_model(value)


def portable(model: models.Family) -> LogLinear | Curved:
    """Return the model if it can pass from one program to the next, or else that of its terms."""
    if not isinstance(model, Curved):
        return flattened(model)
    function = getattr(model.to_theta, "func", None)
    arrays = all(map(eqx.is_array, jax.tree.leaves(model)))
    return model if arrays and not getattr(function, "traced", False) else flattened(model)


def draw(
    make: Callable[[PRNGKeyArray, int, Array], AnyTruth] | None,
    terms: Terms,
    size: int,
    seed: Array,
    given: AnyTruth,
    place: tuple[Array, ...],
) -> Draw:
    """Return the draw at a `place`: the numbers of its distribution and repeat, and a parameter.

    Keys derive from the seed and that place alone. So every method sees the same samples, and
    adding to an axis changes no other run. With nothing to `make` a truth, it is the `given` model,
    or what is left of the `given` rows.
    """
    distribution, repeat, value = place
    n = terms.n
    key_truth, key_runs = jax.random.split(jax.random.fold_in(jax.random.key(seed), distribution))
    key_run = jax.random.fold_in(jax.random.fold_in(key_runs, repeat), size)
    key_sample, key_train = jax.random.split(key_run)
    source = given if make is None else _as_truth(make(key_truth, n, value))
    if isinstance(source, jax.Array):
        rows, truth = _split(key_sample, source, size)
        eta = truth.moments(terms)
        entropy = jnp.asarray(math.nan)
    elif isinstance(truth := _as_truth(source), Distribution):
        probs = truth.probs()
        rows = states_from_indices(draw_indices(key_sample, probs, size), n)
        eta = superset_sums(probs)[to_jax(terms.bitmasks)]
        entropy = jax.scipy.special.entr(probs).sum()
    else:
        rows = truth.sample(key_sample, size)
        eta = moments_under(truth, terms)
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
