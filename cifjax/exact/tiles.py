"""The three-block route in tiles, which bound its memory and can be split among devices.

A tile fixes the values of the first few variables. What is left is a pairwise model of the others,
with shifted biases, so each tile is a smaller three-block product of one shape.
"""

import dataclasses
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, PRNGKeyArray, PyTree

from cifjax._kernel import matmul, on_cpu
from cifjax.exact.blocks import Blocks
from cifjax.exact.memory import memory_limit
from cifjax.exact.route import Route
from cifjax.exact.tables import Used, draw_indices, normalize
from cifjax.lattice import Terms, energies, pair_matrix, states_from_indices

_AXIS = "tiles"
# Smaller tiles would spend their time outside the products.
_LEAST_VARIABLES = 15
# With fewer variables, a step's other work takes nearly as long as its Fisher matrix.
DEAR_FROM = 26
# Larger tiles take more memory, and would save little time.
_LARGEST_ON_CPU = 36
_LARGEST_ELSEWHERE = 42


def on_devices(devices: Sequence[object] | None = None) -> AbstractContextManager:
    """Return a context in which pairwise sums are split among `devices`; by default the local ones.

    Enter it outside `jit`. Within it, JAX keeps every new array on all of those devices.
    """
    return jax.set_mesh(Mesh(np.array(jax.local_devices() if devices is None else devices), _AXIS))


