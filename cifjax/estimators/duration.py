"""How long an exact fit will take, said before it starts."""

import contextlib
import time

import jax.numpy as jnp

from cifjax._kernel import is_concrete, matmul
from cifjax.inference.choice import is_slow
from cifjax.notes.progress import waiting
from cifjax.objectives import Likelihood
from cifjax.objectives.sums import sum_width

# A regular fit takes about as long as so many products of 2^n multiply-adds.
_USUAL_PRODUCTS = 50
_SECONDS_SHOWN = 120


def announced(likelihood: Likelihood) -> contextlib.AbstractContextManager:
    """Return a context that shows the time that is expected, if this is one long fit."""
    if not (is_concrete(likelihood.eta) and is_slow(likelihood.terms)):
        return contextlib.nullcontext()
    states = len(likelihood.possible.covariates) * 2.0 ** sum_width(likelihood.terms)
    seconds = _seconds_a_multiply_add() * states * _USUAL_PRODUCTS
    length = f"{seconds / 60:.0f} minutes" if seconds > _SECONDS_SHOWN else f"{seconds:.0f} seconds"
    return waiting(f"an exact fit, which takes about {length}")


def _seconds_a_multiply_add() -> float:
    square = jnp.ones((1024, 1024))
    times = []
    # The first product includes its compilation.
    for _ in range(3):
        start = time.perf_counter()
        matmul(square, square).block_until_ready()
        times.append(time.perf_counter() - start)
    return min(times) / len(square) ** 3
