"""ψ, η and the Fisher matrix by the fastest exact route, and the way back from η to θ."""

from cifjax._kernel import TooLargeError
from cifjax.exact.newton import Solution, Status, minimize
from cifjax.exact.partition import fisher_matrix, log_partition, mode, moments, sample
from cifjax.exact.solve import match_moments
from cifjax.exact.tiles import on_devices

__all__ = [
    "Solution",
    "Status",
    "TooLargeError",
    "fisher_matrix",
    "log_partition",
    "match_moments",
    "minimize",
    "mode",
    "moments",
    "on_devices",
    "sample",
]
