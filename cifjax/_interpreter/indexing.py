"""XLA's gather and scatter, both by way of each entry's position in the ravelled operand."""

import math
from collections.abc import Callable

import numpy as np
from jax.extend.core import JaxprEqn
from jax.lax import GatherScatterMode

from cifjax._interpreter.equations import typed

# The position of every entry of a window that does not fit in the operand.
_OUTSIDE = -1


def locator(equation: JaxprEqn) -> Callable[[np.ndarray], np.ndarray]:
    """Return the map from indices to positions, shaped as a gather's result or a scatter's updates.

    The five lists of dimensions of the two operations correspond, in order.
    """
    window_axes, collapsed, indexed, batched, batching = equation.params["dimension_numbers"]
    operand, indices, *updates = (typed(atom).shape for atom in equation.invars)
    shape = updates[0] if updates else typed(equation.outvars[0]).shape
    strides = np.array([math.prod(operand[axis + 1 :]) for axis in range(len(operand))], np.intp)
    batch_axes = [axis for axis in range(len(shape)) if axis not in window_axes]
    spanned = [axis for axis in range(len(operand)) if axis not in (*collapsed, *batched)]
    # The operand's axes that run along one of the result's.
    along = dict(zip(spanned, window_axes, strict=True))
    room = [operand[axis] - (shape[along[axis]] if axis in along else 1) for axis in indexed]
    along |= {axis: batch_axes[place] for axis, place in zip(batched, batching, strict=True)}
    spread = [size if axis in batch_axes else 1 for axis, size in enumerate(shape)]
    clips = (GatherScatterMode.CLIP, *[GatherScatterMode.PROMISE_IN_BOUNDS] * (not updates))
    drops = equation.params["mode"] not in clips

    def positions(starts: np.ndarray) -> np.ndarray:
        starts = starts.reshape(math.prod(indices[:-1]), indices[-1]).astype(np.intp)
        clipped = np.minimum(np.maximum(starts, 0), np.array(room, np.intp))
        places = (clipped @ strides[list(indexed)]).reshape(spread)
        for axis, place in along.items():
            steps = np.arange(shape[place]) * strides[axis]
            places = places + steps.reshape(shape[place], *[1] * (len(shape) - place - 1))
        if drops and (outside := clipped != starts).any():
            return np.where(outside.any(axis=1).reshape(spread), _OUTSIDE, places)
        return places

    return positions


def gather(operand: np.ndarray, positions: np.ndarray, fill_value: float | None) -> np.ndarray:
    """Return the entries at these positions."""
    taken = operand.take(positions)
    if fill_value is None:
        return taken
    return np.where(positions == _OUTSIDE, operand.dtype.type(fill_value), taken)


def scatter(
    combine: Callable[..., None], operand: np.ndarray, positions: np.ndarray, updates: np.ndarray
) -> np.ndarray:
    """Return the operand after `combine(entries, positions, updates)`."""
    # One more entry takes what falls outside.
    entries = np.zeros(operand.size + 1, operand.dtype)
    result = entries[:_OUTSIDE].reshape(operand.shape)
    result[...] = operand
    combine(entries, positions.ravel(), updates.ravel())
    return result


def window(shape: tuple[int, ...], starts: tuple, sizes: tuple[int, ...]) -> tuple[slice, ...]:
    """Return a dynamic slice, which is moved inside the array if it sticks out."""
    bounds = zip(starts, shape, sizes, strict=True)
    firsts = [min(max(int(start), 0), length - size) for start, length, size in bounds]
    return tuple(slice(first, first + size) for first, size in zip(firsts, sizes, strict=True))
