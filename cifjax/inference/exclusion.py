"""The sets of a model's variables that all but exclude each other."""

import numpy as np

from cifjax._kernel import AnyArray
from cifjax.lattice import pair_matrix
from cifjax.lattice.space import OneHot, Space, total
from cifjax.models import LogLinear
from cifjax.models.restricted import Machine
from cifjax.models.summed import WithSumTerms, potential_of

# Below this coupling, a pair is on together too seldom for single flips to pass that way.
_EXCLUDING = -4.0


def space_of(model: Machine, potential: AnyArray | None = None) -> Space:
    """Return where a model's chains move, under its own potential and any further one."""
    return Space(exclusive_sets(model), total(potential, potential_of(model)))


def exclusive_sets(model: Machine) -> OneHot | None:
    """Return the sets within which chains should move. A wrong set would cost time, and no more."""
    if not model.terms.of_bits or (pairs := _pairs(model)) is None:
        return None
    weights = np.asarray(pairs)
    least = weights.min()
    if not least < _EXCLUDING:
        return None
    from scipy.cluster import hierarchy

    tree = hierarchy.linkage(weights[np.triu_indices(model.n, 1)] - least, "complete")
    labels = hierarchy.fcluster(tree, _EXCLUDING - least, "distance")
    sets = (np.flatnonzero(labels == label) for label in np.unique(labels))
    return OneHot.of(model.n, [members.tolist() for members in sets if len(members) > 1])


def _pairs(model: Machine) -> AnyArray | None:
    if not isinstance(model, LogLinear | WithSumTerms):
        return model.pairs
    return pair_matrix(model.terms, np.asarray(model.theta))[0] if model.terms.order == 2 else None
