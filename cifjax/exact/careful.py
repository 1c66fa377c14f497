"""The three-block route, with a sum of logarithms where its products underflow."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from cifjax._kernel import only_if
from cifjax.exact.blocks import Blocks
from cifjax.exact.tables import Used, draw_indices, normalize


class CarefulBlocks(Blocks):
    """Finite for every finite θ. Where that takes the slow sum, it costs 2^n exponentials.

    That sum goes through the states of block a one by one, and so needs no more memory.
    """

    def psi(self, theta: Array) -> Array:
        psi = super().psi(theta)
        return only_if(_is_lost(psi, theta), lambda: self._slow_psi(theta), psi)

    def psi_eta(self, theta: Array) -> tuple[Array, Array]:
        quick = super().psi_eta(theta)
        slow = jax.value_and_grad(self._slow_psi)
        return only_if(_is_lost(quick[0], theta), lambda: slow(theta), quick)

    def psi_eta_fisher(self, theta: Array) -> tuple[Array, Array, Array]:
        def slow() -> tuple[Array, Array, Array]:
            (psi, eta), change = jax.linearize(jax.value_and_grad(self._slow_psi), theta)
            return psi, eta, jax.lax.map(change, jnp.eye(len(theta), dtype=theta.dtype))[1]

        quick = super().psi_eta_fisher(theta)
        return only_if(_is_lost(quick[0], theta), slow, quick)

    def sample(self, key: PRNGKeyArray, theta: Array, count: int, used: Used = None) -> Array:
        def slow() -> Array:
            key_a, key_rest = jax.random.split(key)
            ab, ac, bc = self._energies(theta)
            a = draw_indices(key_a, normalize(self._by_first_block(theta))[1], count)

            def fill(state: Array, rest: Array) -> Array:
                probs = normalize(_table(ab[state], ac[state], bc))[1]
                return jnp.where(a == state, draw_indices(key_rest, probs, count), rest)

            b, c = jnp.divmod(jax.lax.fori_loop(0, len(ab), fill, a), bc.shape[1])
            return self._states(a, b, c).astype(quick.dtype)

        quick = super().sample(key, theta, count, used)
        return only_if(_is_lost(super().psi(theta), theta), slow, quick)

    def _slow_psi(self, theta: Array) -> Array:
        return jax.nn.logsumexp(self._by_first_block(theta))

    def _by_first_block(self, theta: Array) -> Array:
        """Return the log of the sum over blocks b and c, for each state of a."""
        ab, ac, bc = self._energies(theta)
        total = jax.checkpoint(lambda rows: jax.nn.logsumexp(_table(rows[0], rows[1], bc)))
        return jax.lax.map(total, (ab, ac))


def _table(ab: Array, ac: Array, bc: Array) -> Array:
    return (ab[:, None] + ac[None, :] + bc).ravel()


def _is_lost(psi: Array, theta: Array) -> Array:
    return jnp.isnan(psi) & jnp.isfinite(theta).all()
