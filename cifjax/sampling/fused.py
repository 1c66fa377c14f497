"""A sequential sweep of a pairwise model in a few wide steps, for accelerators.

There each step of a loop over sites is a launch, however little it does. With its noise given, a
sweep from x is the one solution y of

    y_i = turns_on(i, Σ_{j<i} W_ij y_j + Σ_{j>i} W_ij x_j + b_i),

and both ways to solve that below give the loop's result, to the rounding of those sums. They are
plain JAX, since Pallas has no GPU backend that all supported versions and devices share.
"""

from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from cifjax._kernel import matmul

# From one site or a slice of them, and their log-odds, to their new values.
TurnsOn: TypeAlias = Callable[[int | slice, Array], Array]
Chains: TypeAlias = Float[Array, "n chains"]

# Written out, a sweep has n²/2 products. With so few sites, passes would save few steps.
_WRITTEN_OUT = 16


def fused_visit(weights: Array, biases: Array, x: Chains, turns_on: TurnsOn) -> Chains:
    """Return the chains after a sweep."""
    from_later = matmul(jnp.triu(weights, 1), x) + biases[:, None]
    if len(x) <= _WRITTEN_OUT:
        return _written_out(weights, from_later, turns_on)
    return by_passes(weights, from_later, x, turns_on)[0]


def _written_out(weights: Array, from_later: Chains, turns_on: TurnsOn) -> Chains:
    """Return y by elementwise operations alone, which the compiler is free to fuse."""
    y: list[Array] = []
    odds = from_later
    for site in range(len(weights)):
        y.append(turns_on(site, odds[site]))
        odds += weights[:, site, None] * y[-1][None, :]
    return jnp.stack(y)


def by_passes(
    weights: Array, from_later: Chains, x: Chains, turns_on: TurnsOn
) -> tuple[Chains, Int[Array, ""]]:
    """Return y, and the number of passes that update all sites at once until none changes.

    After k passes the first k sites are final, so there are at most n + 1. Usually there are far
    fewer: as many as the longest run of sites that each turn the next.
    """
    earlier = jnp.tril(weights, -1)

    def one_pass(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        y, _, passes = carry
        new = turns_on(slice(None), matmul(earlier, y) + from_later)
        return new, (new != y).any(), passes + 1

    first = (x, jnp.bool_(True), jnp.int32(0))
    y, _, passes = jax.lax.while_loop(lambda carry: carry[1], one_pass, first)
    return y, passes
