"""Exact sums under many fields at once, each of which adds h·x to one shared energy.

With the variables in halves a and b, and K the table of exp(energy), a field's sum is uᵀKv for
u = exp(h·a) and v = exp(h·b). So all the sums together are one matrix product. A zero in u or v
holds a variable at a value, and a zero in K leaves a state out.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from cifjax._kernel import AnyArray, matmul, to_jax
from cifjax.lattice import Terms, all_states, state_energies


class Tilts(NamedTuple):
    """For each field, p(a, b) = left[a] · table[a, b] · right[b], and its log-sum.

    `across` is the product of `left` and `table`. Where a sum underflows, its results are NaN.
    """

    table: Float[Array, "a b"]
    left: Float[Array, "fields a"]
    right: Float[Array, "fields b"]
    across: Float[Array, "fields b"]
    log_sums: Float[Array, " fields"]

    @classmethod
    def of(
        cls,
        terms: Terms,
        theta: Array,
        fields: Float[Array, "fields n"],
        held: Bool[AnyArray, "fields 2 n"] | None,
        potential: AnyArray | None,
    ) -> "Tilts":
        """Return the sums under a `potential` on Σx, with some variables `held` off and on."""
        half = terms.n // 2
        first, second = (all_states(size) for size in (half, terms.n - half))
        energies = state_energies(terms, theta).reshape(len(first), len(second))
        if potential is not None:
            ones = to_jax(first.sum(axis=1))[:, None] + to_jax(second.sum(axis=1))[None, :]
            energies += to_jax(potential)[ones]
        shift = jax.lax.stop_gradient(energies.max())
        table = jnp.exp(energies - shift)
        left, left_shift = _factor(fields, held, slice(half), first)
        right, right_shift = _factor(fields, held, slice(half, None), second)
        across = matmul(left, table)
        # As a plain sum, XLA's CPU backend fuses this with the product, and runs six times slower.
        totals = matmul(across * right, jnp.ones(len(second), theta.dtype))
        # Each summand may have lost up to `tiny`, and a derivative squares the total.
        trusted = totals >= np.finfo(theta.dtype).tiny ** 0.45
        totals = jnp.where(trusted, totals, jnp.nan)
        log_sums = jnp.log(totals) + shift + left_shift + right_shift
        return cls(table, left, right / totals[:, None], across, log_sums)

    def mixture(self, weights: Float[Array, " fields"]) -> Float[Array, " states"]:
        """Return every state's probability, summed over the fields with these weights."""
        return (self.table * matmul(self.left.T * weights[None, :], self.right)).ravel()

    def moments(self, subsets: np.ndarray) -> Float[Array, "fields subsets"]:
        """Return each field's moments of the subsets, which are bit masks.

        The subsets that lie in both halves take a product for each of their distinct parts in a.
        """
        rows, columns = self.table.shape
        in_a, in_b = np.divmod(subsets, columns)
        dtype = self.table.dtype
        of_a = self.left * matmul(self.right, self.table.T)
        moments = matmul(of_a, _holds(rows, in_a, dtype) * (in_b == 0)[None, :])
        of_b = self.across * self.right
        moments += matmul(of_b, _holds(columns, in_b, dtype) * (in_a == 0)[None, :])
        both = np.flatnonzero((in_a > 0) & (in_b > 0))
        if not len(both):
            return moments
        (parts_a, part_a), (parts_b, part_b) = (
            np.unique(side[both], return_inverse=True) for side in (in_a, in_b)
        )
        # Each part is on in at most half of a's states, so only that half is multiplied.
        lowest = parts_a & -parts_a
        halves = np.stack([np.flatnonzero(np.arange(rows) & bit) for bit in lowest])

        def with_part(inputs: tuple[Array, Array]) -> Array:
            states, part = inputs
            left = self.left[:, states] * (states & part == part)[None, :]
            of_b = matmul(left, self.table[states]) * self.right
            return matmul(of_b, _holds(columns, parts_b, dtype))

        crossed = jax.lax.map(with_part, (to_jax(halves), to_jax(parts_a)))
        return moments.at[:, both].set(crossed[part_a, :, part_b].T)


def _holds(states: int, subsets: np.ndarray, dtype: np.dtype) -> Float[Array, "states subsets"]:
    masks = to_jax(subsets)[None, :]
    return (jnp.arange(states)[:, None] & masks == masks).astype(dtype)


def _factor(
    fields: Array, held: AnyArray | None, half: slice, states: np.ndarray
) -> tuple[Array, Array]:
    """Return exp(h·x − shift) on one half's allowed states, at most 1, and the shift."""
    x = jnp.asarray(states.T, fields.dtype)
    fields = fields[:, half]
    if held is None:
        shift = jax.lax.stop_gradient(jnp.maximum(fields, 0).sum(axis=1))
        return jnp.exp(matmul(fields, x) - shift[:, None]), shift
    off, on = to_jax(held[:, 0, half]), to_jax(held[:, 1, half])
    clashes = matmul(off.astype(x.dtype), x) + matmul(on.astype(x.dtype), 1 - x)
    best = jnp.where(on, fields, jnp.where(off, 0, jnp.maximum(fields, 0)))
    shift = jax.lax.stop_gradient(best.sum(axis=1))
    return jnp.exp(jnp.where(clashes > 0, -jnp.inf, matmul(fields, x) - shift[:, None])), shift
