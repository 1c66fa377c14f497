"""Exact answers about rows with gaps. Each row costs one sum, whatever its number of gaps."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree

from cifjax.exact.memory import at_once, in_parts
from cifjax.exact.partition import choose_route, log_partition, logits, mode, sample
from cifjax.lattice import Terms
from cifjax.lattice.clamping import clamped, closure
from cifjax.lattice.own_terms import OwnTerms

# Rows go together while their sums hold no more numbers than this.
_BATCH_NUMBERS = 2**20


def log_sum(terms: Terms, theta: Array, x: Array, observed: Array) -> Float[Array, ""]:
    """Return log Σ exp(θ·X) over the states that agree with one row's `observed` cells."""
    if isinstance(terms, OwnTerms):
        places = 1 << np.arange(terms.n, dtype=np.int32)[::-1]
        seen, on = (jnp.where(cells, places, 0).sum() for cells in (observed, observed & (x == 1)))
        return jax.nn.logsumexp(logits(terms, theta), where=jnp.arange(2**terms.n) & seen == on)
    rest, constant = clamped(terms, theta, x, observed)
    # The observed variables are left in the sum as fair coins, or dice.
    coins = jnp.where(observed, np.log(terms.levels.counts).astype(theta.dtype), 0).sum()
    return constant + (log_partition(closure(terms).terms, rest) - coins)


@functools.partial(jax.jit, static_argnums=0)
def log_sums(
    terms: Terms, theta: Array, x: Float[Array, "rows n"], observed: Bool[Array, "rows n"]
) -> Float[Array, " rows"]:
    """Return each row's `log_sum`."""
    return by_row(terms, functools.partial(log_sum, terms, theta), x, observed)


def completed(
    key: PRNGKeyArray | None, terms: Terms, theta: Array, x: Array, observed: Array
) -> Float[Array, " n"]:
    """Return one row with its gaps drawn, or without a `key` given their likeliest values."""
    closed = closure(terms).terms
    rest = clamped(terms, theta, x, observed)[0]
    filling = mode(closed, rest) if key is None else sample(key, closed, rest, 1)[0]
    return jnp.where(observed, x, filling)


def by_row(terms: Terms, function: Callable[..., PyTree], *arrays: PyTree) -> PyTree:
    """Return `jax.vmap(function)` of these arrays, in parts of bounded size."""
    summed = terms if isinstance(terms, OwnTerms) else closure(terms).terms
    held = choose_route(summed, np.dtype(float).itemsize).numbers_held()
    together = max(1, at_once(_BATCH_NUMBERS) // held)
    return in_parts(lambda row: function(*row), arrays, together)
