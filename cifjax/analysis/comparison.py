"""Do two groups differ in their interactions, whatever their base rates?"""

import dataclasses
import functools
import math
from typing import NamedTuple, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from cifjax._kernel import check_seed, whole_number
from cifjax.data import MISSING, Dataset, read
from cifjax.data.columns import position
from cifjax.data.reader import Reading, Source
from cifjax.estimators.newton import maximum_likelihood
from cifjax.exact import Status, TooLargeError, minimize
from cifjax.exact.newton import is_solved
from cifjax.inference.choice import EXACT_VARIABLES, require_exact_fit, with_completions
from cifjax.inference.listing import row_log_probs
from cifjax.lattice import Terms
from cifjax.models import LogLinear
from cifjax.notes import Note
from cifjax.notes.progress import waiting
from cifjax.notes.text import quoted
from cifjax.objectives import Likelihood, Observations
from cifjax.objectives.curvature import NULL_EIGENVALUE
from cifjax.objectives.observations import seen_together
from cifjax.results import display
from cifjax.results.comparison import Comparison

# A permutation draws a number for each observation, which takes a second for this many.
_PERMUTED_ROWS = 10**7
# A permuted G² that is this close to the data's ties with it.
_TIE = 1e-7
# With fewer rows a term in either group, χ² rejects too often.
_ROWS_A_TERM = 10


class _Groups(NamedTuple):
    """The pooled data, each pattern's `counts` in both groups, and their column and labels."""

    pooled: Dataset
    counts: np.ndarray
    name: str
    labels: list[str]


@waiting("comparing")
def compare(
    data: Source, by: str, *, permutations: int = 0, seed: int = 0, **reading: Unpack[Reading]
) -> Comparison:
    """Return the test of the group × pair terms, with the group × variable terms left free.

    `by` is the binary column of the groups. Rows of groups with different base rates are not
    exchangeable, so each of `permutations` deals out the labels by the odds that the null model
    gives each row; with equal base rates, that is a plain shuffle. Other options are the reader's.
    """
    from scipy import stats

    permutations = whole_number("permutations", permutations, least=0)
    check_seed(seed)
    whole = read(data, group=str(by), most_variables=EXACT_VARIABLES, **reading)
    pooled, counts, name, labels = _split(whole, by)
    if permutations and pooled.size > _PERMUTED_ROWS:
        raise TooLargeError(f"permutations take at most {_PERMUTED_ROWS:,} rows. Use the χ² test.")
    terms = Terms.up_to(pooled.n)
    require_exact_fit(terms)
    notes = list(pooled.notes)
    chance = math.nan
    with jax.enable_x64(True):
        rows = with_completions(terms, pooled.observations())
        statistic, null = jax.device_get(_test(terms, rows, counts * 1.0))
        groups = [dataclasses.replace(rows, counts=own * 1.0) for own in counts]
        fits = jax.device_get([maximum_likelihood(terms, group) for group in groups])
        if np.isnan(statistic) or any(fit.status == Status.NOT_CONVERGED for fit in fits):
            raise FloatingPointError("Newton's method did not converge. Try fewer variables.")
        df = len(terms) - terms.n
        if any(fit.undetermined.any() for fit in fits):
            df = _degrees_of_freedom(terms, null, groups)
        if permutations:
            under_first, under_second = (row_log_probs(LogLinear(terms, own), rows) for own in null)
            rng = np.random.default_rng(seed)
            drawn = _permuted(rng, terms, rows, counts, under_second - under_first, permutations)
            chance = (1 + np.count_nonzero(~(drawn < statistic - _TIE))) / (1 + permutations)
            if failures := np.isnan(drawn).sum():
                notes.append(Note("failed-permutations", failures=failures))

    first, second = (np.where(fit.undetermined, np.nan, fit.theta)[pooled.n :] for fit in fits)
    stderr = np.hypot(*(np.asarray(fit.stderr)[pooled.n :] for fit in fits))
    p_values = 2 * stats.norm.sf(abs(second - first) / stderr)
    pairs = display.term_frame(
        [tuple(pooled.variables[i] for i in term) for term in terms][pooled.n :],
        first=first,
        second=second,
        difference=second - first,
        stderr=stderr,
        p_value=p_values,
        adjusted_p_value=_holm(p_values),
    )
    if lost := np.isnan(p_values).sum():
        notes.append(Note("untested-pairs", lost=lost, pairs=len(pairs)))
    if df < len(pairs):
        notes.append(Note("fewer-df", df=df, pairs=len(pairs)))
    sizes = counts.sum(axis=1)
    if not permutations and (lost or sizes.min() < _ROWS_A_TERM * len(terms)):
        notes.append(Note("few-rows"))
    return Comparison(
        by=name,
        groups=dict(zip(labels, sizes.tolist(), strict=True)),
        statistic=float(statistic),
        df=df,
        p_value=float(stats.chi2.sf(statistic, df)) if df else 1.0,
        permutation_p_value=chance,
        pairs=pairs,
        notes=tuple(notes),
    )


