"""From a pseudo-likelihood estimate towards the likelihood's, until the moments match."""

from typing import NamedTuple

import jax
import numpy as np

from cifjax._kernel import seed_key, to_jax
from cifjax.analysis.completed import Completed
from cifjax.inference.markov import Sampler
from cifjax.learning.large import centred_moments, refinement_step
from cifjax.learning.pseudo import Prior, Regressions
from cifjax.learning.rules import Batch
from cifjax.notes.progress import progress
from cifjax.notes.text import counted

_MOST_ROUNDS = 60
# Site updates in all: some minutes on a CPU.
_MOST_UPDATES = 1.5e10
# No more observations than this are counted in a moment's standard error.
_MOST_ROWS = 500_000
_FIRST_DRAWS = 16_384
_MOST_DRAWS_A_ROW = 6
_HOPELESS_R_HAT = 1.5


class Refined(NamedTuple):
    """The closest parameters found, whether they `failed` by far, and how close they are."""

    phi: np.ndarray
    failed: bool
    notes: tuple[str, ...]


def refine(rows: Completed, near: Regressions, prior: Prior, phi: np.ndarray, seed: int) -> Refined:
    """Return the parameters after natural-gradient steps on the likelihood under `prior`.

    It stops when the gradient, in standard errors of the moments, has a root mean square of at most
    1, and 99% of its terms are within 3. Rounds draw more as the gradient sinks into their noise.
    """
    sampler = Sampler(jax.random.fold_in(seed_key(seed), 1), rows.model(phi))
    if sampler.r_hat > _HOPELESS_R_HAT:
        note = (
            "The estimate is not refined, since this model's chains do not mix (R-hat "
            f"{sampler.r_hat:.2f}). Its interactions stand, but its moments may be far off."
        )
        return Refined(phi, False, (note,))
    observed, rng = min(rows.data.effective_size, _MOST_ROWS), np.random.default_rng(seed)
    wanted, radius, last, steps, most = 0.0, 1.0, np.inf, 0, _MOST_DRAWS_A_ROW * observed
    # A step's matrix products, in site updates that would take as long.
    step_cost = (2 * len(rows.pseudo.rows) + _FIRST_DRAWS) * rows.data.n**2 / 5
    best, closest, closeness = phi, np.inf, ""
    with progress("matching the moments", unit="round") as bar:
        for _ in range(_MOST_ROUNDS):
            second, count, draws = _draw(
                sampler, int(wanted * sampler.correlation_time), rows.means, rng
            )
            sampler.review()
            slope, z, plain = _mismatch(rows, prior, phi, second / count, observed)
            gap, worth = np.sqrt(np.mean(z**2)), count / sampler.correlation_time
            matched = gap <= 1 and np.mean(abs(z) <= 3) >= 0.99
            if matched or gap < closest:
                best, closest = phi, gap
                closeness = (
                    f"After {counted(steps, 'step')} of likelihood refinement, "
                    f"{np.mean(abs(plain) <= 3):.1%} of the means and pair moments are within 3 "
                    "standard errors of the data's "
                    f"(root mean square {np.sqrt(np.mean(plain**2)):.2g}, by {count:,} draws)."
                )
            if matched:
                return Refined(phi, False, (closeness,))
            if sampler.updates + steps * step_cost > _MOST_UPDATES:
                break
            bar.set_postfix_str(f"{gap:.1f} standard errors off", refresh=False)
            bar.update()
            wanted = min(max(wanted, observed * (4 / gap) ** 2), most)
            if gap**2 > 2 * observed / worth or worth > most / 2:
                radius, last = min(1.0, radius * (0.4 if gap > 1.5 * last else 1.25)), gap
                phi = phi + np.asarray(refinement_step(near, prior, phi, slope, draws, radius))
                steps += 1
                rows.redraw(phi)
                sampler.follow(rows.model(phi))
    stopped = "Refinement stopped at its limit of work. --refine no gives the unrefined estimate."
    return Refined(best, bool(closest > 3), (closeness, stopped))


def _mismatch(
    rows: Completed, prior: Prior, phi: np.ndarray, second: np.ndarray, observed: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the gradient; and in each moment's standard error, that and the plain difference."""
    size, table = rows.data.effective_size, np.asarray(rows.pseudo.rows)
    target = (table.T * np.asarray(rows.pseudo.frequencies)) @ table / size
    errors = np.sqrt(np.maximum(target * (1 - target), 1 / observed) / observed)
    difference = centred_moments(second, rows.means) - centred_moments(target, rows.means)
    slope = np.asarray(size * difference + prior.slope(phi)) * rows.free
    own = np.outer(slope.diagonal(), rows.means)
    uncentred = (slope + np.triu(own + own.T, 1)) / size
    return slope, rows.by_term(uncentred / errors), rows.by_term((second - target) / errors)


def _draw(
    sampler: Sampler, count: int, means: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, int, Batch]:
    """Return Σ x xᵀ over many draws, their number, and a few weighted ones that stand in for all.

    Rare rows far from the mean rule the curvature, so they are the likeliest to be kept.
    """
    second, total, kept = np.zeros((len(means),) * 2), 0, []
    count = max(count, _FIRST_DRAWS)
    for batch in sampler.batches(count):
        x = batch.astype(np.float32)
        second, total = second + x.T @ x, total + len(x)
        reach = (x @ (1 - 2 * means) + means @ means + 1) ** 3
        chances = np.minimum(1, (1 + reach / reach.mean()) * _FIRST_DRAWS / 2 / count)
        chosen = rng.random(len(x)) < chances
        kept.append((batch[chosen], 1 / chances[chosen]))
    rows, weights = (np.concatenate(part) for part in zip(*kept, strict=True))
    # One shape for every round, so that the step compiles once.
    order = rng.permutation(max(len(rows), _FIRST_DRAWS))[:_FIRST_DRAWS]
    return (
        second,
        total,
        Batch(
            to_jax(rows[order % len(rows)] * 1.0),
            to_jax(weights[order % len(rows)] * (order < len(rows))),
        ),
    )
