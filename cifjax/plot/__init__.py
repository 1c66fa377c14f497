"""Pictures of results. matplotlib is imported on use."""

from cifjax.plot.basins import landscape, transitions
from cifjax.plot.diagnostics import overview, training
from cifjax.plot.paper import figure_3
from cifjax.plot.runs import sweep
from cifjax.results.checks import draw_checks as checks
from cifjax.results.decomposition import information
from cifjax.results.drawing.intervals import estimates
from cifjax.results.drawing.model import couplings, units
from cifjax.results.drawing.network import network
from cifjax.results.landscape import disconnectivity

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
