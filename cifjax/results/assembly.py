"""From an estimate to a fit's record: its notes, and its likelihoods."""

import math
from typing import cast

import jax
import numpy as np

from cifjax.data import Dataset
from cifjax.data.one_hot import one_hot_sets
from cifjax.estimators.estimate import Estimate, errors_of, joint_tests, notes_of, verdict
from cifjax.exact import Status
from cifjax.inference import Engine, Quantity, engine_for
from cifjax.inference.choice import with_completions
from cifjax.lattice import Terms
from cifjax.models import LogLinear
from cifjax.models.boltzmann import fitted_model
from cifjax.notes import Note
from cifjax.objectives import Likelihood, Observations
from cifjax.results import goodness_of_fit
from cifjax.results.lazy import Lazy
from cifjax.results.record import Likelihoods, Record, StatusName
from cifjax.results.remarks import boundary_note, exclusion_notes, one_hot_notes, unseen_notes
from cifjax.results.units import units_of
from cifjax.results.usual import Usual

# One impossible row moves the slope by its whole share. Less than this part of that is rounding.
_SLOPE_TOLERANCE = 1e-2
# What is known where there is no estimate at all.
_NO_LIKELIHOODS = Likelihoods(Quantity(math.nan), Quantity(math.nan), math.nan)

_slope = jax.jit(jax.grad(Likelihood.__call__, argnums=1))


def assemble(
    data: Dataset,
    test: Dataset | None,
    terms: Terms,
    method: str,
    estimate: Estimate,
    *,
    seed: int,
    fdr: float,
) -> Record:
    """Return an estimate as a result. Only `test` data are scored at once."""
    estimate = jax.device_get(estimate)
    if ((estimate.confidence < 0) | (estimate.confidence > 1)).any():
        raise ValueError(f"{method} gave a confidence that is not between 0 and 1.")
    notes = [*data.notes, *notes_of(estimate)]
    status = Status(int(verdict(estimate)))
    # Adding zero leaves no −0.
    theta = np.asarray(estimate.theta, float) + 0.0
    found = bool(np.isfinite(theta).all())
    undetermined = np.asarray(estimate.undetermined) & found
    missing = undetermined | (not found)
    at_limit = status == Status.BOUNDARY and estimate.limits is not None
    machine = estimate.machine
    rows = data.observations()
    effects = estimate.effects if data.plan.adjusts else None
    potential = estimate.potential if found else None
    model = machine or fitted_model(terms, np.where(found, theta, 0), potential)
    engine = engine_for(model, rows, None if effects is None else np.nan_to_num(effects.values))
    parameters = int(np.sum(estimate.kept)) if machine is None else len(machine.theta)
    parameters += data.edge or (data.to_fit().predictor(terms).m if data.plan.sum_terms else 0)

    explained = undetermined.any() or any(finding.holds for finding in estimate.findings)
    if status != Status.CONVERGED and not explained:
        notes.append(Note(status.label))
    gap = math.nan
    suspect = machine is not None and estimate.engine == "approximate"
    if rows.conditional:
        # No one model has the data's moments, but that of the mean row can have a false mode.
        suspect = (suspect or estimate.may_miss_moments) and found and not data.plan.sum_at_least
    elif estimate.may_miss_moments and found:
        gap, warnings = goodness_of_fit.moment_gap(
            engine, terms, rows, np.asarray(estimate.kept), seed
        )
        notes += warnings
        # Moments that are near the data's leave no room for a false mode.
        suspect = bool(warnings)
    if suspect and (alarms := goodness_of_fit.false_modes(engine.at_mean(rows), rows, seed)):
        notes += alarms
        status = Status.NOT_CONVERGED if status == Status.CONVERGED else status
    binary = terms.levels.is_binary
    sets = one_hot_sets(rows) if terms.order > 1 and binary else ()
    notes += one_hot_notes(data, sets)
    if data.autocorrelation is not None:
        notes.append(data.autocorrelation)
    if data.plan.sum_at_least:
        notes.append(Note("population", least=data.plan.sum_at_least))
    notes += unseen_notes(data, terms.whole)
    notes += exclusion_notes(data, terms, sets, theta) if binary else ()
    if undetermined.any():
        notes += [boundary_note(data, terms, undetermined, at_limit), Note("try-auto")]
        if estimate.limits is None:
            notes.append(Note("stand-ins"))
    if data.weights is not None:
        notes.append(Note("weights", size=data.effective_size))
    if undetermined.any() and _has_deviance(data) and engine.name == "exact":
        notes.append(Note("nominal-df"))

    likelihoods = Lazy(lambda: _likelihoods(engine, data, seed) if found else _NO_LIKELIHOODS)
    held_out = None if test is None else Quantity(math.nan)
    if test is not None and found:
        held_out, remarks = _held_out(engine, terms, likelihoods(), data, test, estimate, seed)
        notes += remarks
    return Record(
        model=engine.model,
        coding=data.coding,
        rows=data.size,
        method=method,
        status=cast(StatusName, status.label),
        engine=estimate.engine or engine.name,
        estimate=np.where(missing, np.nan, theta),
        confidence=np.where(missing, np.nan, estimate.confidence),
        fdr=fdr,
        moment_gap=gap,
        df=max(0, terms.levels.states - 1 - parameters),
        notes=tuple(notes),
        test_log_likelihood=held_out,
        _at_limit=at_limit,
        _stderr=Lazy(lambda: np.where(missing, np.nan, errors_of(estimate))),
        _likelihoods=likelihoods,
        _misses=Lazy(lambda: goodness_of_fit.misses(engine, data, seed) if found else ()),
        _sets=sets,
        _edge=data.edge or 0,
        _conventions=data.conventions,
        _units=() if machine is None else units_of(machine, data),
        _effects=effects,
        _freedom=estimate.freedom,
        _joint=jax.device_get(joint_tests(estimate, terms)),
        _unshrunk=None
        if estimate.unshrunk is None
        else np.where(missing, np.nan, estimate.unshrunk),
        _usual=Lazy(lambda: Usual.of(data)),
    )


