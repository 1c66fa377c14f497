"""The quantities of extreme physical information (Zhao et al. 2014, §1), for a sample."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from cifjax._kernel import ArrayLike, matmul, to_jax
from cifjax.geometry.charts import Point
from cifjax.geometry.metrics import mixed_scores, require_matrix_fits
from cifjax.lattice import as_states
from cifjax.lattice.cuts import Order
from cifjax.models import Distribution


class Budget(eqx.Module):
    """The observed information I, and its bound J."""

    observed: Float[Array, ""]
    bound: Float[Array, ""]

    @property
    def loss(self) -> Float[Array, ""]:
        """K = J − I."""
        return self.bound - self.observed

    @property
    def efficiency(self) -> Float[Array, ""]:
        """κ = I / J, between 0 and 1."""
        return self.observed / self.bound


def information_budget(
    p: Point, data: ArrayLike, *, order: Order = 2, tailored: bool = False
) -> Budget:
    """Return I, J, K and κ of the source `p`, as seen through the rows `data[N, n]`.

    The paper says only that these are traces. Here J is the trace of the Fisher matrix of one
    observation, at p and in mixed coordinates of that `order`: Σ_x p(x) ‖score(x)‖². I is the same
    sum over only the states that occur in `data`. With `tailored`, the score has just the η
    coordinates, so J is the trace of Proposition 3's block A.
    """
    p = Distribution.from_model(p)
    require_matrix_fits(p)
    rows = to_jax(as_states(data, p.n)).reshape(-1, p.n)
    blocks = mixed_scores(p.probs(), order)
    by_state = jnp.square(blocks[0] if tailored else jnp.hstack(blocks)).sum(axis=1)
    by_state = p.require_positive("the information in mixed coordinates", by_state)
    seen = jnp.zeros((2,) * p.n, by_state.dtype).at[tuple((rows.T == 1).astype(jnp.int32))].set(1)
    observed = jnp.where(jnp.isnan(rows).any(), jnp.nan, matmul(seen.ravel(), by_state))
    return Budget(observed, by_state.sum())
