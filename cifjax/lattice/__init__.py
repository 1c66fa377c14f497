"""Subsets and states: term sets, the state-feature matrix, and sums over subsets."""

from cifjax.lattice.states import (
    all_states,
    as_states,
    energies,
    feature_matrix,
    feature_sums,
    features,
    pair_matrix,
    states_from_indices,
)
from cifjax.lattice.terms import Terms
from cifjax.lattice.transforms import subset_sums, superset_sums

__all__ = [
    "Terms",
    "all_states",
    "as_states",
    "energies",
    "feature_matrix",
    "feature_sums",
    "features",
    "pair_matrix",
    "states_from_indices",
    "subset_sums",
    "superset_sums",
]
