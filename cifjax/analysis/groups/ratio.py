"""G² of couplings that differ between groups against shared ones, and its law in small samples."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from cifjax._kernel import AnyArray
from cifjax.exact import minimize
from cifjax.exact.newton import is_solved
from cifjax.inference import engine_for
from cifjax.lattice import Terms
from cifjax.lattice.predictor import Predictor
from cifjax.models.boltzmann import fitted_model
from cifjax.notes.progress import progress
from cifjax.objectives import Likelihood, Observations
from cifjax.objectives.curvature import NULL_EIGENVALUE
from cifjax.objectives.observations import seen_terms
from cifjax.objectives.sums import evaluated

# With so many rows a term in every group, and so many expected in each cell of each pair, the
# plain χ² rejects less than 5.5% at a level of 5%.
_ROWS_A_TERM = 30
_ROWS_A_CELL = 10
# A count's mean deviance is summed up to so many. From a third of that, its excess falls as 1/μ.
_MOST_COUNT = 90
# From parameters this large, Newton's method may not find its way back.
_FAR = 8
# The fields of a likelihood in which groups differ.
_OWN = ("eta", "weights", "shares", "one_row")

_information = jax.jit(Likelihood.information)


class Ratio(NamedTuple):
    """G², or NaN if a fit failed, and each group's parameters under the `null` and `apart`."""

    statistic: AnyArray
    null: Float[AnyArray, "groups parameters"]
    apart: Float[AnyArray, "groups parameters"]


def likelihood_ratio(
    terms: Terms, groups: list[Observations], near: np.ndarray | None = None, arms: int = 0
) -> Ratio:
    """Return the ratio of groups that differ only in their counts and their least sums.

    The search starts from a null model that is `near`, unless that is close to the boundary. With
    `arms`, the groups are each one's before and after, and that model has one change for all.
    """
    losses = [Likelihood.of(terms, group) for group in groups]
    samples = (
        ({name: getattr(loss, name) for name in _OWN}, group.space_for(terms))
        for loss, group in zip(losses, groups, strict=True)
    )
    sizes = np.array([group.effective_size for group in groups])
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *samples)
    if near is None or abs(near).max() > _FAR:
        near = np.zeros((len(groups), len(losses[0].predictor)))
    return jax.device_get(_ratio(losses[0], stacked, sizes, near, arms))


@functools.partial(jax.jit, static_argnums=4)
def _ratio(first: Likelihood, samples: PyTree, sizes: Array, near: Array, arms: int) -> Ratio:
    shares = sizes / sizes.sum()
    places = _places(first.predictor, len(sizes), arms)
    size = places.max() + 1

    def own(shared: Array, place: AnyArray) -> Array:
        return jnp.append(shared, 0)[place].sum(axis=-2)

    def loss_of(sample: PyTree) -> Likelihood:
        return dataclasses.replace(first, **sample[0]).within(sample[1])

    def objective(shared: Array) -> Array:
        losses = jax.lax.map(
            lambda group: loss_of(group[0])(group[1]), (samples, own(shared, places))
        )
        return (shares * losses).sum()

    def curvature(shared: Array) -> Array:
        def add(total: Array, group: PyTree) -> tuple[Array, None]:
            sample, share, place = group
            part = share * loss_of(sample).curvature(own(shared, place))
            part = jnp.tile(part, (len(place),) * 2)
            return total.at[place.reshape(-1, 1), place.reshape(1, -1)].add(part), None

        zeros = jnp.zeros((size + 1,) * 2, shared.dtype)
        return jax.lax.scan(add, zeros, (samples, shares, places))[0][:-1, :-1]

    def alone(group: PyTree) -> tuple[Array, Array, Array]:
        loss = loss_of(group[0])
        solution = loss.minimum(group[1])
        return loss(solution.theta), solution.theta, solution.status

    start = jnp.zeros(size).at[places[:, 0]].set(near)
    null = minimize(objective, start, hessian=curvature, convex=True)
    best, apart, statuses = jax.lax.map(alone, (samples, near))
    statistic = jnp.maximum(2 * (sizes.sum() * objective(null.theta) - (sizes * best).sum()), 0)
    solved = is_solved(null.status) & is_solved(statuses).all()
    return Ratio(jnp.where(solved, statistic, jnp.nan), own(null.theta, places), apart)


