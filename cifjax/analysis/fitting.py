"""`fit`: from data to a model, by any method."""

import math
from typing import Any

import jax
import numpy as np

from cifjax import learning
from cifjax._kernel import whole_number
from cifjax.analysis import likelihood, stochastic
from cifjax.analysis.estimate import Estimate
from cifjax.analysis.margins import boundary_note
from cifjax.analysis.result import Fit
from cifjax.data import Dataset, read, read_like
from cifjax.data.reader import Names
from cifjax.exact import TooLargeError
from cifjax.lattice import Terms
from cifjax.learning.masks import PAPER_ALPHA
from cifjax.models import BoltzmannMachine, LogLinear

_DESCENT = {"optimizer": "adam", "steps": 3000, "learning_rate": None}
_TRAINING = _DESCENT | {"sweeps": 1}
# Each method's options, with their defaults.
METHODS: dict[str, dict[str, Any]] = {
    "ml": _DESCENT | {"optimizer": "natural"},
    "cd": _TRAINING,
    "pcd": _TRAINING,
    "cd-cif": _TRAINING | {"alpha": None, "ratio": None, "threshold": None},
}


def fit(
    data: Any,
    method: str = "ml",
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

    The method "ml" is exact maximum likelihood. "cd", "pcd" and "cd-cif" are stochastic, and take
    the options `optimizer` ("sgd", "adam" or "natural"), `steps`, `learning_rate` and `sweeps`;
    "cd-cif" also takes one of `alpha` (35 by default), `ratio` and `threshold`. For "ml" the
    optimizer is "natural", which is Newton's method, unless you name another.
    All compute in float64, whatever JAX's setting is.

    >>> result = fit([[0, 0], [0, 1], [1, 0], [1, 1]], counts=[3, 1, 1, 2])
    >>> result.status, np.exp(result.estimate[-1]).round(6).item()
    ('converged', 6.0)
    """
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}, but is {method!r}.")
    if foreign := sorted(options.keys() - METHODS[method].keys()):
        raise ValueError(f"the method {method} takes no option {', '.join(foreign)}.")
    dataset = read(data, counts=counts, columns=columns, drop=drop)
    held_out = None if test is None else _read_test(test, dataset, counts)
    terms = Terms.up_to(dataset.n, order)
    with jax.enable_x64(True):
        if method == "ml" and options.get("optimizer", "natural") == "natural":
            if options.keys() - {"optimizer"}:
                raise ValueError(
                    "ml takes steps and learning_rate only with optimizer sgd or adam."
                )
            estimate = likelihood.maximum_likelihood(dataset, terms)
        else:
            estimate = _train(dataset, terms, method, seed, **METHODS[method] | options)
        return _report(dataset, held_out, terms, method, estimate)


def _read_test(test: Any, data: Dataset, counts: Any) -> Dataset:
    name = counts if isinstance(counts, str) and not isinstance(test, Dataset) else None
    try:
        return read_like(test, data.variables, data.levels, counts=name)
    except ValueError as error:
        raise ValueError(f"in the test data, {error}") from None


def _train(
    data: Dataset,
    terms: Terms,
    method: str,
    seed: int,
    *,
    optimizer: str,
    steps: int,
    learning_rate: float | None,
    sweeps: int = 1,
    **cif: float | None,
) -> Estimate:
    steps = whole_number("steps", steps, least=1)
    if learning_rate is not None and not 0 < learning_rate < math.inf:
        raise ValueError(f"learning_rate must be positive, but is {learning_rate}.")
    if method == "ml":
        likelihood.check_size(terms)
        rule = learning.MaximumLikelihood()
    elif method == "cd":
        rule = learning.ContrastiveDivergence(sweeps)
    elif method == "pcd":
        rule = learning.PersistentContrastiveDivergence(sweeps, chains=stochastic.BATCH)
    else:
        given = {name: value for name, value in cif.items() if value is not None}
        rule = learning.CDCIF(sweeps=sweeps, **(given or {"alpha": PAPER_ALPHA}))
    return stochastic.by_training(
        data, terms, rule, seed=seed, optimizer=optimizer, steps=steps, learning_rate=learning_rate
    )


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
