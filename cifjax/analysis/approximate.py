"""Pairwise fits with nothing of size 2^n: the pseudo-likelihood, and `auto` built on it."""

import numpy as np

from cifjax._kernel import to_jax
from cifjax.analysis import sandwich
from cifjax.analysis.completed import Completed
from cifjax.analysis.estimate import UNMATCHED, Estimate, Lazy
from cifjax.analysis.margins import pairs_with_empty_cells
from cifjax.analysis.refinement import Refined, refine
from cifjax.data import Dataset
from cifjax.exact import Status
from cifjax.lattice import Terms
from cifjax.learning import large, pseudo
from cifjax.learning.penalized import WEAK_PENALTY
from cifjax.notes.progress import progress

# The share of each site's update that is taken, round by round.
_DAMPING = (0.7,) * 4 + (0.5,) * 6 + (0.3,) * 2
# It keeps θ finite on the boundary. Elsewhere one last step takes it off again.
_VANISHING_PENALTY = 1e-4
_UNSOLVED = "Newton's method did not converge on the pseudo-likelihood. Try a --penalty."


def pseudo_likelihood(
    data: Dataset, terms: Terms, penalty: float, refined: bool, seed: int
) -> Estimate:
    """Return the maximum of half the log pseudo-likelihood, less ½·`penalty`·Σθ² over the pairs."""
    rows, main = Completed(data, terms, seed), np.eye(data.n, dtype=bool)
    precision = (
        np.where(main, WEAK_PENALTY, penalty)
        if penalty
        else np.full(main.shape, _VANISHING_PENALTY)
    )
    prior = pseudo.Prior(to_jax(precision), to_jax(0 * precision))
    near = pseudo.regressions(
        rows.pseudo, pseudo.independent_curvature(rows.pseudo), prior.precision
    )
    phi = rows.start
    for _ in progress("drawing missing cells", range(rows.rounds), unit="round"):
        phi = np.asarray(pseudo.descend(near.on(rows.pseudo), prior, phi, 1).theta)
        rows.redraw(phi)
    near, phi, solved = _mode(near.on(rows.pseudo), prior, phi)
    theta, undetermined = np.asarray(rows.model(phi).theta), np.zeros(len(terms), bool)
    if not solved:
        return Estimate.failed(theta, _UNSOLVED, "approximate")
    if not penalty:
        # Without the penalty, a term that has no finite estimate would move on.
        step = np.asarray(pseudo.newton_step(near, prior, phi, -prior.slope(phi), 1e-2))
        undetermined = abs(np.asarray(rows.model(phi + step).theta) - theta) > 0.01
        undetermined |= rows.by_term(
            pairs_with_empty_cells(data) | (~main & (near.cavities < 0.01))
        )
        phi = phi if undetermined.any() else phi + step
    errors = Lazy(
        sandwich.standard_errors,
        rows.table(),
        rows.model(phi),
        penalty or _VANISHING_PENALTY * undetermined.any(),
        undetermined,
    )
    result = refine(rows, near, prior, phi, seed) if refined else Refined(phi, False, (UNMATCHED,))
    notes = (*result.notes, *rows.notes, sandwich.note(terms))
    status = "not-converged" if result.failed else "boundary" if undetermined.any() else "converged"
    theta, free = np.asarray(rows.model(result.phi).theta), np.ones(len(terms), bool)
    return Estimate(theta, errors, status, free, undetermined, notes=notes, engine="approximate")


def auto(data: Dataset, terms: Terms, refined: bool, seed: int) -> Estimate:
    """Return the spike-and-slab posterior, with half the pseudo-likelihood as the likelihood."""
    rows = Completed(data, terms, seed)
    sites, phi = large.first_sites(rows.pseudo), rows.start
    prior = pseudo.Prior(sites.precision, sites.shift)
    curvature = pseudo.independent_curvature(rows.pseudo)
    near = pseudo.regressions(rows.pseudo, curvature, prior.precision)
    dampings = (_DAMPING[0],) * max(0, rows.rounds - 4) + _DAMPING
    with progress("fitting", dampings, unit="round") as bar:
        for k, damping in enumerate(bar):
            phi = np.asarray(pseudo.descend(near, prior, phi, 1 if k else 3).theta)
            if k == 0 or k % 4 == 2:
                curvature = pseudo.curvature(rows.pseudo, phi)
                near = pseudo.regressions(rows.pseudo, curvature, prior.precision)
            before, sites = (
                sites,
                large.next_sites(near, phi, sites, rows.seen, rows.noise, damping),
            )
            prior = pseudo.Prior(sites.precision, sites.shift)
            rows.redraw(phi)
            near = pseudo.regressions(rows.pseudo, curvature, prior.precision)
            if (
                k > max(3, rows.rounds)
                and abs(rows.by_term(sites.confidence - before.confidence)).max() < 0.01
            ):
                break
    near, phi, solved = _mode(near, prior, phi)
    if not solved:
        return Estimate.failed(np.asarray(rows.model(phi).theta), engine="approximate")
    stderr = np.array(sites.stderr)
    np.fill_diagonal(
        stderr, np.sqrt(near.bias_variances() / np.maximum(rows.seen.diagonal(), 1e-3))
    )
    result = refine(rows, near, prior, phi, seed) if refined else Refined(phi, False, (UNMATCHED,))
    route = "The fit is approximate: its confidences and errors come from the pseudo-likelihood."
    free = np.ones(len(terms), bool)
    return Estimate(
        np.asarray(rows.model(result.phi).theta),
        rows.by_term(stderr),
        "not-converged" if result.failed else "converged",
        free,
        ~free,
        notes=(route, *rows.notes, *result.notes),
        confidence=rows.by_term(sites.confidence),
        engine="approximate",
    )


def _mode(
    near: pseudo.Regressions, prior: pseudo.Prior, phi: np.ndarray
) -> tuple[pseudo.Regressions, np.ndarray, bool]:
    """Return fresh enough regressions, the mode, and whether it was reached."""
    for _ in progress("fitting", range(25), unit="round"):
        solution = pseudo.descend(near, prior, phi, 10)
        phi = np.asarray(solution.theta)
        if solution.status <= Status.BOUNDARY:
            return near, phi, True
        near = pseudo.regressions(near.data, pseudo.curvature(near.data, phi), prior.precision)
    return near, phi, False
