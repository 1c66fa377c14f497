"""Sums over states, each under its own θ and with some variables held: all that a likelihood needs.

`completions` lists the states of a sum with few of them. The ways here are for those with many.
"""

import abc
import dataclasses
import functools
from collections.abc import Callable
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree, Shaped

from cifjax import exact, limits
from cifjax._kernel import AnyArray, Scalar, matmul, to_jax
from cifjax.exact import marginals
from cifjax.exact.blocks import BLOCKS_FROM
from cifjax.exact.elimination import Elimination
from cifjax.exact.memory import at_once
from cifjax.exact.partition import RouteName, route_type
from cifjax.exact.sketch import is_dear
from cifjax.exact.tilts import Tilts
from cifjax.lattice import Terms, superset_sums
from cifjax.lattice.predictor import Predictor
from cifjax.lattice.space import EVERY_STATE, WALL, Space

# From so many multiply-adds a value, it pays to spare Hessians.
_DEAR_WORK = 2**27
# Sums with no weight pad their number to one of a few, so that samples share a compiled program.
_LEAST_SUMS = 4
_SIZES_A_DOUBLING = 8
# The Fisher matrices of separate sums are held so many numbers at a time.
_MATRIX_NUMBERS = 2**20


class Sums(eqx.Module):
    """Some log Σ exp(θ·X), with each one's θ from its `covariates`."""

    covariates: Float[AnyArray, "sums k"]

    @abc.abstractmethod
    def log_sums(self, predictor: Predictor, parameters: Array) -> Float[Array, " sums"]:
        """Return them."""

    @abc.abstractmethod
    def means(self, predictor: Predictor, parameters: Array) -> Float[Array, "sums d"]:
        """Return each one's gradient in its own θ and any sum terms: its mean features."""

    @abc.abstractmethod
    def covariance(self, predictor: Predictor, parameters: Array, weights: Scalar) -> Array:
        """Return the Hessian of their weighted total, in the parameters."""

    def draw(
        self, predictor: Predictor, parameters: Array, wanted: np.ndarray, seed: int | None
    ) -> Float[np.ndarray, "wanted n"]:
        """Return a state of each `wanted` sum: the likeliest, or with a `seed` a random one."""
        raise NotImplementedError(f"{type(self).__name__} draws no states.")

    def within(self, space: Space) -> Self:
        """Return the same sums under another potential, if they are of a kind that takes one."""
        return self

    def is_dear(self, predictor: Predictor) -> bool:
        """Return whether the Hessian costs many gradients."""
        return False


class Partition(Sums):
    """ψ itself: the one sum that all rows share, if they have one θ and any state is possible."""

    covariates: AnyArray = eqx.field(default_factory=lambda: np.zeros((1, 0), np.float32))
    route: RouteName = eqx.field(static=True, default="auto")

    def log_sums(self, predictor: Predictor, parameters: Array) -> Array:
        return exact.log_partition(predictor.terms, parameters, route=self.route)[None]

    def means(self, predictor: Predictor, parameters: Array) -> Array:
        return exact.moments(predictor.terms, parameters, route=self.route)[None]

    def covariance(self, predictor: Predictor, parameters: Array, weights: Scalar) -> Array:
        return exact.fisher_matrix(predictor.terms, parameters, route=self.route)

    def is_dear(self, predictor: Predictor) -> bool:
        return is_dear(predictor.terms, self.route)


