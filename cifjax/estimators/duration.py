"""A progress bar for an exact fit that will be long."""

import contextlib
import time
from collections.abc import Iterator

import jax.numpy as jnp
from jaxtyping import Array

from cifjax._kernel import is_concrete, matmul
from cifjax.inference.choice import is_slow
from cifjax.notes.progress import progress
from cifjax.objectives import Likelihood
from cifjax.objectives.objective import Watch

# How many steps a fit takes, and the decrement at which it is done.
_USUAL_STEPS = 8
_LAST_DECREMENT = 1e-12


@contextlib.contextmanager
def watching(likelihood: Likelihood) -> Iterator[Watch | None]:
    """Yield what moves a progress bar at each Newton step, if this is one long fit."""
    n = likelihood.terms.n
    if not (is_slow(likelihood.terms) and is_concrete(likelihood.eta)):
        yield None
        return
    # A step is some 8 + n/3 products of 2^n multiply-adds, and one more gives the errors.
    seconds = _seconds_a_multiply_add() * 2.0**n * (8 + n / 3) * (_USUAL_STEPS + 1)
    length = f"{seconds / 60:.0f} minutes" if seconds > 120 else f"{seconds:.0f} seconds"
    with progress(f"exact fit, about {length}", total=_USUAL_STEPS, unit="step", delay=0) as bar:

        def watch(decrement: Array) -> None:
            bar.total = max(bar.total or 0, bar.n + 1 + int(decrement > _LAST_DECREMENT))
            bar.update()

        yield watch


def _seconds_a_multiply_add() -> float:
    square = jnp.ones((1024, 1024))
    times = []
    # The first product includes its compilation.
    for _ in range(3):
        start = time.perf_counter()
        matmul(square, square).block_until_ready()
        times.append(time.perf_counter() - start)
    return min(times) / len(square) ** 3
