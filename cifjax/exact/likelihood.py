"""The likelihood of a sample whose rows may have missing cells.

An incomplete row counts through the sum over its completions, so m missing cells cost 2^m.
"""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from cifjax._kernel import matmul, to_jax
from cifjax._linalg import lane_by_lane, triangular_inverse
from cifjax.exact.newton import Solution, Status, minimize
from cifjax.exact.partition import RouteName, fisher_matrix, log_partition
from cifjax.lattice import Terms, energies, features, superset_sums

# The solver stops on the boundary once the vanishing states hold about 1e-12. A cell seen once in
# N observations holds 1/N, so this cut lies between the two for any N up to a billion or so.
NULL_EIGENVALUE = 1e-10
_NULL_LOADING = 1e-4
_TABLE_VARIABLES = 24


class Completions(eqx.Module):
    """Every way to fill in each incomplete row, in chunks. Padding belongs to one last row."""

    states: Int[Array, "chunks size n"]
    owners: Int[Array, "chunks size"]
    shares: Float[Array, " rows"]  # each row's share of the sample; the last is 0


class Likelihood(eqx.Module):
    """The mean −log p of a sample's observed cells, as a function of θ.

    `eta` is the complete rows' part of the sample's moments.
    """

    terms: Terms = eqx.field(static=True)
    eta: Float[Array, " d"]
    completions: Completions | None = None
    route: RouteName = eqx.field(static=True, default="auto")

    def __call__(self, theta: Array) -> Float[Array, ""]:
        loss = log_partition(self.terms, theta, route=self.route) - matmul(theta, self.eta)
        if self.completions is None:
            return loss
        return loss - matmul(self.completions.shares, self.totals(self.completions, theta)[0])

    def information(self, theta: Array) -> Float[Array, "d d"]:
        """Return the Hessian, which is the observed information of one row."""
        return fisher_matrix(self.terms, theta, route=self.route) - self._lost(theta)

    def curvature(self, theta: Array) -> Float[Array, "d d"]:
        """Return `information`, with just enough of the lost part put back to leave it positive.

        Away from its minimum the loss need not be convex. With all of it, the step is EM's.
        """
        complete = fisher_matrix(self.terms, theta, route=self.route)
        if self.completions is None:
            return complete
        lost = self._lost(theta)
        floor = (
            np.finfo(theta.dtype).eps * len(theta) ** 0.5 * jnp.eye(len(theta), dtype=theta.dtype)
        )
        observed, part = jax.lax.stop_gradient((complete - lost + floor, lost))

        def indefinite(share: Array) -> Array:
            factor = lane_by_lane(jnp.linalg.cholesky, observed + share * part)
            return jnp.isnan(factor[-1, -1]) & (share < 1)

        share = jax.lax.while_loop(
            indefinite, lambda share: jnp.maximum(2 * share, 2.0**-30), jnp.zeros((), theta.dtype)
        )
        # Twice what is needed, so that no direction is left with a curvature near zero by chance.
        return complete - (1 - jnp.minimum(2 * share, 1)) * lost

    def expected_features(self, theta: Array) -> Float[Array, "rows d"]:
        """Return each incomplete row's mean features, given its observed cells."""
        if self.completions is None:
            return jnp.zeros((0, len(theta)), theta.dtype)
        probs = self.totals(self.completions, theta)[1]
        return _row_means(self.terms, self.completions, probs)[:-1]

    def _lost(self, theta: Array) -> Array | float:
        """Return the missing cells' information, their conditional covariance (Louis 1982)."""
        if (completions := self.completions) is None:
            return 0.0
        probs, shares = self.totals(completions, theta)[1], completions.shares
        means = _row_means(self.terms, completions, probs)
        second = _second_moment(self.terms, completions.states, probs * shares[completions.owners])
        return second - matmul(means.T * shares[None, :], means)

    def totals(self, completions: Completions, theta: Array) -> tuple[Array, Array]:
        """Return each row's log Σ exp(energy), and each completion's conditional probability."""
        of_chunk = jax.checkpoint(
            lambda states: energies(self.terms, theta, states.astype(theta.dtype))
        )
        values, owners = (
            jax.lax.map(of_chunk, completions.states).ravel(),
            completions.owners.ravel(),
        )
        rows = len(completions.shares)
        peaks = jax.ops.segment_max(jax.lax.stop_gradient(values), owners, rows, True)
        weights = jnp.exp(values - peaks[owners])
        sums = jax.ops.segment_sum(weights, owners, rows, True)
        return peaks + jnp.log(sums), (weights / sums[owners]).reshape(completions.owners.shape)


