"""Newton's method on the pseudo-likelihood, with nothing of (pairs)² entries.

Steps come from conjugate gradients, preconditioned by each variable's own regression on the others.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.sparse.linalg import cg
from jaxtyping import Array, Bool, Float, Int

from cifjax import exact
from cifjax._kernel import AnyArray, matmul
from cifjax._linalg import whitener
from cifjax.objectives import Prior
from cifjax.objectives.pseudo import PseudoLikelihood, Triangle, symmetric

if TYPE_CHECKING:
    from jax.experimental.sparse import BCSR

# Newton's method needs only a rough step, and with this preconditioner few iterations give one.
_STEP_TOLERANCE = 0.03
_MOST_ITERATIONS = 40
# It keeps a row that is predicted to the last digit, or an absent pair, from weighing nothing.
_LEAST_RESIDUAL = 1e-20


class Groups(NamedTuple):
    """The variables in groups, padded with the number n. A regression is exact within a group.

    For sparse rows, `pairs` holds the product of every two of a group's cells, row by row.
    """

    members: Int[Array, "groups size"]
    pairs: "BCSR | None" = None  # [groups · size · size, rows]

    def split(self, values: Float[Array, "m n"]) -> Float[Array, "m groups size"]:
        """Return the columns in their groups, padded with zeros."""
        return jnp.pad(values, ((0, 0), (0, 1)))[:, self.members]

    def joined(self, values: Float[Array, "n groups size"]) -> Float[Array, "n n"]:
        """Return the inverse of `split`, for a square matrix."""
        places = jnp.argsort(self.members.ravel())[: len(values)]
        return values.reshape(len(values), -1)[:, places]


class Curvature(NamedTuple):
    """The information in each variable's regression on the others, within groups of those."""

    groups: Groups
    total: Float[Array, " n"]  # about the intercept
    cross: Float[Array, "n n"]  # between the intercept and each slope
    blocks: Float[Array, "n groups size size"]


class Regressions(eqx.Module):
    """Each variable's regression under a prior, solved on its own: nearly the inverse Hessian."""

    data: PseudoLikelihood
    groups: Groups
    total: Float[Array, " n"]
    centres: Float[Array, "n n"]  # each regression's own weighted means
    covariances: Float[Array, "n groups size size"]
    # What the data and the other pairs' priors tell each regression about a slope, as a precision.
    cavities: Float[Array, "n n"]
    shares: Float[Array, "n n"]  # of a pair, between its two regressions
    scale: Triangle  # about the Hessian's diagonal

    def on(self, data: PseudoLikelihood) -> "Regressions":
        """Return the same approximation for rows that differ a little."""
        return dataclasses.replace(self, data=data)

    def precondition(self, slope: Triangle) -> Triangle:
        """Return an approximation of the inverse Hessian, times `slope`."""
        diagonal = slope.diagonal()
        slopes = self._solve(self.shares * symmetric(slope) - self.centres * diagonal[:, None])
        pairs = self.shares * slopes
        diagonal = diagonal / self.total - (self.centres * slopes).sum(axis=1)
        return 2 * self.data.free * (jnp.triu(pairs + pairs.T, 1) + jnp.diag(diagonal))

    def bias_variances(self, origin: Float[AnyArray, " n"]) -> Float[Array, " n"]:
        """Return the variance of each variable's log-odds when the others are at their `origin`."""
        distance = self.centres + (self.data.means - origin)[None, :]
        return 1 / self.total + (distance * self._solve(distance)).sum(axis=1)

    def _solve(self, values: Float[Array, "n n"]) -> Float[Array, "n n"]:
        grouped = self.groups.split(values)
        return self.groups.joined(matmul(self.covariances, grouped[..., None])[..., 0])


