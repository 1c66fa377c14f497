"""Pictures of results. matplotlib is imported on use."""

from cifjax.plot.basins import disconnectivity, landscape, transitions
from cifjax.plot.diagnostics import checks, information, overview, training
from cifjax.plot.model import couplings, estimates, network, units
from cifjax.plot.paper import figure_3
from cifjax.plot.runs import sweep

__all__ = [
    "checks",
    "couplings",
    "disconnectivity",
    "estimates",
    "figure_3",
    "information",
    "landscape",
    "network",
    "overview",
    "sweep",
    "training",
    "transitions",
    "units",
]
