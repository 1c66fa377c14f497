"""The passes over an elimination `Schedule`: up for ψ, and back down for η or for states.

Summing x out of log-weights T leaves T(0) + softplus(T(1) − T(0)). That difference is the logit of
x given the variables still left, which is all that a pass down needs. Each table is read relative
to its first entry, so no number grows with n.

XLA updates the buffer in place only if no read can come after the write. So each turn of a loop
first writes, and only then reads.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from cifjax._kernel import AnyArray, Keywords, matmul, softplus
from cifjax.exact.schedule import Choices, Schedule, Steps

# What is left of a logit when its variable goes: `softplus` for a sum, `relu` for a maximum.
Rectifier: TypeAlias = Callable[[Array], Array]
_Carry = TypeVar("_Carry")

_IN_BOUNDS: Keywords = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


class _Unwritten(NamedTuple):
    """The buffer, and the entries that belong at some `place` in it."""

    buffer: Array
    entries: Array
    place: AnyArray

    def written(self) -> Array:
        """Return the buffer with those entries."""
        return jax.lax.dynamic_update_slice(self.buffer, self.entries.ravel(), (self.place,))


def psi(plan: Schedule, theta: Array) -> Array:
    """Return ψ."""

    def leg(buffer: Array, steps: Steps) -> tuple[Array, Array]:
        return _up(plan, softplus, theta, buffer, steps)[:2]

    return jax.lax.scan(leg, jnp.zeros(plan.buffer, theta.dtype), plan.steps)[1].sum()


def psi_eta(plan: Schedule, theta: Array) -> tuple[Array, Array]:
    """Return ψ and η. On the way down, the buffer holds each table's marginal probabilities."""
    size = math.prod(plan.shape)

    def taken(buffer: Array, steps: Steps) -> Array:
        probs = jax.lax.dynamic_slice(buffer, (steps.writes,), (size,))
        return jnp.where(steps.is_root, np.arange(size) == 0, probs).reshape(plan.shape)

    def step(
        carry: tuple[Array, Array], scanned: tuple[Steps, Steps, Array]
    ) -> tuple[tuple, tuple]:
        buffer, probs = carry
        steps, following, logits = scanned
        parts = [probs * jax.nn.sigmoid(sign * logits) for sign in (-1, 1)]
        left, right = _features(plan, steps, theta.dtype)
        sums = (matmul(left, parts[1]) * right).sum(axis=1)
        buffer = jax.lax.dynamic_update_slice(buffer, jnp.zeros(size, sums.dtype), (steps.writes,))
        for both in _index(plan, steps):
            for half, part in zip(both, parts, strict=True):
                buffer = buffer.at[half].add(part, **_IN_BOUNDS)
        return (buffer, taken(buffer, following)), (sums, probs.sum(axis=0).sum())

    def leg(buffer: Array, steps: Steps, _: Choices, logits: Array) -> tuple[Array, tuple]:
        first = (buffer, taken(buffer, _last(steps)))
        each = (steps, _following(steps), logits)
        last, sums = jax.lax.scan(step, first, each, reverse=True)
        return last[0], sums

    zeros = jnp.zeros(plan.buffer, theta.dtype)
    _, (parts, (sums, masses)) = _up_and_down(plan, softplus, theta, leg, zeros)
    # Along thousands of tables, their totals drift from 1 by as many roundings.
    totals = jnp.zeros(len(plan.masks), theta.dtype).at[plan.steps.table].add(masses).at[-1].set(1)
    sums /= totals[plan.steps.table][..., None]
    eta = jnp.zeros(len(theta) + 1, theta.dtype).at[plan.steps.terms].add(sums)
    return parts.sum(), eta[:-1]


def states(
    plan: Schedule,
    rectify: Rectifier,
    theta: Array,
    shape: tuple[int, int],
    choose: Callable[[Int[Array, ""], Float[Array, " count"]], Bool[Array, " count"]],
) -> Bool[Array, "n count"]:
    """Return states of this `shape`, in which each variable is `choose(variable, logits)`."""
    n, count = shape
    powers = 1 << np.arange(plan.choices.scope.shape[-1], dtype=np.int32)

    def index_of(x: Array, choices: Choices) -> Array:
        return (x[choices.scope] * powers[:, None]).sum(axis=0, dtype=jnp.int32)

    def leg(x: Array, _: Steps, choices: Choices, logits: Array) -> tuple[Array, None]:
        table = logits.reshape(len(logits), -1)

        def step(
            carry: tuple[Array, Array], scanned: tuple[Choices, Choices]
        ) -> tuple[tuple, None]:
            x, index = carry
            choices, following = scanned
            part, entry = jnp.divmod(index, table.shape[1])
            values = choose(jnp.asarray(choices.variable), table[choices.start + part, entry])
            x = x.at[choices.variable].set(values & (choices.variable < n))
            return (x, index_of(x, following)), None

        first = (x, index_of(x, _last(choices)))
        return jax.lax.scan(step, first, (choices, _following(choices)), reverse=True)[0][0], None

    return _up_and_down(plan, rectify, theta, leg, jnp.zeros((n + 1, count), bool))[0][:n]


