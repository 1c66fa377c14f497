"""The bootstrap: intervals and selection frequencies for any method."""

import dataclasses

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from cifjax._kernel import AnyArray, check_seed, seed_key, whole_number
from cifjax.analysis.fitting import Problem, pose, solve
from cifjax.analysis.terms import NamedTerms
from cifjax.data import Dataset
from cifjax.data.reader import Source
from cifjax.estimators.designed import effect_count
from cifjax.estimators.estimator import Estimator, Lane, lane
from cifjax.estimators.registry import Method
from cifjax.exact import Status
from cifjax.exact.memory import at_once, memory_limit, require_memory
from cifjax.inference.choice import numbers_a_fit
from cifjax.lattice import Terms
from cifjax.lattice.one_hot import Sets
from cifjax.notes import Note
from cifjax.notes.progress import progress, waiting
from cifjax.objectives import Observations
from cifjax.objectives.dependence import Pooling, cosine_count
from cifjax.results.bootstrap import Bootstrap
from cifjax.results.selection import FDR, check_fdr, select

# Resamples in a batch, and the floats that they may hold. More would outgrow a CPU's caches.
_LANES = 20
_BATCH_NUMBERS = 2**24
# A float64, in a batch that takes half of the memory.
_BYTES_A_NUMBER = 16
# A term of a resample is held in its lane, in the joined lanes, and in the estimates.
_BYTES_AN_ENTRY = 64
# A stand-in for a limit at infinity is far beyond this. A smaller one has no known sign.
_RUNAWAY = 10
# Above this confidence a term is more likely there than not.
_LIKELY = 0.5
# With fewer degrees of freedom, a 95% interval by percentiles covers less than about 92%.
_ENOUGH_UNITS = 20


@waiting("the bootstrap")
def bootstrap(
    data: Source,
    method: Method = "auto",
    order: int = 2,
    *,
    resamples: int = 1000,
    level: float = 0.95,
    terms: NamedTerms | None = None,
    fdr: float = FDR,
    seed: int = 0,
    **options: object,
) -> Bootstrap:
    """Return `fit`'s estimate on each of many resamples of the rows. The options are `fit`'s.

    A row that `counts` repeats is drawn as that many rows, and a row keeps its sampling weight.
    With `cluster` whole clusters are drawn, and with `time` blocks of consecutive rows.
    """
    resamples = whole_number("resamples", resamples, least=1)
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, but is {level}.")
    check_seed(seed)
    fdr = check_fdr(fdr)
    if options.get("hidden") is not None:
        reason = "differ from one resample to the next, and so cannot be matched"
        raise ValueError(Note("not-for-hidden", verb="the bootstrap", reason=reason))
    problem = pose(data, method, order, terms, options)
    needed = _BYTES_AN_ENTRY * resamples * (len(problem.terms) + effect_count(problem.observations))
    require_memory(needed, f"{resamples:,} resamples", "Draw fewer.")
    fit = solve(problem, None, seed, fdr)
    # From far out on the boundary, Newton's method would have a long way back.
    start = np.asarray(fit.model.theta) * (fit.status == "converged")
    problem = problem._replace(estimator=problem.estimator.for_resamples(seed, start))
    with jax.enable_x64(True):
        lanes, constant = _resample(problem, resamples, seed)

    stopped = lanes.status == Status.NOT_CONVERGED
    unsettled = stopped & problem.estimator.takes_steps & np.isfinite(lanes.theta).all(axis=1)
    failed = stopped & ~unsettled
    on_boundary = (lanes.status == Status.BOUNDARY) | lanes.undetermined.any(axis=1)
    # A cluster that was not drawn leaves its own effects open, and with them the main effects.
    absent = fit.plan.within_clusters and not fit.plan.time
    if absent:
        on_boundary = lanes.undetermined[:, problem.terms.sizes > 1].any(axis=1)
    limits = np.where(abs(lanes.theta) > _RUNAWAY, np.copysign(np.inf, lanes.theta), np.nan)
    estimates = np.where(lanes.undetermined, limits, lanes.theta)
    estimates[failed] = np.nan
    effects = lanes.effects
    effects = None if effects is None else np.where(failed[:, None, None], np.nan, effects)
    troubles = {
        "constant-resamples": constant,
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
    pooling = Pooling.of(problem.observations)
    if pooling is not None and pooling.freedom < _ENOUGH_UNITS:
        notes.append(Note("few-units-to-resample", freedom=pooling.freedom))
    degenerate = int(np.any(list(troubles.values()), axis=0).sum())
    # A method without confidences has NaN for each.
    kept = lanes.kept & ~(lanes.confidence <= _LIKELY)
    selected = np.sum(kept[~failed], axis=0) / max(1, (~failed).sum())
    chosen = _chosen(
        problem.terms, jax.tree.map(lambda own: own[~failed], lanes), fdr, fit._sets, fit.stderr_df
    )
    return Bootstrap(
        fit, estimates, selected, level, degenerate, (*fit.notes, *notes), chosen, effects
    )


def _chosen(terms: Terms, lanes: Lane, fdr: float, sets: Sets, freedom: float) -> np.ndarray:
    """Return in what share of the lanes each term is selected; NaN if no lane could select."""
    numbers = np.array([lanes.theta, lanes.stderr, lanes.confidence])
    numbers[:, lanes.undetermined] = np.nan
    selections = [
        select(terms, theta, stderr, confidence, fdr, sets, freedom)
        for theta, stderr, confidence in numbers.swapaxes(0, 1)
    ]
    if all(selection.basis == "none" for selection in selections):
        return np.full(len(terms), np.nan)
    return np.mean([selection.selected for selection in selections], axis=0)


def _resample(problem: Problem, resamples: int, seed: int) -> tuple[Lane, np.ndarray]:
    """Return every resample's lane, and whether it has a constant column.

    Patterns that were not drawn stay, with a count of 0, so that all resamples have one shape.
    """
    data, observations, terms, _, estimator = problem
    key = seed_key(seed)
    rng = np.random.default_rng(seed)
    size = _batch_size(problem, resamples)
    batches = []
    for first in progress("resampling", range(0, resamples, size), unit="batch"):
        counts, resampled = _drawn(rng, data, observations, size)
        if _is_mapped(problem):
            lanes = _mapped(estimator, key, terms, observations, first + np.arange(size), counts)
        else:
            alone = _lane(estimator, key, terms, resampled, first, counts[0])
            lanes = jax.tree.map(lambda leaf: leaf[None], alone)
        never_off, never_on = (counts @ (data.patterns == bit) == 0 for bit in (0, 1))
        batches.append((jax.device_get(lanes), (never_off | never_on).any(axis=1)))
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:resamples], *batches)


