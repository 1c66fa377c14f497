"""A family of distributions in one chart, whose tensors all come from derivatives of ψ.

Every family here lies within an exponential one: its own, or the simplex with log p as its θ. The
metric and the connections are that family's, pulled back along the chart.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias, cast

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from cifjax._kernel import ArrayLike, finite, matmul, to_jax
from cifjax._linalg import whitener
from cifjax.exact.memory import at_once, in_parts, require_memory
from cifjax.models import Distribution, ExponentialFamily, Family, LogLinear
from cifjax.models.forms import flattened
from cifjax.models.summed import WithSumTerms

Member: TypeAlias = Distribution | Family
# From a vector of coordinates to a model, a `Distribution` or 2^n probabilities.
Chart: TypeAlias = Callable[[Array], Member | ArrayLike]
# A model or a `Distribution`; or, beside a chart, a vector of coordinates.
Place: TypeAlias = Member | ArrayLike

# Up to here a model is taken as its table. Scores then give its tensors with the square root of the
# condition number that moments would have.
_TABLE_VARIABLES = 12
# Slices of a tensor that are differentiated together hold about this many numbers.
_NUMBERS_AT_ONCE = 2**20
# A frame that was made from a singular metric misses the identity by about 1.
_FRAME_ERROR = 0.25
# Tensors of the size of the result that are held at once.
_COPIES = 6

SINGULAR = (
    "the metric is singular here, or too nearly so for this precision: some direction of the "
    "coordinates hardly changes the distribution. Use a chart without it, or float64."
)


class Slices(NamedTuple):
    """The connection at α = 1 and the Amari–Chentsov tensor, which make every α-connection."""

    exponential: Array
    skewness: Array

    def connection(self, alpha: Array) -> Array:
        """Return the α-connection."""
        return self.exponential + (1 - alpha) / 2 * self.skewness


class Manifold(eqx.Module):
    """The family around a `member`. The step u leads to the coordinates `point + frame @ u`."""

    member: Member
    chart: Chart | None
    point: Float[Array, " d"]
    frame: Float[Array, "d d"] | None = None
    # Whether even a small model lies within its terms' family, and not the simplex.
    by_terms: bool = eqx.field(static=True, default=False)

    @staticmethod
    def at(place: Place, chart: Chart | None, *, by_terms: bool = False) -> "Manifold":
        """Return the family of a model in its parameters, or that of a chart at this point."""
        if chart is None:
            if not isinstance(place, Member):
                raise ValueError(
                    f"expected a model or a Distribution, but got {type(place).__name__}. "
                    "Coordinates need chart=, a function from them to a distribution."
                )
            point = place.vector if isinstance(place, Family) else place.theta
            return Manifold(place, None, as_vector("theta", point), None, by_terms)
        if not callable(chart) or isinstance(place, Member):
            raise ValueError(
                "a chart is a function from a vector to a distribution, and goes with that vector "
                "in place of the model, as in (p.eta(), chart=Distribution.from_eta)."
            )
        point = as_vector("the coordinates", place)
        return Manifold(_as_member(chart(point)), chart, point, None, by_terms)

    @property
    def is_affine(self) -> bool:
        """Whether the coordinates are the θ of an exponential family."""
        return self.chart is None and isinstance(self.member, Distribution | ExponentialFamily)

    @property
    def origin(self) -> Float[Array, " d"]:
        """The step that leads nowhere."""
        return jnp.zeros_like(self.point)

    def coordinates(self, step: Array) -> Float[Array, " d"]:
        """Return where a step leads."""
        return self.point + (step if self.frame is None else matmul(self.frame, step))

    def member_at(self, coordinates: Array) -> Member:
        """Return the distribution with these coordinates."""
        if self.chart is not None:
            return _as_member(self.chart(coordinates))
        if isinstance(self.member, Distribution):
            return Distribution.from_theta(coordinates)
        return self.member.with_vector(coordinates)

    def natural(self, step: Array) -> Float[Array, " outer"]:
        """Return the θ of the surrounding exponential family, after a step."""
        member = self.member_at(self.coordinates(step))
        if self.outer is not None:
            return to_jax(member.theta).astype(step.dtype)
        return Distribution.from_model(cast(Distribution, member)).log_probs().astype(step.dtype)

    def psi(self, natural: Array) -> Float[Array, ""]:
        """Return that family's ψ."""
        outer = self.outer
        return jax.nn.logsumexp(natural) if outer is None else outer.log_partition(natural)

    def metric(self, step: Array) -> Float[Array, "d d"]:
        """Return g = ∂²ψ, along the tangents."""
        natural = self.natural(step)
        tangents = jax.jacfwd(self.natural)(step)
        return jax.hessian(lambda step: self.psi(natural + matmul(tangents, step)))(self.origin)

    def slices(self, step: Array, direction: Array) -> Slices:
        """Return the matrices [j, k] of both tensors, with `direction` as their first index."""
        natural = self.natural(step)
        tangents, bend = jax.jvp(jax.jacfwd(self.natural), (step,), (direction,))

        def along(step: Array) -> Array:
            return natural + matmul(tangents, step)

        metric = jax.hessian(lambda step: self.psi(along(step)))
        skewness = jax.jvp(metric, (self.origin,), (direction,))[1]
        if self.is_affine:
            return Slices(jnp.zeros_like(skewness), skewness)
        lowered = jax.jacfwd(lambda step: jax.grad(self.psi)(along(step)))(self.origin)
        return Slices(matmul(bend.T, lowered), skewness)

    def tensors(self, step: Array) -> Slices:
        """Return both tensors whole, as `[d, d, d]`."""
        size = len(self.point)
        self.require_fits(3)
        n = getattr(self.member, "n", 1)
        together = max(1, at_once(_NUMBERS_AT_ONCE) // (size * max(size, 2 ** min(n, 62))))
        directions = jnp.eye(size, dtype=step.dtype)
        return in_parts(lambda direction: self.slices(step, direction), directions, together)

    def framed(self) -> tuple["Manifold", Bool[Array, ""]]:
        """Return the family with steps that are orthonormal here, and whether there are any."""
        frame = jax.lax.stop_gradient(whitener(self.metric(self.origin)).T)
        framed = Manifold(self.member, self.chart, self.point, frame, self.by_terms)
        identity = jnp.eye(len(frame), dtype=frame.dtype)
        return framed, abs(framed.metric(self.origin) - identity).max() < _FRAME_ERROR

    def require_fits(self, indices: int) -> None:
        """Raise `TooLargeError` unless a tensor with so many indices fits in memory."""
        size = len(self.point)
        require_memory(
            _COPIES * self.point.dtype.itemsize * size**indices,
            f"a tensor with {indices} indices over {size:,} coordinates",
            "Use fewer variables or terms.",
        )

    @property
    def outer(self) -> ExponentialFamily | None:
        """The surrounding exponential family, unless that is the simplex."""
        flat = flattened(self.member)
        listed = isinstance(flat, LogLinear) and flat.terms.of_bits and not self.by_terms
        small = listed and flat.n <= _TABLE_VARIABLES
        return flat if isinstance(flat, ExponentialFamily) and not small else None


def as_vector(name: str, values: ArrayLike, like: Array | None = None) -> Float[Array, " d"]:
    """Return a finite vector, with the shape and dtype of `like` if that is given."""
    vector = to_jax(finite(name, values))
    if vector.ndim != 1 or not vector.size or (like is not None and vector.shape != like.shape):
        wanted = "a vector" if like is None else f"a vector of {len(like)} numbers"
        raise ValueError(
            f"{name} must be {wanted}, but the shape is {vector.shape}. For a batch, use jax.vmap."
        )
    return vector.astype(vector.dtype if like is None else like.dtype)


def _as_member(value: Member | ArrayLike) -> Member:
    if isinstance(value, WithSumTerms):
        return Distribution.from_model(value)
    return value if isinstance(value, Member) else Distribution.from_probs(value)
