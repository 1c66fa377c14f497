"""`power`: what a new study of some size would find, by simulating it."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable

import jax
import numpy as np

from cifjax._kernel import OptionError, check_seed, seed_key, whole_number
from cifjax.data import Dataset
from cifjax.data.study import Plan, Study
from cifjax.estimators.estimator import Estimator, lane
from cifjax.estimators.registry import suited
from cifjax.exact import Status, TooLargeError
from cifjax.lattice.space import within_sets
from cifjax.lattice.states import energies
from cifjax.notes import Note
from cifjax.notes.progress import progress, waiting
from cifjax.results import tables
from cifjax.results.fitted import Fitted
from cifjax.results.origin import estimator_of
from cifjax.results.population import Population
from cifjax.results.power import Power
from cifjax.results.stability import selections_of

# A run has many interactions, so few runs give their share well. An approximate fit is dear.
_RUNS = {"exact": 25, "approximate": 5}
# The search for the target doubles or halves the size at most so often.
_MOST_STEPS = 6
_LEAST_ROWS = 10
# A least sum is simulated by keeping the draws that reach it, of which there must be so many.
_LEAST_DRAWS = 5000


@waiting("simulating")
def power(
    result: Fitted,
    rows: int | Iterable[int] | None = None,
    *,
    target: float = 0.8,
    runs: int | None = None,
    seed: int = 0,
) -> Power:
    """Return the share of a fit's selected interactions that new studies of so many `rows` find.

    Each of the `runs` draws rows from the model with its other interactions at zero, and fits and
    selects as `result` did. A row counts for as much as the fit's own, whatever their design. By
    default the sizes are half, once and twice the fit's. `needed` is the size for the `target`.
    """
    import pandas as pd

    check_seed(seed)
    if not isinstance(result, Fitted):
        raise ValueError(f"power takes a fit of terms, but got {type(result).__name__}.")
    if rows is None:
        rows = [max(_LEAST_ROWS, round(result.rows * factor)) for factor in (0.5, 1, 2)]
    rows = rows if isinstance(rows, Iterable) else [rows]
    if not (sizes := [whole_number("rows", size, least=_LEAST_ROWS) for size in rows]):
        raise OptionError("rows", "must have at least one size.")
    if not 0 < target < 1:
        raise OptionError("target", f"must lie between 0 and 1, such as 0.8, but is {target!r}.")
    runs = _RUNS[result.engine] if runs is None else whole_number("runs", runs, least=2)
    if not result.selected.any():
        raise ValueError(Note("nothing-to-find"))
    if result._usual is None and result.plan.options:
        raise ValueError(Note("needs-errors", user="a plan with a design"))
    result._require_probabilities(result.variables, warn=False)
    notes: list[str] = [Note("power-truth"), *result.cautions]
    efficiency = 1.0 if result._usual is None else result._usual().efficiency
    notes += [Note("power-design", efficiency=efficiency)] * (round(efficiency, 2) < 1)
    estimator = estimator_of(result, result._origin, notes).for_interactions()
    truth = _truth(result._population(seed))

    @functools.cache
    def shares(size: int) -> np.ndarray:
        worth = max(2, round(size * efficiency))
        each = progress(f"{size:,} rows", range(runs), unit="run")
        return np.array([_run(truth, estimator, worth, run) for run in each])

    means = np.array([shares(size).mean(axis=0) for size in sizes])
    errors = [shares(size)[:, 0].std(ddof=1) / math.sqrt(runs) for size in sizes]
    columns = {"found": means[:, 0], "wrong": means[:, 1], "stderr": errors}
    needed = _needed(lambda size: float(shares(size)[:, 0].mean()), sizes, target, notes)
    notes += [Note("power-searched")] * (shares.cache_info().currsize > len(set(sizes)))
    return Power(
        pd.DataFrame(columns, pd.Index(sizes, name="rows")), tuple(notes), target, needed, runs
    )


def _truth(fitted: Population) -> Population:
    """Return the population without the unselected interactions, at about the same base rates."""
    fit = fitted.fit
    terms = fit.terms
    theta = np.array(fitted.model.theta)
    removed = theta * (terms.sizes > 1) * ~fit.selected * np.isfinite(fit.estimate)
    removed *= ~within_sets(terms, fit._sets)
    rows = fitted.draws.rows[: _LEAST_DRAWS * 4].astype(float)
    with jax.enable_x64(True):
        lost = np.asarray(energies(terms, removed, rows))
    indicators = terms.levels.indicators(rows)
    theta -= removed
    theta[: terms.mains] += np.linalg.lstsq(indicators - indicators.mean(axis=0), lost)[0]
    truth = Population.of(fit, fitted.model.with_theta(theta), fitted.values, fitted.seed)
    if len(truth.observable) < min(_LEAST_DRAWS, len(truth.draws.rows)):
        raise TooLargeError("too few of the model's rows reach the least sum to simulate a study.")
    return truth


def _run(truth: Population, estimator: Estimator, size: int, run: int) -> tuple[float, float]:
    """Return one simulated study's shares found and wrong. A fit that fails finds nothing."""
    fit = truth.fit
    rows, counts = truth.sample(size, run)
    plan = Plan(sum_at_least=fit.plan.sum_at_least, sum_terms=fit.plan.sum_terms)
    nowhere = np.zeros(len(rows), int)
    study = Study(plan, np.zeros((len(rows), 0)), nowhere, nowhere) if plan.options else None
    data = dataclasses.replace(
        Dataset.from_rows(fit.coding, rows, counts, study=study), edge=fit._edge
    )
    estimator, observations = suited(estimator, fit.terms, data.to_fit())
    with jax.enable_x64(True):
        found = jax.device_get(lane(estimator, seed_key(run), fit.terms, observations, True))
    if found.status == Status.NOT_CONVERGED:
        return 0.0, 0.0
    lanes = jax.tree.map(lambda leaf: np.asarray(leaf)[None], found)
    ((theta, selection),) = selections_of(dataclasses.replace(fit, _freedom=math.inf), lanes)
    leads = tables.leads(fit.terms)
    alike = (theta * fit.estimate > 0) | tables.is_tabled(fit.terms)
    right = (selection.selected & fit.selected & alike)[leads].sum()
    chosen = selection.selected[leads].sum()
    return right / fit.selected[leads].sum(), (chosen - right) / max(1, chosen)


def _needed(
    found: Callable[[int], float], sizes: list[int], target: float, notes: list[str]
) -> int | None:
    """Return the size at which `found` reaches the target, to two digits."""
    enough = min((size for size in sizes if found(size) >= target), default=None)
    short = max((size for size in sizes if size < (enough or math.inf)), default=None)
    for _ in range(_MOST_STEPS):
        if short is None and enough is not None:
            size = max(_LEAST_ROWS, enough // 2)
        elif short is not None and enough is None:
            size = 2 * short
        elif short is not None and enough is not None and enough > 2 * short:
            size = round(math.sqrt(short * enough))
        else:
            break
        short, enough = (short, size) if found(size) >= target else (size, enough)
    if enough is None:
        notes.append(Note("power-unreached", rows=short))
    if short is None or enough is None:
        return enough
    between = np.interp(target, [found(short), found(enough)], np.log([short, enough]))
    return round(float(f"{math.exp(between):.2g}"))
