"""One batch of a sweep's runs: drawing their samples, estimating from them, and scoring."""

import dataclasses
import functools
import math
from collections.abc import Callable, Hashable, Mapping
from typing import TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from cifjax._kernel import AnyArray, matmul, to_jax
from cifjax.estimators import Estimator
from cifjax.estimators.estimator import lane
from cifjax.estimators.trained import Trained
from cifjax.exact import Status
from cifjax.exact.partition import logits
from cifjax.experiments.sweeps import devices, families
from cifjax.experiments.sweeps.controls import Floor
from cifjax.experiments.sweeps.families import AnyTruth, Draw, Truth
from cifjax.experiments.sweeps.grid import Group
from cifjax.experiments.sweeps.spec import Spec
from cifjax.geometry.divergences import moments_under
from cifjax.lattice import Terms
from cifjax.lattice.layers import Layers, Structure
from cifjax.learning.statistics import mean_log_weight
from cifjax.models import Distribution, Family
from cifjax.models.boltzmann import model_of
from cifjax.models.restricted import RestrictedBoltzmannMachine
from cifjax.objectives import Observations

Metric: TypeAlias = Callable[[Truth, Family], Array]
# What to keep of an estimator's work on one sample.
Work: TypeAlias = Callable[[Estimator, PRNGKeyArray, Terms, Observations], PyTree]

# A gradient is bounded, so a step that is far too long leaves θ huge but finite. A model that codes
# its own sample in this many times the uniform one's length has diverged.
_DIVERGED_LENGTH = 3
# The status of such a run, beside those of `Status`.
DIVERGED = -1


def outcome(
    estimator: Estimator, key: PRNGKeyArray, terms: Terms, data: Observations, errors: bool = False
) -> tuple[PyTree, ...]:
    """Return a run's θ or else its model, its status, and which terms it kept.

    With `errors`, each term's error and confidence follow.
    """
    fitted = lane(estimator, key, terms, data, errors)
    estimate = fitted.theta if fitted.model is None else families.portable(fitted.model)
    # The paper scores a training where it stops, whether or not that is a maximum.
    stopped = isinstance(estimator, Trained) and estimator.plain
    status = np.array(Status.CONVERGED, np.int32) if stopped else fitted.status
    found = (estimate, status, fitted.kept)
    return (*found, fitted.stderr, fitted.confidence) if errors else found


# Made once, since it keys a program.
outcome_with_errors = functools.partial(outcome, errors=True)


def start(spec: Spec, group: Group, runs: np.ndarray, work: Work) -> tuple[Draw, PyTree]:
    """Return the draws of these runs, and `work` on each. They may still be being computed."""
    n = group.variables
    place = group.places(runs)
    value = place.get(group.truths.parameter, np.full(len(runs), np.nan))
    draw = devices.over_runs(
        families.draw,
        (group.truths.truth, group.terms, group.sample_size),
        (place["distribution"].astype(np.uint32), place["repeat"].astype(np.uint32), value),
        shared=(np.uint32(spec.seed), _given(spec, group)),
    )
    fields = {name: place[name] for name in ("learning_rate", "ratio") if name in place}
    if "alpha" in place:
        # As a ratio, it shares that axis's program.
        fields["ratio"] = np.maximum(0, 1 - place["alpha"] / group.sample_size)
    if isinstance(group.estimator, Floor):
        fields["true_eta"] = draw.true_eta
    # Without rows, all sample sizes share one program.
    by_row = group.estimator.wants_rows(group.sample_size)
    sample = draw._replace(counts=None) if by_row else draw.counted(n)
    arrays, others = eqx.partition(group.estimator, eqx.is_array)
    leaves, structure = jax.tree.flatten(others)
    statics = (work, group.terms, structure, tuple(leaves))
    carried = (fields, draw.key, sample.rows, sample.counts)
    if not group.estimator.traceable:
        return draw, devices.run_by_run(_run, statics, *carried, shared=(arrays,))
    # Draws and scores stay in float64, so that both precisions are judged on the same samples.
    wide = spec.precision == "float64"
    if not wide:
        carried, arrays = jax.tree.map(_narrowed, (carried, arrays))
    with jax.enable_x64(wide):
        return draw, devices.over_runs(_run, statics, *carried, shared=(arrays,))


