"""The maximum of the pseudo-likelihood, and `auto` built on it."""

import numpy as np

from cifjax._kernel import to_jax
from cifjax.data.one_hot import one_hot_sets
from cifjax.estimators.approximate import errors, sum_terms
from cifjax.estimators.approximate.completed import CLASH_SPREAD, Completed
from cifjax.estimators.approximate.propagation import Local, propagate
from cifjax.estimators.approximate.refinement import Refined, refine
from cifjax.estimators.approximate.unseen import allowing_for_unseen
from cifjax.estimators.conclusion import reported
from cifjax.estimators.estimate import Estimate, Finding, with_findings
from cifjax.estimators.margins import behind_empty_pair_cells
from cifjax.exact import Status
from cifjax.exact.newton import is_solved
from cifjax.lattice import Terms
from cifjax.lattice.predictor import Predictor
from cifjax.lattice.space import Sets
from cifjax.learning.penalized import WEAK_PENALTY
from cifjax.learning.regressions import (
    Regressions,
    curvature,
    descend,
    independent_curvature,
    loss,
    newton_step,
    regressions,
)
from cifjax.notes import clock
from cifjax.notes.progress import progress
from cifjax.objectives import Observations, Prior
from cifjax.objectives.pseudo import by_term, pair_means, to_triangle

# The mode gets so many fresh curvatures, and so many steps with each.
_MOST_RENEWALS = 25
_STEPS_A_RENEWAL = 10
# Columns that fix each other leave nearly flat directions, along which the last digits of the mode
# take minutes. `auto` stops once so many steps gain so few nats a term: a standard error costs ½.
_STEPS_A_LOOK = 3
_NEGLIGIBLE_GAIN = 0.005
# Under a time limit, the start of a refined fit may take this share of it.
_START_SHARE = 0.5
# It keeps θ finite on the boundary. Elsewhere one last step takes it off again.
_VANISHING_PENALTY = 1e-4
_LAST_STEP_TOLERANCE = 1e-2
# A term has no estimate if that step would move it this far, or the data give it so little
# precision.
_DRIFT = 0.01
_LEAST_PRECISION = 0.01


def pseudo_likelihood(
    terms: Terms, data: Observations, penalty: float, refined: bool, seed: int
) -> Estimate:
    """Return the maximum of half the log pseudo-likelihood, less ½·`penalty`·Σθ² over the pairs."""
    estimate = _maximum(terms, data, penalty, refined, seed)
    estimate = sum_terms.in_basis(reported(estimate, terms, data), terms, data)
    return allowing_for_unseen(estimate, terms, data)


def _maximum(
    model_terms: Terms, data: Observations, penalty: float, refined: bool, seed: int
) -> Estimate:
    """Return that of the model's terms and the covariates' effects."""
    rows = Completed(model_terms, data, seed)
    terms = rows.terms
    main = np.eye(terms.n, dtype=bool)
    precision = np.full(main.shape, _VANISHING_PENALTY)
    if penalty:
        precision = np.where(main | rows.columns.adjustments, WEAK_PENALTY, penalty)
    prior = Prior(to_jax(precision), to_jax(0 * precision))
    first = independent_curvature(rows.objective, rows.groups)
    near = regressions(rows.objective, first, prior.precision)
    phi = rows.start
    for _ in progress("taking turns", range(rows.rounds), unit="round"):
        phi = np.asarray(descend(near.on(rows.objective), prior, phi, 1).theta)
        rows.redraw_ahead(phi)
        if clock.out_of_time():
            return _failed(rows, phi, "out-of-time")
    near, phi, solved = _mode(near.on(rows.objective), prior, phi)
    if not solved:
        return _failed(rows, phi, "out-of-time" if clock.out_of_time() else "pseudo-failed")

    places = rows.columns.places
    undetermined = np.zeros(len(terms), bool)
    if not penalty:
        # Without the penalty, a term that has no finite estimate would move on.
        step = np.asarray(newton_step(near, prior, phi, -prior.slope(phi), _LAST_STEP_TOLERANCE))
        unknown = ~main & (np.asarray(pair_means(near.cavities)) < _LEAST_PRECISION)
        undetermined = abs(rows.theta(step)) > _DRIFT
        undetermined |= by_term(terms, unknown)
        undetermined[places[: len(model_terms)]] |= behind_empty_pair_cells(model_terms, data)
        undetermined &= ~rows.columns.idle
        phi = phi if undetermined.any() else phi + step

    # Refinement draws the missing cells anew, but the errors are those of this maximum.
    stderr = rows.errors(rows.theta(phi), _VANISHING_PENALTY if undetermined.any() else penalty)
    predictor = Predictor(model_terms, data.covariates.shape[1])
    rows.settle_rare_sums(phi)
    result = refine(rows, prior, phi, seed) if refined else Refined(phi)
    return Estimate(
        rows.theta(result.phi)[places],
        Status.NOT_CONVERGED if result.failed else Status.CONVERGED,
        stderr=stderr,
        undetermined=undetermined[places],
        potential=rows.potential,
        may_miss_moments=True,
        findings=[
            *result.findings,
            Finding("drawn-cells", rows.has_gaps),
            Finding("joint-errors" if errors.are_joint(predictor) else "node-wise-errors"),
            Finding("leverage-errors", errors.are_corrected(predictor, rows.size)),
        ],
        engine="approximate",
    )


