"""The Gibbs step over a whole one-hot set, between whose members no single flip can move."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from cifjax._kernel import AnyArray, matmul, to_jax
from cifjax.lattice.space import OneHot, Space
from cifjax.sampling.noise import Noise

_NONE = -1


def exchanger(
    weights: Float[Array, "n n"],
    biases: Float[Array, " n"],
    one_hot: OneHot,
    potential: AnyArray | None = None,
) -> Callable[..., Array]:
    """Return a function like `sweeper`'s that redraws which member of each set is on, if any.

    A chain with two on in a set keeps them. So the model stays invariant, whatever the sets are.
    """
    members, starts, belongs = map(to_jax, one_hot)
    belongs = belongs.astype(jnp.float32)
    outside = weights * (1 - matmul(belongs, belongs.T))

    def exchange(
        key: PRNGKeyArray, x: Array, beta: Array | None = None, offset: Array | None = None
    ) -> Array:
        noise = Noise.draw(key, len(members))

        def redraw(k: Array, x: Array) -> Array:
            by_sum = 0
            if potential is not None:
                others = matmul(1 - belongs[:, k], x)
                by_sum = jnp.float32(Space(potential=potential).log_odds(others))

            # Each member in turn takes the place with its share of the weight so far.
            def offer(place: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, ...]:
                log_total, chosen, count = carry
                site = members[place]
                odds = matmul(outside[site], x) + biases[site] + by_sum
                if beta is not None and offset is not None:
                    odds = beta * odds + offset[site]
                takes = noise.at(place).uniform(len(odds)) * (1 + jnp.exp(log_total - odds)) < 1
                return (
                    jnp.logaddexp(log_total, odds),
                    jnp.where(takes, site, chosen),
                    count + x[site],
                )

            zeros = jnp.zeros_like(x[0])
            first = (zeros, jnp.full(len(zeros), _NONE, members.dtype), zeros)
            _, chosen, count = jax.lax.fori_loop(starts[k], starts[k + 1], offer, first)

            def write(place: Array, x: Array) -> Array:
                site = members[place]
                values = jnp.where(count <= 1, chosen == site, x[site])
                return jax.lax.dynamic_update_index_in_dim(x, values, site, 0)

            return jax.lax.fori_loop(starts[k], starts[k + 1], write, x)

        return jax.lax.fori_loop(0, len(starts) - 1, redraw, x)

    return exchange
