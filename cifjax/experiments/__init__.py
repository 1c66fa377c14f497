"""Batches of training runs, and the paper's studies, as tables."""

from cifjax.experiments.calibration import Calibration, calibrate_alpha
from cifjax.experiments.claims import claims
from cifjax.experiments.paper import Design, reproduce
from cifjax.experiments.runs import run_grid, summarize

__all__ = [
    "Calibration",
    "Design",
    "calibrate_alpha",
    "claims",
    "reproduce",
    "run_grid",
    "summarize",
]
