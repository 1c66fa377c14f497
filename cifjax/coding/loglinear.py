"""What the codes of a log-linear model need Newton's method for."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from cifjax import exact
from cifjax._kernel import matmul, to_jax
from cifjax.exact.newton import is_solved
from cifjax.lattice import Terms, feature_matrix, features

# NML takes a fit for each value of the statistics, and lists those state by state.
_MOST_STATISTICS = 200_000
_MOST_VARIABLES = 6
# An estimate that lags by this share of the rows costs a small part of a nat a parameter.
_REFIT_GROWTH = 1 / 32


@functools.partial(jax.jit, static_argnums=0)
def cross_entropy(terms: Terms, eta: Array) -> tuple[Float[Array, ""], Int[Array, ""]]:
    """Return the least −log p a row of data with these moments, NaN if not found, and a status."""
    solution = exact.match_moments(terms, jax.lax.stop_gradient(eta))
    value = exact.log_partition(terms, solution.theta) - matmul(solution.theta, eta)
    return jnp.where(is_solved(solution.status), value, jnp.nan), solution.status


@functools.partial(jax.jit, static_argnums=0)
def plug_in(terms: Terms, rows: Float[Array, "rows n"], pseudo_rows: Array) -> Float[Array, ""]:
    """Return −Σ log p(row | the estimate from earlier rows and `pseudo_rows` uniform ones).

    The estimate is renewed after each of the first 64 rows, and then whenever the rows have grown
    by a 32nd. That is still a code, and takes O(log N) fits.
    """
    ends = [1]
    while ends[-1] < len(rows):
        ends.append(min(len(rows), ends[-1] + max(1, int(ends[-1] * _REFIT_GROWTH))))
    sizes = np.diff(ends, prepend=0)

    def add(sums: Array, item: tuple[Array, Array]) -> tuple[Array, None]:
        return sums.at[item[0]].add(features(terms, item[1])), None

    blocks = to_jax(np.repeat(np.arange(len(sizes)), sizes))
    sums = jax.lax.scan(add, jnp.zeros((len(sizes), len(terms)), rows.dtype), (blocks, rows))[0]

    def predict(carry: tuple[Array, ...], block: tuple[Array, Array]) -> tuple[tuple, Array]:
        theta, seen, count = carry
        new, size = block

        def loss(theta: Array, sums: Array, size: Array) -> Array:
            return exact.log_partition(terms, theta) - matmul(theta, sums / size)

        fit = exact.minimize(lambda theta: loss(theta, seen, count), theta, convex=True)
        nats = jnp.where(is_solved(fit.status), size * loss(fit.theta, new, size), jnp.nan)
        return (fit.theta, seen + new, count + size), nats

    uniform = jnp.asarray(0.5**terms.sizes, rows.dtype)
    first = (jnp.zeros_like(uniform), pseudo_rows * uniform, pseudo_rows)
    return jax.lax.scan(predict, first, (sums, jnp.asarray(sizes, rows.dtype)))[1].sum()


def enumerable(terms: Terms, size: int) -> bool:
    """Return whether samples of this size have few enough sufficient statistics to list."""
    if terms.n > _MOST_VARIABLES:
        return False
    return min(math.comb(size + 2**terms.n - 1, size), (size + 1) ** len(terms)) <= _MOST_STATISTICS


def nml_complexity(terms: Terms, size: int) -> Float[Array, ""]:
    """Return log Σ_x max_θ p_θ(x), by one fit for each value of the sufficient statistics."""
    sums, log_sequences = _statistics(terms, size)
    return _log_total(terms, to_jax(sums / size), to_jax(log_sequences), size)


@functools.partial(jax.jit, static_argnums=0)
def _log_total(terms: Terms, eta: Array, log_sequences: Array, size: int) -> Array:
    losses = jax.lax.map(lambda eta: cross_entropy(terms, eta)[0], eta)
    return jax.nn.logsumexp(log_sequences - size * losses)


@functools.lru_cache(maxsize=8)
def _statistics(terms: Terms, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each possible sum of the features of `size` rows, and the log of how many give it."""
    steps = feature_matrix(terms).astype(np.uint16)
    sums = np.zeros((1, len(terms)), np.uint16)
    logs = np.zeros(1)
    for _ in range(size):
        reached = np.ascontiguousarray((sums[:, None] + steps).reshape(-1, len(terms)))
        keys = reached.view(f"V{2 * len(terms)}").ravel()
        _, first, place = np.unique(keys, return_index=True, return_inverse=True)
        sums = reached[first]
        earlier = logs.repeat(len(steps))
        logs = np.full(len(first), -np.inf)
        np.logaddexp.at(logs, place, earlier)
    return sums, logs
