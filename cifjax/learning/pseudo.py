"""The joint, symmetric pseudo-likelihood of a pairwise model (Besag 1975), in matrix products.

Parameters are an upper triangle: the pairs' weights above the diagonal, and on it each variable's
log-odds when the others are at their means. Nothing here has (pairs)² entries.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.sparse.linalg import cg
from jaxtyping import Array, Bool, Float, Int

from cifjax import exact
from cifjax._kernel import matmul
from cifjax._linalg import whitener

Triangle: TypeAlias = Float[Array | np.ndarray, "n n"]


class Prior(NamedTuple):
    """A Gaussian prior on each parameter φ: its log-density is shift·φ − precision·φ²/2."""

    precision: Triangle
    shift: Triangle

    def slope(self, phi: Triangle) -> Triangle:
        """Return the gradient of minus the log-density."""
        return self.precision * phi - self.shift


class Curvature(NamedTuple):
    """The information in each variable's regression on the others, within groups of those."""

    total: Float[Array, " n"]  # about the intercept
    cross: Float[Array, "n n"]  # between the intercept and each slope
    blocks: Float[Array, "n groups size size"]


class Pseudo(eqx.Module):
    """Rows with their frequencies, the parameters that are `free`, and `groups` of variables.

    The number n pads the groups. Each variable's regression is exact within a group.
    """

    rows: Float[Array, "rows n"]
    frequencies: Float[Array, " rows"]
    means: Float[Array, " n"]
    free: Bool[Array, "n n"]
    groups: Int[Array, "groups size"]

    @property
    def centred(self) -> Float[Array, "rows n"]:
        """The rows less their means."""
        return self.rows - self.means[None, :]

    def log_odds(self, phi: Triangle) -> Float[Array, "rows n"]:
        """Return each cell's log-odds, given the rest of its row."""
        return matmul(self.centred, symmetric(phi)) + phi.diagonal()[None, :]

    def back(self, cells: Float[Array, "rows n"]) -> Triangle:
        """Return the transpose of `log_odds`, applied to a value for each cell."""
        products = matmul(self.centred.T, cells)
        return self.free * (jnp.triu(products + products.T, 1) + jnp.diag(cells.sum(axis=0)))

    def loss(self, phi: Triangle) -> Float[Array, ""]:
        """Return half of minus the log pseudo-likelihood, in which each pair appears twice."""
        return matmul(self.frequencies, _cell_losses(self.log_odds(phi), self.rows)).sum() / 2

    def variances(self, phi: Triangle) -> Float[Array, "rows n"]:
        """Return each cell's conditional variance, times its row's frequency."""
        odds = jnp.exp(-abs(self.log_odds(phi)))
        return self.frequencies[:, None] * odds / (1 + odds) ** 2

    def grouped(self, values: Float[Array, "m n"]) -> Float[Array, "m groups size"]:
        """Return the columns in their groups, padded with zeros."""
        return jnp.pad(values, ((0, 0), (0, 1)))[:, self.groups]

    def ungrouped(self, values: Float[Array, "m groups size"]) -> Float[Array, "m n"]:
        """Return the inverse of `grouped`."""
        places = jnp.argsort(self.groups.ravel())[: len(self.means)]
        return values.reshape(len(values), -1)[:, places]


class Regressions(eqx.Module):
    """Each variable's regression under a prior, solved on its own: nearly the inverse Hessian."""

    data: Pseudo
    total: Float[Array, " n"]
    centres: Float[Array, "n n"]  # each regression's own weighted means
    covariances: Float[Array, "n groups size size"]
    cavities: Triangle  # what the data and the other pairs' priors say about a pair, as a precision
    shares: Float[Array, "n n"]  # of a pair, between its two regressions
    scale: Triangle  # about the Hessian's diagonal

    def on(self, data: Pseudo) -> "Regressions":
        """Return the same approximation for rows that differ a little."""
        return dataclasses.replace(self, data=data)

    def precondition(self, slope: Triangle) -> Triangle:
        """Return an approximation of the inverse Hessian, times `slope`."""
        own = slope.diagonal()
        slopes = self._solve(self.shares * symmetric(slope) - self.centres * own[:, None])
        pairs, own = self.shares * slopes, own / self.total - (self.centres * slopes).sum(axis=1)
        return 2 * self.data.free * (jnp.triu(pairs + pairs.T, 1) + jnp.diag(own))

    def bias_variances(self) -> Float[Array, " n"]:
        """Return the variance of each variable's log-odds when all the others are 0."""
        distance = self.centres + self.data.means[None, :]
        return 1 / self.total + (distance * self._solve(distance)).sum(axis=1)

    def _solve(self, values: Float[Array, "n n"]) -> Float[Array, "n n"]:
        return self.data.ungrouped(
            matmul(self.covariances, self.data.grouped(values)[..., None])[..., 0]
        )


def symmetric(phi: Triangle) -> Float[Array, "n n"]:
    """Return the pairs' entries on both sides of a zero diagonal."""
    upper = jnp.triu(phi, 1)
    return upper + upper.T


@jax.jit
def independent_curvature(data: Pseudo) -> Curvature:
    """Return `curvature` where no pair interacts, which costs only one product."""
    columns = jnp.moveaxis(data.grouped(data.centred), 0, -1)
    gram = matmul(columns * data.frequencies[None, None, :], columns.mT)
    spread = data.means * (1 - data.means)
    cross = jnp.outer(spread, matmul(data.frequencies, data.centred))
    return Curvature(
        spread * data.frequencies.sum(), cross, spread[:, None, None, None] * gram[None]
    )


