"""Steps for a machine with hidden units, taken in centred and shrunk parameters.

In the energy (x − μ)ᵀW(h − λ), a weight moves no unit's mean, so training no longer depends on
which value of a variable is called 1.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PyTree

from cifjax._kernel import Scalar, matmul
from cifjax.lattice.layers import Layers, Parts
from cifjax.learning.spike_and_slab import WIDE_VARIANCE


class Shrinkage(NamedTuple):
    """Penalties for a sample of `size` rows, both in standard errors of a weight's own moment.

    A weight stays near zero unless its moment is off by more than `weights` or `pairs` of those.
    """

    size: Scalar
    weights: Scalar
    pairs: Scalar


def centred(
    inner: optax.GradientTransformation,
    layers: Layers,
    means: Float[Array, " n"],
    shrinkage: Shrinkage,
) -> optax.GradientTransformationExtraArgs:
    """Return the optimiser that runs `inner` on centred parameters, for use within `train`.

    The visible units are centred on their `means`, and the hidden ones on the batch's. The effects
    of any covariates follow θ, and have a wide prior.
    """
    spread = jnp.sqrt(means * (1 - means))

    def update(
        updates: PyTree, state: PyTree, params: PyTree = None, **extras: PyTree
    ) -> tuple[Array, PyTree]:
        size = len(layers)
        slope = jax.tree.map(jnp.asarray, layers.split(updates[:size]))
        parts = layers.split(params[:size])
        effects = updates[size:] + params[size:] / (WIDE_VARIANCE * shrinkage.size)
        units = extras["moments"][layers.n : layers.n + layers.hidden]
        error = spread * shrinkage.size**-0.5
        weights = slope.weights - jnp.outer(means, slope.hidden_biases)
        weights -= jnp.outer(slope.visible_biases, units)
        pull = shrinkage.weights * jnp.outer(error, jnp.sqrt(units * (1 - units)))
        weights += pull * jnp.sign(parts.weights)
        pairs = None
        if slope.pairs is not None and parts.pairs is not None:
            pairs = slope.pairs - jnp.outer(means, slope.visible_biases)
            pairs -= jnp.outer(slope.visible_biases, means)
            pairs += shrinkage.pairs * jnp.outer(error, spread) * jnp.sign(parts.pairs)
        # Half an imagined row at each value keeps a constant column's bias finite.
        visible = slope.visible_biases + (means - 0.5) / shrinkage.size
        slope = Parts(weights, visible, slope.hidden_biases, pairs)
        flat, state = inner.update(jnp.append(layers.join(slope), effects), state)
        flat = jnp.asarray(flat)
        step = layers.split(flat[:size])
        visible = step.visible_biases - matmul(step.weights, units)
        visible -= 0 if step.pairs is None else matmul(step.pairs, means)
        hidden = step.hidden_biases - matmul(means, step.weights)
        moved = layers.join(Parts(step.weights, visible, hidden, step.pairs))
        return jnp.append(moved, flat[size:]), state

    return optax.GradientTransformationExtraArgs(inner.init, update)
