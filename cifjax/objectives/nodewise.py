"""The pseudo-likelihood of terms of any order, as one logistic regression for each variable."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from cifjax._kernel import matmul, softplus, to_jax
from cifjax.lattice import Terms
from cifjax.objectives.objective import Objective, weighted_gram
from cifjax.objectives.observations import Observations


class Nodewise(Objective):
    """Half the mean of minus the log pseudo-likelihood of complete rows.

    Half counts a pair's evidence once, but a larger term's more than once, so errors need the
    sandwich. It holds each regression's features: about rows × terms × order numbers.
    """

    rows: Float[Array, "rows n"]
    shares: Float[Array, " rows"]
    features: Float[Array, "n rows width"]

    @classmethod
    def of(cls, terms: Terms, data: Observations) -> "Nodewise":
        """Return that of these observations."""
        rows = to_jax(data.rows).astype(float)
        return cls(terms, rows, to_jax(data.shares), _features(terms, rows))

    @property
    def convex(self) -> bool:
        return True

    def __call__(self, theta: Array) -> Array:
        log_odds = self._log_odds(theta, self.features)
        return matmul(softplus(log_odds) - self.rows.T * log_odds, self.shares).sum() / 2

    def information(self, theta: Array) -> Array:
        chances = jax.nn.sigmoid(self._log_odds(theta, self.features))
        weights = chances * (1 - chances) * self.shares[None, :] / 2
        blocks = jax.lax.map(lambda own: weighted_gram(*own), (self.features, weights))
        places = layout(self.terms)[0]
        total = jnp.zeros((len(theta) + 1,) * 2, theta.dtype)
        return total.at[places[:, :, None], places[:, None, :]].add(blocks)[:-1, :-1]

    def scores(self, theta: Array, rows: Array) -> Array:
        features = _features(self.terms, rows)
        errors = jax.nn.sigmoid(self._log_odds(theta, features)) - rows.T
        parts = (features * errors[:, :, None] / 2).swapaxes(1, 2)
        total = jnp.zeros((len(theta) + 1, len(rows)), theta.dtype)
        return total.at[layout(self.terms)[0]].add(parts)[:-1].T

    def _log_odds(self, theta: Array, features: Array) -> Float[Array, "n rows"]:
        coefficients = jnp.append(theta, 0)[layout(self.terms)[0]]
        return matmul(features, coefficients[:, :, None])[:, :, 0]


@functools.lru_cache(maxsize=8)
def layout(terms: Terms) -> tuple[Int[np.ndarray, "n width"], Int[np.ndarray, "n width others"]]:
    """Return the positions of each variable's terms, and the other variables in each of those.

    Positions are padded with the number of terms, and variables with n.
    """
    each: list[list[int]] = [[] for _ in range(terms.n)]
    for place, term in enumerate(terms):
        for variable in term:
            each[variable].append(place)
    places = np.full((terms.n, max(map(len, each))), len(terms), np.int32)
    others = np.full((*places.shape, terms.order - 1), terms.n, np.int32)
    for variable, own in enumerate(each):
        places[variable, : len(own)] = own
        for slot, place in enumerate(own):
            rest = [other for other in terms[place] if other != variable]
            others[variable, slot, : len(rest)] = rest
    return places, others


@functools.partial(jax.jit, static_argnums=0)
def _features(terms: Terms, rows: Array) -> Float[Array, "n rows width"]:
    padded = jnp.pad(rows, ((0, 0), (0, 1)), constant_values=1)
    return jax.lax.map(lambda own: padded[:, own].prod(axis=2), jnp.asarray(layout(terms)[1]))
