"""Differentiable information geometry for distributions over {0,1}^n."""

from cifjax import coding, data, datasets, geometry, propositions
from cifjax.analysis import Fit, codelength, fit, load
from cifjax.exact import Status, log_partition, match_moments
from cifjax.geometry import fisher, kl, tailor
from cifjax.lattice import Terms
from cifjax.learning import (
    CDCIF,
    ContrastiveDivergence,
    MaximumLikelihood,
    PersistentContrastiveDivergence,
    natural_gradient,
    train,
)
from cifjax.models import Bernoulli, BoltzmannMachine, Distribution, Gaussian, LogLinear
from cifjax.propositions import verify
from cifjax.sampling import gibbs

__version__ = "0.1.0"

__all__ = [
    "CDCIF",
    "Bernoulli",
    "BoltzmannMachine",
    "ContrastiveDivergence",
    "Distribution",
    "Fit",
    "Gaussian",
    "LogLinear",
    "MaximumLikelihood",
    "PersistentContrastiveDivergence",
    "Status",
    "Terms",
    "codelength",
    "coding",
    "data",
    "datasets",
    "fisher",
    "fit",
    "geometry",
    "gibbs",
    "kl",
    "load",
    "log_partition",
    "match_moments",
    "natural_gradient",
    "propositions",
    "tailor",
    "train",
    "verify",
]
