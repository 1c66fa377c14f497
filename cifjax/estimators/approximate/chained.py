"""From a pseudo-likelihood estimate to the likelihood's, by Newton steps that chains measure."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from cifjax._kernel import AnyArray, matmul, seed_key
from cifjax.estimators.conclusion import of_posterior
from cifjax.estimators.estimate import Estimate, Finding, errors_of, with_findings
from cifjax.exact import Status
from cifjax.exact.newton import is_solved
from cifjax.inference.approximate import Approximate
from cifjax.lattice import Terms, features
from cifjax.lattice.predictor import Predictor
from cifjax.learning.penalized import Extras, Posterior
from cifjax.models import LogLinear
from cifjax.notes import clock
from cifjax.notes.progress import waiting
from cifjax.objectives import Objective, Observations
from cifjax.objectives.curvature import positive_part
from cifjax.objectives.expansion import Expansion
from cifjax.objectives.gaps import distinct
from cifjax.objectives.observations import term_sums
from cifjax.sampling.chains import updates_a_sweep
from cifjax.sampling.tempering import settle

_MOST_ROUNDS = 25
# Chains go in batches of so many pairs, and take so many sweeps between records.
_PAIRS = 512
_SPACING = 4
# After a step, so many records pass unused. The first rounds then take so many.
_SETTLING_RECORDS = 4
_FIRST_RECORDS = 16
# Site updates for one round: some seconds on a CPU.
_MOST_UPDATES = 4e8
# The chains' noise should have at most this share of an estimate's variance.
_WANTED_NOISE = 0.0005
# A step's squared length by one row's information is at most the first of these, or the expansion
# would not hold. Below the second it is as good as exact.
_LONGEST_STEP = 0.5
_SHORT_STEP = 0.01
# A step is within the noise if it is at most so many times as long, squared.
_NOISY_STEP = 2.0
# Chains hardly see a rare cell. Its curvature is at least this share of the pseudo-likelihood's.
_LEAST_CURVATURE = 0.15

_positive_part = jax.jit(positive_part)


class _Chains(NamedTuple):
    """Pairs of chains `x`, in batches. Each is of one of the `kinds`, and has its `weights`."""

    x: Float[np.ndarray, "batches 2 pairs n"]
    free: Bool[np.ndarray, "batches pairs n"]
    covariates: Float[np.ndarray, "batches pairs k"]
    kinds: Int[np.ndarray, "batches pairs"]
    weights: Float[np.ndarray, "batches pairs"]

    @classmethod
    def of(cls, rows: Observations, free: np.ndarray, kinds: np.ndarray) -> "_Chains":
        """Return chains that start at complete rows, with more for the kinds that weigh more."""
        totals = np.bincount(kinds, rows.shares)
        copies = np.ceil(_PAIRS * totals / totals.sum()).astype(int)
        spare = -copies.sum() % _PAIRS
        copies += np.diff((spare * totals.cumsum() / totals.sum()).round(), prepend=0).astype(int)
        own = np.arange(len(totals)).repeat(copies)
        # Each chain starts at one of its kind's rows, at even steps through their weight.
        order = kinds.argsort(kind="stable")
        weights = totals[own] / copies[own]
        sources = order[
            np.searchsorted(rows.shares[order].cumsum(), weights.cumsum() - weights / 2)
        ]
        parts = (rows.rows[sources], free[sources], rows.covariates[sources], own, weights)
        x, *rest = (
            np.asarray(part).reshape(len(own) // _PAIRS, _PAIRS, *part.shape[1:]) for part in parts
        )
        return cls(np.stack([x, x], axis=1).astype(np.float32), *rest)


def refined(
    start: AnyArray,
    pseudo: Objective,
    data: Observations,
    complete: Observations,
    solve: Callable[[Objective, Extras], Posterior],
    seed: int,
) -> Estimate:
    """Return what `solve` makes of an `Expansion`, with errors that allow for the chains' noise.

    The parameters `start` at a fit by the `pseudo`-likelihood of the `complete` rows.
    """
    predictor = pseudo.predictor
    terms = predictor.terms
    strata = distinct(data.covariates)[1]
    groups = [_Chains.of(complete, np.ones(data.rows.shape, bool), strata)]
    kinds = np.array([strata, np.full(len(strata), -1)])
    if (gapped := np.flatnonzero(data.incomplete & (data.shares > 0))).size:
        lacking = _Chains.of(complete.only(gapped), data.gaps[gapped], np.arange(len(gapped)))
        groups.append(lacking._replace(weights=-lacking.weights * data.shares[gapped].sum()))
        kinds[1, gapped] = strata.max() + 1 + np.arange(len(gapped))
    theta = np.asarray(start)
    # Where the model leaves a level out, its own curvature would allow any step.
    guard = np.asarray(pseudo.information(jnp.asarray(theta)))
    updates = sum(group.x[..., 0].size for group in groups) * _SPACING * updates_a_sweep(terms)
    most = max(_FIRST_RECORDS, _MOST_UPDATES / updates)
    size = float(data.effective_size)
    scale = size / len(theta)
    records = _FIRST_RECORDS
    earlier = 0.0
    rounds = 0
    with waiting("matching the moments"):
        while True:
            key = jax.random.fold_in(seed_key(seed), rounds := rounds + 1)
            expansion, error = _expanded(key, predictor, theta, groups, data, kinds, records)
            floor = _LEAST_CURVATURE * guard
            hessian = np.asarray(_positive_part(expansion.hessian - floor)) + floor
            expansion = dataclasses.replace(expansion, hessian=hessian)
            noise = scale * error @ np.linalg.lstsq(hessian + guard / size, error)[0]
            estimate = of_posterior(solve, expansion, data)
            if not is_solved(estimate.status):
                return estimate
            step = _parameters(estimate, terms, data) - theta
            length = step @ hessian @ step
            short = length <= _SHORT_STEP
            arrived = short or scale * length <= _NOISY_STEP * (noise + earlier)
            enough = noise <= _NOISY_STEP * _WANTED_NOISE or records >= most
            if arrived and enough and (short or earlier <= _NOISY_STEP * noise):
                break
            if clock.out_of_time() or rounds == _MOST_ROUNDS:
                stopped = Finding("out-of-time" if clock.out_of_time() else "refinement-stopped")
                estimate = dataclasses.replace(estimate, status=Status.NOT_CONVERGED)
                return with_findings(estimate, stopped)
            reach = max(length, step @ guard @ step, _LONGEST_STEP)
            theta = theta + step * math.sqrt(_LONGEST_STEP / reach)
            if arrived:
                records = math.ceil(np.clip(records * noise / _WANTED_NOISE, records, most))
            earlier = noise
    estimate = dataclasses.replace(estimate, stderr=errors_of(estimate) * math.sqrt(1 + noise))
    return with_findings(estimate, Finding("chained", rounds=rounds, noise=math.sqrt(noise)))


def _parameters(estimate: Estimate, terms: Terms, data: Observations) -> np.ndarray:
    effects = None if estimate.effects is None else np.nan_to_num(estimate.effects.values)
    engine = Approximate(LogLinear(terms, estimate.theta), effects=effects)
    return np.asarray(engine.at(data).parameters)


def _expanded(
    key: PRNGKeyArray,
    predictor: Predictor,
    theta: np.ndarray,
    groups: list[_Chains],
    data: Observations,
    kinds: np.ndarray,
    records: int,
) -> tuple[Expansion, np.ndarray]:
    """Move the chains on. Return the expansion, and a vector that varies as its slope's error."""
    terms = predictor.terms
    totals = predictor.totals(data.rows, data.covariates, data.shares * ~data.incomplete)
    seen = np.append(term_sums(data, terms, data.shares), totals)
    slopes = np.array([-seen, -seen])
    hessian = np.zeros((len(theta),) * 2)
    means = [np.zeros((count, len(terms))) for count in kinds.max(axis=1) + 1]
    means[1] = means[1][len(means[0]) :]
    for group, own in zip(groups, means, strict=False):
        for x, free, covariates, kind, weights in zip(*group, strict=True):
            key, batch = jax.random.split(key)
            given = (x, free, covariates, weights, np.asarray(records, np.int32))
            x[:], each, second = jax.device_get(_recorded(batch, predictor, theta, *given))
            slopes += [weights @ predictor.gradients(side, covariates) for side in each]
            hessian += second
            np.add.at(own, kind, each.mean(axis=0))
        own /= np.bincount(group.kinds.ravel(), minlength=len(own)).clip(1)[:, None]
    table = np.vstack([*means, np.zeros(len(terms))])
    expansion = Expansion(
        terms, theta, slopes.mean(axis=0), hessian, table, kinds, predictor.k, predictor.moderation
    )
    return expansion, (slopes[0] - slopes[1]) / 2


