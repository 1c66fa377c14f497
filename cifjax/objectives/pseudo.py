"""The pseudo-likelihood of a pairwise model in matrix products, for very many variables.

Its parameters are centred on `means`. Most methods take them as an upper triangle: the pairs above
the diagonal, and on it each variable's log-odds when the others are at their means.
"""

from collections.abc import Callable
from typing import TypeAlias, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from cifjax._kernel import AnyArray, matmul, namespace, to_jax
from cifjax.lattice import Terms
from cifjax.lattice.space import OneHot, Sets, Space, within_sets
from cifjax.objectives.observations import Observations
from cifjax.objectives.sparse import SparseRows

Triangle: TypeAlias = Float[AnyArray, "n n"]


class PseudoLikelihood(eqx.Module):
    """Half of minus the log pseudo-likelihood, in which each pair appears twice.

    The variables of a `one_hot` set count as one, which is none or one of them. Singly, each would
    be all but fixed by the others, and say nothing of its other pairs. A set's own pairs are not
    free. Only the first columns are `predicted`, if the others are centred covariates.
    Their sum may have a `potential`.
    """

    terms: Terms = eqx.field(static=True)
    data: Observations
    means: Float[Array, " n"]
    free: Bool[Array, "n n"]  # where the triangle has a term
    one_hot: OneHot | None = None
    sparse: SparseRows | None = None
    predicted: int | None = eqx.field(static=True, default=None)
    potential: AnyArray | None = None

    @classmethod
    def of(
        cls,
        terms: Terms,
        data: Observations,
        means: AnyArray,
        sets: Sets = (),
        sparse: SparseRows | None = None,
        kept: Bool[np.ndarray, " d"] | bool = True,
        predicted: int | None = None,
        potential: AnyArray | None = None,
    ) -> "PseudoLikelihood":
        """Return that of the `kept` terms on complete rows, which may also be given as `sparse`."""
        free = to_triangle(terms, kept & ~within_sets(terms, sets))
        rows, one_hot = jax.tree.map(to_jax, (data.astype(float), OneHot.of(terms.n, sets)))
        return cls(terms, rows, to_jax(means), to_jax(free), one_hot, sparse, predicted, potential)

    @property
    def centred(self) -> Float[Array, "rows n"]:
        """The rows less their means."""
        return to_jax(self.data.rows) - self.means[None, :]

    @property
    def frequencies(self) -> Float[Array, " rows"]:
        """How many equal observations each row is worth."""
        return to_jax(self.data.frequencies)

    def total(self, phi: Triangle) -> Float[Array, ""]:
        """Return the sum over the observations."""
        log_odds = self.log_odds(phi)
        rows = to_jax(self.data.rows)
        losses = self._of_variables(_cell_losses(log_odds, rows))
        if self.one_hot is None:
            return matmul(self.frequencies, losses).sum() / 2
        losses = jnp.where(self._in_sets, -rows * log_odds, losses)
        # A drawn cell can put two on in a set. They then count as two answers.
        answers = jnp.maximum(self._by_set(rows), 1)
        of_sets = answers * jnp.log1p(self._by_set(self._odds_in_sets(log_odds)))
        return (
            matmul(self.frequencies, losses).sum() + matmul(self.frequencies, of_sets).sum()
        ) / 2

    def log_odds(self, phi: Triangle) -> Float[Array, "rows n"]:
        """Return each cell's log-odds, given the rest of its row. In a set, it is against none."""
        return self._linear(phi) + Space(potential=self.potential).log_odds(self.others)

    @property
    def others(self) -> Float[Array, "rows n"]:
        """How many variables are on beside each cell, or outside its set."""
        rows = self._of_variables(to_jax(self.data.rows))
        own = rows
        if self.one_hot is not None:
            own = jnp.where(self._in_sets, self._to_members(self._by_set(rows)), rows)
        return rows.sum(axis=1, keepdims=True) - own

    def _linear(self, phi: Triangle) -> Array:
        if self.sparse is None:
            return matmul(self.centred, symmetric(phi)) + phi.diagonal()[None, :]
        return self.sparse.times(symmetric(phi)) + phi.diagonal()[None, :]

    def products(self, cells: Float[Array, "rows m"]) -> Float[Array, "n m"]:
        """Return the sum over the rows of each centred variable times each of these columns."""
        if self.sparse is None:
            return matmul(self.centred.T, cells)
        return self.sparse.transposed_times(cells)

    def back(self, cells: Float[Array, "rows n"]) -> Triangle:
        """Return the transpose of the log-odds' linear part, applied to a value for each cell."""
        products = self.products(cells)
        return self.free * (jnp.triu(products + products.T, 1) + jnp.diag(cells.sum(axis=0)))

    def variances(self, phi: Triangle) -> Float[Array, "rows n"]:
        """Return each cell's conditional variance, times its row's frequency."""
        log_odds = self.log_odds(phi)
        odds = jnp.exp(-abs(log_odds))
        variances = odds / (1 + odds) ** 2
        if self.one_hot is not None:
            chances = self._chances_in_sets(log_odds)
            variances = jnp.where(self._in_sets, chances * (1 - chances), variances)
        return self.frequencies[:, None] * self._of_variables(variances)

    def residuals(self, phi: Triangle) -> Float[Array, "rows n"]:
        """Return each cell less its chance given the rest of its row."""
        log_odds = self.log_odds(phi)
        chances = jax.nn.sigmoid(log_odds)
        if self.one_hot is not None:
            chances = jnp.where(self._in_sets, self._chances_in_sets(log_odds), chances)
        return to_jax(self.data.rows) - chances

    def hessian(self, phi: Triangle) -> Callable[[Triangle], Triangle]:
        """Return the product with the Hessian of `total`."""
        variances = self.variances(phi) / 2
        if self.one_hot is None:
            return lambda vector: self.back(variances * self._linear(vector))
        chances = self._chances_in_sets(self.log_odds(phi))

        def product(vector: Triangle) -> Triangle:
            changes = self._linear(vector)
            rivals = self._to_members(self._by_set(chances * changes)) - chances * changes
            return self.back(variances * changes - self.frequencies[:, None] / 2 * chances * rivals)

        return product

    def clashes(self, phi: Triangle) -> Float[Array, " sets"]:
        """Return in how many rows two of each set would be on, if its own pairs had no coupling."""
        odds = self._odds_in_sets(self.log_odds(phi))
        sums = self._by_set(odds)
        pairs = self._by_set(odds * (self._to_members(sums) - odds)) / 2
        return matmul(self.frequencies, pairs / (1 + sums))

    def _of_variables(self, cells: Array) -> Array:
        if self.predicted is None:
            return cells
        return jnp.where((np.arange(self.terms.n) < self.predicted)[None, :], cells, 0)

    @property
    def _belongs(self) -> Float[Array, "n sets"]:
        return jnp.asarray(cast(OneHot, self.one_hot).belongs, self.means.dtype)

    @property
    def _in_sets(self) -> Bool[Array, "1 n"]:
        return self._belongs.any(axis=1)[None, :]

    def _by_set(self, cells: Array) -> Float[Array, "rows sets"]:
        return matmul(cells, self._belongs)

    def _to_members(self, values: Float[Array, "rows sets"]) -> Array:
        return matmul(values, self._belongs.T)

    def _odds_in_sets(self, log_odds: Array) -> Array:
        return jnp.exp(jnp.where(self._in_sets, log_odds, -jnp.inf))

    def _chances_in_sets(self, log_odds: Array) -> Array:
        odds = self._odds_in_sets(log_odds)
        return odds / (1 + self._to_members(self._by_set(odds)))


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


@jax.custom_jvp
def _cell_losses(log_odds: Array, rows: AnyArray) -> Array:
    return jax.nn.softplus((1 - 2 * rows) * log_odds)


@_cell_losses.defjvp
def _cell_losses_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    sign = 1 - 2 * primals[1]
    return _cell_losses(*primals), sign * jax.nn.sigmoid(sign * primals[0]) * tangents[0]
