"""Do groups differ in their interactions, whatever their base rates?"""

import dataclasses
import math
from typing import TYPE_CHECKING, Unpack, cast

import jax
import numpy as np

from cifjax import limits
from cifjax._kernel import OptionError, check_seed, whole_number
from cifjax.analysis.groups import dependent, ratio, wide
from cifjax.analysis.groups.splitting import Groups, pairing_notes, split
from cifjax.analysis.terms import NamedTerms, named_terms
from cifjax.data import read
from cifjax.data.reader import Reading, Source
from cifjax.estimators.estimate import Estimate
from cifjax.estimators.newton import maximum_likelihood
from cifjax.estimators.options import one_of
from cifjax.exact import Status, TooLargeError
from cifjax.inference.choice import require_exact_fit, with_completions
from cifjax.lattice import Terms
from cifjax.notes import Note
from cifjax.notes.progress import waiting
from cifjax.objectives import Observations
from cifjax.objectives.design import Design
from cifjax.results import display
from cifjax.results.comparison import Comparison

if TYPE_CHECKING:
    import pandas as pd

# A permutation draws a number for each observation, which takes a second for this many.
_PERMUTED_ROWS = 10**7
# A permuted G² that is this close to the data's ties with it.
_TIE = 1e-7
# Up to each number of variables, so many resamples correct G². Fewer only cost a little power.
_CORRECTING_DRAWS = {12: 99, 18: 39, 24: 9, limits.EXACT_VARIABLES: 3}
# With fewer degrees of freedom in a group, its clusters are too few for a test to be of much use.
_FEW_CLUSTERS = 5
# It keeps a difference with no error from making its pair's matrix singular.
_LEAST_VARIANCE = 1e-14


@waiting("comparing")
def compare(
    data: Source,
    by: str,
    *,
    order: int = 2,
    terms: NamedTerms | None = None,
    paired: str | None = None,
    cluster: str | None = None,
    permutations: int = 0,
    engine: str = "auto",
    seed: int = 0,
    **reading: Unpack[Reading],
) -> Comparison:
    """Return the test of the group × pair terms, with the group × variable terms left free.

    `by` is the column of the groups. `paired` is that of people who have a row in several groups,
    and `cluster` that of any rows that may be dependent. `order` and `terms` say which
    interactions the groups have, as in `fit`. Other options are the reader's.

    Rows of groups with different base rates are not exchangeable, so each of `permutations` deals
    out the labels by the odds that the null model gives each row; with equal base rates, that is a
    plain shuffle. A few such resamples also correct the `p_value` of a small sample.

    Past 36 variables, and up to 200, the `engine` is "approximate". A score test then takes the
    place of G², with its p-value from 399 such deals, or `permutations` if those are more. Each
    pair is tested by the groups' pseudo-likelihoods. That engine takes no pairs or clusters.
    """
    permutations = whole_number("permutations", permutations, least=0)
    order = whole_number("order", order, least=2)
    check_seed(seed)
    one_of("auto", "exact", "approximate")("engine", engine)
    if paired is not None and cluster is not None:
        raise ValueError(Note("paired-and-cluster"))
    cluster = cluster if paired is None else paired
    whole = read(
        data, group=str(by), cluster=cluster, most_variables=limits.COMPARED_VARIABLES, **reading
    )
    whole.require_unweighted("a comparison")
    whole.require_designs("a comparison", ["cluster"])
    parts = split(whole, str(by))
    pooled = parts.pooled
    if permutations and pooled.study is not None:
        raise ValueError(Note("dependent-permutations"))
    if permutations and pooled.size > _PERMUTED_ROWS:
        raise TooLargeError(f"permutations take at most {_PERMUTED_ROWS:,} rows. Use the χ² test.")
    if engine == "approximate" or (engine == "auto" and pooled.n > limits.EXACT_VARIABLES):
        if order > 2 or terms is not None:
            raise ValueError(Note("wide-terms", most=limits.EXACT_VARIABLES))
        return _of_many(parts, permutations, seed)
    notes = [*pooled.notes, *(pairing_notes(parts) if paired is not None else ())]
    if terms is None:
        chosen = Terms.up_to(pooled.n, order)
    else:
        chosen = named_terms(pooled.variables, terms, require_exact_fit, notes)
    if chosen.order == 1:
        raise OptionError("terms", "must name an interaction to compare.")
    require_exact_fit(chosen)
    return _exactly(parts, chosen, permutations, seed, notes)


