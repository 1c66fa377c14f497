"""Comparing groups of many variables, with no sum over states.

If all groups have the same couplings, a row's log-odds of belonging to each group are linear in its
variables, since the pairs cancel. So the test is that of the pairs in a logistic regression of the
group on the variables. Its law comes from dealing the labels again, by that regression's chances.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cifjax._kernel import TooLargeError, matmul, seed_key
from cifjax.estimators.approximate import fits, higher
from cifjax.estimators.estimate import Estimate, errors_of
from cifjax.estimators.pseudo import Pseudo
from cifjax.estimators.registry import suited
from cifjax.exact import minimize
from cifjax.exact.newton import is_solved
from cifjax.inference.annealing import drawn_by_chains
from cifjax.lattice import Terms
from cifjax.lattice.level_terms import with_levels
from cifjax.lattice.levels import Levels
from cifjax.lattice.space import EVERY_STATE
from cifjax.models import LogLinear
from cifjax.notes import Note
from cifjax.notes.progress import progress
from cifjax.objectives import Observations

DEALS = 399
# The regression is fitted again for each deal, by a Hessian of this side at most.
_MOST_COEFFICIENTS = 1000
# A prior precision that keeps the coefficients finite if a rare variable is on in one group alone.
_RIDGE = 0.01
# It is added to the correlations' diagonal, so that columns that fix each other can be whitened.
_LEAST_EIGENVALUE = 0.05
# A product with less variance than this share of the usual one is fixed by the variables.
_LEAST_VARIANCE = 1e-6
# For each coefficient, at least so many rows must be as doubtful of their group as a fair coin.
_DOUBTFUL_ROWS = 2


class ScoreTest(NamedTuple):
    """The `statistic`, its degrees of freedom, and its p-value among the deals."""

    statistic: float
    df: int
    p_value: float


def score_test(
    levels: Levels, rows: Observations, counts: np.ndarray, deals: int, seed: int
) -> ScoreTest:
    """Return the test that groups with these `counts` of each row have the same couplings."""
    groups = len(counts)
    n = levels.n
    coefficients = len(levels.owners) + 1
    if coefficients * (groups - 1) > _MOST_COEFFICIENTS:
        most = 1 + _MOST_COEFFICIENTS // coefficients
        raise TooLargeError(f"{n} variables can be compared in at most {most} groups.")
    x = np.asarray(rows.rows, float)
    if rows.observed is not None:
        x, counts = _completed(levels, rows, counts, seed)
    totals = counts.sum(axis=0)
    white, mains = (
        _whitened(np.asarray(own(x)), totals / totals.sum())
        for own in (levels.scores, levels.indicators)
    )
    design = np.column_stack([np.ones(len(x)), mains])
    start = np.zeros((design.shape[1], groups - 1))
    coefficients, chances, solved = jax.device_get(_regression(design, counts.T * 1.0, start))
    doubts = totals[:, None] * chances * (1 - chances)
    if not solved or 4 * doubts.sum(axis=0).min() < _DOUBTFUL_ROWS * design.shape[1]:
        raise ValueError(Note("no-overlap", variables=n))
    # Two groups have the same scores but for their sign.
    tested = range(1 if groups == 2 else groups)
    weights = np.ones(1) if groups == 2 else 1 - counts.sum(axis=1) / totals.sum()
    precisions, leverages = map(
        np.array, zip(*(_scales(white, design, doubts[:, g]) for g in tested), strict=True)
    )

    def statistic(counts: np.ndarray, chances: np.ndarray) -> tuple[float, float]:
        """Return the sum of squared z, and that over its mean under these chances."""
        residuals = counts - totals * chances.T
        squares = [(((white.T * residuals[g]) @ white) ** 2 * precisions[g]).sum() for g in tested]
        means = (leverages * (totals * (chances * (1 - chances)).T)[: len(tested)]).sum(axis=1)
        total = float(weights @ squares)
        return total, total / float(weights @ means) if means.any() else 0.0

    observed, ratio = statistic(counts, chances)
    rng = np.random.default_rng(seed)
    beyond = 0
    for _ in progress("resampling", range(deals), unit="resample"):
        dealt = rng.multinomial(totals, chances).T
        _, fitted, solved = jax.device_get(_regression(design, dealt.T * 1.0, coefficients))
        beyond += not solved or not statistic(dealt, fitted)[1] < ratio
    df = round(float(weights @ np.count_nonzero(precisions, axis=(1, 2))))
    return ScoreTest(observed, df, (1 + beyond) / (1 + deals))


def group_fits(terms: Terms, groups: list[Observations], seed: int) -> list[Estimate]:
    """Return each group's maximum of the pseudo-likelihood, with its errors."""
    estimator, _ = suited(Pseudo(seed=seed), terms, groups[0])
    found = []
    for group in progress("fitting the groups", groups, unit="group"):
        estimate = estimator.solve(seed_key(seed), terms, group.only(group.frequencies > 0))
        lost = estimate.undetermined | (not is_solved(estimate.status))
        found.append(dataclasses.replace(estimate, stderr=errors_of(estimate), undetermined=lost))
    return found