def _split(whole: Dataset, by: str) -> _Groups:
    whole.require_unweighted("a comparison")
    place = position(whole.variables, by)
    group = whole.patterns[:, place]
    rows = np.delete(whole.patterns, place, axis=1)
    if whole.n < 3:
        raise ValueError("a comparison needs at least 2 variables beside the groups.")
    used = (group != MISSING) & (rows != MISSING).any(axis=1)
    if len(set(group[used].tolist())) < 2:
        raise ValueError(f"column {quoted(whole.variables[place])} needs rows in two groups.")
    notes = whole.notes
    if not used.all():
        notes += (Note("ungrouped-rows", rows=whole.counts[~used].sum()),)
    coding = whole.coding.of([i for i in range(whole.n) if i != place])
    pooled = Dataset(coding, rows[used], whole.counts[used], notes)
    counts = np.stack([pooled.counts * (group[used] == bit) for bit in (0, 1)])
    return _Groups(pooled, counts, whole.variables[place], list(map(str, whole.levels[place])))


@functools.partial(jax.jit, static_argnums=0)
def _test(terms: Terms, rows: Observations, counts: Array) -> tuple[Array, Array]:
    """Return G², NaN if a fit failed, and each group's θ under shared couplings."""
    n = terms.n
    d = len(terms)
    sizes = counts.sum(axis=1)
    shares = sizes / sizes.sum()
    places = _places(terms)

    def likelihood(own: Array) -> Likelihood:
        return Likelihood.of(terms, dataclasses.replace(rows, counts=own))

    losses = [likelihood(own) for own in counts]

    def objective(shared: Array) -> Array:
        return jnp.stack([shares[g] * losses[g](shared[places[g]]) for g in (0, 1)]).sum()

    def curvature(shared: Array) -> Array:
        total = jnp.zeros((d + n, d + n), shared.dtype)
        for share, loss, own in zip(shares, losses, places, strict=True):
            total = total.at[np.ix_(own, own)].add(share * loss.curvature(shared[own]))
        return total

    def alone(own: Array) -> tuple[Array, Array]:
        loss = likelihood(own)
        solution = loss.minimum(jnp.zeros(d))
        return loss(solution.theta), solution.status

    null = minimize(objective, jnp.zeros(d + n), hessian=curvature)
    best, statuses = jax.lax.map(alone, counts)
    statistic = jnp.maximum(2 * (sizes.sum() * objective(null.theta) - (sizes * best).sum()), 0)
    solved = is_solved(null.status) & is_solved(statuses).all()
    return jnp.where(solved, statistic, jnp.nan), null.theta[places]


def _degrees_of_freedom(terms: Terms, null: np.ndarray, groups: list[Observations]) -> int:
    """Return how many more parameters the groups have apart than under the `null` model.

    As in a Poisson regression, only those count that can move on the states which it leaves
    possible. A pair that a group never observes is no parameter of that group.
    """
    shared = np.zeros((len(terms) + terms.n,) * 2)
    apart = 0
    for theta, group, places in zip(null, groups, _places(terms), strict=True):
        seen = np.asarray(seen_together(group))[*terms.columns.T]
        fisher = np.asarray(LogLinear(terms, theta).fisher()) * np.outer(seen, seen)
        apart += _rank(fisher)
        shared[np.ix_(places, places)] += fisher
    return apart - _rank(shared)


def _rank(fisher: np.ndarray) -> int:
    return int(np.linalg.matrix_rank(fisher, NULL_EIGENVALUE, hermitian=True))


def _places(terms: Terms) -> np.ndarray:
    """Return each group's places in the null model: the first's θ, then the second's biases."""
    n = terms.n
    d = len(terms)
    return np.stack([np.arange(d), np.r_[d : d + n, n:d]])


def _permuted(
    rng: np.random.Generator,
    terms: Terms,
    patterns: Observations,
    counts: np.ndarray,
    log_odds: np.ndarray,
    times: int,
) -> np.ndarray:
    totals = counts.sum(axis=0)
    statistics = []
    rows = np.arange(len(totals)).repeat(totals)
    for _ in range(times):
        # Rosén's Pareto sampling: a sample of fixed size, with these odds of inclusion.
        ranked = np.argpartition(log_odds[rows] + rng.logistic(size=len(rows)), counts[0].sum())
        second = np.bincount(rows[ranked[counts[0].sum() :]], minlength=len(totals))
        dealt = np.stack([totals - second, second]) * 1.0
        statistics.append(float(_test(terms, patterns, dealt)[0]))
    return np.array(statistics)


def _holm(p_values: np.ndarray) -> np.ndarray:
    """Return Holm's adjusted p-values. An untestable pair still counts among the tests."""
    ranked = np.argsort(p_values)
    adjusted = np.empty_like(p_values)
    adjusted[ranked] = np.maximum.accumulate(p_values[ranked] * np.arange(len(ranked), 0, -1))
    return np.minimum(adjusted, 1)
