"""Comparing many small groups, by a test that is conditional on each group's own margins.

Given how often each variable is on in a group, its rows' law holds no base rate. Chains draw from
that law by swapping a variable's cells between two rows. They start from a common state, which is
as far from the data as from their ends, so the data are one more draw (Besag and Clifford 1989).
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from cifjax._kernel import seed_key
from cifjax.analysis.score_test import ScoreTest
from cifjax.estimators.conclusion import minimum
from cifjax.lattice import Terms, features
from cifjax.lattice.space import at_least, least_sum
from cifjax.objectives import Observations, Penalized, Prior, Restricted
from cifjax.objectives.design import Design
from cifjax.objectives.swaps import Swaps
from cifjax.sampling.chains import site_log_odds

# With fewer rows in the mean group, the groups' fitted base rates mislead any other test.
_ROWS_A_GROUP = 100
_SWEEPS = 10
# There are as many draws as take so many products a sweep, within bounds.
_WORK = 2e8
_DRAWS = (199, 999)
# The precision of a prior that keeps the shared couplings finite.
_PENALTY = 0.25
# A statistic that is this share short of the data's ties with it.
_TIE = 1e-9


def suits(groups: list[Observations]) -> bool:
    """Return whether these groups of equal and independent rows are many and small."""
    sizes = [float(group.size) for group in groups]
    free = groups[0].design is not None and groups[0].design.sum_shares is not None
    return len(groups) > 2 and not free and bool(np.mean(sizes) < _ROWS_A_GROUP)


def swap_test(terms: Terms, groups: list[Observations], least_draws: int, seed: int) -> ScoreTest:
    """Return the test that the groups have the same interactions."""
    counts = np.array([group.counts for group in groups], int)
    members, patterns = np.indices(counts.shape).reshape(2, -1).repeat(counts.ravel(), axis=1)
    design = dataclasses.replace(Design.plain(len(members)), clusters=members)
    rows = dataclasses.replace(groups[0].only(patterns), counts=None, design=design)
    least = np.array([least_sum(group.space) for group in groups])
    loss = Swaps.of(terms, rows.under(at_least(terms.n, least.min())))
    prior = Prior(np.full(len(terms), _PENALTY), np.zeros(len(terms)))
    objective = Restricted(Penalized(loss, prior, len(members)), terms.sizes > 1)
    theta = minimum(objective, np.zeros(len(terms))).theta
    rng = np.random.default_rng(seed)
    partners = np.array([_partners(rng, members) for _ in range(_SWEEPS * terms.n)])
    draws = max(least_draws, int(np.clip(_WORK / len(members) / len(terms), *_DRAWS)))
    cells = loss.columns[: terms.n], loss.observed, least[members]
    # Main effects cancel in a swap, so one for each variable stands for all.
    model = terms.whole, len(groups), draws, seed_key(seed), theta[terms.mains - terms.n :]
    totals = _totals(*model, *cells, partners, members)
    residuals = np.asarray(totals)[:, :, terms.n :]
    residuals = residuals - residuals.mean(axis=0)
    variances = np.square(residuals).mean(axis=0) + _TIE
    # What all groups show alike is an error of the shared couplings, and no difference.
    residuals -= variances * residuals.sum(axis=1, keepdims=True) / variances.sum(axis=0)
    statistics = (2 * residuals**2 / (variances + variances.mean(axis=0))).sum(axis=(1, 2))
    p_value = float(np.mean(statistics >= statistics[0] * (1 - _TIE)))
    return ScoreTest(float(statistics[0]), p_value, draws)


def _partners(rng: np.random.Generator, members: np.ndarray) -> Int[np.ndarray, " rows"]:
    """Return a random matching within each group. The odd row out is its own partner."""
    order = np.lexsort((rng.random(len(members)), members))
    starts = np.searchsorted(members, members)
    mates = starts + ((np.arange(len(members)) - starts) ^ 1)
    mates = np.minimum(mates, np.searchsorted(members, members, "right") - 1)
    return order[mates][order.argsort()]


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _totals(
    terms: Terms,
    groups: int,
    draws: int,
    key: PRNGKeyArray,
    theta: Array,
    x: Float[Array, "n rows"],
    observed: Bool[Array, "n rows"],
    least: Int[Array, " rows"],
    partners: Int[Array, "steps rows"],
    members: Int[Array, " rows"],
) -> Float[Array, "draws_and_1 groups d"]:
    """Return each group's total of each term, in the data and then in the draws.

    No swap takes a row below its `least` sum.
    """
    log_odds = site_log_odds(terms, theta)
    sites = jnp.arange(len(partners)) % terms.n

    def swap(x: Array, step: tuple[PRNGKeyArray, Array, Array]) -> tuple[Array, None]:
        key, site, partner = step
        odds = log_odds(site, x)
        gain = (x[site, partner] - x[site]) * (odds - odds[partner])
        noise = jax.random.uniform(key, gain.shape)[jnp.minimum(jnp.arange(len(gain)), partner)]
        free = observed[site] & (jnp.ceil(x).sum(axis=0) - x[site] >= least)
        swapped = (noise < jax.nn.sigmoid(gain)) & free & free[partner]
        return x.at[site].set(jnp.where(swapped, x[site, partner], x[site])), None

    def walk(key: PRNGKeyArray, x: Array, back: bool) -> Array:
        steps = (jax.random.split(key, len(sites)), sites, partners)
        return jax.lax.scan(swap, x, steps, reverse=back)[0]

    def totals(x: Array) -> Array:
        return jax.ops.segment_sum(features(terms, x.T), members, groups)

    keys = jax.random.split(key, draws + 1)
    start = walk(keys[0], x, True)
    drawn = jax.lax.map(lambda key: totals(walk(key, start, False)), keys[1:])
    return jnp.concatenate([totals(x)[None], drawn])
