"""`fit`: from data to a model, by any method."""

import itertools
import math
from typing import Any

import jax
import numpy as np

from cifjax._kernel import seed_key, whole_number
from cifjax.analysis import methods
from cifjax.analysis.estimate import Estimate, Lazy
from cifjax.analysis.margins import STAND_INS, boundary_note
from cifjax.analysis.overlap import unseen_notes
from cifjax.analysis.result import Fit, Likelihoods, model_of
from cifjax.data import Dataset, read
from cifjax.data.binary import TRANSPOSE_HINT
from cifjax.data.columns import matches, position
from cifjax.data.reader import OPTIONS as READING
from cifjax.exact import TooLargeError
from cifjax.exact.likelihood import Likelihood
from cifjax.inference import Quantity, engine_for
from cifjax.inference.choice import EXACT_TERMS
from cifjax.inference.observed import likelihood_of
from cifjax.lattice import Terms
from cifjax.models import LogLinear

MOST_VARIABLES = 2000

_slope = jax.jit(jax.grad(Likelihood.__call__, argnums=1))


def fit(
    data: Any,
    method: str = "auto",
    order: int = 2,
    *,
    counts: Any = None,
    weights: Any = None,
    terms: Any = None,
    test: Any = None,
    seed: int = 0,
    **options: Any,
) -> Fit:
    """Return the log-linear model with all interactions up to `order`, fitted to binary data.

    `data` is a path, an array or a DataFrame. `counts`, `weights` and options such as `columns`,
    `drop` and `missing` are those of `cifjax.data.read`. `test` is more data, matched by name, to
    score the model on. `terms`, such as `["a:b", ("a", "c")]`, replaces `order`: the model then
    has those interactions, their subsets, and all main effects. The other options are the method's:

    | method | estimate | options |
    |---|---|---|
    | "auto" | what the data can determine, with confidences | `engine`, `refine` |
    | "ml" | exact maximum likelihood | `optimizer` |
    | "ridge" | the same, with interactions shrunk | `penalty` |
    | "wald" | the same, of the interactions whose z is large | `cutoff` |
    | "cif" | the same, of those that CIF keeps | one of `alpha`, `ratio`, `cutoff` |
    | "pseudo" | maximum pseudo-likelihood, of pairs | `penalty`, `refine` |
    | "cd", "pcd" | contrastive divergence | `optimizer`, `steps`, `learning_rate`, `sweeps` |
    | "cd-cif" | the same, of those that CIF keeps | those of "cd" and of "cif" |

    All compute in float64, whatever JAX's setting is.

    >>> result = fit([[0, 0], [0, 1], [1, 0], [1, 1]], "ml", counts=[3, 1, 1, 2])
    >>> result.status, np.exp(result.estimate[-1]).round(6).item()
    ('converged', 6.0)
    """
    options |= {"counts": counts, "weights": weights}
    seed_key(seed)
    dataset, chosen, estimator, reading = prepare(data, method, order, terms, options)
    held_out = None if test is None else read_test(test, dataset, reading)
    with jax.enable_x64(True):
        return report(dataset, held_out, chosen, method, estimator.fit(dataset, chosen, seed), seed)


def prepare(
    data: Any, method: str, order: int, terms: Any, options: dict[str, Any]
) -> tuple[Dataset, Terms, methods.Method, dict[str, Any]]:
    """Return `fit`'s data, terms and method, checked, and the options that are the reader's."""
    reading = {name: value for name, value in options.items() if name in READING}
    estimator = methods.choose(method, {k: v for k, v in options.items() if k not in READING})
    order, dataset = whole_number("order", order, least=1), read(data, **reading)
    try:
        chosen = None if terms is None else _named_terms(dataset, terms)
        if dataset.n > MOST_VARIABLES:
            raise TooLargeError(
                f"{dataset.n:,} variables are past the limit of {MOST_VARIABLES:,}."
            )
        estimator = estimator.suited_to(
            dataset, min(dataset.n, chosen.order if chosen else order), chosen
        )
    except TooLargeError as error:
        hint = f"\n{TRANSPOSE_HINT}" * (TRANSPOSE_HINT in dataset.notes)
        raise TooLargeError(f"{error}{hint}") from None
    return dataset, chosen or Terms.up_to(dataset.n, order), estimator, reading


