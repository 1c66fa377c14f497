"""Moving a check's points uphill on its violation, without leaving the kind of points they are."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PyTree

# A table's logits may lie this far apart. Rarer states would let rounding refute a true claim.
_LOGIT_RANGE = 12.0
# Adam's first step, as a share of the range that a number may move in.
_RATE = 0.04
# A gradient below this is rounding, and moves nothing.
_NEGLIGIBLE = 1e-12


class _Range(NamedTuple):
    """Where one array of a point may go: each entry between `low` and `high`, or its logit."""

    low: np.ndarray
    high: np.ndarray
    is_table: bool

    @staticmethod
    def of(values: np.ndarray) -> "_Range | None":
        """Return the range that these drawn values suggest. Whole numbers stay where they are."""
        if not np.issubdtype(values.dtype, np.floating) or np.all(values == values.round()):
            return None
        if values.ndim > 1 and (values > 0).all() and np.allclose(values.sum(axis=-1), 1):
            top = np.zeros(values.shape[1:])
            return _Range(top - _LOGIT_RANGE, top, True)
        return _Range(values.min(axis=0), values.max(axis=0), False)

    def position(self, values: np.ndarray) -> np.ndarray:
        """Return each entry as a share of its range."""
        if self.is_table:
            values = np.log(values / values.max(axis=-1, keepdims=True))
        width = np.where(self.high > self.low, self.high - self.low, 1)
        return np.clip((values - self.low) / width, 0, 1)

    def within(self, position: Array) -> Array:
        """Return such shares, brought back into range."""
        if self.is_table:
            # Cutting the largest logits off would tie them, and the ascent would stall there.
            position += 1 - position.max(axis=-1, keepdims=True)
        return jnp.clip(position, 0, 1)

    def value(self, position: Array) -> Array:
        """Return the array at such shares."""
        values = position * (self.high - self.low) + self.low
        return jax.nn.softmax(values) if self.is_table else values


def ascended(
    violation: Callable[..., Array], points: tuple[PyTree, ...], steps: int
) -> tuple[PyTree, ...]:
    """Return, for each of the `points`, the worst that Adam met on its way up from there."""
    leaves, structure = jax.tree.flatten(points)
    leaves = list(map(np.asarray, leaves))
    ranges = {k: found for k, leaf in enumerate(leaves) if (found := _Range.of(leaf)) is not None}
    if not ranges:
        return points
    optimizer = optax.adam(optax.cosine_decay_schedule(_RATE, steps), eps=_NEGLIGIBLE)

    def point_at(fixed: list[Array], positions: dict[int, Array]) -> tuple[PyTree, ...]:
        moved = {k: span.value(positions[k]) for k, span in ranges.items()}
        return jax.tree.unflatten(structure, [moved.get(k, leaf) for k, leaf in enumerate(fixed)])

    def climb(start: tuple[list[Array], dict[int, Array]]) -> tuple[PyTree, ...]:
        fixed, first = start
        descent = jax.value_and_grad(lambda positions: -violation(*point_at(fixed, positions)))

        def step(carry: PyTree, _: None) -> tuple[PyTree, None]:
            positions, state, best, least = carry
            value, slope = descent(positions)
            best = jax.tree.map(functools.partial(jnp.where, value < least), positions, best)
            slope = jax.tree.map(lambda leaf: jnp.where(jnp.isfinite(leaf), leaf, 0), slope)
            updates, state = optimizer.update(slope, state)
            reached = optax.tree.add(positions, updates)
            moved = {k: span.within(reached[k]) for k, span in ranges.items()}
            return (moved, state, best, jnp.fmin(value, least)), None

        carry = (first, optimizer.init(first), first, jnp.asarray(np.inf))
        return point_at(fixed, jax.lax.scan(step, carry, length=steps)[0][2])

    starts = {k: span.position(leaves[k]) for k, span in ranges.items()}
    return jax.device_get(jax.jit(functools.partial(jax.lax.map, climb))((leaves, starts)))
