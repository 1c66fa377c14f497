"""The exact maximum-likelihood estimate, and which terms have none."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cifjax._kernel import matmul, to_jax
from cifjax.analysis.estimate import Estimate
from cifjax.analysis.overlap import unseen_terms
from cifjax.data import Dataset
from cifjax.exact import Status
from cifjax.exact.likelihood import NULL_EIGENVALUE, estimable, maximize
from cifjax.exact.solve import independent_theta
from cifjax.inference.choice import is_slow
from cifjax.inference.observed import likelihood_of, score_covariance
from cifjax.lattice import Terms
from cifjax.notes.progress import progress

_RETRY_VARIABLES = 24
_USUAL_STEPS = 8


def maximum_likelihood(data: Dataset, terms: Terms, free: np.ndarray | None = None) -> Estimate:
    """Return the estimate of the `free` terms, with errors from the information or the sandwich."""
    free = np.ones(len(terms), bool) if free is None else free
    likelihood = likelihood_of(data, terms)
    start = independent_theta(terms, to_jax(data.means()[terms.columns[:, 0]]))
    with _watching(terms) as watch:
        solution = jax.block_until_ready(maximize(likelihood, start, free, watch))
    if solution.status == Status.NOT_CONVERGED and terms.n <= _RETRY_VARIABLES:
        # On very few rows θ grows until the three-block route underflows. This route cannot.
        likelihood = dataclasses.replace(likelihood, route="transform")
        solution = maximize(likelihood, start, free)
    theta, status = np.asarray(solution.theta) + 0.0, int(solution.status)
    if status > Status.BOUNDARY:
        return Estimate.failed(theta)
    inverse, undetermined, flat = map(np.asarray, estimable(likelihood, solution, free))
    if np.isnan(inverse).any():
        return Estimate.failed(theta, "The fit stopped at a saddle point. Try the method auto.")
    # Such a term can have curvature, but only from fitting the noise among other variables.
    undetermined = undetermined | (free & unseen_terms(data, terms))

    if data.weights is None:
        variances = inverse.diagonal() / data.size
    else:
        variances = (inverse @ score_covariance(data, likelihood, theta) * inverse).sum(axis=1)
    stderr = np.where(undetermined | ~free, np.nan, np.sqrt(np.maximum(variances, 0)))
    notes = ()
    if undetermined.any() and data.shares.min() < 10 * NULL_EIGENVALUE:
        notes = ("A cell with under 1e-10 of the observations cannot be told from an empty one.",)
    label = "boundary" if undetermined.any() or status == Status.BOUNDARY else "converged"
    return Estimate(theta, stderr, label, free, undetermined, flat[:, flat.any(axis=0)], notes)


@contextlib.contextmanager
def _watching(terms: Terms) -> Iterator[Callable[[Any], None] | None]:
    """Yield what moves a progress bar at each Newton step, if the fit will be long."""
    if not is_slow(terms):
        yield None
        return
    square, seconds = jnp.ones((1024, 1024)), []
    for _ in range(3):
        start = time.perf_counter()
        matmul(square, square).block_until_ready()
        seconds.append(time.perf_counter() - start)
    # A step is some 8 + n/3 products of 2^n multiply-adds, and one more gives the errors.
    expected = min(seconds) * 2.0 ** (terms.n - 30) * (8 + terms.n / 3) * (_USUAL_STEPS + 1)
    length = f"{expected / 60:.0f} minutes" if expected > 120 else f"{expected:.0f} seconds"
    with progress(f"exact fit, about {length}", total=_USUAL_STEPS, unit="step", delay=0) as bar:

        def watch(decrement: Any) -> None:
            bar.total = max(bar.total, bar.n + 1 + (decrement > 1e-12))
            bar.update()

        yield watch