@dataclasses.dataclass(frozen=True)
class Tiles(Route):
    """A sum over the 2^`fixed` tiles, of which each of the `devices` takes a share in turn."""

    fixed: int
    devices: int = 1

    # Memory sets no limit, but 2^48 states take hours.
    most_width: ClassVar[int] = 48

    @classmethod
    def suits(cls, terms: Terms) -> bool:
        return Blocks.suits(terms)

    @classmethod
    def has_dear_fisher(cls, terms: Terms) -> bool:
        return terms.n >= DEAR_FROM

    @classmethod
    def planned(cls, terms: Terms, itemsize: int) -> Route:
        """Return the three-block route, in as few tiles as the memory and the devices call for."""
        if terms.order > 2 or terms.n < 3:
            raise ValueError("the blocks route needs pairwise terms on 3 or more variables.")
        mesh = jax.sharding.get_abstract_mesh()
        devices = 1 if _AXIS in mesh.manual_axes else mesh.shape.get(_AXIS, 1)
        # An uneven number of devices needs more tiles, or some would stand idle for long.
        fixed = (devices - 1).bit_length() + 2 * (devices.bit_count() > 1)
        most = _LARGEST_ON_CPU if on_cpu() else _LARGEST_ELSEWHERE
        free = max(min(terms.n - fixed, most), _LEAST_VARIABLES)
        budget = memory_limit() / 2 / itemsize
        while free > _LEAST_VARIABLES and Blocks(Terms.up_to(free)).numbers_held() > budget:
            free -= 1
        return Blocks(terms) if free >= terms.n else cls(terms, terms.n - free, devices)

    @property
    def _inner(self) -> Blocks:
        return Blocks(Terms.up_to(self.terms.n - self.fixed))

    def numbers_held(self) -> int:
        return self._inner.numbers_held() + (1 << self.fixed)

    def psi(self, theta: Array) -> Array:
        return self._mean(lambda inner, _: (self._inner.psi(inner), ()), theta)[0]

    def psi_eta(self, theta: Array) -> tuple[Array, Array]:
        def of_tile(inner: Array, on: Array) -> tuple[Array, Array]:
            psi, eta = self._inner.psi_eta(inner)
            return psi, on * jnp.append(eta, 1)[self._places()]

        return self._mean(of_tile, theta)

    def psi_eta_fisher(self, theta: Array) -> tuple[Array, Array, Array]:
        def of_tile(inner: Array, on: Array) -> tuple[Array, tuple[Array, Array]]:
            psi, eta, fisher = self._inner.psi_eta_fisher(inner)
            places = self._places()
            eta = on * jnp.append(eta, 1)[places]
            within = jnp.outer(on, on) * jnp.pad(fisher, (0, 1))[places][:, places]
            return psi, (eta, within + jnp.outer(eta, eta))

        psi, (eta, second) = self._mean(of_tile, theta)
        return psi, eta, second - jnp.outer(eta, eta)

    def sample(self, key: PRNGKeyArray, theta: Array, count: int, used: Used = None) -> Array:
        def psi_of(tile: Array) -> Array:
            inner, constant, _ = self._tile(theta, tile)
            return constant + self._inner.psi(inner)

        key_tiles, key_rest = jax.random.split(key)
        probs = normalize(jax.lax.map(psi_of, jnp.arange(2**self.fixed)))[1]
        chosen = draw_indices(key_tiles, probs, count, used)

        def fill(tile: Array, rest: Array) -> Array:
            def drawn() -> Array:
                key_tile = jax.random.fold_in(key_rest, tile)
                rows = self._inner.sample(key_tile, self._tile(theta, tile)[0], count, used)
                return jnp.where((chosen == tile)[:, None], rows.astype(rest.dtype), rest)

            return jax.lax.cond((chosen == tile).any(), drawn, lambda: rest)

        rest = jnp.zeros((count, self._inner.terms.n), jnp.int32)
        rest = jax.lax.fori_loop(0, 2**self.fixed, fill, rest)
        return jnp.concatenate([states_from_indices(chosen, self.fixed), rest], axis=1)

    def mode(self, theta: Array) -> Array:
        def best_of(tile: Array) -> tuple[Array, Array]:
            inner, constant, _ = self._tile(theta, tile)
            rest = self._inner.mode(inner)
            return constant + energies(self._inner.terms, inner, rest.astype(theta.dtype)), rest

        peaks, rests = jax.lax.map(best_of, jnp.arange(2**self.fixed))
        tile = peaks.argmax()
        return jnp.concatenate([states_from_indices(tile, self.fixed), rests[tile]])

    def _tile(self, theta: Array, tile: Array) -> tuple[Array, Array, Array]:
        """Return a tile's own θ, its constant energy, and each term's factor from fixed bits."""
        k = self.fixed
        weights, biases = map(jnp.asarray, pair_matrix(self.terms, theta))
        bits = states_from_indices(tile[None], k)[0].astype(theta.dtype)
        fields = matmul(bits, weights[:k])
        pairs = weights[k:, k:][np.triu_indices(self.terms.n - k, 1)]
        on = jnp.pad(bits, (0, self.terms.n - k), constant_values=1)[self.terms.columns]
        inner = jnp.concatenate([biases[k:] + fields[k:], pairs])
        return inner, matmul(bits, biases[:k] + fields[:k] / 2), on.prod(axis=1)

    def _places(self) -> np.ndarray:
        """Return where each term's free part is among a tile's terms; past them, if it has none."""
        inner = self._inner.terms
        parts = ([i - self.fixed for i in term if i >= self.fixed] for term in self.terms)
        return np.array([inner.index(part) if part else len(inner) for part in parts])

    def _mean(
        self, of_tile: Callable[[Array, Array], PyTree], theta: Array
    ) -> tuple[Array, PyTree]:
        """Return ψ, and the mean of the values that `of_tile` gives beside each tile's ψ."""
        count = 2**self.fixed

        @jax.checkpoint
        def part(theta: Array, tile: Array) -> tuple[Array, PyTree]:
            inner, constant, on = self._tile(theta, tile % count)
            psi, values = of_tile(inner, on)
            peak = jax.lax.stop_gradient(psi + constant)
            weight = (tile < count) * jnp.exp(psi + constant - peak)
            return peak, (weight, jax.tree.map(lambda value: weight * value, values))

        def share(theta: Array, tiles: Array) -> tuple[Array, PyTree]:
            def add(total: PyTree, tile: Array) -> tuple[PyTree, None]:
                both = jax.tree.map(lambda *pair: jnp.stack(pair), total, part(theta, tile))
                return _merged(*both), None

            sums = jax.tree.map(jnp.zeros_like, jax.eval_shape(part, theta, tiles[0])[1])
            nothing = jnp.asarray(np.finfo(theta.dtype).min / 2, theta.dtype), sums
            return jax.tree.map(lambda leaf: leaf[None], jax.lax.scan(add, nothing, tiles)[0])

        whole = PartitionSpec()
        split = PartitionSpec(_AXIS)
        shares = share
        if self.devices > 1:
            shares = jax.shard_map(share, in_specs=(whole, split), out_specs=split, check_vma=False)
        peak, (total, sums) = _merged(*shares(theta, jnp.arange(count + -count % self.devices)))
        return peak + jnp.log(total), jax.tree.map(lambda value: value / total, sums)


def _merged(peaks: Array, sums: PyTree) -> tuple[Array, PyTree]:
    """Return Σ exp(peak)·sums over the first axis, in the same form."""
    scales = jnp.exp(peaks - peaks.max())
    return peaks.max(), jax.tree.map(lambda leaf: matmul(jnp.moveaxis(leaf, 0, -1), scales), sums)
