"""Pictures of results. matplotlib is imported on use."""

from cifjax.plot.paper import figure_3

__all__ = ["figure_3"]
