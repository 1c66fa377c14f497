"""The optimisers that the commands know by name."""

from typing import Any

import optax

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
