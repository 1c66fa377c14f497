"""`fit`: from data to a model, by any method."""

import dataclasses
import inspect
import math
from typing import Any

import jax
import numpy as np

from cifjax._kernel import whole_number
from cifjax.analysis import likelihood, methods
from cifjax.analysis.estimate import Estimate
from cifjax.analysis.margins import boundary_note
from cifjax.analysis.observed import likelihood_of
from cifjax.analysis.result import Fit, model_of
from cifjax.data import Dataset, read
from cifjax.data.binary import TRANSPOSE_HINT
from cifjax.exact import TooLargeError
from cifjax.exact.likelihood import Likelihood
from cifjax.lattice import Terms

MOST_VARIABLES = 2000
_READING = inspect.signature(read).parameters.keys() - {"source"}

_loss = jax.jit(Likelihood.__call__)
_slope = jax.jit(jax.grad(Likelihood.__call__, argnums=1))


def fit(
    data: Any,
    method: str = "auto",
    order: int = 2,
    *,
    counts: Any = None,
    weights: Any = None,
    test: Any = None,
    seed: int = 0,
    **options: Any,
) -> Fit:
    """Return the log-linear model with all interactions up to `order`, fitted to binary data.

    `data` is a path, an array or a DataFrame. `counts`, `weights` and options such as `columns`,
    `drop` and `missing` are those of `cifjax.data.read`. `test` is more data, matched by name, to
    score the model on. The other options are the method's:

    | method | estimate | options |
    |---|---|---|
    | "auto" | what the data can determine, with a confidence for each term | |
    | "ml" | exact maximum likelihood | `optimizer` |
    | "ridge" | the same, with interactions shrunk | `penalty` |
    | "wald" | the same, of the interactions whose z is large | `cutoff` |
    | "cif" | the same, of those that CIF keeps | one of `alpha`, `ratio`, `cutoff` |
    | "cd", "pcd" | contrastive divergence | `optimizer`, `steps`, `learning_rate`, `sweeps` |
    | "cd-cif" | the same, of those that CIF keeps | those of "cd" and of "cif" |

    All compute in float64, whatever JAX's setting is.

    >>> result = fit([[0, 0], [0, 1], [1, 0], [1, 1]], "ml", counts=[3, 1, 1, 2])
    >>> result.status, np.exp(result.estimate[-1]).round(6).item()
    ('converged', 6.0)
    """
    reading = {name: options.pop(name) for name in _READING & options.keys()}
    reading |= {"counts": counts, "weights": weights}
    estimator, order = methods.estimate(method, options), whole_number("order", order, least=1)
    dataset = read(data, **reading)
    _check_size(dataset, method, order)
    held_out = None if test is None else _read_test(test, dataset, reading)
    terms = Terms.up_to(dataset.n, order)
    with jax.enable_x64(True):
        return _report(dataset, held_out, terms, method, estimator(dataset, terms, seed))


def _check_size(data: Dataset, method: str, order: int) -> None:
    try:
        if method not in methods.BY_SAMPLING:
            likelihood.check_size(data.n, order)
        if data.n > MOST_VARIABLES:
            raise TooLargeError(f"{data.n:,} variables are past the limit of {MOST_VARIABLES:,}.")
    except TooLargeError as error:
        hint = f"\n{TRANSPOSE_HINT}" * (TRANSPOSE_HINT in data.notes)
        raise TooLargeError(f"{error}{hint}") from None


def _read_test(test: Any, data: Dataset, reading: dict[str, Any]) -> Dataset:
    shared = ["missing", "most_missing"]
    if not isinstance(test, Dataset):
        shared += ["transpose", "names", "encoding"]
        shared += [role for role in ("counts", "weights") if isinstance(reading[role], str)]
    try:
        return read(
            test, like=data.coding, **{key: reading[key] for key in shared if key in reading}
        )
    except ValueError as error:
        raise ValueError(f"in the test data, {error}") from None


def _report(
    data: Dataset, test: Dataset | None, terms: Terms, method: str, estimate: Estimate
) -> Fit:
    theta, notes = estimate.theta, [*data.notes, *estimate.notes]
    log_likelihood = _log_likelihood(data, terms, theta)
    if math.isnan(log_likelihood):
        notes.append("The likelihood is not given: the exact sum over all states is out of reach.")
    if estimate.undetermined.any():
        notes.append(boundary_note(data, terms, estimate.undetermined))
        notes.append('The method "auto" gives every term a finite estimate.')
    if data.sampling is not None:
        notes.append(
            f"With these weights, the rows are worth {data.effective_size:,.1f} equal ones."
        )

    deviance = math.nan
    if data.sampling is None and not data.incomplete.any():
        # The divergence from the data cannot be negative, except by rounding.
        deviance = float(np.maximum(0, -2 * data.size * (log_likelihood + data.entropy())))
        if estimate.undetermined.any():
            notes.append("The degrees of freedom are nominal, and overstated on the boundary.")

    test_log_likelihood = None
    if test is not None:
        notes += [f"Test data: {note}" for note in test.notes]
        test_log_likelihood = _log_likelihood(test, terms, theta)
        if _leaves_the_limit(test, terms, estimate):
            unknown = data.incomplete.any()
            test_log_likelihood = math.nan if unknown else -math.inf
            notes.append(
                "The test likelihood depends on terms that have no estimate."
                if unknown
                else "Some test rows are impossible under this fit, so their likelihood is 0."
            )
    no_confidence = np.full(len(terms), np.nan)
    return Fit(
        model=model_of(terms, theta),
        coding=data.coding,
        rows=data.size,
        method=method,
        status=estimate.status,
        estimate=np.where(estimate.undetermined, np.nan, theta),
        stderr=estimate.stderr,
        confidence=no_confidence if estimate.confidence is None else estimate.confidence,
        mean_log_likelihood=log_likelihood,
        test_mean_log_likelihood=test_log_likelihood,
        deviance=deviance,
        df=2**terms.n - 1 - int(estimate.free.sum()),
        notes=tuple(notes),
    )


def _log_likelihood(data: Dataset, terms: Terms, theta: np.ndarray) -> float:
    if terms.n > likelihood.MOST_VARIABLES:
        return math.nan
    loss = likelihood_of(data, terms)
    try:
        value = float(_loss(loss, theta))
        if math.isnan(value):
            value = float(_loss(dataclasses.replace(loss, route="transform"), theta))
    except TooLargeError:
        return math.nan
    return -value


def _leaves_the_limit(test: Dataset, terms: Terms, estimate: Estimate) -> bool:
    """Return whether the test likelihood changes along a direction in which θ has no estimate."""
    limits = estimate.limit_directions
    if limits is None or not limits.size:
        return False
    slope = np.asarray(_slope(likelihood_of(test, terms), estimate.theta))
    # One impossible row moves the slope by its whole share.
    return not np.linalg.norm(slope @ limits) <= 1e-2 * test.shares.min()
