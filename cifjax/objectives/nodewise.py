"""The pseudo-likelihood (Besag 1975): one logistic regression for each variable, at any order.

`pseudo` has the same for pairs in matrix products, which needs no Hessian.
"""

import functools
from collections.abc import Callable, Iterator

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from cifjax._kernel import AnyArray, matmul, namespace, softplus, to_jax
from cifjax.lattice import Terms
from cifjax.lattice.predictor import Predictor
from cifjax.lattice.space import Space
from cifjax.objectives.objective import Objective
from cifjax.objectives.observations import Observations, blocks_of


class Nodewise(Objective):
    """Half the mean of minus the log pseudo-likelihood of complete rows.

    Half counts a pair's evidence once, but a larger term's more than once, so errors need the
    sandwich. The `columns` are the variables, the `k` covariates, and one of ones.
    """

    columns: Float[AnyArray, "columns rows"]
    shares: Float[AnyArray, " rows"]
    space: Space
    k: int = eqx.field(static=True)

    @classmethod
    def of(cls, terms: Terms, data: Observations) -> "Nodewise":
        """Return that of these observations."""
        parts = [data.rows.T, data.covariates.T, np.ones((1, len(data.rows)))]
        columns = namespace(data).vstack(parts)
        return cls(terms, columns, data.shares, data.space, data.covariates.shape[1])

    @property
    def predictor(self) -> Predictor:
        return Predictor(self.terms, self.k)

    @property
    def convex(self) -> bool:
        return True

    def __call__(self, theta: Array) -> Array:
        def loss(features: Array, log_odds: Array, x: Array) -> Array:
            return matmul(softplus((1 - 2 * x) * log_odds), self.shares) / 2

        return self._by_variable(loss, theta).sum()

    def information(self, theta: Array) -> Array:
        def block(features: Array, log_odds: Array, x: Array) -> Array:
            chances = jax.nn.sigmoid(log_odds)
            weights = chances * (1 - chances) * self.shares / 2
            return matmul(features * weights[None, :], features.T)

        places = layout(self.predictor)[0]
        total = jnp.zeros((len(theta) + 1,) * 2, theta.dtype)
        blocks = self._by_variable(block, theta)
        return total.at[places[:, :, None], places[:, None, :]].add(blocks)[:-1, :-1]

    def scores(
        self, theta: AnyArray, data: Observations, factors: np.ndarray | None = None
    ) -> Iterator[np.ndarray]:
        """Yield the rows' scores, with each cell's residual times its one of any `factors`."""
        for part in blocks_of(data, len(theta)):
            scores = np.zeros((len(theta), len(data.rows[part])))
            for i in range(self.terms.n):
                places, features, chances = self.regression(i, theta, part)
                errors = (chances - np.asarray(self.columns)[i, part]) / 2
                scores[places] += features * errors * (1 if factors is None else factors[i, part])
            yield scores.T

    def regression(
        self, variable: int, theta: AnyArray, rows: slice = slice(None)
    ) -> tuple[np.ndarray, Float[np.ndarray, "width rows"], Float[np.ndarray, " rows"]]:
        """Return a variable's parameters' places, their features, and its chances, in NumPy."""
        from scipy.special import expit

        places, factors = (table[variable] for table in layout(self.predictor))
        used = places < len(theta)
        columns = np.asarray(self.columns)[:, rows]
        features = functools.reduce(np.multiply, (columns[k] for k in factors[used].T))
        log_odds = np.asarray(theta)[places[used]] @ features
        if self.space.potential is not None:
            others = columns[: self.terms.n].sum(axis=0) - columns[variable]
            log_odds += self.space.log_odds(others)
        return places[used], features, expit(log_odds)

    def _by_variable(self, function: Callable[..., Array], theta: Array) -> Array:
        columns = to_jax(self.columns).astype(theta.dtype)
        x = columns[: self.terms.n]
        sums = x.sum(axis=0)

        @jax.checkpoint
        def of_variable(regression: PyTree) -> Array:
            coefficients, factors, x = regression
            features = columns[factors].prod(axis=1)
            log_odds = matmul(coefficients, features) + self.space.log_odds(sums - x)
            return function(features, log_odds, x)

        places, factors = layout(self.predictor)
        return jax.lax.map(of_variable, (jnp.append(theta, 0)[places], to_jax(factors), x))


@functools.lru_cache(maxsize=8)
def layout(
    predictor: Predictor,
) -> tuple[Int[np.ndarray, "n width"], Int[np.ndarray, "n width factors"]]:
    """Return the places of each variable's parameters, and the columns whose product each has.

    Places are padded with the number of parameters, and columns with that of the ones.
    """
    terms = predictor.terms
    n = terms.n
    ones = n + predictor.k
    members = np.full((len(predictor), max(2, terms.order)), ones, np.int32)
    real = np.arange(terms.order) < terms.sizes[:, None]
    members[: len(terms), : terms.order] = np.where(real, terms.columns, ones)
    members[len(terms) :, :2] = np.indices((n, predictor.k)).reshape(2, -1).T + np.array([0, n])
    place, slot = np.nonzero(members < n)
    order = np.argsort(members[place, slot], kind="stable")
    place, slot = place[order], slot[order]
    variable = members[place, slot]
    rank = np.arange(len(place)) - np.searchsorted(variable, variable)
    places = np.full((n, rank.max() + 1), len(predictor), np.int32)
    places[variable, rank] = place
    others = members[place][np.arange(members.shape[1]) != slot[:, None]].reshape(len(place), -1)
    factors = np.full((*places.shape, others.shape[1]), ones, np.int32)
    factors[variable, rank] = others
    return places, factors
