"""Do two groups differ in their interactions, whatever their base rates?"""

import dataclasses
import math
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from cifjax._kernel import seed_key, whole_number
from cifjax.analysis import display, likelihood
from cifjax.data import MISSING, Dataset, read
from cifjax.data.columns import position
from cifjax.exact import Status, TooLargeError, minimize
from cifjax.exact.likelihood import maximize
from cifjax.inference.choice import require_exact_fit
from cifjax.inference.observed import Patterns, row_log_probs
from cifjax.lattice import Terms
from cifjax.notes.text import counted, printable, quoted, term_labels

if TYPE_CHECKING:
    import pandas as pd

_PERMUTED_ROWS = 10**7


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Comparison(display.Report):
    """The likelihood-ratio test that all pairs interact alike in both groups, and each pair's part.

    `groups` gives each label's number of rows. In `pairs`, `difference` is the second group's
    coupling less the first's, and `adjusted_p_value` is by Holm's method.
    """

    by: str
    groups: dict[str, int]
    statistic: float
    df: int
    p_value: float
    permutation_p_value: float
    pairs: "pd.DataFrame"
    notes: tuple[str, ...]

    def to_frame(self) -> "pd.DataFrame":
        """Return a row for each pair."""
        return self.pairs.copy()

    def to_dict(self) -> dict[str, Any]:
        """Return plain data for strict JSON."""
        names = "by", "groups", "statistic", "df", "p_value", "permutation_p_value", "notes"
        facts = {name: display.plain(getattr(self, name)) for name in names}
        return facts | {"terms": display.records(self.pairs)}

    def __repr__(self) -> str:
        return f"Comparison(by={self.by!r}, statistic={self.statistic:.4g}, df={self.df})"

    def _parts(self) -> tuple[list[tuple[str, str]], dict[str, list[str]]]:
        facts = [
            (place, printable(f"{self.by} = {label}, {rows:,} rows"))
            for place, (label, rows) in zip(["first", "second"], self.groups.items(), strict=True)
        ]
        facts.append(
            (
                "equal couplings",
                f"G² = {self.statistic:.3f} on {self.df} df, p = {self.p_value:.3g}",
            )
        )
        if not math.isnan(self.permutation_p_value):
            facts.append(("by permutation", f"p = {self.permutation_p_value:.3g}"))
        pairs, columns = self.pairs.sort_values("p_value", kind="stable"), {}
        for name in ("first", "second", "difference", "stderr"):
            columns[name] = display.cells(pairs[name], ".3f", "none")
        for title, name in {"p": "p_value", "Holm's p": "adjusted_p_value"}.items():
            columns[title] = display.cells(pairs[name], ".3g")
        return facts, {"pair": term_labels(list(pairs["variables"]))} | columns


def compare(
    data: Any, by: str, *, permutations: int = 0, seed: int = 0, **reading: Any
) -> Comparison:
    """Return the test of the group × pair terms, with the group × variable terms left free.

    `by` is the binary column of the groups. Rows of groups with different base rates are not
    exchangeable, so each of `permutations` deals out the labels by the odds that the null model
    gives each row; with equal base rates, that is a plain shuffle. Other options are the reader's.
    """
    from scipy import stats

    permutations, _ = whole_number("permutations", permutations, least=0), seed_key(seed)
    pooled, second, name, labels = _split(data, by, reading)
    if permutations and pooled.size > _PERMUTED_ROWS:
        raise TooLargeError(f"permutations take at most {_PERMUTED_ROWS:,} rows. Use the χ² test.")
    terms, notes, chance = Terms.up_to(pooled.n), list(pooled.notes), math.nan
    counts = np.stack([pooled.counts - second, second])
    with jax.enable_x64(True):
        patterns = Patterns.of(pooled, terms)
        statistic, null = jax.device_get(_test(patterns, counts * 1.0))
        fits = [
            likelihood.maximum_likelihood(
                Dataset.from_rows(pooled.coding, pooled.patterns, own), terms
            )
            for own in counts
        ]
        if np.isnan(statistic) or any(fit.status == "not-converged" for fit in fits):
            raise FloatingPointError("Newton's method did not converge. Try fewer variables.")
        if permutations:
            log_odds = np.subtract(*(row_log_probs(pooled, terms, theta) for theta in null[::-1]))
            drawn = _permuted(np.random.default_rng(seed), patterns, counts, log_odds, permutations)
            chance = (1 + np.count_nonzero(~(drawn < statistic - 1e-7))) / (1 + permutations)
            if failures := np.isnan(drawn).sum():
                notes.append(f"{failures} permutations failed to fit, and count as extreme.")

    first, other = (np.where(fit.undetermined, np.nan, fit.theta)[pooled.n :] for fit in fits)
    stderr = np.hypot(*(np.asarray(fit.stderr)[pooled.n :] for fit in fits))
    p_values, df = 2 * stats.norm.sf(abs(other - first) / stderr), len(stderr)
    pairs = display.term_frame(
        [tuple(pooled.variables[i] for i in term) for term in terms][pooled.n :],
        first=first,
        second=other,
        difference=other - first,
        stderr=stderr,
        p_value=p_values,
        adjusted_p_value=_holm(p_values),
    )
    if lost := np.isnan(p_values).sum():
        notes.append(f"{lost} of the {df} pairs have no finite estimate in one group or both.")
    if not permutations and (lost or counts.sum(axis=1).min() < 10 * len(terms)):
        notes.append(
            "With so few rows for each pair, χ² cannot be trusted. Pass --permutations 199."
        )
    groups = dict(zip(labels, counts.sum(axis=1).tolist(), strict=True))
    figures = float(statistic), df, float(stats.chi2.sf(statistic, df)), chance
    return Comparison(name, groups, *figures, pairs, tuple(notes))


