"""Coordinates, metrics, connections, divergences, geodesics, projections, and CIF."""

from cifjax.geometry.budget import Budget, information_budget
from cifjax.geometry.charts import coordinates, from_coordinates
from cifjax.geometry.confidence import Confidence, distance_confidence, information_confidence
from cifjax.geometry.connections import (
    Induced,
    amari_chentsov,
    connection,
    curvature,
    induced,
    scalar_curvature,
)
from cifjax.geometry.divergences import fisher_rao_distance, kl, local_distance
from cifjax.geometry.dual_divergences import alpha_divergence, bregman
from cifjax.geometry.embedding import embedding, statistical_curvature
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
from cifjax.geometry.transport import (
    alpha_geodesic,
    exponential_map,
    logarithmic_map,
    parallel_transport,
)

__all__ = [
    "Budget",
    "Confidence",
    "Induced",
    "KeptDistance",
    "alpha_divergence",
    "alpha_geodesic",
    "amari_chentsov",
    "bregman",
    "connection",
    "coordinates",
    "cramer_rao_bound",
    "curvature",
    "distance_confidence",
    "e_projection",
    "embedding",
    "empirical_fisher",
    "expected_kept_distance",
    "exponential_map",
    "fisher",
    "fisher_diagonal",
    "fisher_in_chart",
    "fisher_information",
    "fisher_product",
    "fisher_rao_distance",
    "from_coordinates",
    "geodesic",
    "induced",
    "information_budget",
    "information_confidence",
    "kept_share",
    "kl",
    "local_distance",
    "logarithmic_map",
    "m_projection",
    "parallel_transport",
    "perturb",
    "scalar_curvature",
    "statistical_curvature",
    "tailor",
    "to_boltzmann",
    "typical_distribution",
]
