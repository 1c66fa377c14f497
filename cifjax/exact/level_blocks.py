"""The three-block route for variables with levels. It needs only each block's table of features."""

import functools
import math
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from cifjax._kernel import matmul
from cifjax.exact.blocks import Blocks, Factors
from cifjax.exact.careful import CarefulBlocks
from cifjax.lattice import Terms, all_states, pair_matrix, states_from_indices
from cifjax.lattice.level_terms import LevelTerms

# From so many bits, a Fisher matrix is worth saving on.
_DEAR_FROM = 26


class _Block(NamedTuple):
    """Some `variables`, and for each of their states its `scores` and its `own` terms' features.

    The scores are at these `columns` of all, and the terms at these `places` of θ.
    """

    variables: list[int]
    columns: Int[np.ndarray, " scores"]
    scores: Int[np.ndarray, "states scores"]
    places: Int[np.ndarray, " own"]
    own: Int[np.ndarray, "states own"]


class LevelBlocks(Blocks):
    """ψ in one product with a multiply-add for each state, and η in three.

    The Fisher matrix takes one more for each score.
    """

    most_width = 38

    @classmethod
    def suits(cls, terms: Terms) -> bool:
        return terms.order <= 2

    @classmethod
    def has_dear_fisher(cls, terms: Terms) -> bool:
        return terms.levels.bits >= _DEAR_FROM

    def psi_eta(self, theta: Array) -> tuple[Array, Array]:
        factors = self._factors(theta)
        owns, crosses = [], []
        for x, _, z, xy, yz, zx in self._turns(factors, theta.dtype):
            joint = zx.T * matmul(xy, yz)
            owns.append(matmul(matmul(joint, jnp.ones_like(joint[0])), x.own))
            crosses.append(matmul(z.scores.T, matmul(joint.T, x.scores)).ravel())
        moments = jnp.concatenate([*owns, *crosses]) * factors.scale
        return factors.psi, moments[_positions(self._terms)]

    def psi_eta_fisher(self, theta: Array) -> tuple[Array, Array, Array]:
        factors = self._factors(theta)
        # The features of each block, and then the products of its scores with the last block's.
        first = [jnp.zeros(0)] * 6
        second = {}
        turns = self._turns(factors, theta.dtype)
        joints = [zx.T * matmul(xy, yz) for *_, xy, yz, zx in turns]
        for turn, (x, y, z, xy, yz, zx) in enumerate(turns):
            own_x, own_z = turn, (turn + 2) % 3
            of_zx, of_xy, of_yz = (3 + (turn + step) % 3 for step in range(3))
            joint = joints[turn]
            mass = matmul(joint, jnp.ones_like(joint[0]))
            with_y = matmul(joints[(turn + 1) % 3].T, y.scores)
            with_z = matmul(joint, z.scores)
            with_both = _with_both(y.scores, z.scores, xy, yz, zx)
            by_zx = _outer(with_z, x.scores)
            first[own_x] = matmul(mass, x.own)
            first[of_zx] = by_zx.sum(axis=0)
            second[own_x, own_x] = matmul(x.own.T * mass[None, :], x.own)
            second[own_x, own_z] = matmul(x.own.T, matmul(joint, z.own))
            second[own_x, of_zx] = matmul(x.own.T, by_zx)
            second[own_x, of_xy] = matmul(x.own.T, _outer(x.scores, with_y))
            second[own_x, of_yz] = matmul(x.own.T, with_both)
            widths = [block.scores.shape[1] for block in (x, y, z)]
            squares = _outer(x.scores, x.scores).T
            with_square = matmul(joint, _outer(z.scores, z.scores))
            second[of_xy, of_zx] = _regrouped(matmul(squares, with_both), widths, "iljk->ijkl")
            widths[1] = widths[2]
            second[of_zx, of_zx] = _regrouped(matmul(squares, with_square), widths, "iljk->jikl")
        rows = [
            [second[i, j] if (i, j) in second else second[j, i].T for j in range(6)]
            for i in range(6)
        ]
        positions = _positions(self._terms)
        eta = jnp.concatenate(first)[positions] * factors.scale
        moments = jnp.block(rows)[positions][:, positions] * factors.scale
        return factors.psi, eta, moments - jnp.outer(eta, eta)

    @property
    def _terms(self) -> LevelTerms:
        return cast(LevelTerms, self.terms)

    @property
    def _sizes(self) -> tuple[int, ...]:
        return tuple(self.terms.levels.of(block).states for block in _split(self._terms))

    def _states(self, *indices: Array) -> Array:
        blocks = _split(self._terms)
        each = zip(indices, blocks, strict=True)
        parts = [states_from_indices(at, self.terms.levels.of(own)) for at, own in each if own]
        return jnp.concatenate(parts, axis=-1)[..., np.argsort(np.concatenate(blocks))]

    def _tables(self, dtype: np.dtype) -> list[_Block]:
        return [
            block._replace(
                scores=jnp.asarray(block.scores, dtype), own=jnp.asarray(block.own, dtype)
            )
            for block in _blocks(self._terms)
        ]

    def _turns(self, factors: Factors, dtype: np.dtype) -> list[tuple]:
        """Return the blocks x, y and z and the tables between them, in each rotation."""
        blocks = self._tables(dtype) * 2
        tables = [factors.ab, factors.bc, factors.ac.T] * 2
        return [(*blocks[turn : turn + 3], *tables[turn : turn + 3]) for turn in range(3)]

    def _energies(self, theta: Array) -> tuple[Array, Array, Array]:
        terms = self._terms
        weights = pair_matrix(terms.scored, terms.scored_theta(theta))[0]
        a, b, c = self._tables(theta.dtype)
        # Ranks are measured from their middle, or the three tables would conflict by far more.
        middle = (terms.levels.score_table.max(axis=0) / 2).astype(theta.dtype)

        def centred(x: _Block) -> Array:
            return x.scores - middle[None, x.columns]

        def single(x: _Block) -> Array:
            outside = middle * ~np.isin(np.arange(len(middle)), x.columns)
            field = matmul(weights[x.columns], outside)
            shifted = x.scores - middle[None, x.columns] / 2
            return (matmul(x.own, theta[x.places]) + matmul(shifted, field))[:, None]

        def table(x: _Block, y: _Block, of_x: float, of_y: float) -> Array:
            field = matmul(centred(x), weights[x.columns][:, y.columns])
            left = [field, of_x * single(x), jnp.ones_like(single(x))]
            right = [centred(y), jnp.ones_like(single(y)), of_y * single(y)]
            return matmul(jnp.hstack(left), jnp.hstack(right).T)

        return table(a, b, 1, 1), table(a, c, 0, 0.5), table(b, c, 0, 0.5)


