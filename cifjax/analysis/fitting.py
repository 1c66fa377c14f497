"""`fit`: from data to a model, by any method."""

import math
from typing import Any

import jax
import numpy as np

from cifjax.analysis import likelihood, methods
from cifjax.analysis.estimate import Estimate
from cifjax.analysis.margins import boundary_note
from cifjax.analysis.result import Fit
from cifjax.data import Dataset, read, read_like
from cifjax.data.reader import Names
from cifjax.exact import TooLargeError
from cifjax.lattice import Terms
from cifjax.models import BoltzmannMachine, LogLinear


def fit(
    data: Any,
    method: str = "auto",
    order: int = 2,
    *,
    counts: Any = None,
    columns: Names = None,
    drop: Names = None,
    test: Any = None,
    seed: int = 0,
    **options: Any,
) -> Fit:
    """Return the log-linear model with all interactions up to `order`, fitted to binary data.

    `data` is a path, an array or a DataFrame, and `counts`, `columns` and `drop` are as for
    `cifjax.data.read`. `test` is more data, matched by name, to score the model on.

    | method | estimate | options |
    |---|---|---|
    | "auto" | what the data can determine, with a confidence for each term | |
    | "ml" | exact maximum likelihood | `optimizer` |
    | "ridge" | the same, with interactions shrunk | `penalty` |
    | "wald" | the same, of the interactions whose z is large | `threshold` |
    | "cif" | the same, of those that CIF keeps | one of `alpha`, `ratio`, `threshold` |
    | "cd", "pcd" | contrastive divergence | `optimizer`, `steps`, `learning_rate`, `sweeps` |
    | "cd-cif" | the same, of those that CIF keeps | those of "cd" and of "cif" |

    All compute in float64, whatever JAX's setting is.

    >>> result = fit([[0, 0], [0, 1], [1, 0], [1, 1]], "ml", counts=[3, 1, 1, 2])
    >>> result.status, np.exp(result.estimate[-1]).round(6).item()
    ('converged', 6.0)
    """
    estimator = methods.estimate(method, options)
    dataset = read(data, counts=counts, columns=columns, drop=drop)
    held_out = None if test is None else _read_test(test, dataset, counts)
    terms = Terms.up_to(dataset.n, order)
    with jax.enable_x64(True):
        estimate = estimator(dataset, terms, seed)
        return _report(dataset, held_out, terms, method, estimate)


def _read_test(test: Any, data: Dataset, counts: Any) -> Dataset:
    name = counts if isinstance(counts, str) and not isinstance(test, Dataset) else None
    try:
        return read_like(test, data.variables, data.levels, counts=name)
    except ValueError as error:
        raise ValueError(f"in the test data, {error}") from None


def _report(
    data: Dataset, test: Dataset | None, terms: Terms, method: str, estimate: Estimate
) -> Fit:
    theta, notes = estimate.theta, [*data.notes, *estimate.notes]
    if terms == Terms.up_to(terms.n, order=2):
        model = BoltzmannMachine.zeros(terms.n).with_theta(theta)
    else:
        model = LogLinear(terms, theta)
    psi = _psi(model)
    if math.isnan(psi):
        notes.append("The likelihood is not given: the exact sum over all states is out of reach.")
    if estimate.undetermined.any():
        notes.append(boundary_note(data, terms, estimate.undetermined))
        notes.append("The degrees of freedom are nominal, and overstated on the boundary.")
        notes.append('The method "auto" gives every term a finite estimate.')

    eta = data.moments(terms)
    log_likelihood = float(theta @ eta - psi)
    test_log_likelihood = None
    if test is not None:
        test_eta = test.moments(terms)
        test_log_likelihood = float(theta @ test_eta - psi)
        limits = estimate.limit_directions
        # One impossible row moves the sums by a whole number along some direction of the limit.
        if limits is not None and test.size * np.linalg.norm((test_eta - eta) @ limits) > 1e-2:
            test_log_likelihood = -math.inf
            notes.append("Some test rows are impossible under this fit, so their likelihood is 0.")
    # The divergence from the data cannot be negative, except by rounding.
    deviance = np.maximum(0, -2 * data.size * (log_likelihood + data.entropy()))
    return Fit(
        model=model,
        variables=data.variables,
        levels=dict(zip(data.variables, data.levels, strict=True)),
        rows=data.size,
        method=method,
        status=estimate.status,
        estimate=np.where(estimate.undetermined, np.nan, theta),
        stderr=estimate.stderr,
        confidence=np.full(len(terms), np.nan)
        if estimate.confidence is None
        else estimate.confidence,
        mean_log_likelihood=log_likelihood,
        test_mean_log_likelihood=test_log_likelihood,
        deviance=float(deviance),
        df=2**terms.n - 1 - int(estimate.free.sum()),
        notes=tuple(notes),
    )


def _psi(model: LogLinear) -> float:
    if model.n > likelihood.MOST_VARIABLES:
        return math.nan
    try:
        return float(model.psi())
    except TooLargeError:
        return math.nan
