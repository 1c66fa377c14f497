"""Subsets and states: term sets, the state-feature matrix, and sums over subsets."""

from cifjax.lattice.ordering import all_subsets, term_count, to_state_order, to_term_order
from cifjax.lattice.states import (
    all_states,
    as_states,
    energies,
    feature_matrix,
    feature_sums,
    features,
    pair_matrix,
    state_energies,
    states_from_indices,
)
from cifjax.lattice.terms import Terms
from cifjax.lattice.transforms import (
    subset_differences,
    subset_sums,
    superset_differences,
    superset_sums,
)

__all__ = [
    "Terms",
    "all_states",
    "all_subsets",
    "as_states",
    "energies",
    "feature_matrix",
    "feature_sums",
    "features",
    "pair_matrix",
    "state_energies",
    "states_from_indices",
    "subset_differences",
    "subset_sums",
    "superset_differences",
    "superset_sums",
    "term_count",
    "to_state_order",
    "to_term_order",
]
