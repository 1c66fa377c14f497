"""The elimination route: logsumexp, factored along the graph of the terms.

`lattice.graph` finds the order, `schedule` turns it into steps, and `passes` runs them.
"""

import functools
from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from cifjax._kernel import TooLargeError, matmul, on_cpu, softplus
from cifjax.exact import passes
from cifjax.exact.blocks import BLOCKS_FROM
from cifjax.exact.contraction import Rounds, rounds_of
from cifjax.exact.enumeration import Transform
from cifjax.exact.memory import at_once, memory_limit
from cifjax.exact.products import hessian_products
from cifjax.exact.route import Route
from cifjax.exact.schedule import Schedule, layout, schedule
from cifjax.exact.tables import Used
from cifjax.exact.tiles import DEAR_FROM, Tiles
from cifjax.lattice import Terms
from cifjax.lattice.terms import elimination_order, has_every_pair

# Costs are in entries of a table. Starting a step takes as long as so many do, on a CPU.
_STEP_ENTRIES = 64
# One entry takes as long as so many states do by three blocks, or by the transform.
_BLOCK_STATES = 220
_TRANSFORMED_STATES = 2
# By three blocks, the Fisher matrix costs so many gradients.
_BLOCK_GRADIENTS = 5
# Fisher-vector products go together while they hold no more numbers than this, a CPU's cache.
_BATCH_NUMBERS = 2**20
# The buffer's entries are numbered in 32 bits. It and its copies hold about so many widest tables.
_MOST_BUFFER = 2**31 - 1
_WIDEST = 29
_WIDEST_HELD = 12
_FLOAT64_BYTES = 8


class Elimination(Route):
    """ψ in at most n·2^width operations, η in three times that, and the Fisher matrix in d of η."""

    most_width: ClassVar[int] = 48
    differentiates_eta: ClassVar[bool] = True

    @classmethod
    def suits(cls, terms: Terms) -> bool:
        # With fewer variables compiling takes longer than any sum, and is quicker by other routes.
        if terms.n < BLOCKS_FROM or has_every_pair(terms):
            return False
        if terms.n > _rival(terms).most_width:
            return True
        if entries(terms) >= _rival_entries(terms):
            return False
        return terms.order > 2 or cls(terms).numbers_held() * _FLOAT64_BYTES <= memory_limit()

    @classmethod
    def suits_matrix(cls, terms: Terms) -> bool:
        if not cls.suits(terms):
            return False
        if terms.n > _rival(terms).most_width:
            return True
        if terms.order <= 2:
            return len(terms) * entries(terms) < _BLOCK_GRADIENTS * _rival_entries(terms)
        fits = Transform(terms).numbers_held() * _FLOAT64_BYTES <= memory_limit()
        return not fits or len(terms) * entries(terms) < _rival_entries(terms)

    @classmethod
    def width(cls, terms: Terms) -> int:
        return (entries(terms) * _BLOCK_STATES).bit_length() - 1

    @classmethod
    def matrix_width(cls, terms: Terms) -> int:
        return (len(terms) * entries(terms) * _BLOCK_STATES // _BLOCK_GRADIENTS).bit_length() - 1

    @classmethod
    def has_dear_fisher(cls, terms: Terms) -> bool:
        return cls.matrix_width(terms) >= DEAR_FROM

    def numbers_held(self) -> int:
        if self.terms.width > _WIDEST:
            return _WIDEST_HELD << self.terms.width
        plan = layout(self.terms, at_once(_STEP_ENTRIES))
        return (plan.leg_steps << plan.bits) + (len(plan.legs) + 3) * plan.buffer

    def psi(self, theta: Array) -> Array:
        if rounds := self._rounds:
            return rounds.psi(theta)
        return passes.psi(self._schedule, theta)

    def psi_eta(self, theta: Array) -> tuple[Array, Array]:
        return _psi_eta(self, theta)

    def psi_eta_fisher(self, theta: Array) -> tuple[Array, Array, Array]:
        fisher = self._products(theta, jnp.eye(len(theta), dtype=theta.dtype))
        return *self.psi_eta(theta), (fisher + fisher.T) / 2

    def sample(self, key: PRNGKeyArray, theta: Array, count: int, used: Used = None) -> Array:
        def draw(variable: Array, logits: Array) -> Array:
            noise = jax.random.uniform(jax.random.fold_in(key, variable), (count,), theta.dtype)
            return noise < jax.nn.sigmoid(logits)

        return passes.states(self._schedule, softplus, theta, (self.terms.n, count), draw).T

    def mode(self, theta: Array) -> Array:
        shape = (self.terms.n, 1)
        return passes.states(self._schedule, jax.nn.relu, theta, shape, _is_positive)[:, 0]

    @property
    def _rounds(self) -> Rounds | None:
        return None if on_cpu() else rounds_of(self.terms)

    @property
    def _schedule(self) -> Schedule:
        overhead = at_once(_STEP_ENTRIES)
        if self.terms.width > _WIDEST or layout(self.terms, overhead).buffer > _MOST_BUFFER:
            raise TooLargeError(
                f"terms of width {self.terms.width} need tables of over {_MOST_BUFFER:,} entries "
                "at once, the limit. Use sparser terms."
            )
        return schedule(self.terms, overhead)

    def _up_and_down(self, theta: Array) -> tuple[Array, Array]:
        if rounds := self._rounds:
            return jax.value_and_grad(rounds.psi)(theta)
        return passes.psi_eta(self._schedule, theta)

    def _products(self, theta: Array, directions: Array) -> Array:
        together = max(1, at_once(_BATCH_NUMBERS) // self.numbers_held())
        return hessian_products(_eta_of(self), theta, directions, together)


def entries(terms: Terms) -> int:
    """Return what one elimination costs, in entries of a table."""
    return elimination_order(terms).entries + terms.n * _STEP_ENTRIES // 4


def _rival(terms: Terms) -> type[Route]:
    return Tiles if terms.order <= 2 else Transform


def _rival_entries(terms: Terms) -> float:
    if terms.order > 2:
        return 2**terms.n / _TRANSFORMED_STATES
    return 2**terms.n / _BLOCK_STATES + 2 ** (2 * terms.n / 3)


def _is_positive(variable: Array, logits: Array) -> Array:
    return logits > 0


@functools.lru_cache(maxsize=16)
def _eta_of(route: Elimination) -> jax.stages.Wrapped:
    return jax.jit(lambda theta: route._up_and_down(theta)[1])


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _psi_eta(route: Elimination, theta: Array) -> tuple[Array, Array]:
    return route._up_and_down(theta)


@_psi_eta.defjvp
def _psi_eta_jvp(
    route: Elimination, primals: tuple[Array], tangents: tuple[Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    psi, eta = _psi_eta(route, *primals)
    return (psi, eta), (matmul(eta, *tangents), route._products(*primals, tangents[0][None])[0])
