"""The three straight lines between two distributions."""

import math
from typing import Literal

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from cifjax._kernel import ArrayLike, number, require
from cifjax.geometry.charts import Point, same_variables
from cifjax.geometry.divergences import amplitudes, squared_angle
from cifjax.models import Distribution

# sin(x) / x as a power series in x², to rounding for x² < 1.
_SINC_SERIES = [(-1) ** k / math.factorial(2 * k + 1) for k in range(10, -1, -1)]


def geodesic(
    p: Point, q: Point, t: ArrayLike, kind: Literal["e", "m", "fisher-rao"]
) -> Distribution:
    """Return the point at time `t` on the way from `p` (0) to `q` (1).

    "e" is straight in θ, "m" is straight in η, and "fisher-rao" is shortest, at constant speed.
    Other times extrapolate, for as long as the line stays in the simplex.
    """
    p, q = same_variables(p, q)
    t = jnp.asarray(number("t", t), jnp.result_type(p.table, q.table))
    outside = "at this t the geodesic is not in the simplex."
    if kind == "m":
        probs = (1 - t) * p.probs() + t * q.probs()
        return Distribution.from_probs(require(probs >= 0, probs, outside))
    if kind == "e":
        logits = _times(1 - t, p.log_probs()) + _times(t, q.log_probs())
        return Distribution.from_logits(require(jnp.isfinite(logits.max()), logits, outside))
    if kind != "fisher-rao":
        raise ValueError(f"kind must be e, m or fisher-rao, but is {kind!r}.")
    start = amplitudes(p)
    end = amplitudes(q)
    # sinc gives sin(t·angle) / angle, which stays smooth when the two points meet.
    square = squared_angle(start, end)
    root = (1 - t) * _sinc((1 - t) ** 2 * square) * start + t * _sinc(t**2 * square) * end
    probs = root**2 / jnp.square(root).sum()
    return Distribution.from_probs(require(root >= 0, probs, outside))


def _sinc(square: Array) -> Array:
    """Return sin(x) / x from x²."""
    small = square < 1
    x = jnp.sqrt(jnp.where(small, 1, square))
    series = jnp.polyval(jnp.array(_SINC_SERIES, square.dtype), jnp.where(small, square, 0))
    return jnp.where(small, series, jnp.sin(x) / x)


def _times(weight: Array, log_probs: Array) -> Array:
    """Return `weight * log_probs`, where 0 · −∞ is 0."""
    zero = log_probs == -np.inf
    limit = jnp.where(weight == 0, 0, jnp.where(weight > 0, -np.inf, np.inf))
    return jnp.where(zero, limit, weight * jnp.where(zero, 0, log_probs))
