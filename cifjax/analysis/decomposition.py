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
from cifjax._interpreter import interpreting
from cifjax._kernel import OptionError, check_seed, seed_key, whole_number
from cifjax.analysis import edges
from cifjax.analysis.orders import Orders, usual_order
from cifjax.analysis.score_test import Units, by_flips, is_unequal
from cifjax.data import Dataset, read
from cifjax.data.design_options import acting_on
from cifjax.data.options import Designed, Source
from cifjax.estimators.estimate import verdict
from cifjax.estimators.margins import behind_empty_pair_cells
from cifjax.estimators.ml import ML
from cifjax.estimators.pseudo import Pseudo
from cifjax.estimators.registry import prepared
from cifjax.exact import Status, TooLargeError, tilting
from cifjax.exact.newton import is_solved
from cifjax.inference import Quantity, engine_for
from cifjax.inference.choice import is_quick
from cifjax.lattice import Terms, term_count
from cifjax.models.boltzmann import model_of
from cifjax.notes import Note
from cifjax.notes.progress import waiting
from cifjax.objectives.dependence import Dependence
from cifjax.objectives.sandwich import score_covariance
from cifjax.results.decomposition import Decomposition, Order
from cifjax.results.goodness_of_fit import moment_gap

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
    **reading: Unpack[Designed],
) -> Decomposition:
    """Return the connected information of each order k: KL between the k- and (k−1)-tailored data.

    Orders above `order` share one row; by default, those with more than 1,100 terms do. G² is 2N
    times the information. The corrected value subtracts the mean that it would have if that order
    were absent: df / 2N, counting only the parameters that the data can move, or else the mean of
    `bootstrap` samples from the order below. Other options are the reader's, and those of a design.

    With missing cells, weights or a design, an order's information is its gain in log-likelihood,
    and by default the orders with up to 400 parameters are fitted. Tests then allow for weights and
    dependence by random signs of the scores, of which `bootstrap` may set the number.

    Past 24 variables it gives order 2 alone. That is an estimate, with a `stderr`, wherever the
    fit's ψ is.

    >>> parity = decompose([[0, 0, 0], [0, 1, 1], [1, 0, 1], [1, 1, 0]])
    >>> [round(order.share, 6) for order in parity.orders]
    [0.0, 1.0]
    """
    dataset = read(data, most_variables=limits.VARIABLES, rates="effects", **reading)
    dataset = dataset.allowing_for_order()
    dataset.require_binary("a decomposition")
    dataset.require_long_series("a decomposition")
    dataset.require_no_sum_terms("a decomposition")
    unmoderated = acting_on("predictor", "errors", "states")
    dataset.require_designs(
        "a decomposition", unmoderated, "slopes would add an order of their own"
    )
    replicates = whole_number("bootstrap", bootstrap, least=0)
    order = None if order is None else whole_number("order", order, least=1)
    check_seed(seed)
    n = dataset.n
    if n < 2:
        raise ValueError("a decomposition needs at least 2 variables.")
    rows = dataset.observations()
    plain = rows.design is None and rows.weights is None and rows.observed is None
    wide = n > limits.TABLE_VARIABLES or not (plain or is_quick(Terms.up_to(n), rows))
    notes = list(dataset.notes)
    if edges.is_open(dataset) and (edge := edges.edge_of(rows, Terms.up_to(n), seed)):
        notes.append(Note("truncated-sums", least=edge))
    stderr = 0.0
    with jax.enable_x64(True):
        if wide and order in (None, 2) and not replicates:
            orders, stderr = _of_pairs(dataset, seed, notes)
        elif n > limits.TABLE_VARIABLES:
            work = "a decomposition with a bootstrap, or of another order than 2,"
            raise TooLargeError(
                Note("too-wide", work=work, most=limits.TABLE_VARIABLES, variables=n)
            )
        else:
            by = _by_tables if plain else _by_likelihoods
            orders = by(dataset, order, replicates, np.random.default_rng(seed), notes)
    total = sum(row.information for row in orders) if orders[-1].through == n else math.nan
    corrected = np.maximum([row.corrected_information for row in orders], 0)
    if total > _NO_INFORMATION and corrected.sum() > _NO_INFORMATION:
        shares = (corrected / corrected.sum()).tolist()
        orders = [row._replace(share=share) for row, share in zip(orders, shares, strict=True)]
    if not replicates and any(row.sparse for row in orders):
        notes.append(Note("sparse-pairs" if wide else "sparse-table"))
    return Decomposition(
        dataset.variables, dataset.size, total, tuple(orders), tuple(notes), stderr
    )