def _exactly(
    parts: Groups, terms: Terms, permutations: int, seed: int, notes: list[str]
) -> Comparison:
    """Return the comparison by the exact engine."""
    from scipy import stats

    pooled, counts, name, labels = parts
    rng = np.random.default_rng(seed)
    with jax.enable_x64(True):
        designed = with_completions(terms, pooled.observations())
        rows = dataclasses.replace(designed, design=None)
        statistic, null = ratio.likelihood_ratio(terms, rows, counts)
        groups = [dataclasses.replace(rows, counts=own * 1.0) for own in counts]
        fits = jax.device_get([maximum_likelihood(terms, group) for group in groups])
        if np.isnan(statistic) or any(fit.status == Status.NOT_CONVERGED for fit in fits):
            raise FloatingPointError("Newton's method did not converge. Try fewer variables.")
        pair_count = len(terms) - terms.n
        df = most = pair_count * (len(groups) - 1)
        if any(fit.undetermined.any() for fit in fits):
            df = ratio.degrees_of_freedom(terms, null, groups)
        p_value = plain = float(stats.chi2.sf(statistic, df)) if df else 1.0
        chance = math.nan
        if permutations:
            deals = (ratio.permuted if len(groups) == 2 else ratio.dealt)(
                rng, terms, rows, counts, null
            )
            drawn = ratio.ratios(terms, rows, deals, permutations)
            chance = (1 + np.count_nonzero(~(drawn < statistic - _TIE))) / (1 + permutations)
            if failures := np.isnan(drawn).sum():
                notes.append(Note("failed-permutations", failures=failures))
        covariances = None
        freedom = math.inf
        if designed.design is not None:
            groups = [dataclasses.replace(own, design=designed.design) for own in groups]
            covariances, freedom = dependent.covariances(terms, [own.theta for own in fits], groups)
            p_value = _by_flips(rng, terms, null, groups, str(pooled.plan.cluster), notes)
            notes += [Note("few-clusters")] * (freedom < _FEW_CLUSTERS)
        elif df and not ratio.is_large(terms, null, groups):
            p_value = _corrected(seed, terms, rows, counts, null, statistic, df, notes)

    pairs = _pairs(terms, pooled.variables, fits, covariances, freedom, notes)
    if df < most:
        notes.append(Note("fewer-df", df=df, pairs=most))
    return Comparison(
        by=name,
        groups=dict(zip(labels, counts.sum(axis=1).tolist(), strict=True)),
        statistic=statistic,
        df=df,
        p_value=p_value,
        permutation_p_value=chance,
        pairs=pairs,
        notes=tuple(notes),
        chi2_p_value=plain,
        stderr_df=freedom,
    )


def _of_many(parts: Groups, permutations: int, seed: int) -> Comparison:
    """Return the comparison by the approximate engine."""
    pooled, counts, name, labels = parts
    if pooled.n > limits.COMPARED_VARIABLES:
        limit = {"most": limits.COMPARED_VARIABLES, "variables": pooled.n}
        raise TooLargeError(Note("too-wide", work="a comparison", **limit))
    if pooled.study is not None:
        raise ValueError(Note("wide-clusters", most=limits.EXACT_VARIABLES))
    rows = pooled.observations()
    deals = max(permutations, wide.DEALS)
    with jax.enable_x64(True):
        test = wide.score_test(rows, counts, deals, seed)
        fits = wide.group_fits(Terms.up_to(pooled.n), rows, counts, seed)
    notes = [*pooled.notes, Note("score-test", deals=deals, least=1 / (1 + deals))]
    notes += [Note("cells-under-null")] * bool(pooled.incomplete.any())
    pairs = _pairs(Terms.up_to(pooled.n), pooled.variables, fits, None, math.inf, notes)
    return Comparison(
        by=name,
        groups=dict(zip(labels, counts.sum(axis=1).tolist(), strict=True)),
        statistic=test.statistic,
        df=test.df,
        p_value=test.p_value,
        permutation_p_value=test.p_value if permutations else math.nan,
        pairs=pairs,
        notes=tuple(notes),
        engine="approximate",
    )


