"""Differentiable information geometry for distributions over {0,1}^n."""

import importlib

from cifjax import coding, data, datasets, experiments, geometry, plot, propositions
from cifjax.analysis import Fit, bootstrap, codelength, compare, decompose, fit, load
from cifjax.estimators import Estimate, Estimator, Minimize
from cifjax.exact import Status, log_partition, match_moments
from cifjax.experiments import sweep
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
from cifjax.notes import Note
from cifjax.objectives import Observations
from cifjax.propositions import verify
from cifjax.sampling import gibbs

__version__ = "0.1.0"

__all__ = [
    "CDCIF",
    "Bernoulli",
    "BoltzmannMachine",
    "ContrastiveDivergence",
    "Distribution",
    "Estimate",
    "Estimator",
    "Fit",
    "Gaussian",
    "LogLinear",
    "MaximumLikelihood",
    "Minimize",
    "Note",
    "Observations",
    "PersistentContrastiveDivergence",
    "Status",
    "Terms",
    "bootstrap",
    "codelength",
    "coding",
    "compare",
    "data",
    "datasets",
    "decompose",
    "experiments",
    "fisher",
    "fit",
    "geometry",
    "gibbs",
    "kl",
    "load",
    "log_partition",
    "match_moments",
    "natural_gradient",
    "plot",
    "propositions",
    "sweep",
    "tailor",
    "train",
    "verify",
]


def __getattr__(name: str) -> object:
    if name == "DensityEstimator":
        # scikit-learn is slow to import.
        return importlib.import_module("cifjax.analysis.density").DensityEstimator
    raise AttributeError(f"module 'cifjax' has no attribute {name!r}")
