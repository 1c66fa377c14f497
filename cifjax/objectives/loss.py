"""A user's loss of one row, as an objective. Every derivative is by autodiff."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cifjax._kernel import Scalar, only_if, to_jax
from cifjax.exact.memory import at_once
from cifjax.lattice import Terms
from cifjax.models.boltzmann import model_of
from cifjax.models.family import Family, terms_of
from cifjax.objectives.compressed_hessian import compressed_hessian, compression_pays
from cifjax.objectives.curvature import made_positive
from cifjax.objectives.objective import Objective
from cifjax.objectives.observations import Observations

Loss: TypeAlias = Callable[[Any, Array], Scalar]

# Work on this many numbers at once stays in a CPU's cache. A row is taken to need n², as a loss
# that looks at each of its neighbours does.
WORKING_NUMBERS = 2**18
_LEAST_ROWS = 16
# A compressed Hessian is kept if it gives one more product to this relative accuracy.
_COMPRESSION_TOLERANCE = 1e-9
# Few enough that another machine's rounding does not show.
_FINGERPRINT_DIGITS = 9


class RowLoss(Objective):
    """The weighted mean of `loss(model, x)` over complete rows, in units of `scale`.

    The model is that of the terms, or else a member of a `family`, by its vector.
    """

    loss: Loss
    rows: Float[Array, "chunks size n"]
    shares: Float[Array, "chunks size"]
    scale: Scalar = 1.0
    family: Family | None = None

    @classmethod
    def of(cls, terms: Terms, loss: Loss, data: Observations) -> "RowLoss":
        """Return the objective, with the rows in chunks that bound the memory."""
        count = -(-len(data.rows) // max(_LEAST_ROWS, at_once(WORKING_NUMBERS) // terms.n**2))
        padding = (0, -len(data.rows) % count)
        shares = jnp.pad(to_jax(data.shares), padding)
        rows = jnp.pad(jnp.asarray(data.rows, shares.dtype), (padding, (0, 0)))
        # A row with no share might overflow, so a real one takes its place.
        rows = jnp.where((shares > 0)[:, None], rows, rows[shares.argmax()][None, :])
        return cls(terms, loss, rows.reshape(count, -1, terms.n), shares.reshape(count, -1))

    @classmethod
    def of_family(cls, model: Family, loss: Loss, data: Observations) -> "RowLoss":
        """Return the same for a family, in a unit that gives it about a likelihood's curvature."""
        objective = dataclasses.replace(cls.of(terms_of(model), loss, data), family=model)
        return dataclasses.replace(objective, scale=_unit(objective, model.vector))

    @property
    def bends_down(self) -> bool:
        return self.family is not None

    def member(self, theta: Array) -> Family:
        """Return the model with these parameters."""
        return (
            model_of(self.terms, theta) if self.family is None else self.family.with_vector(theta)
        )

    def __call__(self, theta: Array) -> Array:
        @jax.checkpoint
        def of_chunk(chunk: tuple[Array, Array]) -> Array:
            return self._part(*chunk, theta)

        return jax.lax.map(of_chunk, (self.rows, self.shares)).sum()

    def products(self, theta: Array, vectors: Float[Array, "k d"]) -> Float[Array, "k d"]:
        """Return the Hessian times each of the vectors."""
        width = max(1, at_once(WORKING_NUMBERS) // (self.rows.shape[1] * self.terms.n**2))

        def add(total: Array, chunk: tuple[Array, Array]) -> tuple[Array, None]:
            product = jax.linearize(jax.grad(lambda theta: self._part(*chunk, theta)), theta)[1]
            if width >= len(vectors):
                return total + jax.vmap(product)(vectors), None
            return total + jax.lax.map(product, vectors, batch_size=width), None

        return jax.lax.scan(add, jnp.zeros_like(vectors), (self.rows, self.shares))[0]

    def information(self, theta: Array) -> Array:
        """Return the Hessian: from 2n + 2 products if only terms that share a variable meet."""

        def in_full() -> Array:
            hessian = self.products(theta, jnp.eye(len(theta), dtype=theta.dtype))
            return (hessian + hessian.T) / 2

        if self.bends_down or not compression_pays(self.terms):
            return in_full()
        hessian, error = compressed_hessian(
            self.terms, lambda vectors: self.products(theta, vectors)
        )
        return only_if(error > _COMPRESSION_TOLERANCE, in_full, hessian)

    def curvature(self, theta: Array) -> Array:
        hessian = self.information(theta)
        if self.bends_down:
            return hessian
        # No eigenvalue is as large as this.
        bound = 2 * jnp.linalg.norm(hessian)
        return made_positive(hessian, bound * jnp.eye(len(theta), dtype=theta.dtype))

    def scores(self, theta: Array, data: Observations) -> Iterator[Array]:
        return iter([_scores(self, theta)[: len(data.rows)]])

    def _part(self, rows: Array, shares: Array, theta: Array) -> Array:
        model = self.member(theta)
        return (shares * jax.vmap(lambda row: self._scaled(model, row))(rows)).sum()

    def _scaled(self, model: Family, row: Array) -> Array:
        return of_row(self.loss, model, row) / self.scale


@eqx.filter_jit
def _unit(loss: RowLoss, start: Array) -> Array:
    signs = np.random.default_rng(0).choice([-1.0, 1.0], len(start))
    bend = jax.lax.stop_gradient(abs(loss.products(start, to_jax(signs)[None])).mean())
    return jnp.where(bend > 0, bend, 1)


@eqx.filter_jit
def _scores(loss: RowLoss, theta: Array) -> Float[Array, "rows d"]:
    def score(row: Array) -> Array:
        return jax.grad(lambda theta: loss._scaled(loss.member(theta), row))(theta)

    return jax.lax.map(jax.vmap(score), loss.rows).reshape(-1, len(theta))


def fingerprint(loss: Loss, model: Family) -> str:
    """Return the loss's value at a fixed point. Unlike a digest, it outlasts an upgrade of JAX."""
    n = model.structure.n
    with jax.enable_x64(True):
        member = model.with_vector(jnp.cos(jnp.arange(len(model.vector))) / n)
        value = of_row(loss, member, jnp.arange(n) % 2.0)
    return f"{float(value):.{_FINGERPRINT_DIGITS}g}"


def of_row(loss: Loss, model: Family, row: Array) -> Array:
    """Return the loss of one row, requiring that it is one number."""
    value = loss(model, row)
    if not eqx.is_array_like(value) or np.shape(value):
        got = f"the shape {np.shape(value)}" if eqx.is_array(value) else type(value).__name__
        raise ValueError(f"a loss must return one number for its one row, but gave {got}.")
    return jnp.asarray(value, row.dtype)
