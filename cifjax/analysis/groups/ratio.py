"""G² of couplings that differ between groups against shared ones, and its law in small samples."""

import dataclasses
from collections.abc import Iterable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from cifjax.exact import minimize
from cifjax.exact.newton import is_solved
from cifjax.inference.listing import row_log_probs
from cifjax.lattice import Terms
from cifjax.models import LogLinear
from cifjax.notes.progress import progress
from cifjax.objectives import Likelihood, Observations
from cifjax.objectives.curvature import NULL_EIGENVALUE
from cifjax.objectives.observations import seen_together

# With so many rows a term in every group, and so many expected in each cell of each pair, the
# plain χ² rejects less than 5.5% at a level of 5%.
_ROWS_A_TERM = 30
_ROWS_A_CELL = 10


def likelihood_ratio(
    terms: Terms, rows: Observations, counts: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return G², NaN if a fit failed, and each group's θ under shared couplings."""
    losses = [Likelihood.of(terms, dataclasses.replace(rows, counts=own * 1.0)) for own in counts]
    groups = jax.tree.map(lambda *own: np.stack(own), *((own.eta, own.shares) for own in losses))
    statistic, null = _ratio(losses[0], groups, counts.sum(axis=1) * 1.0)
    return float(statistic), np.asarray(null)


@jax.jit
def _ratio(
    first: Likelihood, groups: tuple[Array, Array | None], sizes: Array
) -> tuple[Array, Array]:
    """Return the same. The groups' likelihoods differ from the `first` in `eta` and `shares`."""
    terms = first.terms
    shares = sizes / sizes.sum()
    places = jnp.asarray(_places(terms, len(sizes)))
    size = len(terms) + terms.n * (len(sizes) - 1)

    def loss_of(group: tuple[Array, Array | None]) -> Likelihood:
        return dataclasses.replace(first, eta=group[0], shares=group[1])

    def objective(shared: Array) -> Array:
        losses = jax.lax.map(lambda own: loss_of(own[0])(own[1]), (groups, shared[places]))
        return (shares * losses).sum()

    def curvature(shared: Array) -> Array:
        def add(total: Array, own: tuple) -> tuple[Array, None]:
            group, share, place = own
            part = share * loss_of(group).curvature(shared[place])
            return total.at[place[:, None], place[None, :]].add(part), None

        return jax.lax.scan(add, jnp.zeros((size, size), shared.dtype), (groups, shares, places))[0]

    def alone(group: tuple[Array, Array | None]) -> tuple[Array, Array]:
        loss = loss_of(group)
        solution = loss.minimum(jnp.zeros(len(terms)))
        return loss(solution.theta), solution.status

    null = minimize(objective, jnp.zeros(size), hessian=curvature)
    best, statuses = jax.lax.map(alone, groups)
    statistic = jnp.maximum(2 * (sizes.sum() * objective(null.theta) - (sizes * best).sum()), 0)
    solved = is_solved(null.status) & is_solved(statuses).all()
    return jnp.where(solved, statistic, jnp.nan), null.theta[places]


def degrees_of_freedom(terms: Terms, null: np.ndarray, groups: list[Observations]) -> int:
    """Return how many more parameters the groups have apart than under the `null` model.

    As in a Poisson regression, only those count that can move on the states which it leaves
    possible. A pair that a group never observes is no parameter of that group.
    """
    every = _places(terms, len(groups))
    shared = np.zeros((every.max() + 1,) * 2)
    apart = 0
    for theta, group, places in zip(null, groups, every, strict=True):
        columns = terms.columns
        seen = np.asarray(seen_together(group))[columns[:, :, None], columns[:, None]].all((1, 2))
        fisher = np.asarray(LogLinear(terms, theta).fisher()) * np.outer(seen, seen)
        apart += _rank(fisher)
        shared[np.ix_(places, places)] += fisher
    return apart - _rank(shared)


def is_large(terms: Terms, null: np.ndarray, groups: list[Observations]) -> bool:
    """Return whether the groups are so large that G² follows χ²."""
    if terms.order > 2:
        # The cells of pairs say too little of those of larger terms.
        return False
    first, second = terms.columns[terms.n :].T
    for theta, group in zip(null, groups, strict=True):
        seen = np.ones(group.rows.shape) if group.observed is None else np.asarray(group.observed)
        rows = ((seen.T * np.asarray(group.counts)) @ seen)[first, second]
        eta = np.asarray(LogLinear(terms, theta).eta())
        both = eta[terms.n :]
        cells = [both, eta[first] - both, eta[second] - both, 1 - eta[first] - eta[second] + both]
        if rows.min() < _ROWS_A_TERM * len(terms) or (rows * cells).min() < _ROWS_A_CELL:
            return False
    return True


def dealt(
    rng: np.random.Generator, terms: Terms, rows: Observations, counts: np.ndarray, null: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield counts in which each row draws its group, by the chances that the `null` gives it."""
    from scipy.special import softmax

    log_probs = [row_log_probs(LogLinear(terms, own), rows) for own in null]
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
    under_first, under_second = (row_log_probs(LogLinear(terms, own), rows) for own in null)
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
    return np.array([likelihood_ratio(terms, rows, own)[0] for _, own in steps])


def _rank(fisher: np.ndarray) -> int:
    return int(np.linalg.matrix_rank(fisher, NULL_EIGENVALUE, hermitian=True))


def _places(terms: Terms, groups: int) -> np.ndarray:
    """Return each group's places in the null model: the first's θ, then the others' biases."""
    places = np.tile(np.arange(len(terms)), (groups, 1))
    places[1:, : terms.n] = len(terms) + np.arange((groups - 1) * terms.n).reshape(-1, terms.n)
    return places