@functools.partial(jax.jit, static_argnums=3)
def maximize(
    likelihood: Likelihood, start: Array, free: Bool[Array, " d"], watch: Any = None
) -> Solution:
    """Return a maximum of the likelihood, over the terms that are `free`. The rest are zero."""

    def curvature(theta: Array) -> Array:
        return _restricted(likelihood.curvature(free * theta), free)

    return minimize(
        lambda theta: likelihood(free * theta),
        free * start,
        hessian=curvature,
        floor=0,
        watch=watch,
    )


@jax.jit
def estimable(likelihood: Likelihood, solution: Solution, free: Array) -> tuple[Array, ...]:
    """Return the inverse information, the terms that have no estimate, and the flat directions.

    The directions are orthonormal columns among zero ones. At a saddle point the inverse is NaN.
    """

    def regular(matrix: Array) -> tuple[Array, Array]:
        root = triangular_inverse(jnp.linalg.cholesky(matrix), lower=True)
        return matmul(root.T, root), jnp.zeros_like(matrix)

    def singular(matrix: Array) -> tuple[Array, Array]:
        values, vectors = jnp.linalg.eigh(matrix)
        null = (values < NULL_EIGENVALUE)[None, :]
        inverse = matmul(jnp.where(null, 0, vectors / values[None, :]), vectors.T)
        return jnp.where(values[0] < -1e-7, jnp.nan, inverse), jnp.where(null, vectors, 0)

    # Missing cells can leave a direction flat at a finite θ too.
    suspect = (solution.status == Status.BOUNDARY) | (likelihood.completions is not None)
    matrix = _restricted(likelihood.information(solution.theta), free)
    inverse, flat = lane_by_lane(
        lambda a, b: jax.lax.cond(a, singular, regular, b), suspect, matrix
    )
    return inverse * jnp.outer(free, free), jnp.linalg.norm(flat, axis=1) > _NULL_LOADING, flat


def _restricted(matrix: Array, free: Array) -> Array:
    return jnp.where(jnp.outer(free, free), matrix, jnp.eye(len(free), dtype=matrix.dtype))


def _row_means(terms: Terms, completions: Completions, probs: Array) -> Float[Array, "rows d"]:
    def add(means: Array, chunk: tuple[Array, Array, Array]) -> tuple[Array, None]:
        states, owners, probs = chunk
        weighted = features(terms, states.astype(probs.dtype)) * probs[:, None]
        return means.at[owners].add(weighted, indices_are_sorted=True), None

    start = jnp.zeros((len(completions.shares), len(terms)), probs.dtype)
    return jax.lax.scan(add, start, (completions.states, completions.owners, probs))[0]


def _second_moment(terms: Terms, states: Array, weights: Array) -> Float[Array, "d d"]:
    if terms.n <= _TABLE_VARIABLES and 2**terms.n <= 16 * weights.size:
        # With this many completions, one transform of their table beats a product for each.
        index = sum(states[..., i].astype(jnp.int32) << (terms.n - 1 - i) for i in range(terms.n))
        sums = superset_sums(jnp.zeros(2**terms.n, weights.dtype).at[index].add(weights))
        subsets = to_jax(terms.bitmasks)
        return sums[subsets[:, None] | subsets[None, :]]

    def add(total: Array, chunk: tuple[Array, Array]) -> tuple[Array, None]:
        values = features(terms, chunk[0].astype(weights.dtype))
        return total + matmul(values.T * chunk[1][None, :], values), None

    return jax.lax.scan(add, jnp.zeros((len(terms),) * 2, weights.dtype), (states, weights))[0]