def _named_terms(data: Dataset, terms: Any) -> Terms:
    subsets: set[tuple[int, ...]] = {(i,) for i in range(data.n)}
    for term in [terms] if isinstance(terms, str) else terms:
        if isinstance(term, str):
            term = [term] if matches(data.variables, term) else term.split(":")
        columns = sorted({position(data.variables, name) for name in term})
        if 2 ** len(columns) > EXACT_TERMS:
            raise TooLargeError(f"a term of {len(columns)} variables has too many subsets.")
        for size in range(2, len(columns) + 1):
            subsets.update(itertools.combinations(columns, size))
    return Terms(data.n, subsets)


def read_test(test: Any, data: Dataset, reading: dict[str, Any]) -> Dataset:
    """Return more data, coded like `data` and read with its options."""
    shared = ["missing", "most_missing"]
    if not isinstance(test, Dataset):
        shared += ["transpose", "header", "names", "encoding"]
        shared += [role for role in ("counts", "weights") if isinstance(reading.get(role), str)]
    try:
        return read(
            test,
            like=data.coding,
            **{key: reading[key] for key in shared if reading.get(key) is not None},
        )
    except ValueError as error:
        raise ValueError(f"in the test data, {error}") from None


def report(
    data: Dataset, test: Dataset | None, terms: Terms, method: str, estimate: Estimate, seed: int
) -> Fit:
    """Return an estimate as a result."""
    model, no_confidence = model_of(terms, estimate.theta), np.full(len(terms), np.nan)
    return Fit(
        model=model,
        coding=data.coding,
        rows=data.size,
        method=method,
        status=estimate.status,
        engine=estimate.engine,
        estimate=np.where(estimate.undetermined, np.nan, estimate.theta),
        confidence=no_confidence if estimate.confidence is None else estimate.confidence,
        df=2**terms.n - 1 - int(estimate.free.sum()),
        _stderr=Lazy.of(estimate.stderr),
        _likelihoods=Lazy(_likelihoods, data, test, model, estimate, seed),
    )


def _likelihoods(
    data: Dataset, test: Dataset | None, model: LogLinear, estimate: Estimate, seed: int
) -> Likelihoods:
    terms, psi, notes = (
        model.terms,
        engine_for(model).psi(seed, data),
        [*data.notes, *estimate.notes],
    )
    train = engine_for(model).log_likelihood(psi, data, seed)[1]
    notes += [*train.notes, *unseen_notes(data, terms)]
    if estimate.undetermined.any():
        notes.append(boundary_note(data, terms, estimate.undetermined))
        notes.append('The method "auto" gives every term a finite estimate.')
    if data.weights is not None:
        notes.append(
            f"With these weights, the rows are worth {data.effective_size:,.1f} equal ones."
        )

    deviance = math.nan
    if train.exact and data.weights is None and not data.incomplete.any():
        # The divergence from the data cannot be negative, except by rounding.
        deviance = float(np.maximum(0, -2 * data.size * (train.value + data.entropy())))
        if estimate.undetermined.any():
            notes.append("The degrees of freedom are nominal, and overstated on the boundary.")

    held_out = None
    if test is not None:
        held_out = engine_for(model).log_likelihood(psi, test, seed)[1]
        notes += [
            f"Test data: {note}"
            for note in (*test.notes, *held_out.notes)
            if note not in train.notes
        ]
        if held_out.exact and _leaves_the_limit(test, terms, estimate):
            unknown = data.incomplete.any()
            held_out = Quantity(math.nan if unknown else -math.inf)
            notes.append(
                "The test likelihood depends on terms that have no estimate."
                if unknown
                else "Some test rows are impossible under this fit, so their likelihood is 0."
            )
        elif estimate.undetermined.any() and not (
            held_out.exact and estimate.limit_directions is not None
        ):
            notes.append(STAND_INS)
    return Likelihoods(psi, train, held_out, deviance, tuple(notes))


def _leaves_the_limit(test: Dataset, terms: Terms, estimate: Estimate) -> bool:
    """Return whether the test likelihood changes along a direction in which θ has no estimate."""
    limits = estimate.limit_directions
    if limits is None or not limits.size:
        return False
    slope = np.asarray(_slope(likelihood_of(test, terms), estimate.theta))
    # One impossible row moves the slope by its whole share.
    return not np.linalg.norm(slope @ limits) <= 1e-2 * test.shares.min()
