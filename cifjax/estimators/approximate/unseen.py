"""Errors that allow for the pairs that no row observes together."""

import dataclasses

import numpy as np

from cifjax.estimators.estimate import Estimate, errors_of
from cifjax.lattice import Terms, pair_matrix
from cifjax.learning.spike_and_slab import WIDE_VARIANCE
from cifjax.objectives import Observations
from cifjax.objectives.observations import seen_together


def allowing_for_unseen(estimate: Estimate, terms: Terms, data: Observations) -> Estimate:
    """Return the estimate, with the doubt that an unseen pair casts on its variables' other terms.

    Where a is observed b is drawn, so a coupling δ between them passes to a's pair with each k as
    about δ·Var(b)·θ_bk. Each δ is taken to be like the other pairs, and one of them to be wide.
    """
    if not np.all(data.incomplete):
        return estimate
    first, second = terms.columns[:, 0], terms.columns[:, -1]
    unseen = ~np.asarray(seen_together(data))[first, second]
    theta = np.asarray(estimate.theta)
    if not unseen.any() or not np.isfinite(theta).all():
        return estimate
    pairs = terms.sizes == 2
    usual = np.square(theta[pairs & ~unseen]).sum() / max(1, (pairs & ~unseen).sum())
    widened = unseen * (usual + WIDE_VARIANCE / unseen.sum())
    doubts = np.asarray(pair_matrix(terms, widened)[0])
    means = np.asarray(data.means())
    paths = (means * (1 - means))[:, None] * np.asarray(pair_matrix(terms, theta * ~unseen)[0])
    passed = doubts @ np.square(paths)
    # It passes on from there, to the pairs among the neighbours of a and b.
    passed += np.square(paths).T @ (passed + doubts.sum(axis=1)[:, None] * np.square(paths)) / 2
    added = widened + np.where(
        pairs, (passed + passed.T)[first, second], (doubts @ means**2)[first]
    )
    variances = np.square(errors_of(estimate)) + added
    # No prior makes a term with this z surer, on the reading with the most zeros.
    most = np.where(pairs & (added > variances / 2), -np.expm1(-(theta**2) / variances / 2), 1)
    confidence = np.minimum(estimate.confidence, most)
    fields = {"stderr": np.sqrt(variances), "confidence": confidence}
    return dataclasses.replace(estimate, **fields)