class CarefulLevelBlocks(CarefulBlocks, LevelBlocks):
    """The same, with a sum of logarithms where the products underflow."""


def _with_both(y: Array, z: Array, xy: Array, yz: Array, zx: Array) -> Float[Array, "x y_by_z"]:
    """Return each state of x's sum of the products of the other two blocks' scores."""
    each = jax.lax.map(lambda score: matmul(zx.T * matmul(xy * score[None, :], yz), z), y.T)
    return each.swapaxes(0, 1).reshape(len(xy), y.shape[1] * z.shape[1])


def _outer(left: Array, right: Array) -> Array:
    size = left.shape[1] * right.shape[1]
    return (left[:, :, None] * right[:, None, :]).reshape(len(left), size)


def _regrouped(moments: Array, widths: list[int], axes: str) -> Array:
    """Return moments of two scores of x and two others, as those of two products of scores."""
    table = jnp.einsum(axes, moments.reshape(widths[0], *widths))
    return table.reshape(math.prod(table.shape[:2]), math.prod(table.shape[2:]))


def _split(terms: LevelTerms) -> list[list[int]]:
    """Return the variables in three blocks with about as many states each."""
    levels = terms.levels
    blocks: list[list[int]] = [[], [], []]
    for variable in np.argsort(-np.array(levels.counts), kind="stable").tolist():
        min(blocks, key=lambda block: levels.of(block).states).append(variable)
    return [sorted(block) for block in blocks]


@functools.lru_cache(maxsize=16)
def _blocks(terms: LevelTerms) -> list[_Block]:
    levels = terms.levels
    blocks = []
    for variables in _split(terms):
        x = np.zeros((levels.of(variables).states, terms.n), np.int16)
        x[:, variables] = all_states(levels.of(variables))
        columns = np.flatnonzero(np.isin(levels.score_owners, variables)).astype(np.int32)
        places = np.flatnonzero(np.isin(terms.columns, variables).all(axis=1)).astype(np.int32)
        scores = levels.scores(x)
        pairs = terms.scored.columns[terms.places[places[places >= terms.mains] - terms.mains]]
        mains = levels.indicators(x)[:, places[places < terms.mains]]
        own = np.hstack([mains, scores[:, pairs[:, 0]] * scores[:, pairs[:, -1]]])
        blocks.append(_Block(variables, columns, np.asarray(scores[:, columns]), places, own))
    return blocks


@functools.lru_cache(maxsize=16)
def _positions(terms: LevelTerms) -> Int[np.ndarray, " d"]:
    """Return where each parameter's feature is among the blocks' own, and then their products."""
    blocks = _blocks(terms)
    by_scores = pair_matrix(terms.scored, terms.scored_theta(np.arange(len(terms)) + 1))[0] - 1
    crosses = [by_scores[blocks[k - 1].columns][:, blocks[k].columns].ravel() for k in range(3)]
    held = np.concatenate([*(block.places for block in blocks), *crosses])
    return np.argsort(held, kind="stable")[-len(terms) :].astype(np.int32)