def _split(
    data: Any, by: str, reading: dict[str, Any]
) -> tuple[Dataset, np.ndarray, str, list[str]]:
    """Return the pooled data, each pattern's count in the second group, and the groups' names."""
    whole = read(data, group=str(by), **reading)
    whole.require_unweighted("a comparison")
    place = position(whole.variables, by)
    group, rows = whole.patterns[:, place], np.delete(whole.patterns, place, axis=1)
    if whole.n < 3:
        raise ValueError("a comparison needs at least 2 variables beside the groups.")
    require_exact_fit(Terms.up_to(whole.n - 1))
    used, notes = (group != MISSING) & (rows != MISSING).any(axis=1), whole.notes
    if len(set(group[used].tolist())) < 2:
        raise ValueError(f"column {quoted(whole.variables[place])} needs rows in two groups.")
    if not used.all():
        lost = counted(whole.counts[~used].sum(), "row")
        notes += (f"Left out {lost} with no group, or nothing else.",)
    coding = whole.coding.of([i for i in range(whole.n) if i != place])
    pooled = Dataset(coding, rows[used], whole.counts[used], notes)
    labels = [str(level) for level in whole.levels[place]]
    return pooled, pooled.counts * group[used], whole.variables[place], labels


@jax.jit
def _test(patterns: Patterns, counts: Array) -> tuple[Array, Array]:
    """Return G², NaN if a fit failed, and each group's θ under shared couplings."""
    n, d, sizes = patterns.terms.n, len(patterns.terms), counts.sum(axis=1)
    # The null model's parameters are the first group's θ, and then the second's main effects.
    places = np.stack([np.arange(d), np.r_[d : d + n, n:d]])
    losses, shares = [patterns.likelihood(own) for own in counts], sizes / sizes.sum()

    def objective(shared: Array) -> Array:
        return jnp.stack([shares[g] * losses[g](shared[places[g]]) for g in (0, 1)]).sum()

    def curvature(shared: Array) -> Array:
        total = jnp.zeros((d + n, d + n), shared.dtype)
        for share, loss, own in zip(shares, losses, places, strict=True):
            total = total.at[np.ix_(own, own)].add(share * loss.curvature(shared[own]))
        return total

    def alone(own: Array) -> tuple[Array, Array]:
        loss = patterns.likelihood(own)
        solution = maximize(loss, jnp.zeros(d), jnp.ones(d, bool))
        return loss(solution.theta), solution.status

    null = minimize(objective, jnp.zeros(d + n), hessian=curvature)
    best, statuses = jax.lax.map(alone, counts)
    statistic = jnp.maximum(2 * (sizes.sum() * objective(null.theta) - (sizes * best).sum()), 0)
    solved = jnp.maximum(null.status, statuses.max()) <= Status.BOUNDARY
    return jnp.where(solved, statistic, jnp.nan), null.theta[places]


def _permuted(
    rng: np.random.Generator,
    patterns: Patterns,
    counts: np.ndarray,
    log_odds: np.ndarray,
    times: int,
) -> np.ndarray:
    totals, statistics = counts.sum(axis=0), []
    rows = np.arange(len(totals)).repeat(totals)
    for _ in range(times):
        # Rosén's Pareto sampling: a sample of fixed size, with these odds of inclusion.
        ranked = np.argpartition(log_odds[rows] + rng.logistic(size=len(rows)), counts[0].sum())
        second = np.bincount(rows[ranked[counts[0].sum() :]], minlength=len(totals))
        statistics.append(float(_test(patterns, np.stack([totals - second, second]) * 1.0)[0]))
    return np.array(statistics)


def _holm(p_values: np.ndarray) -> np.ndarray:
    """Return Holm's adjusted p-values. An untestable pair still counts among the tests."""
    ranked, adjusted = np.argsort(p_values), np.empty_like(p_values)
    adjusted[ranked] = np.maximum.accumulate(p_values[ranked] * np.arange(len(ranked), 0, -1))
    return np.minimum(adjusted, 1)
