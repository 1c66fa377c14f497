"""Sweeps, and the paper's studies, as tables."""

from cifjax.experiments.paper.calibration import Calibration, calibrate_alpha
from cifjax.experiments.paper.claims import claims
from cifjax.experiments.paper.studies import Design, reproduce
from cifjax.experiments.sweeps.runs import Size, Sweep, sweep
from cifjax.experiments.sweeps.summary import summarize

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
