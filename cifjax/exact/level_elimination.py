"""Variable elimination for variables with levels, and terms of any order."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from cifjax._kernel import matmul
from cifjax.exact.memory import at_once
from cifjax.exact.route import Route
from cifjax.exact.tables import Used
from cifjax.lattice import Terms, all_states
from cifjax.lattice.graph import graph_of, scopes
from cifjax.lattice.level_terms import with_levels
from cifjax.lattice.states import products
from cifjax.lattice.terms import elimination_order

# A table's entry takes as long as so many multiply-adds of the blocks.
_PRODUCTS_AN_ENTRY = 64
# So many columns of the Fisher matrix take as many passes as all of it does by blocks.
_COLUMNS_AS_BLOCKS = 4
# Columns go together while their tables hold no more numbers than this.
_BATCH_NUMBERS = 2**22
# Each table, its exponentials, and the derivatives of both.
_COPIES = 6


class _Table(NamedTuple):
    """Log-weights with an axis for each of some `variables`, in ascending order."""

    variables: tuple[int, ...]
    values: Array


class LevelElimination(Route):
    """Time and memory go by the tables' entries. Each column of the Fisher matrix takes a pass."""

    most_width = 36
    differentiates_eta = True

    @classmethod
    def suits(cls, terms: Terms) -> bool:
        return terms.order > 2 or cls.width(terms) < terms.levels.bits

    @classmethod
    def suits_matrix(cls, terms: Terms) -> bool:
        return terms.order > 2 or cls.matrix_width(terms) < terms.levels.bits

    @classmethod
    def width(cls, terms: Terms) -> int:
        return (_PRODUCTS_AN_ENTRY * _entries(terms)).bit_length()

    @classmethod
    def matrix_width(cls, terms: Terms) -> int:
        return cls.width(terms) + (len(terms) // _COLUMNS_AS_BLOCKS).bit_length()

    def numbers_held(self) -> int:
        return _COPIES * _entries(self.terms)

    def psi(self, theta: Array) -> Array:
        return self._eliminated(theta, jax.nn.logsumexp)[0]

    def psi_eta(self, theta: Array) -> tuple[Array, Array]:
        return jax.value_and_grad(self.psi)(theta)

    def psi_eta_fisher(self, theta: Array) -> tuple[Array, Array, Array]:
        (psi, eta), change = jax.linearize(self.psi_eta, theta)
        together = int(np.clip(at_once(_BATCH_NUMBERS) // self.numbers_held(), 1, len(theta)))
        # Equal batches, since a last one of another size would be compiled too.
        directions = jnp.eye(together * -(-len(theta) // together), len(theta), dtype=theta.dtype)
        fisher = jax.lax.map(change, directions, batch_size=together)[1][: len(theta)]
        return psi, eta, (fisher + fisher.T) / 2

    def sample(self, key: PRNGKeyArray, theta: Array, count: int, used: Used = None) -> Array:
        def draw(variable: int, logits: Array) -> Array:
            noise = jax.random.gumbel(jax.random.fold_in(key, variable), logits.shape, logits.dtype)
            return (logits + noise).argmax(axis=1)

        return self._backwards(self._eliminated(theta, jax.nn.logsumexp)[1], count, draw)

    def mode(self, theta: Array) -> Array:
        tables = self._eliminated(theta, jnp.max)[1]
        return self._backwards(tables, 1, lambda _, logits: logits.argmax(axis=1))[0]

    def _eliminated(
        self, theta: Array, total: Callable[..., Array]
    ) -> tuple[Array, dict[int, _Table]]:
        """Return the `total` over all states, and the table that each variable was taken from."""
        terms = self.terms
        counts = terms.levels.counts
        parts = jnp.split(theta, np.flatnonzero(np.diff(terms.wholes)) + 1)
        waiting = [
            _Table(term, matmul(_features(terms, term).astype(theta.dtype), part))
            for term, part in zip(terms.whole, parts, strict=True)
        ]
        joined = {}
        for variable, scope in _scopes(terms).items():
            values = sum(
                table.values.reshape([counts[i] if i in table.variables else 1 for i in scope])
                for table in waiting
                if variable in table.variables
            )
            joined[variable] = _Table(scope, jnp.asarray(values))
            rest = tuple(i for i in scope if i != variable)
            waiting = [table for table in waiting if variable not in table.variables]
            waiting.append(_Table(rest, total(values, axis=scope.index(variable))))
        return jnp.stack([table.values for table in waiting]).sum(), joined

    def _backwards(
        self, tables: dict[int, _Table], count: int, choose: Callable[[int, Array], Array]
    ) -> Array:
        """Return states in which each variable is chosen given those that were taken after it."""
        chosen: dict[int, Array] = {}
        for variable, (scope, values) in reversed(tables.items()):
            values = jnp.moveaxis(values, scope.index(variable), -1)
            logits = values[tuple(chosen[i] for i in scope if i != variable)]
            chosen[variable] = choose(variable, jnp.broadcast_to(logits, (count, values.shape[-1])))
        return jnp.stack([chosen[i] for i in range(self.terms.n)], axis=1)


@functools.lru_cache(maxsize=16)
def _scopes(terms: Terms) -> dict[int, tuple[int, ...]]:
    """Return the variables in the order of their elimination, each with those of its table."""
    order = elimination_order(terms.whole).variables
    return {
        variable: tuple(sorted([variable, *(order[place] for place in later)]))
        for variable, later in zip(order, scopes(graph_of(terms.n, terms), order), strict=True)
    }


@functools.lru_cache(maxsize=16)
def _entries(terms: Terms) -> int:
    counts = terms.levels.counts
    return sum(math.prod(counts[i] for i in scope) for scope in _scopes(terms).values())


def _features(terms: Terms, term: tuple[int, ...]) -> np.ndarray:
    """Return the features of one whole term, for each state of its variables."""
    levels = terms.levels.of(term)
    alone = with_levels(Terms.up_to(len(term), len(term)), levels)
    return np.asarray(products(alone, all_states(levels)))[:, alone.sizes == len(term)]
