"""How much of the dependence is pairwise, how much third-order, and so on."""

import functools
import itertools
import math
from concurrent.futures import ThreadPoolExecutor
from typing import Unpack

import jax
import jax.numpy as jnp
import numpy as np

from cifjax import limits
from cifjax._kernel import check_seed, whole_number
from cifjax.analysis import fitting
from cifjax.data import Dataset, read
from cifjax.data.reader import Reading, Source
from cifjax.exact import TooLargeError, tilting
from cifjax.exact.newton import is_solved
from cifjax.inference.choice import is_quick
from cifjax.lattice import Terms, term_count
from cifjax.notes import Note, kind_of
from cifjax.notes.progress import waiting
from cifjax.results.decomposition import Decomposition, Order

# Enough for every order of ten variables, in seconds.
_USUAL_TERMS = 1100
# Informations closer than this are equal but for the solver's tolerance.
_TIE = 1e-10
# A multi-information below this is rounding, and has no shares.
_NO_INFORMATION = 1e-12
# With fewer rows a term, χ² cannot be trusted.
_ROWS_A_TERM = 5
# A prior precision that keeps an approximate fit of the pairs finite, and costs it little.
_PENALTY = 0.25


@waiting("decomposing")
def decompose(
    data: Source,
    order: int | None = None,
    *,
    bootstrap: int = 0,
    seed: int = 0,
    **reading: Unpack[Reading],
) -> Decomposition:
    """Return the connected information of each order k: KL between the k- and (k−1)-tailored data.

    Orders above `order` share one row; by default, those with more than 1,100 terms do. G² is 2N
    times the information. The corrected value subtracts the mean that it would have if that order
    were absent: df / 2N, counting only the parameters that the data can move, or else the mean of
    `bootstrap` samples from the order below. Other options are the reader's.

    Past 24 variables it gives order 2 alone, as the pairwise fit's gain in log-likelihood on the
    independent model. That is an estimate, with a `stderr`, wherever the fit's ψ is.

    >>> parity = decompose([[0, 0, 0], [0, 1, 1], [1, 0, 1], [1, 1, 0]])
    >>> [round(order.share, 6) for order in parity.orders]
    [0.0, 1.0]
    """
    from scipy import stats

    dataset = read(data, most_variables=limits.VARIABLES, **reading)
    replicates = whole_number("bootstrap", bootstrap, least=0)
    dataset.require_complete("a decomposition")
    dataset.require_unweighted("a decomposition")
    dataset.require_designs("a decomposition")
    check_seed(seed)
    n = dataset.n
    size = dataset.size
    if n > limits.TABLE_VARIABLES and order in (None, 2) and not replicates:
        return _of_pairs(dataset, seed)
    levels = _levels(n, order)
    probs = np.bincount(dataset.patterns @ 2 ** np.arange(n)[::-1], dataset.shares, 2**n)
    with ThreadPoolExecutor(2) as pool:
        tailored = list(pool.map(functools.partial(_tailored, probs), levels))
    entropies = [_cross_entropy(probs, table) for table in tailored]
    if np.isnan(entropies).any():
        failed = levels[int(np.isnan(entropies).argmax())]
        raise FloatingPointError(Note("failed-order", order=failed, lower=failed - 1))
    total = max(0.0, entropies[0] - entropies[-1])
    rng = np.random.default_rng(seed)

    orders = []
    notes = list(dataset.notes)
    for i, (below, level) in enumerate(itertools.pairwise(levels)):
        information = max(0.0, entropies[i] - entropies[i + 1])
        df = term_count(n, level) - term_count(n, below)
        bias = (_rank(tailored[i], level) - _rank(tailored[i], below)) / 2 / size
        # No sample can show more than the entropy of the order below, so that formula has failed.
        bias = bias if bias <= entropies[i] else math.nan
        chance = math.nan
        if replicates:
            null = _null_informations(rng, np.exp(tailored[i]), size, below, level, replicates)
            if failures := int(np.isnan(null).sum()):
                notes.append(Note("failed-samples", order=level, failures=failures))
            bias = float(np.nanmean(null)) if failures < replicates else math.nan
            chance = (1 + np.count_nonzero(~(null < information - _TIE))) / (1 + replicates)
        statistic = 2 * size * information
        sparse = np.isinf(tailored[i + 1]).any() or size < _ROWS_A_TERM * term_count(n, level)
        row = Order(
            order=below + 1,
            through=level,
            information=information,
            corrected_information=information - bias,
            share=information / total if total > _NO_INFORMATION else math.nan,
            statistic=statistic,
            df=df,
            p_value=float(stats.chi2.sf(statistic, df)),
            bootstrap_p_value=chance,
            sparse=bool(sparse),
        )
        orders.append(row)
    if not replicates and any(order.sparse for order in orders):
        notes.append(Note("sparse-table"))
    return Decomposition(dataset.variables, size, total, tuple(orders), tuple(notes))