@eqx.filter_jit
def _recorded(
    key: PRNGKeyArray,
    predictor: Predictor,
    parameters: AnyArray,
    x: Float[AnyArray, "2 pairs n"],
    free: AnyArray,
    covariates: AnyArray,
    weights: AnyArray,
    records: AnyArray,
) -> tuple[Array, Float[Array, "2 pairs d"], Array]:
    """Return the chains moved on, their mean features, and their weighted covariance."""
    terms = predictor.terms
    theta = predictor.split(jnp.asarray(parameters))[0]
    fields = predictor.fields(parameters, covariates)
    free, fields = (jnp.vstack([part, part]) for part in (free, fields))
    model = LogLinear(terms, theta)

    def record(time: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        x, sums, second = carry
        sweeps = jnp.ones(_SPACING)
        x = settle(jax.random.fold_in(key, time), model, x, free, sweeps, fields=fields)
        values = features(terms, x.astype(theta.dtype)).reshape(sums.shape) * (
            time >= _SETTLING_RECORDS
        )
        apart = predictor.gradients(values[0] - values[1], covariates)
        return x, sums + values, second + matmul(apart.T * weights[None, :], apart) / 2

    zeros = jnp.zeros((*x.shape[:2], len(terms))), jnp.zeros((len(predictor),) * 2)
    first = (jnp.reshape(x, (-1, terms.n)), *zeros)
    moved, sums, second = jax.lax.fori_loop(0, _SETTLING_RECORDS + records, record, first)
    return moved.reshape(x.shape), sums / records, second / records