@jax.jit
def independent_curvature(data: PseudoLikelihood, groups: Groups) -> Curvature:
    """Return `curvature` where no pair interacts, which costs only one product."""
    columns = jnp.moveaxis(groups.split(data.centred), 0, -1)
    gram = matmul(columns * data.frequencies[None, None, :], columns.mT)
    spread = data.means * (1 - data.means)
    cross = jnp.outer(spread, matmul(data.frequencies, data.centred))
    blocks = spread[:, None, None, None] * gram[None]
    return Curvature(groups, spread * data.frequencies.sum(), cross, blocks)


@jax.jit
def curvature(data: PseudoLikelihood, groups: Groups, phi: Triangle) -> Curvature:
    """Return the regressions' information at `phi`, in N·n²·size multiply-adds if it is dense."""
    variances = data.variances(phi)
    total = variances.sum(axis=0)
    cross = data.products(variances).T
    if data.sparse is None or groups.pairs is None:
        return Curvature(groups, total, cross, _dense_blocks(data, groups, variances.T))
    size = groups.members.shape[1]
    blocks = (groups.pairs @ variances).T.reshape(len(total), -1, size, size)
    # Those are about each column's usual value, and are wanted about its mean.
    offsets = groups.split(data.sparse.offsets[None, :])
    halfway = groups.split(cross) + total[:, None, None] * offsets / 2
    moved = (
        offsets[..., None] * halfway[:, :, None, :] + halfway[..., None] * offsets[:, :, None, :]
    )
    return Curvature(groups, total, cross, blocks - moved)