def _of_pairs(data: Dataset, seed: int) -> Decomposition:
    """Return the second order of many variables."""
    from scipy import special, stats

    if is_quick(Terms.up_to(data.n)):
        fit = fitting.fit(data, "ml", seed=seed)
    else:
        fit = fitting.fit(data, "pseudo", penalty=_PENALTY, refine=True, seed=seed)
    score = fit.log_likelihood
    if fit.status == "not-converged" or score.doubt:
        raise FloatingPointError(Note("failed-pairs"))
    means = data.means()
    information = max(0.0, score.value + (special.entr(means) + special.entr(1 - means)).sum())
    varying = np.count_nonzero((means > 0) & (means < 1))
    df = math.comb(data.n, 2)
    statistic = 2 * data.size * information
    both = data.moments(fit.terms)[data.n :]
    first, second = means[fit.terms.columns[data.n :].T]
    cells = np.array([both, first - both, second - both, 1 - first - second + both])
    sparse = data.size < _ROWS_A_TERM * len(fit.terms) or cells.min() * data.size < 1 / 2
    row = Order(
        order=2,
        through=2,
        information=float(information),
        corrected_information=float(information - math.comb(varying, 2) / 2 / data.size),
        share=math.nan,
        statistic=float(statistic),
        df=df,
        p_value=float(stats.chi2.sf(statistic, df)),
        bootstrap_p_value=math.nan,
        sparse=bool(sparse),
    )
    notes = [*data.notes, Note("pairs-alone", most=limits.TABLE_VARIABLES), *score.notes]
    notes += [Note("short-of-maximum")] * (fit.engine == "approximate")
    notes += [note for note in fit.notes if kind_of(note) == "unmatched-moments"]
    notes += [Note("sparse-pairs")] * row.sparse
    return Decomposition(data.variables, data.size, math.nan, (row,), tuple(notes), score.stderr)


def _levels(n: int, order: int | None) -> list[int]:
    if n < 2:
        raise ValueError("a decomposition needs at least 2 variables.")
    if n > limits.TABLE_VARIABLES:
        work = "a decomposition with a bootstrap, or of another order than 2,"
        raise TooLargeError(Note("too-wide", work=work, most=limits.TABLE_VARIABLES, variables=n))
    if order is None:
        order = max(k for k in range(1, n) if term_count(n, k) <= _USUAL_TERMS)
    order = min(whole_number("order", order, least=1), n - 1)
    if term_count(n, order) > limits.DECOMPOSED_TERMS:
        raise TooLargeError(
            f"order {order} is past the limit of {limits.DECOMPOSED_TERMS:,} terms."
        )
    return [*range(1, order + 1), n]


def _tailored(probs: np.ndarray, order: int) -> np.ndarray:
    """Return log p of the tailored distribution, or NaN."""
    n = probs.size.bit_length() - 1
    with jax.enable_x64(True):
        if order == n:
            return np.asarray(jnp.log(probs.view()))
        logits, status = tilting.m_projection_logits(Terms.up_to(n, order), probs.view())
        return np.where(is_solved(status), np.asarray(logits), np.nan)


def _cross_entropy(probs: np.ndarray, log_probs: np.ndarray) -> float:
    return float(-probs[probs > 0] @ log_probs[probs > 0])


def _rank(log_probs: np.ndarray, order: int) -> int:
    """Return how many parameters up to `order` can move on the states that are possible."""
    n = log_probs.size.bit_length() - 1
    possible = np.isfinite(log_probs)
    if order == n or possible.all():
        return min(int(possible.sum()) - 1, term_count(n, order))
    # The Gram matrix of spin products is a gather from one Walsh transform.
    walsh = possible.astype(float)
    for bit in range(n):
        off, on = walsh.reshape(2**bit, 2, -1).swapaxes(0, 1)
        walsh = np.stack([off + on, off - on], axis=1).ravel()
    subsets = np.append(0, Terms.up_to(n, order).bitmasks)
    return int(np.linalg.matrix_rank(walsh[subsets[:, None] ^ subsets], hermitian=True)) - 1


def _null_informations(
    rng: np.random.Generator, null: np.ndarray, size: int, below: int, order: int, count: int
) -> np.ndarray:
    samples = (rng.multinomial(size, null / null.sum()) / size for _ in range(count))
    entropies = [[_cross_entropy(p, _tailored(p, k)) for k in (below, order)] for p in samples]
    return -np.diff(entropies).ravel()