def degrees_of_freedom(terms: Terms, null: AnyArray, groups: list[Observations], arms: int) -> int:
    """Return how many more parameters the groups have apart than under the `null` model.

    As in a Poisson regression, only those count that can move on the states which it leaves
    possible. A pair that a group never observes is no parameter of that group.
    """
    predictor = groups[0].predictor(terms)
    every = _places(predictor, len(groups), arms)
    shared = np.zeros((every.max() + 2,) * 2)
    apart = 0
    for theta, group, places in zip(null, groups, every, strict=True):
        seen = np.asarray(predictor.padded(seen_terms(terms, group), True))
        complete = Likelihood.of(terms, dataclasses.replace(group, observed=None))
        fisher = np.asarray(_information(complete, theta)) * np.outer(seen, seen)
        apart += _rank(fisher)
        shared[np.ix_(places.ravel(), places.ravel())] += np.tile(fisher, (len(places),) * 2)
    return apart - _rank(shared[:-1, :-1])


def rows_a_term(terms: Terms, groups: list[Observations]) -> float:
    """Return the fewest rows in which a group observes a pair, for each of its parameters."""
    return min(_pair_rows(terms, group).min() for group in groups) / len(groups[0].predictor(terms))


def is_large(terms: Terms, groups: list[Observations]) -> bool:
    """Return whether the groups are so large that G² follows χ², but for any rare cells."""
    # The cells of pairs say too little of those of larger terms.
    large = terms.order == 2 and rows_a_term(terms, groups) >= _ROWS_A_TERM
    if large and not terms.levels.is_binary:
        # Every level's threshold, and every coupling of a table, rests on the rows that have it.
        rows = (group.moments(terms) * group.effective_size for group in groups)
        return min(float(own.min()) for own in rows) >= _ROWS_A_CELL
    return large


def excess(terms: Terms, null: AnyArray, groups: list[Observations]) -> float:
    """Return how far rare cells lift the mean of G² in large groups; 0 if there is none.

    A pair in a group adds what the deviance of one count does, whose logarithm has the same
    variance as its coupling. For large counts that is Williams's (1976) correction.
    """
    from scipy import special

    if not terms.levels.is_binary:
        return 0.0
    first, second = terms.columns[terms.n :].T
    cells = []
    for theta, group in zip(null, groups, strict=True):
        loss = Likelihood.of(terms, group)
        means = np.asarray(evaluated(loss.possible.means, loss.predictor, theta))
        eta = np.atleast_1d(loss.weights) @ means
        both = eta[terms.n : len(terms)]
        shares = [both, eta[first] - both, eta[second] - both, 1 - eta[first] - eta[second] + both]
        cells.append(_pair_rows(terms, group) * np.maximum(shares, NULL_EIGENVALUE))
    if np.min(cells) >= _ROWS_A_CELL:
        return 0.0
    expected = 1 / (1 / np.array(cells)).sum(axis=1)
    expected = np.vstack([expected, expected.sum(axis=0)])
    summed = np.minimum(expected, _MOST_COUNT / 3)
    counts = np.arange(_MOST_COUNT)[:, None, None]
    poisson = np.exp(counts * np.log(summed) - summed - special.gammaln(counts + 1))
    deviances = 2 * (poisson * special.rel_entr(counts, summed)).sum(0)
    each = np.maximum(deviances - 1, 0) * summed / expected
    return float(np.maximum(each[:-1].sum(axis=0) - each[-1], 0).sum())