@jax.jit
def curvature(data: Pseudo, phi: Triangle) -> Curvature:
    """Return the regressions' information at `phi`, in N·n²·size multiply-adds."""
    variances, size = data.variances(phi).T, data.groups.shape[1]
    columns = data.grouped(data.centred)

    def with_variable(k: Array) -> Array:
        # Each product x_k·x_l is taken once, with l running half way round the group from k.
        products = columns[:, :, k, None] * columns[:, :, (k + jnp.arange(size // 2 + 1)) % size]
        return matmul(variances, products.reshape(len(columns), -1)).reshape(
            len(variances), -1, size // 2 + 1
        )

    halves = jnp.moveaxis(jax.lax.map(with_variable, jnp.arange(size)), 0, 2)
    k, other = jnp.arange(size)[:, None], jnp.arange(size)[None, :]
    ahead = (other - k) % size
    near = ahead <= size // 2
    blocks = halves[:, :, jnp.where(near, k, other), jnp.where(near, ahead, size - ahead)]
    return Curvature(variances.sum(axis=1), matmul(variances, data.centred), blocks)


@jax.jit
def regressions(data: Pseudo, curvature: Curvature, precision: Triangle) -> Regressions:
    """Return the regressions under a prior of this `precision`, which must be positive."""
    pairs, total = symmetric(data.free * 1.0), curvature.total + 2 * precision.diagonal()
    cross, used = data.grouped(curvature.cross), data.grouped(pairs)
    prior = data.grouped(pairs * symmetric(precision)) + 1 - used
    identity = jnp.eye(data.groups.shape[1], dtype=total.dtype)[None]

    def invert(own: tuple[Array, ...]) -> tuple[Array, Array, Array]:
        blocks, cross, total, used, prior = own
        both = used[:, :, None] * used[:, None, :]
        information = both * (blocks - cross[:, :, None] * cross[:, None, :] / total)
        root = jax.vmap(whitener)(information + prior[:, :, None] * identity)
        covariance = matmul(root.mT, root)
        marginal = covariance.diagonal(axis1=1, axis2=2)
        cavity = jnp.maximum((covariance * information).sum(axis=2) / marginal, 0)
        return both * covariance, cavity, information.diagonal(axis1=1, axis2=2) + prior

    covariances, *rest = jax.lax.map(invert, (curvature.blocks, cross, total, used, prior))
    cavities, stiffness = map(data.ungrouped, rest)
    centres, shares = (
        pairs * curvature.cross / total[:, None],
        pairs * stiffness / (stiffness + stiffness.T),
    )
    cavities = jnp.triu(cavities + cavities.T, 1) / 2
    scale = jnp.fill_diagonal((stiffness + stiffness.T) / 2, total / 2, inplace=False)
    return Regressions(data, total, centres, covariances, cavities, shares, scale)


def solve(
    product: Callable[[Triangle], Triangle],
    near: Regressions,
    slope: Triangle,
    tolerance: Any,
    most: int,
) -> Triangle:
    """Return `slope` divided by a matrix, by `most` conjugate gradients on its `product`."""
    # The tolerance is on the residual, so each parameter is measured in its own standard error.
    scale = jnp.sqrt(near.scale)
    scaled = cg(
        lambda v: product(v / scale) / scale,
        slope / scale,
        tol=tolerance,
        maxiter=most,
        M=lambda v: near.precondition(v * scale) * scale,
    )[0]
    return scaled / scale


@jax.jit
def newton_step(
    near: Regressions, prior: Prior, phi: Triangle, slope: Triangle, tolerance: Any
) -> Triangle:
    """Return minus the inverse Hessian of the loss and prior at `phi`, times `slope`."""
    data, variances = near.data, near.data.variances(phi) / 2

    def product(vector: Triangle) -> Triangle:
        return data.back(variances * data.log_odds(vector)) + prior.precision * vector

    return -solve(product, near, data.free * slope, tolerance, 40)


@jax.jit
def descend(near: Regressions, prior: Prior, start: Triangle, steps: Any) -> exact.Solution:
    """Return the mode of the pseudo-likelihood under `prior`, within so many Newton steps."""
    data, size = near.data, near.data.frequencies.sum()

    def objective(flat: Array) -> Array:
        phi = data.free * flat.reshape(start.shape)
        return (data.loss(phi) + (phi * (prior.precision * phi / 2 - prior.shift)).sum()) / size

    def direction(flat: Array, slope: Array) -> Array:
        phi, slope = flat.reshape(start.shape), size * slope.reshape(start.shape)
        return newton_step(near, prior, phi, slope, 0.03).ravel()

    solution = exact.minimize(objective, jnp.ravel(start), direction=direction, max_steps=steps)
    return exact.Solution(solution.theta.reshape(start.shape), solution.status, solution.steps)


@jax.custom_jvp
def _cell_losses(log_odds: Array, rows: Array) -> Array:
    return jax.nn.softplus((1 - 2 * rows) * log_odds)


@_cell_losses.defjvp
def _cell_losses_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    sign = 1 - 2 * primals[1]
    return _cell_losses(*primals), sign * jax.nn.sigmoid(sign * primals[0]) * tangents[0]