@jax.jit
def _regression(
    design: Float[Array, "rows k"], counts: Float[Array, "rows groups"], start: Array
) -> tuple[Array, Array, Array]:
    """Return the coefficients, each row's chance of each group, and whether those were found."""
    totals = counts.sum(axis=1)
    size = totals.sum()

    def log_chances(flat: Array) -> Array:
        logits = matmul(design, flat.reshape(start.shape))
        return jax.nn.log_softmax(jnp.pad(logits, ((0, 0), (1, 0))))

    def objective(flat: Array) -> Array:
        return (_RIDGE * jnp.square(flat).sum() / 2 - (counts * log_chances(flat)).sum()) / size

    def hessian(flat: Array) -> Array:
        chances = jnp.exp(log_chances(flat))[:, 1:]
        identity = jnp.eye(chances.shape[1])[None]
        spreads = (totals[:, None] * chances)[:, :, None] * (identity - chances[:, None, :])
        blocks = jax.lax.map(
            lambda spread: matmul(design.T * spread[None, :], design),
            spreads.reshape(len(design), -1).T,
        )
        blocks = blocks.reshape(*spreads.shape[1:], *blocks.shape[1:]).transpose(2, 0, 3, 1)
        return (blocks.reshape(len(flat), -1) + _RIDGE * jnp.eye(len(flat))) / size

    solution = minimize(objective, start.ravel(), hessian=hessian, convex=True)
    chances = jnp.exp(log_chances(solution.theta))
    return solution.theta.reshape(start.shape), chances, is_solved(solution.status)


def _whitened(x: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return the columns that vary, made uncorrelated with the least change to each.

    Their products are then nearly uncorrelated too, so that a sum of squares is nearly χ².
    """
    centred = (x - shares @ x)[:, np.ptp(x, axis=0) > 0]
    scaled = centred / np.sqrt(shares @ centred**2)
    values, vectors = np.linalg.eigh((scaled.T * shares) @ scaled)
    return scaled @ (vectors / np.sqrt(values + _LEAST_EIGENVALUE)) @ vectors.T


def _scales(
    white: np.ndarray, design: np.ndarray, doubts: np.ndarray
) -> tuple[Float[np.ndarray, "n n"], Float[np.ndarray, " rows"]]:
    """Return one over the variance of each product's score, and each row's part in their sum.

    Both leave out what the regression on the variables explains of a product.
    """
    n = white.shape[1]
    weighted = design.T * doubts
    projection = np.linalg.solve(weighted @ design + _RIDGE * np.eye(len(weighted)), weighted)
    precisions = np.zeros((n, n))
    leverages = np.zeros(len(white))
    for i in range(n - 1):
        products = white[:, i, None] * white[:, i + 1 :]
        squares = (products - design @ (projection @ products)) ** 2
        variances = doubts @ squares
        varies = variances > _LEAST_VARIANCE * doubts.sum()
        precisions[i, i + 1 :] = varies / np.where(varies, variances, 1)
        leverages += squares @ precisions[i, i + 1 :]
    return precisions, leverages


def _completed(
    levels: Levels, rows: Observations, counts: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return a row for each observation, with its gaps drawn under equal couplings; and its group.

    That model is the pairwise one of the variables and the groups' indicators together.
    """
    groups, patterns = np.indices(counts.shape).reshape(2, -1).repeat(counts.ravel(), axis=1)
    members = np.eye(len(counts), dtype=int)[groups]
    x = np.hstack([np.asarray(rows.rows)[patterns], members[:, 1:]]).astype(np.float32)
    observed = np.hstack([np.asarray(rows.observed)[patterns], members[:, 1:] >= 0])
    terms = Terms.up_to(x.shape[1])
    joint = Observations(x, np.ones(len(x)), observed=observed)
    if not levels.is_binary:
        more = Levels.binary(len(counts) - 1)
        both = Levels(levels.counts + more.counts, levels.nominal + more.nominal)
        drawn = higher.completed(with_levels(terms, both), joint, seed).rows
        return np.asarray(drawn, float)[:, : levels.n], members.T
    model = LogLinear(terms, np.asarray(fits.auto(terms, joint, False, seed).theta))
    drawn = drawn_by_chains(model, joint, joint.means(), seed, EVERY_STATE)
    return np.asarray(drawn, float)[:, : rows.rows.shape[1]], members.T
