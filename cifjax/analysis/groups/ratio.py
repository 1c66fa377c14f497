"""G² of couplings that differ between groups against shared ones, and its law in small samples."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from cifjax._kernel import AnyArray
from cifjax.exact import minimize
from cifjax.exact.newton import is_solved
from cifjax.inference import engine_for
from cifjax.lattice import Terms
from cifjax.lattice.predictor import Predictor
from cifjax.models import LogLinear
from cifjax.notes.progress import progress
from cifjax.objectives import Likelihood, Observations
from cifjax.objectives.curvature import NULL_EIGENVALUE
from cifjax.objectives.observations import seen_terms
from cifjax.objectives.sums import evaluated

# With so many rows a term in every group, and so many expected in each cell of each pair, the
# plain χ² rejects less than 5.5% at a level of 5%.
_ROWS_A_TERM = 30
_ROWS_A_CELL = 10

_information = jax.jit(Likelihood.information)


class Ratio(NamedTuple):
    """G², or NaN if a fit failed, and each group's parameters under the `null` and `apart`."""

    statistic: AnyArray
    null: Float[AnyArray, "groups parameters"]
    apart: Float[AnyArray, "groups parameters"]


def in_groups(rows: Observations, counts: np.ndarray) -> list[Observations]:
    """Return each group, as all the rows with its own counts."""
    return [dataclasses.replace(rows, counts=group * 1.0) for group in counts]


def likelihood_ratio(terms: Terms, groups: list[Observations]) -> Ratio:
    """Return the ratio of groups that differ only in their counts."""
    losses = [Likelihood.of(terms, group) for group in groups]
    samples = ((loss.eta, loss.weights, loss.shares) for loss in losses)
    sizes = np.array([group.effective_size for group in groups])
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *samples)
    return jax.device_get(_ratio(losses[0], stacked, sizes))


@jax.jit
def _ratio(first: Likelihood, samples: PyTree, sizes: Array) -> Ratio:
    shares = sizes / sizes.sum()
    places = _places(first.predictor, len(sizes))
    size = places.max() + 1

    def loss_of(sample: PyTree) -> Likelihood:
        return dataclasses.replace(first, eta=sample[0], weights=sample[1], shares=sample[2])

    def objective(shared: Array) -> Array:
        losses = jax.lax.map(lambda group: loss_of(group[0])(group[1]), (samples, shared[places]))
        return (shares * losses).sum()

    def curvature(shared: Array) -> Array:
        def add(total: Array, group: PyTree) -> tuple[Array, None]:
            sample, share, place = group
            part = share * loss_of(sample).curvature(shared[place])
            return total.at[place[:, None], place[None, :]].add(part), None

        zeros = jnp.zeros((size, size), shared.dtype)
        return jax.lax.scan(add, zeros, (samples, shares, places))[0]

    def alone(sample: PyTree) -> tuple[Array, Array, Array]:
        loss = loss_of(sample)
        solution = loss.minimum(jnp.zeros(places.shape[1]))
        return loss(solution.theta), solution.theta, solution.status

    null = minimize(objective, jnp.zeros(size), hessian=curvature)
    best, apart, statuses = jax.lax.map(alone, samples)
    statistic = jnp.maximum(2 * (sizes.sum() * objective(null.theta) - (sizes * best).sum()), 0)
    solved = is_solved(null.status) & is_solved(statuses).all()
    return Ratio(jnp.where(solved, statistic, jnp.nan), null.theta[places], apart)


def degrees_of_freedom(terms: Terms, null: AnyArray, groups: list[Observations]) -> int:
    """Return how many more parameters the groups have apart than under the `null` model.

    As in a Poisson regression, only those count that can move on the states which it leaves
    possible. A pair that a group never observes is no parameter of that group.
    """
    predictor = Predictor(terms, groups[0].covariates.shape[1])
    every = _places(predictor, len(groups))
    shared = np.zeros((every.max() + 1,) * 2)
    apart = 0
    for theta, group, places in zip(null, groups, every, strict=True):
        seen = np.asarray(predictor.padded(seen_terms(terms, group), True))
        complete = Likelihood.of(terms, dataclasses.replace(group, observed=None))
        fisher = np.asarray(_information(complete, theta)) * np.outer(seen, seen)
        apart += _rank(fisher)
        shared[np.ix_(places, places)] += fisher
    return apart - _rank(shared)


