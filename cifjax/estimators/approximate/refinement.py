"""From a pseudo-likelihood estimate towards the likelihood's, until the moments match."""

import math
from typing import NamedTuple

import jax
import numpy as np

from cifjax._kernel import seed_key
from cifjax.estimators.approximate.completed import Completed
from cifjax.estimators.approximate.learner import Learner
from cifjax.estimators.estimate import Finding
from cifjax.inference.markov import Sampler
from cifjax.learning.restarts import RESTARTED_SHARE
from cifjax.notes import clock
from cifjax.objectives import Centring, Prior
from cifjax.objectives.pseudo import by_term

_MOST_ROUNDS = 4
# Another round is worth its time only if the last one left less than this share of the gap.
_STALLED = 0.85
# Of the time that is left, a round takes at most this share, so that it can be checked.
_LEARNING_SHARE = 0.7
# No more observations than this are counted in a moment's standard error.
_MOST_ROWS = 500_000
# Draws that measure the gap. With so many a row, the data's own noise prevails, and for those the
# sampler may take so many times its usual work.
_LEAST_DRAWS = 16_384
_DRAWS_A_ROW = 5
_PATIENCE = 2
# The moments match if the gradient's root mean square is within one standard error, and this share
# of its terms is within so many. A fit whose root mean square is past that many has failed.
_CLOSE_SHARE = 0.99
_CLOSE_ERRORS = 3
# Both shares of a sum get so many more rows, so that one that is not seen keeps its potential.
_LEAST_ROWS = 1


class Refined(NamedTuple):
    """The closest parameters found, whether they `matched` or `failed` by far, and how close."""

    phi: np.ndarray
    matched: bool = False
    failed: bool = False
    findings: tuple[Finding, ...] = ()


class _Gaps(NamedTuple):
    """A value for each term, in standard errors of its moment."""

    z: np.ndarray

    @property
    def size(self) -> float:
        return float(np.sqrt(np.mean(self.z**2)))

    @property
    def close_share(self) -> float:
        return float(np.mean(abs(self.z) <= _CLOSE_ERRORS))

    @property
    def closed(self) -> bool:
        return self.size <= 1 and self.close_share >= _CLOSE_SHARE


class _Judged(NamedTuple):
    """Parameters, and what fresh chains show of them.

    `plain` is the model's moments less the data's, and `gradient` adds the prior's slope. `rest` is
    what remains of that beside the push of the restarts, and so what more steps could remove.
    A free `potential` has been moved so that each sum has the data's share.
    """

    phi: np.ndarray
    plain: _Gaps
    gradient: _Gaps
    rest: _Gaps
    draws: int
    mixed: bool
    potential: np.ndarray | None


def refine(rows: Completed, prior: Prior, phi: np.ndarray, seed: int) -> Refined:
    """Return the parameters after rounds of stochastic steps on the likelihood under `prior`.

    Fresh chains that start far apart judge the start, and each round. The moments match when the
    gradient, in their standard errors, has a root mean square of at most 1, and 99% of its terms
    are within 3.
    """
    key_judge, key_learn = jax.random.split(jax.random.fold_in(seed_key(seed), 1))
    if not clock.out_of_time() and rows.potential is None:
        sampler = Sampler(key_judge, rows.model(phi), patient=False)
        if sampler.mixed and (start := _judged(rows, prior, phi, sampler)).gradient.closed:
            return _concluded(rows, start, 0, hurried=False)
    learner = Learner(key_learn, rows, prior, phi)
    rounds: list[_Judged] = []
    for k in range(_MOST_ROUNDS):
        with clock.limited_to_share(_LEARNING_SHARE):
            phi = learner.round(k)
        sampler = Sampler(jax.random.fold_in(key_judge, k), rows.model(phi), near=learner.guide)
        latest = _judged(rows, prior, phi, sampler, learner.restarts)
        if latest.mixed and latest.rest.closed and (k or latest.potential is None):
            return _concluded(rows, latest, learner.steps, learner.hurried)
        last = rounds[-1].rest.size if rounds else math.inf
        rounds.append(latest)
        if latest.potential is not None:
            rows.under(latest.potential)
        stalled = _CLOSE_ERRORS >= latest.rest.size > _STALLED * last
        if stalled or learner.hurried or not learner.can_afford(k + 1):
            break
    best = min(rounds, key=lambda judged: judged.rest.size)
    return _concluded(rows, best, learner.steps, learner.hurried)


def _concluded(rows: Completed, best: _Judged, steps: int, hurried: bool) -> Refined:
    if best.potential is not None:
        rows.under(best.potential)
    far_off = not best.rest.size <= _CLOSE_ERRORS
    facts = {"close": best.plain.close_share, "gap": best.plain.size, "draws": best.draws}
    findings = (
        Finding("refined", steps=steps, errors=_CLOSE_ERRORS, **facts),
        Finding(
            "held-down", not far_off and best.gradient.size > max(1, best.rest.size / _STALLED)
        ),
        Finding("refinement-stopped", far_off and not hurried),
        Finding("out-of-time", hurried),
    )
    return Refined(best.phi, best.mixed and best.gradient.closed, far_off or hurried, findings)


def _judged(
    rows: Completed,
    prior: Prior,
    phi: np.ndarray,
    sampler: Sampler,
    restarts: np.ndarray | None = None,
) -> _Judged:
    terms = rows.terms
    observed = min(rows.size, _MOST_ROWS)
    wanted = int(max(_LEAST_DRAWS, _DRAWS_A_ROW * observed * sampler.correlation_time))
    second = np.zeros((terms.n,) * 2)
    draws = 0
    ones = np.zeros(terms.n + 1)
    for batch in sampler.batches(sampler.affordable(wanted, _PATIENCE)):
        x = batch.astype(np.float32)
        second += x.T @ x
        draws += len(x)
        ones += np.bincount(x.sum(axis=1).astype(int), minlength=len(ones))
    target = rows.moments()
    errors = np.sqrt(np.maximum(target * (1 - target), 1 / observed) / observed)
    difference = by_term(terms, second) / draws - target
    slope = rows.centring.slope(difference) + by_term(terms, prior.slope(phi)) / rows.size
    gradient = np.asarray(Centring.on(terms, -rows.means).slope(slope)) / errors
    gradient = gradient[rows.kept]
    rest = gradient
    if restarts is not None and sampler.mixed:
        # Restarts that are caught show the direction of their push, and the gradient its strength.
        push = (by_term(terms, restarts.T @ restarts) / len(restarts) - target) / errors
        push = push[rows.kept]
        strength = np.clip(-(gradient @ push) / (push @ push), 0, RESTARTED_SHARE)
        rest = gradient + strength * push
    plain = _Gaps(difference / errors)
    potential = rows.potential
    if potential is not None and sampler.mixed:
        least = _LEAST_ROWS / min(observed, draws)
        potential = potential + np.log((rows.sums() + least) / (ones / draws + least))
    return _Judged(phi, plain, _Gaps(gradient), _Gaps(rest), draws, sampler.mixed, potential)
