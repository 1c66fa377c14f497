"""Do groups differ in their interactions, whatever their base rates?"""

import dataclasses
import math

import jax
import numpy as np

from cifjax import limits
from cifjax._kernel import Keywords, OptionError, check_seed, whole_number
from cifjax.analysis.groups import dependent, margins, ratio, wide
from cifjax.analysis.groups.differences import Apart
from cifjax.analysis.groups.splitting import (
    Groups,
    crossed,
    observations_of,
    pairing_notes,
    pointers,
    split,
)
from cifjax.analysis.score_test import Units, is_unequal
from cifjax.analysis.terms import NamedTerms, named_terms
from cifjax.data import read
from cifjax.data.columns import matches
from cifjax.data.design_options import without_curves
from cifjax.data.designs import checked, columns_of
from cifjax.data.options import Source
from cifjax.estimators.newton import maximum_likelihood
from cifjax.estimators.options import one_of
from cifjax.exact import Status, TooLargeError
from cifjax.inference.choice import (
    can_be_exact,
    require_exact_fit,
    require_newton,
    with_completions,
)
from cifjax.lattice import Terms
from cifjax.notes import Note, message_of
from cifjax.notes.progress import waiting
from cifjax.objectives import Observations
from cifjax.results.comparison import Comparison

# A permutation draws a number for each observation, which takes a second for this many.
_PERMUTED_ROWS = 10**7
# A permuted G² that is this close to the data's ties with it.
_TIE = 1e-7
# Up to each number of variables, so many resamples correct G². Fewer only cost a little power.
_CORRECTING_DRAWS = {8: 99, 18: 39, 24: 9, limits.COMPARED_VARIABLES: 3}
# With fewer degrees of freedom in a group, its clusters are too few for a test to be of much use.
_FEW_CLUSTERS = 5


@waiting("comparing")
def compare(
    data: Source,
    by: str,
    *,
    order: int = 2,
    terms: NamedTerms | None = None,
    paired: str | None = None,
    between: str | None = None,
    cluster: str | None = None,
    permutations: int = 0,
    engine: str = "auto",
    seed: int = 0,
    **reading: object,
) -> Comparison:
    """Return the test of the group × pair terms, with the group × variable terms left free.

    `by` is the column of the groups, and `paired` that of people who have a row in several. `order`
    and `terms` say which interactions the groups have, as in `fit`. Other options are the reader's,
    and those of a study's design. Each group has its own effects of any covariates. `between` is
    a column of arms: the test is then that the change from one group to the other is alike in all.

    Rows of groups with different base rates are not exchangeable, so each of `permutations` deals
    out the labels by the odds that the null model gives each row; with equal base rates, that is a
    plain shuffle. A few such resamples also correct the `p_value` of a small sample. Where rows are
    unequal or dependent, it is a score test's, by random signs.

    Past the reach of exact fits, and up to 200 variables, the `engine` is "approximate". Each pair
    is then tested by the groups' pseudo-likelihoods. All pairs of plain rows get a score test, with
    its p-value from 399 deals, or `permutations` if those are more. Anything else gets the test of
    the clearest difference.
    """
    permutations = whole_number("permutations", permutations, least=0)
    order = whole_number("order", order, least=2)
    check_seed(seed)
    one_of("auto", "exact", "approximate")("engine", engine)
    if paired is not None and cluster is not None:
        raise ValueError(Note("paired-and-cluster"))
    options: Keywords = {**reading, "cluster": cluster if paired is None else paired}
    if between is not None and (permutations or matches([str(by)], str(between))):
        raise OptionError("between", "takes a column other than the groups', and no permutations.")
    for option in ("covariates", "categorical", "moderators"):
        # The groups have their own main effects anyway.
        names = columns_of(checked({option: options.get(option)}), option)
        options[option] = [name for name in names if not matches([name], by)] or None
    if between is not None:
        options["categorical"] = [*(options["categorical"] or ()), between]
    whole = read(data, group=str(by), most_variables=limits.COMPARED_VARIABLES, **options)
    whole.require_designs("a comparison", without_curves(), "each group would need a smoothness")
    advice = pointers(whole, str(by))
    try:
        groups = split(whole.allowing_for_order(), str(by))
        groups = groups if between is None else crossed(groups, str(between))
        notes = [*groups.pooled.notes, *advice]
        notes += pairing_notes(groups) if paired is not None else ()
        return _compared(groups, order, terms, permutations, engine, seed, notes)
    except (ValueError, FloatingPointError) as error:
        if not advice:
            raise
        raise type(error)(Note("lines", lines=[message_of(error), *advice])) from None


