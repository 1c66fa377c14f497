"""Coordinates, metrics, divergences, geodesics, projections, and Confident Information First."""

from cifjax.geometry.budget import Budget, information_budget
from cifjax.geometry.charts import coordinates, from_coordinates
from cifjax.geometry.confidence import Confidence, distance_confidence, information_confidence
from cifjax.geometry.divergences import fisher_rao_distance, kl, local_distance
from cifjax.geometry.geodesics import geodesic
from cifjax.geometry.information import (
    cramer_rao_bound,
    empirical_fisher,
    fisher_information,
    fisher_product,
)
from cifjax.geometry.metrics import fisher, fisher_diagonal, fisher_in_chart
from cifjax.geometry.neighbours import (
    KeptDistance,
    expected_kept_distance,
    kept_share,
    perturb,
    typical_distribution,
)
from cifjax.geometry.projections import e_projection, m_projection, tailor, to_boltzmann

__all__ = [
    "Budget",
    "Confidence",
    "KeptDistance",
    "coordinates",
    "cramer_rao_bound",
    "distance_confidence",
    "e_projection",
    "empirical_fisher",
    "expected_kept_distance",
    "fisher",
    "fisher_diagonal",
    "fisher_in_chart",
    "fisher_information",
    "fisher_product",
    "fisher_rao_distance",
    "from_coordinates",
    "geodesic",
    "information_budget",
    "information_confidence",
    "kept_share",
    "kl",
    "local_distance",
    "m_projection",
    "perturb",
    "tailor",
    "to_boltzmann",
    "typical_distribution",
]
