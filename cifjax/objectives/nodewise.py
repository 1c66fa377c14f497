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

from cifjax._kernel import AnyArray, Scalar, matmul, namespace, softplus, to_jax
from cifjax.lattice import Terms
from cifjax.lattice.predictor import UNMODERATED, Moderation, Predictor
from cifjax.lattice.space import Space
from cifjax.objectives.objective import Objective
from cifjax.objectives.observations import Observations, blocks_of


class Nodewise(Objective):
    """Half the mean of minus the log pseudo-likelihood of complete rows.

    Half counts a pair's evidence once, but a larger term's more than once, so errors need the
    sandwich. The `columns` are the variables, the `k` covariates, and one of ones. Sum terms have a
    standard normal prior, which weighs `one_row`.
    """

    columns: Float[AnyArray, "columns rows"]
    shares: Float[AnyArray, " rows"]
    space: Space
    k: int = eqx.field(static=True)
    one_row: Scalar
    moderation: Moderation = eqx.field(static=True, default=UNMODERATED, kw_only=True)

    @classmethod
    def of(cls, terms: Terms, data: Observations) -> "Nodewise":
        """Return that of these observations."""
        parts = [data.rows.T, data.covariates.T, np.ones((1, len(data.rows)))]
        columns = namespace(data).vstack(parts)
        one_row = 1 / data.effective_size
        space = data.space_for(terms)
        k = data.covariates.shape[1]
        return cls(terms, columns, data.shares, space, k, one_row, moderation=data.moderation)

    @property
    def predictor(self) -> Predictor:
        basis = self.space.basis
        return Predictor(
            self.terms, self.k, 0 if basis is None else basis.shape[1], self.moderation
        )

    @property
    def convex(self) -> bool:
        return True

    def __call__(self, theta: Array) -> Array:
        def loss(features: Array, log_odds: Array, x: Array, shares: Array) -> Array:
            return matmul(softplus((1 - 2 * x) * log_odds), shares) / 2

        prior = self.one_row * jnp.square(self.predictor.sum_terms(theta)).sum() / 2
        return self._by_variable(loss, theta).sum() + prior

    def information(self, theta: Array) -> Array:
        def block(features: Array, log_odds: Array, x: Array, shares: Array) -> Array:
            chances = jax.nn.sigmoid(log_odds)
            weights = chances * (1 - chances) * shares / 2
            return matmul(features * weights[None, :], features.T)

        places = self._places
        total = jnp.zeros((len(theta) + 1,) * 2, theta.dtype)
        blocks = self._by_variable(block, theta)
        total = total.at[places[:, :, None], places[:, None, :]].add(blocks)[:-1, :-1]
        return total + jnp.diag((self.one_row * self.predictor.is_sum_term).astype(theta.dtype))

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
        factors = factors[used[: len(factors)]]
        features = functools.reduce(np.multiply, (columns[k] for k in factors.T))
        others = np.zeros(())
        if self.space.potential is not None:
            others = columns[: self.terms.n].sum(axis=0) - columns[variable]
            features = np.asarray(self._with_sum_terms(features, others))
        log_odds = np.asarray(theta)[places[used]] @ features + self.space.log_odds(others)
        return places[used], features, expit(log_odds)

    @property
    def _places(self) -> Int[AnyArray, "n width"]:
        return layout(self.predictor)[0]

    def _with_sum_terms(self, features: AnyArray, others: AnyArray) -> AnyArray:
        if self.space.basis is None:
            return features
        library = namespace(features)
        steps = library.diff(library.asarray(self.space.basis), axis=0)
        return library.vstack([features, steps[others.astype(int)].T])

    def _by_variable(self, function: Callable[..., Array], theta: Array) -> Array:
        columns = to_jax(self.columns).astype(theta.dtype)
        x = columns[: self.terms.n]
        sums = x.sum(axis=0)

        @jax.checkpoint
        def of_variable(regression: PyTree) -> Array:
            coefficients, factors, x = regression
            features = self._with_sum_terms(columns[factors].prod(axis=1), sums - x)
            log_odds = matmul(coefficients, features) + self.space.log_odds(sums - x)
            return function(features, log_odds, x, self.shares)

        places, factors = layout(self.predictor)
        return jax.lax.map(of_variable, (jnp.append(theta, 0)[places], to_jax(factors), x))


@functools.lru_cache(maxsize=8)
def layout(
    predictor: Predictor,
) -> tuple[Int[np.ndarray, "n width"], Int[np.ndarray, "n width factors"]]:
    """Return the places of each variable's parameters, and the columns whose product each has.

    Places are padded with the number of parameters, and columns with that of the ones. The sum
    terms' places come last, and have no columns.
    """
    terms = predictor.terms
    n = terms.n
    ones = n + predictor.k
    factors = max(2, terms.order + bool(predictor.couplings))
    members = np.full((len(predictor) - predictor.m, factors), ones, np.int32)
    real = np.arange(terms.order) < terms.sizes[:, None]
    members[: len(terms), : terms.order] = np.where(real, terms.columns, ones)
    moved, covariate = np.nonzero(predictor.places >= 0)
    members[len(terms) :] = members[moved]
    members[len(terms) :, -1] = n + covariate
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
    shared = np.tile(np.flatnonzero(predictor.is_sum_term), (n, 1))
    return np.hstack([places, shared], dtype=np.int32), factors