def _compared(
    groups: Groups,
    order: int,
    terms: NamedTerms | None,
    permutations: int,
    engine: str,
    seed: int,
    notes: list[str],
) -> Comparison:
    pooled = groups.pooled
    rows = pooled.observations()
    if permutations and not _can_be_dealt(rows):
        raise ValueError(Note("dependent-permutations"))
    if permutations and pooled.size > _PERMUTED_ROWS:
        raise TooLargeError(f"permutations take at most {_PERMUTED_ROWS:,} rows. Use the χ² test.")
    if pooled.n > limits.COMPARED_VARIABLES:
        limit = {"most": limits.COMPARED_VARIABLES, "variables": pooled.n}
        raise TooLargeError(Note("too-wide", work="a comparison", **limit))
    if terms is None:
        chosen = Terms.up_to(pooled.n, order)
    else:
        chosen = named_terms(pooled.variables, terms, require_newton, notes)
    chosen = pooled.coding.terms(chosen)
    if chosen.order == 1:
        raise OptionError("terms", "must name an interaction to compare.")
    each = observations_of(groups, chosen, seed, notes)
    exact = engine == "exact" or (engine == "auto" and can_be_exact(chosen, each[0]))
    by_engine = _exactly if exact and not rows.in_short_series else _of_many
    with jax.enable_x64(True):
        test = by_engine(groups, each, chosen, permutations, seed, notes)
    counts = abs(groups.compared) @ groups.counts.sum(axis=1)
    sizes = dict(zip(groups.labels, map(round, counts.tolist()), strict=True))
    return Comparison(by=groups.name, groups=sizes, change=groups.times, notes=tuple(notes), **test)


def _can_be_dealt(rows: Observations) -> bool:
    """Return whether the rows are equal and independent, so that their labels can be exchanged."""
    return not (is_unequal(rows) or rows.covariates.size or (rows.frequencies % 1).any())


def _exactly(
    parts: Groups,
    groups: list[Observations],
    terms: Terms,
    permutations: int,
    seed: int,
    notes: list[str],
) -> Keywords:
    """Return the fields of a comparison by the exact engine."""
    from scipy import special

    require_exact_fit(terms, groups[0])
    completions = with_completions(terms, groups[0]).completions
    groups = [dataclasses.replace(group, completions=completions) for group in groups]
    rows = parts.pooled.observations()
    small = _can_be_dealt(rows) and not parts.arms and margins.suits(groups)
    if small and (names := parts.pooled.coding.nominal):
        raise ValueError(Note("nominal-swaps", user="a comparison of small groups", names=names))
    statistic, null, apart = map(np.asarray, ratio.likelihood_ratio(terms, groups, arms=parts.arms))
    fits = jax.device_get([maximum_likelihood(terms, group) for group in groups])
    if np.isnan(statistic) or any(fit.status == Status.NOT_CONVERGED for fit in fits):
        raise FloatingPointError("Newton's method did not converge. Try fewer variables.")
    df = most = (len(terms) - terms.mains) * (len(parts.labels) - 1)
    if any(fit.undetermined.any() for fit in fits):
        df = ratio.degrees_of_freedom(terms, null, groups, parts.arms)
    plain = float(special.chdtrc(df, statistic)) if df else 1.0
    test: Keywords = {"p_value": plain, "permutation_p_value": math.nan}
    rng = np.random.default_rng(seed)
    if permutations and not small:
        dealing = ratio.permuted if len(groups) == 2 else ratio.dealt
        drawn = ratio.ratios(terms, groups, null, dealing(rng, terms, groups, null), permutations)
        beyond = np.count_nonzero(~(drawn < statistic - _TIE))
        test["permutation_p_value"] = (1 + beyond) / (1 + permutations)
        if failures := np.isnan(drawn).sum():
            notes.append(Note("failed-permutations", failures=failures))
    covariances = None
    freedom = math.inf
    if rows.design is not None and rows.design.dependent:
        covariances, freedom = dependent.covariances(terms, apart, groups)
    if small:
        score = margins.swap_test(terms, groups, permutations, seed)
        test |= {"score_statistic": score.statistic, "p_value": score.p_value}
        test["permutation_p_value"] = score.p_value if permutations else math.nan
        notes.append(Note("small-groups", draws=score.flips))
    elif not (is_unequal(rows) or parts.arms) and (not df or ratio.is_large(terms, groups)):
        if df and (excess := ratio.excess(terms, null, groups)):
            test["p_value"] = float(special.chdtrc(df, statistic * df / (df + excess)))
            notes.append(Note("rare-cells", mean=df + excess))
    elif _can_be_dealt(rows) and not parts.arms:
        test["p_value"] = _corrected(seed, terms, groups, null, float(statistic), df, notes)
    else:
        units = Units.of(rows, parts.pooled.plan)
        changes = parts.compared if parts.arms else None
        score = dependent.flip_test(rng, terms, null, groups, units, changes)
        test |= {"score_statistic": score.statistic, "p_value": score.p_value}
        facts = {"clusters": units.copies.sum(), "units": units.name}
        notes.append(Note("flipped-clusters", flips=score.flips, **facts))
    notes += [Note("few-clusters")] * (freedom < _FEW_CLUSTERS)
    own = Apart.of(terms, fits, covariances, parts.compared, freedom)
    test |= _side_by_side(
        parts, own, dependent.correlations(terms, null[0], groups[0]), seed, notes
    )
    if small:
        test["strength_p_value"] = math.nan
    if df < most:
        notes.append(Note("fewer-df", df=df, pairs=most))
    return test | {
        "statistic": float(statistic),
        "df": df,
        "chi2_p_value": plain,
        "stderr_df": freedom,
    }


