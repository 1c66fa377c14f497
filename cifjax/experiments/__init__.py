"""Sweeps, and the paper's studies, as tables."""

from cifjax.experiments.calibration import Calibration, calibrate_alpha
from cifjax.experiments.claims import claims
from cifjax.experiments.paper import Design, reproduce
from cifjax.experiments.runs import Size, Sweep, sweep
from cifjax.experiments.summary import summarize

__all__ = [
    "Calibration",
    "Design",
    "Size",
    "Sweep",
    "calibrate_alpha",
    "claims",
    "reproduce",
    "summarize",
    "sweep",
]