def _drawn(
    rng: np.random.Generator, data: Dataset, observations: Observations, size: int
) -> tuple[np.ndarray, Observations]:
    """Return the counts of `size` resamples, which is 1 for dependent rows, and the rows to fit."""
    design = observations.design
    if design is None or not design.dependent:
        return rng.multinomial(data.size, data.counts / data.size, size).astype(float), observations
    if design.clusters is None:
        # Blocks go round the end, so that every row is drawn as often (Politis and Romano 1992).
        length = len(data.counts)
        blocks = cosine_count(observations)
        starts = rng.integers(length, size=(blocks, 1))
        drawn = (starts + np.arange(-(-length // blocks))).ravel()[:length] % length
        copies = np.bincount(drawn, minlength=length)
    else:
        count = design.clusters.max() + 1
        copies = np.bincount(rng.integers(count, size=count), minlength=count)[design.clusters]
    design = dataclasses.replace(design, copies=copies)
    return (data.counts * copies * 1.0)[None], dataclasses.replace(observations, design=design)


def _is_mapped(problem: Problem) -> bool:
    return problem.estimator.traceable and problem.observations.design is None


def _batch_size(problem: Problem, resamples: int) -> int:
    if not _is_mapped(problem):
        return 1
    rows = len(problem.observations.rows)
    numbers = numbers_a_fit(problem.terms) + problem.estimator.numbers_held(problem.terms, rows)
    numbers += rows * len(problem.terms)
    if (completions := problem.observations.completions) is not None:
        numbers += 4 * completions.size
    room = min(at_once(_BATCH_NUMBERS), memory_limit() / _BYTES_A_NUMBER)
    return int(np.clip(room // numbers, 1, min(at_once(_LANES), resamples)))


def _lane(
    estimator: Estimator,
    key: PRNGKeyArray,
    terms: Terms,
    data: Observations,
    number: Array | int,
    counts: AnyArray,
) -> Lane:
    resample = dataclasses.replace(data, counts=counts)
    return lane(estimator, jax.random.fold_in(key, number), terms, resample, errors=True)


_mapped = eqx.filter_jit(eqx.filter_vmap(_lane, in_axes=(None, None, None, None, 0, 0)))