class Separate(Sums):
    """Each sum by the terms' own route, with some variables `held` off, and on or at a level."""

    held: Shaped[AnyArray, "sums 2 n"] | None = None

    def log_sums(self, predictor: Predictor, parameters: Array) -> Array:
        return self._each(_log_sum, predictor, parameters)

    def means(self, predictor: Predictor, parameters: Array) -> Array:
        return self._each(jax.grad(_log_sum, 1), predictor, parameters)

    def covariance(self, predictor: Predictor, parameters: Array, weights: Scalar) -> Array:
        terms = predictor.terms
        n = terms.levels.width
        count = len(self.covariates)
        together = min(count, max(1, at_once(_MATRIX_NUMBERS) // len(terms) ** 2))

        def in_batches(values: AnyArray) -> Array:
            padding = [(0, -count % together)] + [(0, 0)] * (values.ndim - 1)
            return jnp.pad(values, padding).reshape(
                -(-count // together), together, *values.shape[1:]
            )

        def add(totals: tuple[Array, ...], batch: tuple[Separate, Array]) -> tuple[tuple, Array]:
            sums, shares = batch
            fishers = sums._each(_fisher, predictor, parameters) * shares[:, None, None]
            columns = predictor.in_fields(fishers)
            crossed = matmul(sums.covariates.T, columns.reshape(together, -1))
            corners = predictor.in_fields(columns.mT) if predictor.k else fishers[:, :0, :0]
            border = predictor.of_slopes(fishers, to_jax(sums.covariates)) if slopes else 0
            parts = (fishers.sum(axis=0), crossed, border)
            return tuple(map(jnp.add, totals, parts)), to_jax(corners)

        slopes = predictor.couplings * len(predictor.moderators)
        shapes = [(len(terms),) * 2, (predictor.k, len(terms) * n), (slopes, len(predictor))]
        start = tuple(map(jnp.zeros, shapes))
        totals, corners = jax.lax.scan(add, start, jax.tree.map(in_batches, (self, weights)))
        if not predictor.k:
            return totals[0]
        crossed = totals[1].reshape(predictor.k, -1, n)
        corners = corners.reshape(-1, n, n)[:count]
        inner = predictor.hessian(totals[0], crossed, corners, to_jax(self.covariates))
        return jnp.vstack([jnp.hstack([inner, totals[2].T[: len(inner)]]), totals[2]])

    def is_dear(self, predictor: Predictor) -> bool:
        work = len(self.covariates) << sum_width(predictor.terms)
        # With slopes, every sum has a table of its own.
        return work >= _DEAR_WORK or predictor.couplings > 0

    def draw(
        self, predictor: Predictor, parameters: Array, wanted: np.ndarray, seed: int | None
    ) -> np.ndarray:
        some = jax.tree.map(lambda values: np.asarray(values)[padded(wanted)], self)
        keys = None
        if seed is not None:
            keys = jax.random.split(jax.random.key(seed), len(some.covariates))
        return np.asarray(_drawn(some, predictor, parameters, keys))[: len(wanted)]

    def _each(
        self, function: Callable[..., Array], predictor: Predictor, parameters: Array, *rest: PyTree
    ) -> Array:
        def of_sum(covariates: Array, *rest: PyTree) -> Array:
            return function(predictor.terms, predictor.theta(parameters, covariates), *rest)

        return marginals.by_row(predictor.terms, of_sum, self.covariates, self.held, *rest)


class Tilted(Sums):
    """All sums in one product with a table of the states, which takes a potential on Σx too."""

    held: Bool[AnyArray, "sums 2 n"] | None = None
    space: Space = EVERY_STATE

    def tilts(self, predictor: Predictor, parameters: Array) -> Tilts:
        """Return the table, and each sum's factors."""
        theta, effects = predictor.split(parameters)
        fields = matmul(self.covariates, effects.T)
        held = self.held
        if held is not None and self.space.potential is not None:
            # A row that cannot reach the least sum has no weight, and its sum would underflow.
            reached = self.space.log_weights(~to_jax(held[:, 0])) > -WALL / 2
            held = held & jnp.reshape(reached, (-1, 1, 1))
        potential = self.space.at(predictor.sum_terms(parameters)).potential
        return Tilts.of(predictor.terms, theta, fields, held, potential)

    def log_sums(self, predictor: Predictor, parameters: Array) -> Array:
        return self.tilts(predictor, parameters).log_sums

    def means(self, predictor: Predictor, parameters: Array) -> Array:
        eta = self.tilts(predictor, parameters).moments(predictor.terms.bitmasks)
        if not predictor.m:
            return eta
        of_sum_terms = _along_sum_terms(
            functools.partial(self.log_sums, predictor), predictor, parameters
        )
        return jnp.hstack([eta, of_sum_terms.T])

    def covariance(self, predictor: Predictor, parameters: Array, weights: Scalar) -> Array:
        inner = self._of_terms_and_effects(predictor, parameters, weights)
        if not predictor.m:
            return inner
        slope = jax.grad(lambda at: (self.log_sums(predictor, at) * weights).sum())
        border = _along_sum_terms(slope, predictor, parameters)
        return jnp.vstack([jnp.hstack([inner, border.T[: len(inner)]]), border])

    def _of_terms_and_effects(
        self, predictor: Predictor, parameters: Array, weights: Scalar
    ) -> Array:
        n = predictor.terms.n
        subsets = predictor.terms.bitmasks
        size = len(subsets)
        weights = to_jax(weights)
        pairs = subsets[:n, None] | subsets[:n]
        wanted, places = np.unique(np.append(subsets, pairs), return_inverse=True)
        tilts = self.tilts(predictor, parameters)
        moments = tilts.moments(wanted)
        eta = moments[:, places[:size]]
        masks = to_jax(subsets)

        def with_terms(weights: Array, count: int) -> Array:
            second = superset_sums(tilts.mixture(weights))[masks[:, None] | masks[None, :count]]
            return second - matmul(eta.T * weights[None, :], eta[:, :count])

        if not predictor.k:
            return with_terms(weights, size)
        covariates = to_jax(self.covariates)
        crossed = jax.lax.map(lambda z: with_terms(weights * z, n), covariates.T)
        corners = moments[:, places[size:]].reshape(-1, n, n) - eta[:, :n, None] * eta[:, None, :n]
        corners *= weights[:, None, None]
        return predictor.hessian(with_terms(weights, size), crossed, corners, covariates)

    def within(self, space: Space) -> Self:
        return dataclasses.replace(self, space=space)

    def is_dear(self, predictor: Predictor) -> bool:
        return len(self.covariates) << predictor.terms.n >= _DEAR_WORK


def goes_by_table(predictor: Predictor, potential: AnyArray | None) -> bool:
    """Return whether many sums are `Tilted`. A potential joins all variables, however sparse."""
    terms = predictor.terms
    if predictor.couplings:
        return False
    dense = route_type(terms) is not Elimination and terms.of_bits
    return potential is not None or (dense and terms.n <= limits.TABLE_VARIABLES)


def matrix_route(terms: Terms) -> RouteName:
    """Return a fit's route. For small Fisher matrices, a gather is four times as fast."""
    return "transform" if terms.n < BLOCKS_FROM and terms.of_bits else "auto"


def sum_width(terms: Terms) -> int:
    """Return the number of variables whose full fit takes as long as that of these terms."""
    return route_type(terms, matrix=True).matrix_width(terms)


def padded(sums: np.ndarray) -> np.ndarray:
    """Return something of each sum, followed by zeros for those that only pad."""
    step = max(_LEAST_SUMS, 2 ** len(sums).bit_length() // _SIZES_A_DOUBLING // 2)
    return np.concatenate([sums, np.zeros((-len(sums) % step, *sums.shape[1:]), sums.dtype)])


@eqx.filter_jit
def evaluated(method: Callable[..., Array], predictor: Predictor, parameters: AnyArray) -> Array:
    """Return what a method of some sums gives, as one compiled program."""
    return method(predictor, to_jax(parameters))


def _along_sum_terms(
    function: Callable[[Array], Array], predictor: Predictor, parameters: Array
) -> Float[Array, "m values"]:
    """Return a function's derivative in each sum term, one after the other to bound the memory."""
    size = len(predictor)
    directions = jnp.eye(predictor.m, size, size - predictor.m, dtype=parameters.dtype)
    return jax.lax.map(jax.linearize(function, parameters)[1], directions)


def _log_sum(terms: Terms, theta: Array, held: Array | None) -> Array:
    if held is None:
        return exact.log_partition(terms, theta)
    return marginals.log_sum(terms, theta, held[1].astype(theta.dtype), held.any(axis=0))


def _fisher(terms: Terms, theta: Array, held: Array | None) -> Array:
    if held is None:
        return exact.fisher_matrix(terms, theta, route=matrix_route(terms))
    return jax.hessian(_log_sum, 1)(terms, theta, held)


@eqx.filter_jit
def _drawn(
    sums: Separate, predictor: Predictor, parameters: Array, keys: PRNGKeyArray | None
) -> Array:
    def draw(terms: Terms, theta: Array, held: Array, key: PRNGKeyArray | None) -> Array:
        return marginals.completed(key, terms, theta, held[1].astype(theta.dtype), held.any(axis=0))

    return sums._each(draw, predictor, parameters, keys)
