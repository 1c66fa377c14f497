"""Pictures of results. matplotlib is imported on use."""

from cifjax.plot.diagnostics import checks, information, overview, training
from cifjax.plot.model import couplings, estimates, network
from cifjax.plot.paper import figure_3

__all__ = [
    "checks",
    "couplings",
    "estimates",
    "figure_3",
    "information",
    "network",
    "overview",
    "training",
]
