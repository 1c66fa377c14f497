"""The Gibbs step over a whole one-hot set, between whose members no single flip can move."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from cifjax._kernel import AnyArray, matmul, to_jax
from cifjax.lattice.space import OneHot, Space
from cifjax.sampling.noise import Noise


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
    together = matmul(belongs, belongs.T)
    outside = weights * (1 - together)
    leads = jnp.zeros(len(members), bool).at[starts[:-1]].set(True)

    def exchange(
        key: PRNGKeyArray, x: Array, beta: Array | None = None, offset: Array | None = None
    ) -> Array:
        noise = Noise.draw(key, len(members))
        n, chains = x.shape
        counts = matmul(belongs.T, x)

        # Each member in turn takes the place with its share of the weight so far.
        def offer(place: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            x, log_total, chosen = carry
            site = members[place]
            log_total = jnp.where(leads[place], 0, log_total)
            chosen = jnp.where(leads[place], n, chosen)
            odds = matmul(outside[site], x) + biases[site]
            if potential is not None:
                others = matmul(1 - together[site], x)
                odds += jnp.float32(Space(potential=potential).log_odds(others))
            if beta is not None and offset is not None:
                odds = beta * odds + offset[site]
            free = counts[belongs[site].argmax()] <= 1
            takes = free & (noise.at(place).uniform(chains) * (1 + jnp.exp(log_total - odds)) < 1)
            x = x.at[site].set(jnp.where(free, takes, x[site]))
            x = x.at[jnp.where(takes, chosen, n), jnp.arange(chains)].set(0, mode="drop")
            return x, jnp.logaddexp(log_total, odds), jnp.where(takes, site, chosen)

        first = (x, jnp.zeros_like(x[0]), jnp.full(chains, n, members.dtype))
        return jax.lax.fori_loop(0, len(members), offer, first)[0]

    return exchange