def _pair_rows(terms: Terms, group: Observations) -> Float[np.ndarray, " pairs"]:
    seen = ~group.gaps * 1.0
    together = (seen.T * np.asarray(group.frequencies)) @ seen
    return together[terms.columns[terms.mains :, 0], terms.columns[terms.mains :, -1]]


def dealt(
    rng: np.random.Generator, terms: Terms, groups: list[Observations], null: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield counts in which each row draws its group, by the chances that the `null` gives it."""
    from scipy.special import softmax

    log_probs = _log_probs(terms, groups, null)
    counts = np.array([group.counts for group in groups], np.int64)
    chances = softmax(np.transpose(log_probs) + np.log(counts.sum(axis=1)), axis=1)
    while True:
        drawn = rng.multinomial(counts.sum(axis=0), chances).T
        # A tiny group that drew no row keeps its own.
        empty = ~drawn.any(axis=1)
        yield np.where(counts[empty].any(axis=0), counts, drawn)


def permuted(
    rng: np.random.Generator, terms: Terms, groups: list[Observations], null: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield the same for two groups that keep their sizes."""
    under_first, under_second = _log_probs(terms, groups, null)
    counts = np.array([group.counts for group in groups], np.int64)
    totals = counts.sum(axis=0)
    each = np.arange(len(totals)).repeat(totals)
    log_odds = (under_second - under_first)[each]
    while True:
        # Rosén's Pareto sampling: a sample of fixed size, with these odds of inclusion.
        ranked = np.argpartition(log_odds + rng.logistic(size=len(each)), counts[0].sum())
        second = np.bincount(each[ranked[counts[0].sum() :]], minlength=len(totals))
        yield np.stack([totals - second, second])


def ratios(
    terms: Terms,
    groups: list[Observations],
    null: np.ndarray,
    deals: Iterator[np.ndarray],
    times: int,
) -> np.ndarray:
    """Return G² of so many of the deals from the `null` model."""
    statistics = []
    for _ in progress("resampling", range(times), unit="resample"):
        each = zip(groups, next(deals), strict=True)
        drawn = [dataclasses.replace(group, counts=counts * 1.0) for group, counts in each]
        statistics.append(likelihood_ratio(terms, drawn, null).statistic)
    return np.array(statistics)


def _rank(fisher: np.ndarray) -> int:
    return int(np.linalg.matrix_rank(fisher, NULL_EIGENVALUE, hermitian=True))


def _log_probs(terms: Terms, groups: list[Observations], null: np.ndarray) -> list[np.ndarray]:
    found = []
    for parameters, group in zip(null, groups, strict=True):
        basis = group.space_for(terms).basis
        potential = None if basis is None else basis @ parameters[len(terms) :]
        engine = engine_for(fitted_model(terms, parameters[: len(terms)], potential))
        walls = group.space.log_weights(group.rows + group.gaps)
        found.append(engine.log_likelihood(group.to_score())[0] + walls)
    return found


def _places(predictor: Predictor, groups: int, arms: int) -> Int[np.ndarray, "groups parts d"]:
    """Return each group's places in the null model, in which only the couplings are shared.

    With arms, a coupling is the sum of two parts, its arm's and the change. Nothing is at −1.
    """
    apart = np.asarray(predictor.padded(predictor.terms.sizes == 1, True))
    places = np.tile(np.arange(len(apart)), (groups, 1))
    places[1:, apart] = len(apart) + np.arange((groups - 1) * apart.sum()).reshape(groups - 1, -1)
    if not arms:
        return places[:, None]
    added = places.max() + 1 + np.arange(arms * np.sum(~apart)).reshape(arms, -1)
    places[2:, ~apart] = added[1:].repeat(2, axis=0)
    change = np.full(places.shape, -1)
    change[1::2, ~apart] = added[0]
    return np.stack([places, change], axis=1)