def _order(data: Dataset, below: int, level: int, gain: float, bias: float, sparse: bool) -> Order:
    """Return the row of the orders above one and up to another, with its χ² test."""
    from scipy.special import chdtrc

    information = max(0.0, float(gain))
    statistic = 2 * data.effective_size * information
    df = term_count(data.n, level) - term_count(data.n, below)
    return Order(
        order=below + 1,
        through=level,
        information=information,
        corrected_information=information - float(bias),
        share=math.nan,
        statistic=statistic,
        df=df,
        p_value=float(chdtrc(df, statistic)),
        bootstrap_p_value=math.nan,
        sparse=bool(sparse or data.effective_size < _ROWS_A_TERM * term_count(data.n, level)),
    )


def _by_tables(
    data: Dataset, order: int | None, replicates: int, rng: np.random.Generator, notes: list[str]
) -> list[Order]:
    """Return the orders of plain rows, from the table of their shares."""
    n = data.n
    levels = _levels(n, order)
    probs = np.bincount(data.patterns @ 2 ** np.arange(n)[::-1], data.shares, 2**n)
    with ThreadPoolExecutor(2) as pool:
        tailored = list(pool.map(functools.partial(_tailored, probs), levels))
    entropies = [_cross_entropy(probs, table) for table in tailored]
    if np.isnan(entropies).any():
        failed = levels[int(np.isnan(entropies).argmax())]
        raise FloatingPointError(Note("failed-order", order=failed, lower=failed - 1))
    orders = []
    for i, (below, level) in enumerate(itertools.pairwise(levels)):
        gain = max(0.0, entropies[i] - entropies[i + 1])
        bias = (_rank(tailored[i], level) - _rank(tailored[i], below)) / 2 / data.effective_size
        # No sample can show more than the entropy of the order below, so that formula has failed.
        bias = bias if bias <= entropies[i] else math.nan
        chance = math.nan
        if replicates:
            null = _null_informations(rng, np.exp(tailored[i]), data.size, below, level, replicates)
            if failures := int(np.isnan(null).sum()):
                notes.append(Note("failed-samples", order=level, failures=failures))
            bias = float(np.nanmean(null)) if failures < replicates else math.nan
            chance = (1 + np.count_nonzero(~(null < gain - _TIE))) / (1 + replicates)
        row = _order(data, below, level, gain, bias, bool(np.isinf(tailored[i + 1]).any()))
        orders.append(row._replace(bootstrap_p_value=chance))
    return orders