def auto(terms: Terms, data: Observations, refined: bool, seed: int) -> Estimate:
    """Return the spike-and-slab posterior, with half the pseudo-likelihood as the likelihood."""
    rows = Completed(terms, data, seed, _closed_sets(terms, data))
    adjusted = data.covariates.size > 0
    estimate = _posterior(rows, refined and not adjusted, seed)
    estimate = with_findings(estimate, Finding("unrefined", refined and adjusted))
    estimate = sum_terms.in_basis(reported(estimate, terms, data, widened=True), terms, data)
    return allowing_for_unseen(estimate, terms, data)


def _posterior(rows: Completed, refined: bool, seed: int) -> Estimate:
    """Return that of the model's terms and the covariates' effects."""
    terms = rows.terms
    places = rows.columns.places
    with clock.limited_to_share(_START_SHARE if refined else 1):
        sites, local, phi = propagate(rows)
        phi, solved = _rough_mode(local.complete, local.known.weakened(sites.prior), phi)
        hurried = not solved and clock.out_of_time()
    if not (solved or hurried):
        return _failed(rows, rows.whole(phi), "newton-failed")
    stderr = np.where(to_triangle(terms, rows.kept), sites.stderr, np.nan)
    np.fill_diagonal(stderr, np.sqrt(_bias_variances(rows, local)))
    means, variances = (by_term(terms, np.asarray(part)) for part in sites.unshrunk)
    unshrunk = np.where(rows.kept & ~rows.within, [means, np.sqrt(variances)], np.nan)
    inflation = local.inflation
    del local
    whole = rows.whole(phi)
    rows.settle_rare_sums(whole)
    result = Refined(whole)
    if refined:
        prior = sites.prior if rows.dependence is None else sites.against(inflation)
        precision = np.where(to_triangle(terms, rows.within), CLASH_SPREAD**-2, prior.precision)
        shift = rows.objective.free * prior.shift + precision * (whole - phi)
        result = refine(rows, Prior(precision, np.asarray(shift)), whole, seed)
    return Estimate(
        rows.theta(result.phi)[places],
        Status.NOT_CONVERGED if result.failed or hurried else Status.CONVERGED,
        stderr=np.where(rows.within, CLASH_SPREAD, by_term(terms, stderr))[places],
        confidence=np.where(rows.within, 1, rows.kept * by_term(terms, sites.confidence))[places],
        kept=rows.kept[places],
        unshrunk=unshrunk[:, places],
        potential=rows.potential,
        may_miss_moments=not result.matched,
        findings=[
            Finding("approximate"),
            Finding("drawn-cells", rows.has_gaps),
            Finding("mirrored", not rows.kept[places].all()),
            Finding("hurried-errors", hurried),
            *result.findings,
        ],
        engine="approximate",
    )


def _bias_variances(rows: Completed, local: Local) -> np.ndarray:
    """Return the main effects' variances. The part that is due to slopes inflates as they do."""
    variances = np.asarray(local.observed.bias_variances(rows.columns.origin))
    if rows.dependence is None:
        return variances
    inflation = np.asarray(local.inflation)
    centred = 1 / np.asarray(local.observed.total)
    diagonal = inflation.diagonal()
    slopes = (inflation.sum(axis=1) - diagonal) / max(1, len(diagonal) - 1)
    return centred * diagonal + (variances - centred) * slopes


def _closed_sets(terms: Terms, data: Observations) -> Sets:
    """Return the data's one-hot sets that the model can keep so, since it has all their pairs."""
    present = np.asarray(to_triangle(terms, np.ones(len(terms), bool)))
    return tuple(
        members
        for members in one_hot_sets(data)
        if present[np.ix_(members, members)][np.triu_indices(len(members))].all()
    )


def _mode(near: Regressions, prior: Prior, phi: np.ndarray) -> tuple[Regressions, np.ndarray, bool]:
    """Return fresh enough regressions, the mode, and whether it was reached."""
    for _ in progress("fitting", range(_MOST_RENEWALS), unit="round"):
        solution = descend(near, prior, phi, _STEPS_A_RENEWAL)
        phi = np.asarray(solution.theta)
        if is_solved(solution.status):
            return near, phi, True
        if clock.out_of_time():
            break
        near = regressions(near.data, curvature(near.data, near.groups, phi), prior.precision)
    return near, phi, False


def _rough_mode(near: Regressions, prior: Prior, phi: np.ndarray) -> tuple[np.ndarray, bool]:
    """Return the mode to well within its standard errors, and whether it was reached."""
    last = float(loss(near, prior, phi))
    for _ in progress("finding the mode", range(_MOST_RENEWALS), unit="round"):
        if clock.out_of_time():
            break
        phi = np.asarray(descend(near, prior, phi, _STEPS_A_LOOK).theta)
        value = float(loss(near, prior, phi))
        if last - value <= _NEGLIGIBLE_GAIN * len(near.data.terms):
            return phi, True
        last = value
    return phi, False


def _failed(rows: Completed, phi: np.ndarray, kind: str) -> Estimate:
    theta = np.nan_to_num(rows.theta(phi))[rows.columns.places]
    return Estimate(
        theta,
        Status.NOT_CONVERGED,
        may_miss_moments=True,
        potential=rows.potential,
        findings=[Finding(kind)],
        engine="approximate",
    )