def is_large(terms: Terms, null: AnyArray, groups: list[Observations]) -> bool:
    """Return whether the groups are so large that G² follows χ²."""
    if terms.order > 2:
        # The cells of pairs say too little of those of larger terms.
        return False
    first, second = terms.columns[terms.n :].T
    for theta, group in zip(null, groups, strict=True):
        seen = np.ones(group.rows.shape) if group.observed is None else np.asarray(group.observed)
        rows = ((seen.T * np.asarray(group.frequencies)) @ seen)[first, second]
        loss = Likelihood.of(terms, group)
        means = np.asarray(evaluated(loss.possible.means, loss.predictor, theta))
        eta = np.atleast_1d(loss.weights) @ means
        both = eta[terms.n :]
        cells = [both, eta[first] - both, eta[second] - both, 1 - eta[first] - eta[second] + both]
        if rows.min() < _ROWS_A_TERM * len(theta) or (rows * cells).min() < _ROWS_A_CELL:
            return False
    return True


def dealt(
    rng: np.random.Generator, terms: Terms, rows: Observations, counts: np.ndarray, null: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield counts in which each row draws its group, by the chances that the `null` gives it."""
    from scipy.special import softmax

    log_probs = _log_probs(terms, rows, null)
    chances = softmax(np.transpose(log_probs) + np.log(counts.sum(axis=1)), axis=1)
    while True:
        drawn = rng.multinomial(counts.sum(axis=0), chances).T
        if drawn.any(axis=1).all():
            yield drawn
        else:
            # A tiny group that drew no row keeps its own.
            empty = ~drawn.any(axis=1)
            yield np.where(counts[empty].any(axis=0), counts, drawn)


def permuted(
    rng: np.random.Generator, terms: Terms, rows: Observations, counts: np.ndarray, null: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield the same for two groups that keep their sizes."""
    under_first, under_second = _log_probs(terms, rows, null)
    totals = counts.sum(axis=0)
    each = np.arange(len(totals)).repeat(totals)
    log_odds = (under_second - under_first)[each]
    while True:
        # Rosén's Pareto sampling: a sample of fixed size, with these odds of inclusion.
        ranked = np.argpartition(log_odds + rng.logistic(size=len(each)), counts[0].sum())
        second = np.bincount(each[ranked[counts[0].sum() :]], minlength=len(totals))
        yield np.stack([totals - second, second])


def ratios(terms: Terms, rows: Observations, deals: Iterable[np.ndarray], times: int) -> np.ndarray:
    """Return G² of so many of the deals."""
    steps = zip(progress("resampling", range(times), unit="resample"), deals, strict=False)
    return np.array([likelihood_ratio(terms, in_groups(rows, deal))[0] for _, deal in steps])


def _rank(fisher: np.ndarray) -> int:
    return int(np.linalg.matrix_rank(fisher, NULL_EIGENVALUE, hermitian=True))


def _log_probs(terms: Terms, rows: Observations, null: np.ndarray) -> list[np.ndarray]:
    return [engine_for(LogLinear(terms, theta)).log_likelihood(rows)[0] for theta in null]


def _places(predictor: Predictor, groups: int) -> np.ndarray:
    """Return each group's places in the null model, in which only the couplings are shared."""
    apart = np.asarray(predictor.padded(predictor.terms.sizes == 1, True))
    places = np.tile(np.arange(len(apart)), (groups, 1))
    places[1:, apart] = len(apart) + np.arange((groups - 1) * apart.sum()).reshape(groups - 1, -1)
    return places
