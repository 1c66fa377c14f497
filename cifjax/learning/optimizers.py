"""The optimisers that the commands know by name."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from cifjax._kernel import matmul
from cifjax.lattice import Terms, pair_matrix
from cifjax.learning.natural import natural_gradient

OPTIMIZERS = ("sgd", "adam", "natural")


def named_optimizer(
    name: str, learning_rate: Any, *, momentum: float = 0.9, metric: str = "exact"
) -> optax.GradientTransformation:
    """Return one of `OPTIMIZERS`. `momentum` is Adam's, and `metric` is natural gradient's."""
    if name == "sgd":
        return optax.sgd(learning_rate)
    if name == "adam":
        return optax.adam(learning_rate, momentum)
    if name == "natural":
        # Far from the optimum a full step overshoots, and rare terms' gradients are mostly noise.
        return natural_gradient(learning_rate, metric, damping=1e-3, max_length=1.0)
    raise ValueError(f"optimizer must be one of {', '.join(OPTIMIZERS)}, but is {name!r}.")


def centred(
    optimizer: optax.GradientTransformation, terms: Terms, means: Array
) -> optax.GradientTransformation:
    """Return `optimizer` working on pairs (x_i − μ_i)(x_j − μ_j), whose steps spare the margins."""
    if terms.order != 2:
        return optimizer

    def to_theta(phi: Array) -> Array:
        return phi.at[: terms.n].add(-matmul(pair_matrix(terms, phi)[0], means.astype(phi.dtype)))

    def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        step, state = optimizer.update(jax.linear_transpose(to_theta, updates)(updates)[0], state)
        return to_theta(jnp.asarray(step)), state

    return optax.GradientTransformation(optimizer.init, update)