def _by_likelihoods(
    data: Dataset, order: int | None, replicates: int, rng: np.random.Generator, notes: list[str]
) -> list[Order]:
    """Return the orders of any rows, from the nested models' likelihoods."""
    n = data.n
    rows = data.observations()
    usual = usual_order(n, rows.covariates.shape[1])
    levels = [*range(1, min(order or usual, n) + 1)]
    levels += [n] * (levels[-1] < usual == n)
    nested = Orders.of(rows, Terms.up_to(n, levels[-1]))
    fits = [nested.fitted(nested.likelihood.terms.sizes <= level) for level in levels]
    units = Units.of(rows, data.plan)
    orders = []
    for (below, level), (null, larger) in zip(
        *map(itertools.pairwise, (levels, fits)), strict=True
    ):
        if math.isnan(gain := larger.log_likelihood - null.log_likelihood):
            if order is None and orders:
                break
            raise FloatingPointError(Note("failed-order", order=level, lower=below))
        scores = nested.added_scores(null, larger)
        row = _order(
            data, below, level, gain, scores.shape[1] / 2 / data.effective_size, larger.boundary
        )
        if replicates or is_unequal(rows):
            moves = units.members(rows) @ scores
            test = by_flips(rng, moves, units, flips=replicates)
            row = row._replace(bootstrap_p_value=test.p_value if replicates else math.nan)
            if is_unequal(rows):
                bias = score_covariance([scores - rows.shares @ scores], rows, Dependence.of(rows))
                corrected = row.information - float(np.trace(bias)) / 2
                row = row._replace(corrected_information=corrected, p_value=test.p_value)
        orders.append(row)
    if is_unequal(rows):
        notes.append(Note("flipped-orders", clusters=units.copies.sum(), units=units.name))
    last = orders[-1].through if orders else 1
    if last < n and (rows.observed is not None or rows.covariates.size):
        notes.append(Note("lower-orders", order=last))
    elif last < n:
        # The saturated model gives each pattern its share, and is too large to test.
        rest = _order(
            data, last, n, -data.entropy() - fits[levels.index(last)].log_likelihood, np.nan, True
        )
        orders.append(rest._replace(p_value=math.nan))
    if not orders:
        raise OptionError("order", "must be at least 2 for these rows.")
    return orders


def _of_pairs(data: Dataset, seed: int, notes: list[str]) -> tuple[list[Order], float]:
    """Return the second order of many variables, and the numerical error of its information."""
    rows = data.observations()
    terms = Terms.up_to(data.n)
    exact = is_quick(terms, rows)
    notes += [Note("pairs-alone"), *[Note("short-of-maximum")] * (not exact)]
    base, score = (_fitted_score(data, order, seed, notes) for order in (1, 2))
    notes += score.notes
    means = data.means()
    varying = np.count_nonzero((means > 0) & (means < 1))
    empty = behind_empty_pair_cells(terms, rows).any()
    bias = math.comb(varying, 2) / 2 / data.effective_size
    row = _order(data, 1, 2, score.value - base.value, bias, bool(empty))
    if is_unequal(rows) or (rows.conditional and not exact):
        notes.append(Note("untested-order"))
        row = row._replace(corrected_information=math.nan, p_value=math.nan)
    return [row], math.hypot(base.stderr, score.stderr)


def _fitted_score(data: Dataset, order: int, seed: int, notes: list[str]) -> Quantity:
    """Return the log-likelihood of the fit of one order, which is exact where that is quick."""
    terms = Terms.up_to(data.n, order)
    rows = data.observations()
    if order == 1 and not rows.conditional:
        from scipy.special import entr

        means = np.asarray(rows.means())
        return Quantity(-float((rows.shares @ ~rows.gaps) @ (entr(means) + entr(1 - means))))
    method = (
        ML() if is_quick(terms, rows) else Pseudo(penalty=_PENALTY, refine=not rows.conditional)
    )
    estimator, ready = prepared(method, "a decomposition", terms, data)
    estimate = jax.device_get(estimator.solve(seed_key(seed), terms, ready))
    if verdict(estimate) == Status.NOT_CONVERGED:
        raise FloatingPointError(Note("failed-pairs"))
    effects = None if estimate.effects is None else estimate.effects.values
    engine = engine_for(model_of(terms, np.asarray(estimate.theta)), rows, effects)
    score = engine.log_likelihood(rows, seed=seed)[1]
    if score.doubt:
        raise FloatingPointError(Note("failed-pairs"))
    if estimate.may_miss_moments and not rows.conditional:
        notes += moment_gap(engine, terms, rows, np.asarray(estimate.kept), seed)[1]
    return score


def _levels(n: int, order: int | None) -> list[int]:
    if order is None:
        order = max(k for k in range(1, n) if term_count(n, k) <= _USUAL_TERMS)
    order = min(order, n - 1)
    if term_count(n, order) > limits.DECOMPOSED_TERMS:
        raise TooLargeError(
            f"order {order} is past the limit of {limits.DECOMPOSED_TERMS:,} terms."
        )
    return [*range(1, order + 1), n]


@interpreting()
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
