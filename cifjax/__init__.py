"""Differentiable information geometry for distributions over {0,1}^n."""

from cifjax import datasets
from cifjax.analysis import Fit, fit
from cifjax.exact import Status, log_partition, match_moments
from cifjax.lattice import Terms
from cifjax.learning import (
    CDCIF,
    ContrastiveDivergence,
    MaximumLikelihood,
    PersistentContrastiveDivergence,
    train,
)
from cifjax.models import BoltzmannMachine, LogLinear
from cifjax.sampling import gibbs

__version__ = "0.1.0"

__all__ = [
    "CDCIF",
    "BoltzmannMachine",
    "ContrastiveDivergence",
    "Fit",
    "LogLinear",
    "MaximumLikelihood",
    "PersistentContrastiveDivergence",
    "Status",
    "Terms",
    "datasets",
    "fit",
    "gibbs",
    "log_partition",
    "match_moments",
    "train",
]
