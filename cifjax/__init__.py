"""Differentiable information geometry for distributions over {0,1}^n."""

from cifjax import datasets, geometry, propositions
from cifjax.analysis import Fit, fit
from cifjax.exact import Status, log_partition, match_moments
from cifjax.geometry import fisher, kl, tailor
from cifjax.lattice import Terms
from cifjax.learning import (
    CDCIF,
    ContrastiveDivergence,
    MaximumLikelihood,
    PersistentContrastiveDivergence,
    train,
)
from cifjax.models import BoltzmannMachine, Distribution, LogLinear
from cifjax.propositions import verify
from cifjax.sampling import gibbs

__version__ = "0.1.0"

__all__ = [
    "CDCIF",
    "BoltzmannMachine",
    "ContrastiveDivergence",
    "Distribution",
    "Fit",
    "LogLinear",
    "MaximumLikelihood",
    "PersistentContrastiveDivergence",
    "Status",
    "Terms",
    "datasets",
    "fisher",
    "fit",
    "geometry",
    "gibbs",
    "kl",
    "log_partition",
    "match_moments",
    "propositions",
    "tailor",
    "train",
    "verify",
]
