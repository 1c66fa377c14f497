"""The bootstrap of a fit: intervals and selection frequencies for any method."""

from collections.abc import Iterator

import jax
import numpy as np

from cifjax.data import MISSING
from cifjax.estimators.refits import Refits, Sample, resample
from cifjax.exact import Status
from cifjax.exact.memory import require_memory
from cifjax.lattice import Terms
from cifjax.notes import Note
from cifjax.notes.progress import waiting
from cifjax.objectives import Observations
from cifjax.objectives.dependence import Dependence
from cifjax.results import roles
from cifjax.results.bootstrap import Bootstrap
from cifjax.results.family import FamilyBootstrap, FamilyFit
from cifjax.results.fitted import Fitted
from cifjax.results.stability import selections_of

# A term of a resample is held in its lane, in the joined lanes, and in the estimates.
_BYTES_AN_ENTRY = 80
# A stand-in for a limit at infinity is far beyond this. A smaller one has no known sign.
_RUNAWAY = 10
# With fewer degrees of freedom, a 95% interval by percentiles covers less than about 92%.
_ENOUGH_UNITS = 20


def require_resamples(resamples: int, terms: Terms, data: Observations, *, hidden: bool) -> None:
    """Raise `ValueError` before any work, if a fit cannot have such a bootstrap."""
    if hidden:
        reason = "differ from one resample to the next, and so cannot be matched"
        raise ValueError(Note("not-for-hidden", verb="the bootstrap", reason=reason))
    needed = (
        _BYTES_AN_ENTRY * resamples * (len(terms) + terms.levels.width * data.covariates.shape[1])
    )
    require_memory(needed, f"{resamples:,} resamples", "Draw fewer.")


@waiting("the bootstrap")
def bootstrapped(fit: Fitted, resamples: int, level: float) -> Bootstrap:
    """Return the bootstrap of a fit that still has its data."""
    refits = fit._for_resamples()
    constant: list[bool] = []
    lanes = refits.many(_resamples(refits, constant), resamples, "resampling")

    stopped = lanes.status == Status.NOT_CONVERGED
    unsettled = stopped & refits.estimator.takes_steps & np.isfinite(lanes.theta).all(axis=1)
    failed = np.asarray(stopped & ~unsettled)
    on_boundary = (lanes.status == Status.BOUNDARY) | lanes.undetermined.any(axis=1)
    # A cluster that was not drawn leaves its own effects open, and with them the main effects.
    absent = fit.plan.within_clusters and bool(fit.plan.short_series or not fit.plan.time)
    if absent:
        on_boundary = lanes.undetermined[:, fit.terms.sizes > 1].any(axis=1)
    limits = np.where(abs(lanes.theta) > _RUNAWAY, np.copysign(np.inf, lanes.theta), np.nan)
    estimates = np.where(lanes.undetermined, limits, lanes.theta)
    estimates[failed] = np.nan
    effects = lanes.effects
    effects = None if effects is None else np.where(failed[:, None, None], np.nan, effects)
    troubles = {
        "constant-resamples": np.array(constant),
        "boundary-resamples": on_boundary & ~failed,
        "unsettled-resamples": unsettled,
        "failed-resamples": failed,
    }
    notes = [
        Note(kind, hit=hit.sum(), resamples=resamples)
        for kind, hit in troubles.items()
        if hit.any()
    ]
    notes += [Note("absent-clusters")] * absent
    dependence = Dependence.of(refits.data)
    if dependence is not None and dependence.freedom < _ENOUGH_UNITS:
        notes.append(Note("few-units-to-resample", freedom=dependence.freedom))
    degenerate = int(np.any(list(troubles.values()), axis=0).sum())
    selections = list(selections_of(fit, lanes))
    selected = np.array([selection.selected for _, selection in selections])
    selected = selected[~failed].sum(axis=0) / max(1, (~failed).sum())
    networks = np.array(
        [roles.edge_weights(fit.terms, *selection, fit._sets) for selection in selections]
    )
    networks[failed] = np.nan
    all_notes = (*fit.notes, *notes)
    return Bootstrap(fit, estimates, selected, level, degenerate, all_notes, effects, networks)


@waiting("the bootstrap")
def of_family(fit: FamilyFit, refits: Refits, resamples: int, level: float) -> FamilyBootstrap:
    """Return the same for a family of one's own. Each resample starts at the fit."""
    if fit.status == "converged":
        with jax.enable_x64(True):
            refits = refits._replace(
                estimator=refits.estimator.for_resamples(refits.seed, fit.estimate)
            )
    lanes = refits.many(_resamples(refits, []), resamples, "resampling")
    failed = np.asarray((lanes.status == Status.NOT_CONVERGED) & (not refits.estimator.takes_steps))
    vectors = np.where(failed[:, None], np.nan, lanes.theta)
    has_errors = fit._estimate.covariance is not None
    estimates = np.where(has_errors & np.isnan(np.asarray(lanes.stderr)), np.nan, vectors)
    hit = int(np.count_nonzero(lanes.status != Status.CONVERGED))
    notes = [Note("failed-resamples", hit=failed.sum(), resamples=resamples)] * bool(failed.any())
    return FamilyBootstrap(fit, estimates, level, hit, (*fit.notes, *notes), vectors)


def _resamples(refits: Refits, constant: list[bool]) -> Iterator[Sample]:
    """Yield resamples, and note of each whether it has a constant column."""
    data = refits.data
    highest = np.asarray(data.rows, np.uint8)
    lowest = np.where(data.gaps, np.uint8(MISSING), highest)
    rng = np.random.default_rng(refits.seed)
    while True:
        sample = resample(rng, data)
        drawn = sample.counts > 0
        constant.append(bool((highest[drawn].max(axis=0) <= lowest[drawn].min(axis=0)).any()))
        yield sample