def _up(
    plan: Schedule, rectify: Rectifier, theta: Array, buffer: Array, steps: Steps
) -> tuple[Array, Array, Array]:
    """Run a leg. Return the buffer, and each step's part of ψ and its logits."""

    def step(
        carry: _Unwritten, scanned: tuple[Steps, Array]
    ) -> tuple[_Unwritten, tuple[Array, Array]]:
        buffer = carry.written()
        steps, values = scanned
        left, right = _features(plan, steps, theta.dtype)
        inputs = buffer.at[_index(plan, steps)].get(**_IN_BOUNDS)
        firsts = buffer.at[steps.reads[:, 0]].get(**_IN_BOUNDS)
        # Even for three terms a product is quickest: XLA would not vectorise a fused sum of them.
        logits = matmul(left.T * values[None, :], right) + sum(on - off for off, on in inputs)
        entries = sum(off - first for off, first in zip(inputs[:, 0], firsts, strict=True))
        entries += rectify(logits)
        return _Unwritten(buffer, entries, steps.writes), (entries[0, 0], logits)

    first = _Unwritten(buffer, jnp.zeros(plan.shape, theta.dtype), jnp.int32(0))
    last, (firsts, logits) = jax.lax.scan(step, first, (steps, jnp.append(theta, 0)[steps.terms]))
    # A table that only adds has summed a fair coin out.
    firsts = jnp.where(steps.is_merge, firsts - math.log(2), firsts)
    return last.written(), jnp.where(steps.is_first, firsts, 0), logits


def _up_and_down(
    plan: Schedule,
    rectify: Rectifier,
    theta: Array,
    down: Callable[[_Carry, Steps, Choices, Array], tuple[_Carry, PyTree]],
    carry: _Carry,
) -> tuple[_Carry, tuple[Array, PyTree]]:
    """Scan `down` over the legs' logits, from the last. Return its results beside ψ's parts."""
    up = functools.partial(_up, plan, rectify, theta)

    def back(carry: _Carry, scanned: tuple[Array, Steps, Choices]) -> tuple[_Carry, tuple]:
        buffer, steps, choices = scanned
        _, parts, logits = up(buffer, steps)
        carry, results = down(carry, steps, choices, logits)
        return carry, (parts, results)

    def ahead(buffer: Array, steps: Steps) -> tuple[Array, Array]:
        return up(buffer, steps)[0], buffer

    zeros = jnp.zeros(plan.buffer, theta.dtype)
    saved = zeros[None] if len(plan.steps.table) == 1 else jax.lax.scan(ahead, zeros, plan.steps)[1]
    return jax.lax.scan(back, carry, (saved, plan.steps, plan.choices), reverse=True)


def _index(plan: Schedule, steps: Steps) -> Int[Array, "inputs 2 rows columns"]:
    """Return where a step's entries are in each input, with the variable off and with it on."""
    rows = jnp.asarray(plan.rows)[steps.table][:, None, :, None]
    columns = jnp.asarray(plan.columns)[steps.table][:, None, None, :]
    return rows + steps.reads[:, 1:, None, None] + columns


def _features(plan: Schedule, steps: Steps, dtype: np.dtype) -> tuple[Array, Array]:
    """Return the two factors of each term's feature in a step: by row, and by column."""
    rows, columns = (np.arange(size, dtype=np.int32)[None, :] for size in plan.shape)
    masks = jnp.asarray(plan.masks)[steps.table][:, None]
    high = masks >> (columns.size.bit_length() - 1)
    low = masks & (columns.size - 1)
    return (rows & high == high).astype(dtype), (columns & low == low).astype(dtype)


def _last(arrays: _Carry) -> _Carry:
    return jax.tree.map(lambda array: array[-1], arrays)


def _following(arrays: _Carry) -> _Carry:
    """Return for each turn of a pass down the arrays of the next turn."""
    return jax.tree.map(lambda array: jnp.roll(array, 1, axis=0), arrays)