def _given(spec: Spec, group: Group) -> AnyTruth | None:
    if spec.data is not None and group.family == "data":
        return spec.data.rows().astype(np.float32)
    if spec.model is not None and group.family == "model":
        return jax.tree.map(lambda leaf: np.asarray(leaf, float), spec.model.truth())
    return None


def _narrowed(array: AnyArray) -> AnyArray:
    return array.astype(np.float32) if array.dtype == np.float64 else array


def score(group: Group, draw: Draw, outcomes: PyTree, metrics: Mapping[str, Metric]) -> PyTree:
    """Return each run's figures, and its `status`."""
    n = group.variables
    terms = Layers(n, group.hidden) if group.hidden else group.terms
    statics = terms, tuple(metrics.items()), group.estimator.takes_steps
    return devices.over_runs(_score, statics, draw.counted(n), *outcomes)


def _run(
    work: Work,
    terms: Terms,
    structure: PyTree,
    leaves: tuple[Hashable, ...],
    arrays: PyTree,
    fields: dict[str, Array],
    key: PRNGKeyArray,
    rows: Array | None,
    counts: Array | None,
) -> PyTree:
    estimator = eqx.combine(arrays, jax.tree.unflatten(structure, leaves))
    estimator = dataclasses.replace(estimator, **fields) if fields else estimator
    return work(estimator, key, terms, families.observations(terms.n, rows, counts))


def _score(
    terms: Structure,
    metrics: tuple[tuple[str, Metric], ...],
    takes_steps: bool,
    draw: Draw,
    estimate: Array | Family,
    status: Array,
    kept: Array,
) -> dict[str, Array]:
    model = jax.tree.map(lambda leaf: leaf.astype(float), estimate)
    if not isinstance(estimate, Family):
        model = (
            RestrictedBoltzmannMachine(*terms.split(model))
            if isinstance(terms, Layers)
            else model_of(terms, model)
        )
    theta = to_jax(model.theta)
    psi = model.psi()
    if isinstance(estimate, Family) or isinstance(terms, Layers):
        terms = model.structure
        log_likelihood = _mean_log_weight(terms, theta, draw.truth) - psi
        pairs = jnp.zeros_like(kept)
        if isinstance(terms, Terms) and terms.of_bits:
            pairs = (theta != 0) & (terms.sizes == 2)
    else:
        log_likelihood = matmul(theta, draw.true_eta) - psi
        pairs = kept & (terms.sizes == 2)
    status = jnp.where(jnp.isnan(log_likelihood), Status.NOT_CONVERGED, status)
    if takes_steps and isinstance(terms, Terms) and terms.of_bits:
        eta = families.observations(terms.n, draw.rows, draw.counts).moments(terms)
        sane = psi - matmul(theta, eta) < _DIVERGED_LENGTH * terms.n * math.log(2)
        status = jnp.where(sane, status, DIVERGED)
    scores = {"kl": -draw.entropy - log_likelihood, "log_likelihood": log_likelihood}
    for name, metric in metrics:
        scores[name] = to_jax(metric(draw.truth, model))
        if shape := scores[name].shape:
            raise ValueError(f"the metric {name!r} must give one number, but gave {shape}.")
    usable = status == Status.CONVERGED
    scores = {name: jnp.where(usable, value, jnp.nan) for name, value in scores.items()}
    return scores | {"pairs_kept": pairs.sum(), "status": status}


def _mean_log_weight(terms: Structure, theta: Array, truth: Truth) -> Array:
    """Return the truth's mean of a model's log p(x) + ψ."""
    if isinstance(truth, Observations):
        return mean_log_weight(terms, theta, truth)
    if isinstance(terms, Terms) and terms.of_bits:
        return matmul(theta, moments_under(truth, terms))
    probs = Distribution.from_model(truth).probs()
    return matmul(probs, jnp.where(probs > 0, logits(terms, theta), 0))
