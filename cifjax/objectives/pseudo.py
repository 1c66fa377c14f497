"""The joint, symmetric pseudo-likelihood of a pairwise model (Besag 1975), in matrix products.

Its parameters are centred on `means`. Most methods take them as an upper triangle: the pairs above
the diagonal, and on it each variable's log-odds when the others are at their means.
"""

from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from cifjax._kernel import AnyArray, matmul, namespace, to_jax
from cifjax.lattice import Terms
from cifjax.objectives.objective import Objective
from cifjax.objectives.observations import Observations

Triangle: TypeAlias = Float[AnyArray, "n n"]


class PseudoLikelihood(Objective):
    """Half the mean of minus the log pseudo-likelihood, in which each pair appears twice."""

    data: Observations
    means: Float[Array, " n"]
    free: Bool[Array, "n n"]  # where the triangle has a term

    @classmethod
    def of(cls, terms: Terms, data: Observations, means: AnyArray) -> "PseudoLikelihood":
        """Return the pseudo-likelihood of complete rows."""
        free = to_triangle(terms, np.ones(len(terms), bool))
        return cls(terms, jax.tree.map(to_jax, data.astype(float)), to_jax(means), to_jax(free))

    def __call__(self, theta: Array) -> Array:
        return self.total(to_triangle(self.terms, theta)) / self.data.effective_size

    def scores(self, theta: Array, rows: Array) -> Array:
        centred = rows - self.means[None, :]
        errors = jax.nn.sigmoid(_log_odds(to_triangle(self.terms, theta), centred)) - rows
        first, second = self.terms.columns[:, 0], self.terms.columns[:, -1]
        pairs = errors[:, first] * centred[:, second] + errors[:, second] * centred[:, first]
        return jnp.where((first == second)[None, :], errors[:, first], pairs) / 2

    @property
    def centred(self) -> Float[Array, "rows n"]:
        """The rows less their means."""
        return to_jax(self.data.rows) - self.means[None, :]

    @property
    def frequencies(self) -> Float[Array, " rows"]:
        """How many equal observations each row is worth."""
        return to_jax(self.data.frequencies)

    def total(self, phi: Triangle) -> Float[Array, ""]:
        """Return the sum over the observations, in place of the mean."""
        return matmul(self.frequencies, _cell_losses(self.log_odds(phi), self.data.rows)).sum() / 2

    def log_odds(self, phi: Triangle) -> Float[Array, "rows n"]:
        """Return each cell's log-odds, given the rest of its row."""
        return _log_odds(phi, self.centred)

    def back(self, cells: Float[Array, "rows n"]) -> Triangle:
        """Return the transpose of `log_odds`, applied to a value for each cell."""
        products = matmul(self.centred.T, cells)
        return self.free * (jnp.triu(products + products.T, 1) + jnp.diag(cells.sum(axis=0)))

    def variances(self, phi: Triangle) -> Float[Array, "rows n"]:
        """Return each cell's conditional variance, times its row's frequency."""
        odds = jnp.exp(-abs(self.log_odds(phi)))
        return self.frequencies[:, None] * odds / (1 + odds) ** 2


def to_triangle(terms: Terms, values: Float[AnyArray, " d"]) -> Triangle:
    """Return values in term order as a triangle, with zeros elsewhere."""
    places = terms.columns[:, 0], terms.columns[:, -1]
    triangle = namespace(values).zeros((terms.n, terms.n), values.dtype)
    if isinstance(triangle, np.ndarray):
        triangle[places] = values
        return triangle
    return triangle.at[places].set(values)


def by_term(terms: Terms, triangle: Triangle) -> np.ndarray:
    """Return a triangle's entries in term order."""
    return np.asarray(triangle)[terms.columns[:, 0], terms.columns[:, -1]]


def symmetric(phi: Triangle) -> Float[Array, "n n"]:
    """Return the pairs' entries on both sides of a zero diagonal."""
    upper = jnp.triu(phi, 1)
    return upper + upper.T


def pair_means(both: Float[Array, "n n"]) -> Triangle:
    """Return the mean of each pair's two entries, above a zero diagonal."""
    return jnp.triu(both + both.T, 1) / 2


def _log_odds(phi: Triangle, centred: Array) -> Array:
    return matmul(centred, symmetric(phi)) + phi.diagonal()[None, :]


@jax.custom_jvp
def _cell_losses(log_odds: Array, rows: AnyArray) -> Array:
    return jax.nn.softplus((1 - 2 * rows) * log_odds)


@_cell_losses.defjvp
def _cell_losses_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    sign = 1 - 2 * primals[1]
    return _cell_losses(*primals), sign * jax.nn.sigmoid(sign * primals[0]) * tangents[0]
