"""From a pseudo-likelihood estimate towards the likelihood's, until the moments match."""

from typing import NamedTuple

import jax
import numpy as np

from cifjax._kernel import seed_key, to_jax
from cifjax.estimators.approximate.completed import Completed
from cifjax.estimators.estimate import Finding
from cifjax.inference.markov import Sampler
from cifjax.learning.large import refinement_step
from cifjax.learning.regressions import Regressions
from cifjax.notes.progress import progress
from cifjax.objectives import Centring, Observations, Prior
from cifjax.objectives.pseudo import by_term, to_triangle

# Natural-gradient steps that will match the moments do so well within this many.
_MOST_ROUNDS = 60
# Site updates in all: some minutes on a CPU. One takes as long as so many multiply-adds.
_MOST_UPDATES = 1.5e10
_MULTIPLY_ADDS_AN_UPDATE = 5
# No more observations than this are counted in a moment's standard error.
_MOST_ROWS = 500_000
# Enough draws for a step's metric. Past so many for each row, the data's own noise prevails.
_FIRST_DRAWS = 16_384
_MOST_DRAWS_A_ROW = 6
# Draws are added until the gradient is this many times their noise. Below the next factor in
# variance, a step would follow the noise.
_WANTED_SIGNAL = 4
_LEAST_SIGNAL_VARIANCE = 2
# Chains this far apart give no gradient worth following.
_HOPELESS_R_HAT = 1.5
# The moments match if the gradient's root mean square is within one standard error, and this share
# of its terms is within so many. A fit whose root mean square is past that many has failed.
_CLOSE_SHARE = 0.99
_CLOSE_ERRORS = 3
# The trust radius shrinks by this factor if the gap grew by that one, and otherwise widens.
_SHRINKING = 0.4
_SETBACK = 1.5
_WIDENING = 1.25


class Refined(NamedTuple):
    """The closest parameters found, whether they `matched` or `failed` by far, and how close."""

    phi: np.ndarray
    matched: bool = False
    failed: bool = False
    findings: tuple[Finding, ...] = ()


class _Mismatch(NamedTuple):
    """The gradient; and in each moment's standard error, that and the plain difference."""

    slope: np.ndarray
    z: np.ndarray
    plain: np.ndarray


def refine(rows: Completed, near: Regressions, prior: Prior, phi: np.ndarray, seed: int) -> Refined:
    """Return the parameters after natural-gradient steps on the likelihood under `prior`.

    It stops when the gradient, in standard errors of the moments, has a root mean square of at most
    1, and 99% of its terms are within 3. Rounds draw more as the gradient sinks into their noise.
    """
    sampler = Sampler(jax.random.fold_in(seed_key(seed), 1), rows.model(phi))
    if sampler.r_hat > _HOPELESS_R_HAT:
        return Refined(phi, findings=(Finding("unrefined", r_hat=sampler.r_hat),))
    rng = np.random.default_rng(seed)
    observed = min(rows.size, _MOST_ROWS)
    most = _MOST_DRAWS_A_ROW * observed
    multiply_adds = (2 * len(rows.objective.data.rows) + _FIRST_DRAWS) * rows.terms.n**2
    step_cost = multiply_adds / _MULTIPLY_ADDS_AN_UPDATE
    wanted = 0.0
    radius = 1.0
    steps = 0
    last = closest = np.inf
    best = Refined(phi, failed=True)
    with progress("matching the moments", unit="round") as bar:
        for _ in range(_MOST_ROUNDS):
            asked = int(wanted * sampler.correlation_time)
            second, count, draws = _draw(sampler, asked, rows.means, rng)
            sampler.review()
            slope, z, plain = _mismatch(rows, prior, phi, second / count, observed)
            gap = _root_mean_square(z)
            matched = gap <= 1 and np.mean(abs(z) <= _CLOSE_ERRORS) >= _CLOSE_SHARE
            if matched or gap < closest:
                closest = gap
                closeness = _closeness(plain, steps, count)
                best = Refined(phi, bool(matched), gap > _CLOSE_ERRORS, (closeness,))
            if matched:
                return best
            if sampler.updates + steps * step_cost > _MOST_UPDATES:
                break
            bar.set_postfix_str(f"{gap:.1f} standard errors off", refresh=False)
            bar.update()
            wanted = min(max(wanted, observed * (_WANTED_SIGNAL / gap) ** 2), most)
            worth = count / sampler.correlation_time
            if gap**2 > _LEAST_SIGNAL_VARIANCE * observed / worth or worth > most / 2:
                radius = min(1.0, radius * (_SHRINKING if gap > _SETBACK * last else _WIDENING))
                last = gap
                phi = phi + np.asarray(refinement_step(near, prior, phi, slope, draws, radius))
                steps += 1
                rows.redraw(phi)
                sampler.follow(rows.model(phi))
    return best._replace(findings=(*best.findings, Finding("refinement-stopped")))


def _root_mean_square(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))


def _closeness(z: np.ndarray, steps: int, draws: int) -> Finding:
    close = np.mean(abs(z) <= _CLOSE_ERRORS)
    gap = _root_mean_square(z)
    return Finding("refined", steps=steps, close=close, errors=_CLOSE_ERRORS, gap=gap, draws=draws)


def _mismatch(
    rows: Completed, prior: Prior, phi: np.ndarray, second: np.ndarray, observed: float
) -> _Mismatch:
    terms = rows.terms
    table = np.asarray(rows.objective.data.rows)
    target = by_term(terms, (table.T * np.asarray(rows.objective.frequencies)) @ table / rows.size)
    errors = np.sqrt(np.maximum(target * (1 - target), 1 / observed) / observed)
    difference = by_term(terms, second) - target
    slope = rows.size * rows.centring.slope(difference) + by_term(terms, prior.slope(phi))
    uncentred = Centring.on(terms, -rows.means).slope(slope) / rows.size
    triangle = np.asarray(to_triangle(terms, slope))
    return _Mismatch(triangle, np.asarray(uncentred / errors), difference / errors)


def _draw(
    sampler: Sampler, count: int, means: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, int, Observations]:
    """Return Σ x xᵀ over many draws, their number, and a few weighted ones that stand in for all.

    Rare rows far from the mean rule the curvature, so they are the likeliest to be kept.
    """
    second = np.zeros((len(means),) * 2)
    total = 0
    kept = []
    count = max(count, _FIRST_DRAWS)
    for batch in sampler.batches(count):
        x = batch.astype(np.float32)
        second += x.T @ x
        total += len(x)
        reach = (x @ (1 - 2 * means) + means @ means + 1) ** 3
        chances = np.minimum(1, (1 + reach / reach.mean()) * _FIRST_DRAWS / 2 / count)
        chosen = rng.random(len(x)) < chances
        kept.append((batch[chosen], 1 / chances[chosen]))
    rows, weights = (np.concatenate(part) for part in zip(*kept, strict=True))
    # One shape for every round, so that the step compiles once.
    order = rng.permutation(max(len(rows), _FIRST_DRAWS))[:_FIRST_DRAWS]
    counts = weights[order % len(rows)] * (order < len(rows))
    return second, total, Observations(to_jax(rows[order % len(rows)] * 1.0), to_jax(counts))
