"""A guide on a bridge: how it learns a model, and annealing from it."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from cifjax._kernel import matmul, to_jax
from cifjax.sampling.guide import Guide
from cifjax.sampling.tempering import Annealing, Bridge


@jax.jit
def teach(
    key: PRNGKeyArray,
    bridge: Bridge,
    guide: Guide,
    x: Float[Array, "chains n"],
    anchored: Bool[Array, " chains"],
    shares: Float[Array, " steps"],
    paces: Float[Array, " steps"],
) -> tuple[Guide, Float[Array, "chains n"]]:
    """Return a guide and its chains, after a step of both at each share of the way to the model.

    The `anchored` chains never jump, so that the guide keeps covering their modes, however small.
    """
    sweep = bridge.sweeper()
    equal = jnp.full(len(x), 1 / len(x), jnp.float32)

    def step(k: Array, carry: tuple[Guide, Array]) -> tuple[Guide, Array]:
        guide, chains = carry
        key_sweep, key_jump = jax.random.split(jax.random.fold_in(key, k))
        beta = bridge.beta(shares[k])
        betas = jnp.full(len(x), beta)
        chains = sweep(key_sweep, chains, betas, jnp.outer(bridge.base, 1 - betas))

        def log_weight(chains: Array) -> Array:
            return bridge.gain(chains, jnp.zeros_like(beta), beta) + matmul(bridge.base, chains)

        jumped = jnp.where(anchored[None, :], chains, guide.jump(key_jump, log_weight, chains))
        return guide.learned(chains, equal, paces[k]), jumped

    guide, chains = jax.lax.fori_loop(0, len(shares), step, (guide, x.T.astype(jnp.float32)))
    return guide, chains.T


@functools.partial(jax.jit, static_argnames="back")
def anneal_by_jumps(
    key: PRNGKeyArray,
    bridge: Bridge,
    guide: Guide,
    x: Float[Array, "chains n"],
    steps: int,
    back: bool,
) -> Annealing:
    """Return `forward`, or from the states `x` `backward`, with the guide in place of the base.

    A guide has the model's modes already, so no chain has to find its way into one.
    """
    key_start, key_walk = jax.random.split(key)
    dtype = to_jax(bridge.model.theta).dtype
    start = x.T.astype(jnp.float32)
    start = start if back else guide.draw(key_start, jnp.zeros_like(start))

    def tilt(chains: Array) -> Array:
        return bridge.energy(chains) - guide.log_prob(chains)

    def step(k: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        total, tilts, chains = carry
        key_draw, key_accept = jax.random.split(jax.random.fold_in(key_walk, k))
        beta = 1 - (k + 1) / steps if back else (k + 1) / steps
        offers = guide.draw(key_draw, chains)
        offered = tilt(offers)
        accepted = jax.random.uniform(key_accept, tilts.shape) < jnp.exp(beta * (offered - tilts))
        chains = jnp.where(accepted[None, :], offers, chains)
        return total + tilts.astype(dtype), jnp.where(accepted, offered, tilts), chains

    first = (jnp.zeros(len(x), dtype), tilt(start), start)
    total, _, chains = jax.lax.fori_loop(0, steps, step, first)
    return Annealing((-total if back else total) / steps, chains.T)