def _of_many(
    parts: Groups,
    groups: list[Observations],
    terms: Terms,
    permutations: int,
    seed: int,
    notes: list[str],
) -> Keywords:
    """Return the same by the approximate engine."""
    from scipy import special

    test = None
    rows = parts.pooled.observations()
    dealt = groups[0].design is None and _can_be_dealt(rows) and not parts.arms
    if dealt and terms.whole == Terms.up_to(terms.n):
        deals = max(permutations, wide.DEALS)
        test = wide.score_test(terms.levels, rows, parts.counts, deals, seed)
        notes.append(Note("score-test", deals=deals, least=1 / (1 + deals)))
        notes += [Note("cells-under-null")] * (rows.observed is not None)
    fits = wide.group_fits(terms, groups, seed)
    freedom = min(fit.freedom for fit in fits)
    own = _side_by_side(
        parts, Apart.of(terms, fits, None, parts.compared, freedom), None, seed, notes
    )
    pairs = own["pairs"]
    chance = test.p_value if test is not None and permutations else math.nan
    if test is None:
        notes.append(Note("clearest-pair"))
        df = len(parts.labels) - 1
        largest = float(special.chdtri(df, pairs["p_value"].min()))
        test = wide.ScoreTest(largest, df, float(pairs["adjusted_p_value"].min()))
    rest = {"permutation_p_value": chance, "stderr_df": freedom, "engine": "approximate"}
    return test._asdict() | own | rest


def _side_by_side(
    parts: Groups, apart: Apart, root: np.ndarray | None, seed: int, notes: list[str]
) -> Keywords:
    """Return the fields that rest on the groups' own estimates."""
    pairs = apart.pairs(parts.pooled.coding)
    if lost := pairs["p_value"].isna().sum():
        notes += [Note("untested-pairs", lost=lost, pairs=len(pairs)), Note("partial-strength")]
    values, p_value = apart.strength(root, seed)
    strengths = dict(zip(parts.labels, values.tolist(), strict=True))
    return {"pairs": pairs, "strengths": strengths, "strength_p_value": p_value}


def _corrected(
    seed: int,
    terms: Terms,
    groups: list[Observations],
    null: np.ndarray,
    statistic: float,
    df: int,
    notes: list[str],
) -> float:
    """Return the p-value of G² over its mean in resamples (Bartlett's correction; Rocke 1989).

    That ratio has an F distribution, which allows for the mean's own noise.
    """
    from scipy import special

    times = next(draws for most, draws in _CORRECTING_DRAWS.items() if terms.levels.bits <= most)
    deals = ratio.dealt(np.random.default_rng([seed, 1]), terms, groups, null)
    drawn = ratio.ratios(terms, groups, null, deals, times)
    drawn = drawn[np.isfinite(drawn)]
    if not drawn.sum() > _TIE:
        notes.append(Note("uncorrected"))
        return float(special.chdtrc(df, statistic))
    rows = ratio.rows_a_term(terms, groups)
    notes.append(Note("few-rows", rows=rows, draws=len(drawn), mean=drawn.mean()))
    return float(special.fdtrc(df, df * len(drawn), statistic / drawn.mean()))
