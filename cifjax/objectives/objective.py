"""What is minimised, and the ways to make one objective from another."""

import abc
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from cifjax._kernel import AnyArray, Scalar, matmul
from cifjax.exact import Solution, minimize
from cifjax.exact.quasi_newton import QuasiNewton
from cifjax.lattice import Terms
from cifjax.lattice.predictor import Predictor
from cifjax.objectives.curvature import positive_part
from cifjax.objectives.observations import Observations


class Objective(eqx.Module):
    """A mean loss over observations, as a function of θ and of any covariates' effects.

    `jax.grad` gives its gradient.
    """

    terms: Terms = eqx.field(static=True)

    @abc.abstractmethod
    def __call__(self, theta: Array) -> Float[Array, ""]:
        """Return the value."""

    @property
    def predictor(self) -> Predictor:
        """How the parameters give each row its θ."""
        return Predictor(self.terms)

    @property
    def floor(self) -> float:
        """A value that the objective cannot go below."""
        return -math.inf

    @property
    def convex(self) -> bool:
        """Whether the Hessian is known to have no negative eigenvalue, anywhere."""
        return False

    @property
    def bends_down(self) -> bool:
        """Whether its `curvature` may be negative or singular, which the solver must allow for."""
        return False

    @property
    def dear(self) -> bool:
        """Whether the Hessian costs many gradients."""
        return False

    @property
    def sketches(self) -> bool:
        """Whether the `sketch` costs much less than the Hessian."""
        return False

    def sketch(self, theta: Array) -> Float[Array, "d d"]:
        """Return a positive matrix near `curvature`."""
        return self.curvature(theta)

    def information(self, theta: Array) -> Float[Array, "d d"]:
        """Return the Hessian."""
        return jax.hessian(self)(theta)

    def curvature(self, theta: Array) -> Float[Array, "d d"]:
        """Return the matrix for Newton's step: the Hessian, made positive if it is not."""
        return self.information(theta)

    def precision(self, theta: Array) -> Float[Array, "d d"]:
        """Return the matrix for a posterior: the Hessian, without any negative part.

        `curvature` may overstate what the data say by far, which only shortens a step.
        """
        hessian = self.information(theta)
        return hessian if self.convex else positive_part(hessian)

    def scores(self, theta: Array, data: Observations) -> Iterator[Float[AnyArray, "rows d"]]:
        """Yield the gradient of each row's own loss, in blocks of rows."""
        raise NotImplementedError(f"{type(self).__name__} is no mean over rows.")

    def minimum(
        self, start: Array, *, known: Array | None = None, enough: Scalar = -math.inf
    ) -> Solution:
        """Return the minimum that Newton's method reaches from `start`.

        If it is `dear`, a `known` Hessian and a decrement that is `enough` save work.
        """
        sketch = self.sketch if self.sketches else None
        quasi_newton = QuasiNewton(sketch, known, enough) if self.dear else None
        return minimize(
            self,
            start,
            hessian=self.curvature,
            floor=self.floor,
            quasi_newton=quasi_newton,
            convex=not self.bends_down,
        )


class Prior(NamedTuple):
    """A Gaussian prior on each parameter φ: its log-density is shift·φ − precision·φ²/2."""

    precision: AnyArray
    shift: AnyArray

    def penalty(self, phi: AnyArray) -> AnyArray:
        """Return minus the log-density."""
        return (phi * (self.precision * phi / 2 - self.shift)).sum()

    def slope(self, phi: AnyArray) -> AnyArray:
        """Return the gradient of the penalty."""
        return self.precision * phi - self.shift


class _Derived(Objective):
    terms: Terms = eqx.field(static=True, init=False)
    inner: Objective

    def __post_init__(self) -> None:
        self.terms = self.inner.terms

    @property
    def predictor(self) -> Predictor:
        return self.inner.predictor

    @property
    def convex(self) -> bool:
        return self.inner.convex

    @property
    def dear(self) -> bool:
        return self.inner.dear

    @property
    def sketches(self) -> bool:
        return self.inner.sketches

    @abc.abstractmethod
    def _matrix(self, of_inner: Callable[[Array], Array], theta: Array) -> Array:
        """Return this objective's Hessian, if `of_inner` gives the inner one's."""

    def information(self, theta: Array) -> Array:
        return self._matrix(self.inner.information, theta)

    def curvature(self, theta: Array) -> Array:
        return self._matrix(self.inner.curvature, theta)

    def sketch(self, theta: Array) -> Array:
        return self._matrix(self.inner.sketch, theta)


class Penalized(_Derived):
    """An objective over `size` observations, with a prior added to it."""

    prior: Prior
    size: Scalar

    def __call__(self, theta: Array) -> Array:
        return self.inner(theta) + self.prior.penalty(theta) / self.size

    def _matrix(self, of_inner: Callable[[Array], Array], theta: Array) -> Array:
        return of_inner(theta) + jnp.diag(self.prior.precision / self.size)


class Restricted(_Derived):
    """An objective of the `free` terms alone. The others count as zero, and no step moves them."""

    free: Bool[AnyArray, " d"]

    def __call__(self, theta: Array) -> Array:
        return self.inner(theta * self.free)

    @property
    def floor(self) -> float:
        return self.inner.floor

    def _matrix(self, of_inner: Callable[[Array], Array], theta: Array) -> Array:
        identity = jnp.eye(len(theta), dtype=theta.dtype)
        both = self.free[:, None] & self.free[None, :]
        return jnp.where(both, of_inner(theta * self.free), identity)


class Reparametrized(_Derived):
    """An objective of the parameters φ, where θ = `to_theta` · φ."""

    to_theta: Float[Array, "d d"]

    def __call__(self, theta: Array) -> Array:
        return self.inner(matmul(self.to_theta, theta))

    def _matrix(self, of_inner: Callable[[Array], Array], theta: Array) -> Array:
        hessian = of_inner(matmul(self.to_theta, theta))
        return matmul(matmul(self.to_theta.T, hessian), self.to_theta)