def _dense_blocks(data: PseudoLikelihood, groups: Groups, variances: Array) -> Array:
    size = groups.members.shape[1]
    columns = groups.split(data.centred)

    def with_variable(k: Array) -> Array:
        # Each product x_k·x_l is taken once, with l running half way round the group from k.
        products = columns[:, :, k, None] * columns[:, :, (k + jnp.arange(size // 2 + 1)) % size]
        return matmul(variances, products.reshape(len(columns), -1)).reshape(
            len(variances), -1, size // 2 + 1
        )

    halves = jnp.moveaxis(jax.lax.map(with_variable, jnp.arange(size)), 0, 2)
    k = jnp.arange(size)[:, None]
    other = jnp.arange(size)[None, :]
    ahead = (other - k) % size
    near = ahead <= size // 2
    return halves[:, :, jnp.where(near, k, other), jnp.where(near, ahead, size - ahead)]


@functools.partial(jax.jit, static_argnames="count")
def observed_curvature(
    data: PseudoLikelihood,
    groups: Groups,
    phi: Triangle,
    observed: Bool[Array, "rows n"],
    sources: Int[Array, " rows"],
    count: int,
) -> Curvature:
    """Return `curvature` for the observed cells of `count` rows, of which `data` holds copies.

    A variable is regressed only where it was observed, on the others' means over the copies.
    Weighting each copy by its residual takes out what the variable itself told the draws.
    """
    residuals = jax.nn.sigmoid((1 - 2 * data.data.rows) * data.log_odds(phi)) + _LEAST_RESIDUAL
    by_row = functools.partial(
        jax.ops.segment_sum, segment_ids=sources, num_segments=count, indices_are_sorted=True
    )
    variances = by_row(observed * data.variances(phi)).T

    def regression(inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        residual, variance = inputs
        others = by_row(residual[:, None] * data.centred) / by_row(residual)[:, None]
        columns = jnp.moveaxis(groups.split(others), 0, -1)
        return matmul(variance, others), matmul(columns * variance[None, None, :], columns.mT)

    cross, blocks = jax.lax.map(regression, (residuals.T, variances))
    return Curvature(groups, variances.sum(axis=1), cross, blocks)


@jax.jit
def regressions(data: PseudoLikelihood, curvature: Curvature, precision: Triangle) -> Regressions:
    """Return the regressions under a prior of this `precision`, which must be positive."""
    groups = curvature.groups
    pairs = symmetric(data.free * 1.0)
    total = curvature.total + 2 * precision.diagonal()
    cross = groups.split(curvature.cross)
    used = groups.split(pairs)
    prior = groups.split(pairs * symmetric(precision)) + 1 - used
    identity = jnp.eye(groups.members.shape[1], dtype=total.dtype)[None]

    def invert(inputs: tuple[Array, ...]) -> tuple[Array, Array, Array]:
        blocks, cross, total, used, prior = inputs
        both = used[:, :, None] * used[:, None, :]
        information = both * (blocks - cross[:, :, None] * cross[:, None, :] / total)
        root = jax.vmap(whitener)(information + prior[:, :, None] * identity)
        covariance = matmul(root.mT, root)
        marginal = covariance.diagonal(axis1=1, axis2=2)
        cavity = jnp.maximum((covariance * information).sum(axis=2) / marginal, 0)
        return both * covariance, cavity, information.diagonal(axis1=1, axis2=2) + prior

    covariances, *rest = jax.lax.map(invert, (curvature.blocks, cross, total, used, prior))
    cavities, stiffness = map(groups.joined, rest)
    cavities *= _beside_rivals(data, cavities, symmetric(precision))
    centres = pairs * curvature.cross / total[:, None]
    shares = pairs * stiffness / (stiffness + stiffness.T)
    scale = jnp.fill_diagonal((stiffness + stiffness.T) / 2, total / 2, inplace=False)
    return Regressions(data, groups, total, centres, covariances, cavities, shares, scale)


def _beside_rivals(data: PseudoLikelihood, cavities: Array, precision: Array) -> Array | float:
    """Return what share of each regression's information is left, within a one-hot set.

    A slope is measured against the set's other answers, and so only against those that the prior
    holds still. This takes each answer's chance to be its mean in every row.
    """
    if data.one_hot is None:
        return 1.0
    belongs = jnp.asarray(data.one_hot.belongs, cavities.dtype)
    means = data.means[:, None]

    def of_the_set(values: Array) -> Array:
        return matmul(belongs, matmul(belongs.T, values))

    held = means * precision / (precision + cavities / (1 - means) + _LEAST_RESIDUAL)
    reference = jnp.maximum(1 - of_the_set(means), 0) + jnp.maximum(of_the_set(held) - held, 0)
    return jnp.minimum(reference / (reference + means) / (1 - means), 1)


def solve(
    product: Callable[[Triangle], Triangle],
    near: Regressions,
    slope: Triangle,
    tolerance: float,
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
    near: Regressions, prior: Prior, phi: Triangle, slope: Triangle, tolerance: float
) -> Triangle:
    """Return minus the inverse Hessian of the loss and prior at `phi`, times `slope`."""
    data = near.data
    hessian = data.hessian(phi)

    def product(vector: Triangle) -> Triangle:
        return hessian(vector) + prior.precision * vector

    return -solve(product, near, data.free * slope, tolerance, _MOST_ITERATIONS)


@jax.jit
def loss(near: Regressions, prior: Prior, phi: Triangle) -> Float[Array, ""]:
    """Return what `descend` minimises, summed over the observations."""
    return near.data.total(phi) + prior.penalty(phi)


@jax.jit
def descend(near: Regressions, prior: Prior, start: Triangle, steps: int) -> exact.Solution:
    """Return the mode of the pseudo-likelihood under `prior`, within so many Newton steps."""
    data = near.data
    size = near.data.frequencies.sum()

    def objective(flat: Array) -> Array:
        phi = data.free * flat.reshape(start.shape)
        return loss(near, prior, phi) / size

    def direction(flat: Array, slope: Array) -> Array:
        phi = flat.reshape(start.shape)
        slope = size * slope.reshape(start.shape)
        return newton_step(near, prior, phi, slope, _STEP_TOLERANCE).ravel()

    solution = exact.minimize(objective, jnp.ravel(start), direction=direction, max_steps=steps)
    return exact.Solution(solution.theta.reshape(start.shape), solution.status, solution.steps)
