"""The optimisers that the commands know by name."""

import jax.numpy as jnp
import optax
from jaxtyping import PyTree

from cifjax.learning.natural import natural_gradient
from cifjax.objectives import Centring

OPTIMIZERS = ("sgd", "adam", "natural")
# Adam's usual weight on its past gradients.
MOMENTUM = 0.9
# For natural gradient: rare terms' gradients are mostly noise, and far from the optimum a step of
# more than this length in the metric overshoots.
_DAMPING = 1e-3
_LONGEST_STEP = 1.0


def named_optimizer(
    name: str,
    learning_rate: optax.ScalarOrSchedule,
    *,
    momentum: float = MOMENTUM,
    metric: str = "exact",
) -> optax.GradientTransformation:
    """Return one of `OPTIMIZERS`. `momentum` is Adam's, and `metric` is natural gradient's."""
    if name == "sgd":
        return optax.sgd(learning_rate)
    if name == "adam":
        return optax.adam(learning_rate, momentum)
    if name == "natural":
        return natural_gradient(learning_rate, metric, damping=_DAMPING, max_length=_LONGEST_STEP)
    raise ValueError(f"optimizer must be one of {', '.join(OPTIMIZERS)}, but is {name!r}.")


def centred(
    optimizer: optax.GradientTransformation, centring: Centring
) -> optax.GradientTransformation:
    """Return `optimizer` working on centred features, whose steps spare the margins."""

    def update(
        updates: PyTree, state: optax.OptState, params: PyTree = None
    ) -> tuple[optax.Updates, optax.OptState]:
        step, state = optimizer.update(centring.slope(updates), state)
        return centring.to_theta(jnp.asarray(step)), state

    return optax.GradientTransformation(optimizer.init, update)
