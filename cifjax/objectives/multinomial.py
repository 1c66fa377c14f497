"""The pseudo-likelihood of variables with levels: one multinomial regression for each."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from cifjax._kernel import AnyArray, matmul, to_jax
from cifjax.lattice import Terms
from cifjax.lattice.level_terms import LevelTerms
from cifjax.lattice.predictor import UNMODERATED, Moderation, Predictor
from cifjax.objectives.objective import Objective
from cifjax.objectives.observations import Observations, blocks_of


class _Layout(NamedTuple):
    """Each variable's parameters. One adds its `own` value at a level, times some `factors`.

    Places are padded with the number of parameters, and factors with the column of ones.
    """

    places: Int[np.ndarray, "n width"]
    own: Float[np.ndarray, "n most width"]
    factors: Int[np.ndarray, "n width factors"]


class _Regression(NamedTuple):
    """One variable's part of a `_Layout`, in some rows, and which level each row has `seen`."""

    own: Float[Array, "most width"]
    factors: Float[Array, "width rows"]
    log_chances: Float[Array, "most rows"]
    seen: Array


class Multinomial(Objective):
    """Half the mean of minus the log pseudo-likelihood of complete rows, as `Nodewise` is."""

    rows: Float[AnyArray, "rows n"]
    covariates: Float[AnyArray, "rows k"]
    shares: Float[AnyArray, " rows"]
    moderation: Moderation = eqx.field(static=True, default=UNMODERATED)

    @classmethod
    def of(cls, terms: Terms, data: Observations) -> "Multinomial":
        """Return that of these observations."""
        return cls(terms, data.rows * 1.0, data.covariates, data.shares, data.moderation)

    @property
    def predictor(self) -> Predictor:
        return Predictor(self.terms, self.covariates.shape[1], 0, self.moderation)

    @property
    def convex(self) -> bool:
        return True

    def __call__(self, theta: Array) -> Array:
        def loss(part: _Regression) -> Array:
            return -matmul(jnp.where(part.seen, part.log_chances, 0).sum(axis=0), self.shares) / 2

        return self._by_variable(loss, theta).sum()

    def information(self, theta: Array) -> Array:
        def block(part: _Regression) -> Array:
            def add(total: Array, level: tuple[Array, Array]) -> tuple[Array, None]:
                centred = (level[0][:, None] - usual) * part.factors
                return total + matmul(centred * (level[1] * self.shares)[None, :], centred.T), None

            chances = jnp.exp(part.log_chances)
            usual = matmul(part.own.T, chances)
            zeros = jnp.zeros((len(usual),) * 2, theta.dtype)
            return jax.lax.scan(add, zeros, (part.own, chances))[0] / 2

        places = _layout(self.predictor).places
        total = jnp.zeros((len(theta) + 1,) * 2, theta.dtype)
        blocks = self._by_variable(block, theta)
        return total.at[places[:, :, None], places[:, None, :]].add(blocks)[:-1, :-1]

    def scores(self, theta: AnyArray, data: Observations) -> Iterator[np.ndarray]:
        every = np.asarray(_slopes(self, to_jax(theta)))
        for part in blocks_of(data, len(theta)):
            slopes = every[:, :, part]
            scores = np.zeros((len(theta) + 1, slopes.shape[2]))
            for places, own in zip(_layout(self.predictor).places, slopes, strict=True):
                scores[places] += own
            yield scores[:-1].T

    def _by_variable(self, function: Callable[[_Regression], Array], theta: Array) -> Array:
        levels = self.terms.levels
        x = jnp.asarray(self.rows, theta.dtype)
        columns = jnp.hstack([levels.scores(x), self.covariates, jnp.ones_like(x[:, :1])]).T

        @jax.checkpoint
        def of_variable(inputs: PyTree) -> Array:
            coefficients, own, factors, possible, cells = inputs
            factors = columns[factors].prod(axis=1)
            logits = jnp.where(
                possible[:, None], matmul(own * coefficients[None], factors), -np.inf
            )
            seen = jnp.arange(len(own))[:, None] == cells.astype(int)[None, :]
            return function(_Regression(own, factors, jax.nn.log_softmax(logits, axis=0), seen))

        places, own, factors = _layout(self.predictor)
        tables = (own.astype(theta.dtype), to_jax(factors), to_jax(levels.possible))
        return jax.lax.map(of_variable, (jnp.append(theta, 0)[places], *tables, x.T))


@jax.jit
def _slopes(loss: Multinomial, theta: Array) -> Float[Array, "n width rows"]:
    def slopes(part: _Regression) -> Array:
        return matmul(part.own.T, jnp.exp(part.log_chances) - part.seen) * part.factors / 2

    return loss._by_variable(slopes, theta)


@functools.lru_cache(maxsize=8)
def _layout(predictor: Predictor) -> _Layout:
    terms = cast(LevelTerms, predictor.terms)
    levels = terms.levels
    indicators = np.eye(terms.mains)
    scores = levels.score_table.T
    # Each parameter that acts on a variable: its place, its values by indicator, and its factors.
    each: list[list[tuple[int, np.ndarray, list[int]]]] = [[] for _ in range(terms.n)]
    for place, variable in enumerate(levels.owners):
        each[variable].append((place, indicators[place], []))
    couplings = [terms.scored[place] for place in terms.places]
    effects = [(score, levels.width + z) for score, z in np.ndindex(levels.width, predictor.k)]
    slopes = [(*own, levels.width + z) for own in couplings for z in predictor.moderation.columns]
    products = couplings + effects + slopes
    for place, product in enumerate(products, terms.mains):
        for score in (score for score in product if score < levels.width):
            others = [other for other in product if other != score]
            each[levels.score_owners[score]].append((place, scores[score], others))
    shape = (terms.n, max(map(len, each)))
    places = np.full(shape, len(predictor), np.int32)
    own = np.zeros((terms.n, max(levels.counts), shape[1]))
    factors = np.full(
        (*shape, max([2, *map(len, products)]) - 1), levels.width + predictor.k, np.int32
    )
    for variable, parameters in enumerate(each):
        mine = levels.owners == variable
        for slot, (place, values, others) in enumerate(parameters):
            places[variable, slot] = place
            own[variable, levels.ranks[mine], slot] = values[mine]
            factors[variable, slot, : len(others)] = others
    return _Layout(places, own, factors)