def _has_deviance(data: Dataset) -> bool:
    return data.weights is None and data.study is None and not data.incomplete.any()


def _likelihoods(engine: Engine, data: Dataset, seed: int) -> Likelihoods:
    rows = cast(Observations, engine.data)
    psi = Quantity(math.nan)
    if not data.plan.adjusts:
        psi = engine.psi(seed, None if rows.conditional else rows)
    train = engine.log_likelihood(rows, psi, seed)[1]
    if not (train.exact and _has_deviance(data) and isinstance(engine.model, LogLinear)):
        return Likelihoods(psi, train, math.nan)
    # The divergence from the data cannot be negative, except by rounding.
    deviance = float(np.maximum(0, -2 * data.effective_size * (train.value + data.entropy())))
    return Likelihoods(psi, train, deviance)


def _held_out(
    engine: Engine,
    terms: Terms,
    known: Likelihoods,
    data: Dataset,
    test: Dataset,
    estimate: Estimate,
    seed: int,
) -> tuple[Quantity, list[Note]]:
    """Return the test data's log-likelihood, and the notes on it."""
    rows = test.observations()
    value = engine.log_likelihood(rows, known.psi, seed)[1]
    new = [note for note in (*test.notes, *value.notes) if note not in known.train.notes]
    notes = [*known.train.notes, *(Note("of-test-data", note=note) for note in new)]
    notes += engine.second_opinion(known.psi, value.value, rows, seed)
    if estimate.limits is None or not estimate.undetermined.any():
        return value, notes
    if not value.exact:
        return value, [*notes, Note("stand-ins")]
    likelihood = Likelihood.of(terms, with_completions(terms, rows))
    along_limits = np.asarray(_slope(likelihood, estimate.theta)) @ estimate.limits
    if np.linalg.norm(along_limits) <= _SLOPE_TOLERANCE * test.shares.min():
        return value, notes
    if data.incomplete.any():
        return Quantity(math.nan), [*notes, Note("test-undetermined")]
    return Quantity(-math.inf), [*notes, Note("test-impossible")]
