"""The three-block route: exact sums for pairwise terms, as matrix products.

With the variables in blocks a, b, c, a pairwise energy is E_ab + E_ac + E_bc, and with K = exp(E)

    Z = Σ_ab K_ab ∘ (K_ac K_bcᵀ).

That is 2^n multiply-adds, but memory and exponentials only of order 2^(2n/3).
"""

import functools
import itertools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from cifjax._kernel import matmul
from cifjax.exact import block_layout
from cifjax.exact.memory import at_once
from cifjax.exact.route import Route
from cifjax.exact.tables import Used, draw_indices
from cifjax.lattice import Terms, all_states, states_from_indices

# Work on tables smaller than this is batched; on larger ones it is a loop, to bound memory.
_BATCH_ENTRIES = 2**17
# With fewer variables a transform is as quick, and compiles sooner.
BLOCKS_FROM = 14


class Factors(NamedTuple):
    """p(a, b, c) = ab[a, b] ac[a, c] bc[b, c] · scale, with every table at most 1."""

    ab: Array
    ac: Array
    bc: Array
    joint_ab: Array  # the marginal of (a, b), before scaling
    scale: Array
    psi: Array


class Blocks(Route):
    """ψ in one product of 2^n multiply-adds, η in three, and the Fisher matrix in 3 + n/3.

    Where the tables conflict so much that Z underflows, every result is NaN.
    """

    @classmethod
    def suits(cls, terms: Terms) -> bool:
        return terms.order <= 2 and terms.n >= BLOCKS_FROM

    def numbers_held(self) -> int:
        return 10 * math.prod(sorted(self._sizes)[1:])

    def psi(self, theta: Array) -> Array:
        return self._factors(theta).psi

    def psi_eta(self, theta: Array) -> tuple[Array, Array]:
        factors = self._factors(theta)
        table = self._moments(factors, order=2)
        return factors.psi, table[block_layout.term_positions(self.terms, order=2)]

    def psi_eta_fisher(self, theta: Array) -> tuple[Array, Array, Array]:
        factors = self._factors(theta)
        table = self._moments(factors, order=4)
        eta = table[block_layout.term_positions(self.terms, order=4)]
        # Zhao et al. 2014, Proposition 1.
        fisher = table[block_layout.union_positions(self.terms)] - jnp.outer(eta, eta)
        return factors.psi, eta, fisher

    def sample(self, key: PRNGKeyArray, theta: Array, count: int, used: Used = None) -> Array:
        factors = self._factors(theta)
        sizes = self._sizes
        key_ab, key_c = jax.random.split(key)
        both = draw_indices(key_ab, factors.joint_ab.ravel(), count, used)
        a, b = jnp.divmod(both, sizes[1])
        c = jax.lax.map(
            lambda row: draw_indices(row[0], factors.ac[row[1]] * factors.bc[row[2]], 1)[0],
            (jax.random.split(key_c, count), a, b),
            batch_size=max(1, at_once(_BATCH_ENTRIES) // sizes[2]),
        )
        return self._states(a, b, c)

    def mode(self, theta: Array) -> Array:
        ab, ac, bc = self._energies(theta)

        def table(rows: tuple[Array, Array]) -> Array:
            return rows[0][:, None] + rows[1][None, :] + bc

        a = jax.lax.map(lambda rows: table(rows).max(), (ab, ac)).argmax()
        b, c = jnp.divmod(table((ab[a], ac[a])).argmax(), bc.shape[1])
        return self._states(a, b, c)

    @property
    def _sizes(self) -> tuple[int, ...]:
        """The number of each block's states."""
        return tuple(2**size for size in block_layout.block_sizes(self.terms.n))

    def _states(self, *indices: Array) -> Array:
        """Return the states that have these numbers in the blocks."""
        sizes = block_layout.block_sizes(self.terms.n)
        return jnp.concatenate(list(map(states_from_indices, indices, sizes)), axis=-1)

    def _energies(self, theta: Array) -> tuple[Array, Array, Array]:
        """Return E_ab, E_ac and E_bc, each as a single thin product."""
        n = self.terms.n
        columns = self.terms.columns
        upper = jnp.zeros((n, n), theta.dtype).at[columns[:, 0], columns[:, -1]].set(theta)
        edges = np.cumsum([0, *block_layout.block_sizes(n)])
        spans = [slice(start, stop) for start, stop in itertools.pairwise(edges)]
        x = [jnp.asarray(all_states(span.stop - span.start), theta.dtype) for span in spans]

        def field(i: int, j: int) -> Array:
            return matmul(x[i], upper[spans[i], spans[j]])

        single = [(field(i, i) * x[i]).sum(axis=1, keepdims=True) for i in range(3)]
        one = [jnp.ones_like(column) for column in single]
        return (
            matmul(
                jnp.hstack([field(0, 1), single[0], one[0]]),
                jnp.hstack([x[1], one[1], single[1]]).T,
            ),
            # c's own energy is shared, so that both tables favour the states that c favours.
            matmul(jnp.hstack([field(0, 2), one[0]]), jnp.hstack([x[2], single[2] / 2]).T),
            matmul(jnp.hstack([field(1, 2), one[1]]), jnp.hstack([x[2], single[2] / 2]).T),
        )

    def _factors(self, theta: Array) -> Factors:
        e_ab, e_ac, e_bc = self._energies(theta)
        shift_a = jax.lax.stop_gradient(e_ac.max(axis=1, keepdims=True))
        shift_b = jax.lax.stop_gradient(e_bc.max(axis=1, keepdims=True))
        e_ab = e_ab + shift_a + shift_b.T
        shift = jax.lax.stop_gradient(e_ab.max())
        ab = jnp.exp(e_ab - shift)
        ac = jnp.exp(e_ac - shift_a)
        bc = jnp.exp(e_bc - shift_b)
        joint = ab * matmul(ac, bc.T)
        # As a plain sum, XLA's CPU backend fuses this with the product, and runs six times slower.
        total = matmul(joint, jnp.ones(len(bc), theta.dtype)).sum()
        # Each of 2^n summands may have lost up to `tiny`; together that must be mere rounding.
        limits = np.finfo(theta.dtype)
        trusted = total >= self.terms.levels.states * float(limits.tiny) / float(limits.eps)
        log_total = jnp.log(total) * jnp.where(trusted, 1, jnp.nan).astype(theta.dtype)
        # Differentiating 1 / total would square it, and overflow.
        anchor = jax.lax.stop_gradient(total)
        scale = jnp.exp(jax.lax.stop_gradient(log_total) - log_total) / anchor
        return Factors(ab, ac, bc, joint, scale, shift + log_total)

    def _moments(self, factors: Factors, *, order: int) -> Array:
        """Return every moment up to `order`, laid out as `block_layout` describes."""
        ab = factors.ab
        ac = factors.ac
        bc = factors.bc
        sizes = block_layout.block_sizes(self.terms.n)
        joints = {
            (0, 1): factors.joint_ab,
            (0, 2): ac * matmul(ab, bc),
            (1, 2): bc * matmul(ab.T, ac),
        }
        triangles = {(0, 1): (ab, ac, bc), (1, 2): (bc, ab.T, ac.T)}

        def contract(panel: block_layout.Panel, joint: Array) -> Array:
            left, right = (
                jnp.asarray(block_layout.monomials(sizes[block], degree), joint.dtype)
                for block, degree in zip(panel.blocks, panel.degrees, strict=True)
            )
            if left.shape[1] < right.shape[1]:
                return matmul(matmul(left.T, joint), right)
            return matmul(left.T, matmul(joint, right))

        def with_variable_on(panel: block_layout.Panel, states: Array) -> Array:
            outer, left, right = triangles[panel.blocks]
            return contract(panel, outer * matmul(left[:, states], right[:, states].T))

        parts = []
        for panel in block_layout.panels(order):
            joint = joints[panel.blocks]
            if panel.third is None:
                parts.append(contract(panel, joint))
                continue
            halves = np.stack([np.flatnonzero(bit) for bit in all_states(sizes[panel.third]).T])
            body = jax.checkpoint(functools.partial(with_variable_on, panel))
            if len(halves) * joint.size <= at_once(_BATCH_ENTRIES):
                parts.append(jax.vmap(body)(halves))
            else:
                parts.append(jax.lax.map(body, halves))
        return jnp.concatenate([part.ravel() for part in parts]) * factors.scale
