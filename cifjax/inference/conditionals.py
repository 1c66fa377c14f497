"""The probability of some variables' values, given those of others."""

import math
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from cifjax.exact import marginals
from cifjax.exact.tilts import Tilts
from cifjax.inference.choice import engine_for
from cifjax.inference.quantity import Quantity
from cifjax.models import LogLinear, WithSumTerms
from cifjax.models.restricted import Machine


def probability(model: Machine, event: Mapping[int, int], given: Mapping[int, int]) -> Quantity:
    """Return P(event | given), each as `{column: level}`."""
    if any(given.get(column, bit) != bit for column, bit in event.items()):
        return Quantity(0.0)
    asked = {column: bit for column, bit in event.items() if column not in given}
    if not asked:
        return Quantity(1.0)
    # Set against its opposite, one variable's two estimates sum to 1.
    single = len(asked) == 1 and model.terms.levels.of(asked).is_binary
    opposite = {column: 1 - bit for column, bit in asked.items() if single}
    part = _log_sum(model, {**given, **asked})
    rest = _log_sum(model, {**given, **opposite})
    total = np.logaddexp(part.value, rest.value) if opposite else rest.value
    value = math.exp(min(0, part.value - total))
    relative_error = math.hypot(part.stderr, rest.stderr) * (1 - value if opposite else 1)
    return Quantity(value, part.exact and rest.exact, relative_error * value)


def _log_sum(model: Machine, fixed: Mapping[int, int]) -> Quantity:
    """Return log Σ exp(energy) over the states that have these values."""
    state = np.zeros(model.n)
    state[list(fixed)] = list(fixed.values())
    constant = -float(model.energy(state))
    if len(fixed) == model.n:
        return Quantity(constant)
    rest = model.conditional(fixed)
    # With hidden units, the state of all zeros has an energy too.
    constant += float(rest.energy(np.zeros(rest.n)))
    psi = engine_for(rest).psi()
    if psi.doubt:
        raise FloatingPointError(f"this probability cannot be estimated: {psi.doubt}.")
    return psi._replace(value=constant + psi.value)


def exact_rates(model: Machine, fixed: Mapping[int, int]) -> np.ndarray | None:
    """Return the mean of each indicator given these levels, or `None` if that takes draws."""
    if engine_for(model).name != "exact" or not isinstance(model, LogLinear | WithSumTerms):
        return None
    state = np.zeros(model.n)
    state[list(fixed)] = list(fixed.values())
    held = np.isin(np.arange(model.n), list(fixed))
    rates = np.asarray(_moments(model, state, held))[: model.terms.mains]
    return rates if np.isfinite(rates).all() else None


@jax.jit
def _moments(model: LogLinear | WithSumTerms, state: Array, held: Array) -> Array:
    def log_sum(theta: Array) -> Array:
        if isinstance(model, LogLinear):
            return marginals.log_sum(model.terms, theta, state, held)
        clamps = jnp.stack([held & (state == 0), held & (state == 1)])[None]
        no_field = jnp.zeros((1, model.n))
        return Tilts.of(model.terms, theta, no_field, clamps, model.potential).log_sums[0]

    return jax.grad(log_sum)(jnp.asarray(model.theta))
