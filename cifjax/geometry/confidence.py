"""How confident each coordinate is, by its information or by its share of a distance."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from cifjax.geometry.charts import Point, System, coordinates, same_variables
from cifjax.geometry.metrics import fisher_diagonal
from cifjax.lattice.cuts import Order, low_count


class Confidence(eqx.Module):
    """Each coordinate's confidence, and which are kept: the most confident, ties in order."""

    values: Float[Array, " d"]
    kept: Bool[Array, " d"]

    @property
    def lost_share(self) -> Float[Array, ""]:
        """The share of the total that is dropped: the first ratio of §3.1."""
        return jnp.where(self.kept, 0, self.values).sum(axis=-1) / self.values.sum(axis=-1)

    @property
    def separation(self) -> Float[Array, ""]:
        """The largest dropped over the smallest kept: the second ratio. Small is clear-cut."""
        dropped = jnp.where(self.kept, 0, self.values).max(axis=-1)
        return dropped / jnp.where(self.kept, self.values, jnp.inf).min(axis=-1)


def information_confidence(p: Point, system: System = "mixed", *, order: Order = 2) -> Confidence:
    """Return each coordinate's Fisher information G_ii (Zhao et al. 2014, §3.1).

    In every system, as many are kept as there are terms up to `order`, or in it if it is a `Terms`.
    """
    return _ranked(fisher_diagonal(p, system, order=order), order)


def distance_confidence(
    p: Point, q: Point, system: System = "mixed", *, order: Order = 2
) -> Confidence:
    """Return the squared distance Δ_i² G_ii along each coordinate, from p to q (§3.2.2).

    Unlike the information alone, it does not change when a coordinate is rescaled.
    """
    start, end = (coordinates(point, system, order=order) for point in same_variables(p, q))
    return _ranked((end - start) ** 2 * fisher_diagonal(p, system, order=order), order)


def _ranked(values: Array, order: Order) -> Confidence:
    best = jnp.argsort(-values, stable=True)[: low_count(values.size.bit_length(), order)]
    return Confidence(values, jnp.zeros(values.shape, bool).at[best].set(True))
