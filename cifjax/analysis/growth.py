"""Order 3 on many variables: the triples worth trying are those that the pairs point to."""

import dataclasses
import itertools

import jax
import numpy as np

from cifjax import limits
from cifjax._kernel import seed_key
from cifjax.estimators import Estimator
from cifjax.estimators.approximate.higher import require_in_reach
from cifjax.estimators.auto import Auto
from cifjax.estimators.estimator import solved
from cifjax.lattice import Terms
from cifjax.notes import Note
from cifjax.notes.progress import waiting
from cifjax.objectives import Observations
from cifjax.objectives.pseudo import to_triangle
from cifjax.results.selection import select

_MOST_TRIPLES = 600
# The candidates are only tried, so their pairs may be less sure than those that are reported.
_CANDIDATE_FDR = 0.1


def grows(estimator: Estimator, n: int, order: int) -> bool:
    """Return whether a fit of this order chooses its triples, since it cannot have them all."""
    if not isinstance(estimator, Auto) or order != 3 or n < order:
        return False
    return estimator.engine == "approximate" or (
        estimator.engine == "auto" and n > limits.LISTED_VARIABLES
    )


@waiting("choosing triples")
def grown_terms(estimator: Estimator, data: Observations, seed: int, notes: list[str]) -> Terms:
    """Return all pairs, and the triples in which at least two pairs are selected.

    Those with three come first, and then those whose second pair is clearer. Nothing is known of a
    triple itself when it is chosen, so its errors need no correction for the choice.
    """
    n = data.rows.shape[1]
    pairs = Terms.up_to(n)
    require_in_reach(pairs, data, growing=True)
    rough = dataclasses.replace(estimator, engine="approximate", refine=False)
    with jax.enable_x64(True):
        first = jax.device_get(solved(rough, seed_key(seed), pairs, data))
    numbers = (np.asarray(array) for array in (first.theta, first.stderr, first.confidence))
    selection = select(pairs, *numbers, fdr=_CANDIDATE_FDR)
    clarity = to_triangle(pairs, np.where(selection.selected, 1.0 + selection.clarity, 0))
    triples = np.array(list(itertools.combinations(range(n), 3)))
    weakest, second, _ = np.sort(clarity[triples[:, [0, 0, 1]], triples[:, [1, 2, 2]]], axis=1).T
    ranked = np.lexsort((-second, -weakest))
    candidates = ranked[second[ranked] > 0]
    chosen = triples[candidates[:_MOST_TRIPLES]].tolist()
    notes.append(Note("grown", tried=len(chosen), found=len(candidates), triples=len(triples)))
    return Terms(n, [*pairs, *chosen])