def _pairs(
    terms: Terms,
    variables: tuple[str, ...],
    fits: list[Estimate],
    covariances: np.ndarray | None,
    freedom: float,
    notes: list[str],
) -> "pd.DataFrame":
    """Return each pair's test. Without `covariances`, the groups' fits are independent."""
    n = len(variables)
    if covariances is None:
        variances = np.transpose([np.asarray(fit.stderr)[n:] ** 2 for fit in fits])
        covariances = variances[:, :, None] * np.eye(len(fits))
    estimates = np.transpose([np.where(fit.undetermined, np.nan, fit.theta) for fit in fits])
    names = [tuple(variables[i] for i in term) for term in terms][n:]
    pairs = display.term_frame(names, **_pair_tests(estimates[n:], covariances, freedom))
    if lost := pairs["p_value"].isna().sum():
        notes.append(Note("untested-pairs", lost=lost, pairs=len(pairs)))
    return pairs


def _corrected(
    seed: int,
    terms: Terms,
    rows: Observations,
    counts: np.ndarray,
    null: np.ndarray,
    statistic: float,
    df: int,
    notes: list[str],
) -> float:
    """Return the p-value of G² over its mean in resamples (Bartlett's correction; Rocke 1989).

    That ratio has an F distribution, which allows for the mean's own noise.
    """
    from scipy import stats

    times = next(draws for most, draws in _CORRECTING_DRAWS.items() if terms.n <= most)
    deals = ratio.dealt(np.random.default_rng([seed, 1]), terms, rows, counts, null)
    drawn = ratio.ratios(terms, rows, deals, times)
    drawn = drawn[np.isfinite(drawn)]
    if not drawn.sum() > _TIE:
        notes.append(Note("uncorrected"))
        return float(stats.chi2.sf(statistic, df))
    notes.append(Note("few-rows", draws=len(drawn), mean=drawn.mean()))
    return float(stats.f.sf(statistic / drawn.mean(), df, df * len(drawn)))


def _by_flips(
    rng: np.random.Generator,
    terms: Terms,
    null: np.ndarray,
    groups: list[Observations],
    name: str,
    notes: list[str],
) -> float:
    clusters = cast(np.ndarray, cast(Design, groups[0].design).clusters)
    p_value, flips = dependent.flip_test(rng, terms, null, groups, clusters)
    notes.append(Note("flipped-clusters", name=name, flips=flips, clusters=clusters.max() + 1))
    return p_value


def _pair_tests(
    estimates: np.ndarray, covariances: np.ndarray, freedom: float
) -> dict[str, object]:
    """Return the columns of each pair's Wald test, from its `estimates[pairs, groups]`."""
    from scipy import stats

    count = estimates.shape[1] - 1
    lost = np.isnan(estimates.sum(axis=1))
    known = np.where(lost[:, None], 0, estimates)
    covariances = np.where(lost[:, None, None], np.eye(count + 1), covariances)
    contrasts = np.diff(np.eye(count + 1), axis=0)
    differences = known @ contrasts.T
    spreads = contrasts @ covariances @ contrasts.T + _LEAST_VARIANCE * np.eye(count)
    wald = (differences * np.linalg.solve(spreads, differences[:, :, None])[:, :, 0]).sum(axis=1)
    if math.isinf(freedom):
        p_values = stats.chi2.sf(wald, count)
    else:
        p_values = stats.f.sf(wald / count, count, freedom)
    p_values = np.where(lost, np.nan, p_values)
    shown: dict[str, object]
    if count == 1:
        shown = {"first": estimates[:, 0], "second": estimates[:, 1]}
        contrast = contrasts.repeat(len(known), axis=0)
    else:
        shown = {"estimates": list(map(tuple, estimates.tolist()))}
        contrast = np.eye(count + 1)[known.argmax(axis=1)] - np.eye(count + 1)[known.argmin(axis=1)]
    variances = np.einsum("pg,pgh,ph->p", contrast, covariances, contrast)
    return shown | {
        "difference": (contrast * estimates).sum(axis=1),
        "stderr": np.where(lost, np.nan, np.sqrt(np.maximum(variances, 0))),
        "p_value": p_values,
        "adjusted_p_value": _holm(p_values),
    }


def _holm(p_values: np.ndarray) -> np.ndarray:
    """Return Holm's adjusted p-values. An untestable pair still counts among the tests."""
    ranked = np.argsort(p_values)
    adjusted = np.empty_like(p_values)
    adjusted[ranked] = np.maximum.accumulate(p_values[ranked] * np.arange(len(ranked), 0, -1))
    return np.minimum(adjusted, 1)
