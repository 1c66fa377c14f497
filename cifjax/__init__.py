"""Differentiable information geometry for distributions over {0,1}^n."""

import importlib
import importlib.util
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cifjax import coding, data, datasets, experiments, geometry, plot, propositions
    from cifjax.analysis import (
        Fit,
        anova,
        bootstrap,
        codelength,
        compare,
        decompose,
        fit,
        load,
        power,
        report,
    )
    from cifjax.estimators import Estimate, Estimator, Minimize
    from cifjax.exact import Status, log_partition, match_moments
    from cifjax.experiments import sweep
    from cifjax.geometry import fisher, kl, tailor
    from cifjax.lattice import Terms
    from cifjax.learning import (
        CDCIF,
        ContrastiveDivergence,
        IterativeProjection,
        MaximumLikelihood,
        PersistentContrastiveDivergence,
        natural_gradient,
        train,
    )
    from cifjax.models import (
        Bernoulli,
        BoltzmannMachine,
        Curved,
        Distribution,
        ExponentialFamily,
        Family,
        Flat,
        Gaussian,
        LogLinear,
        RestrictedBoltzmannMachine,
        WithSumTerms,
    )
    from cifjax.notes import Note
    from cifjax.objectives import Observations
    from cifjax.propositions import verify
    from cifjax.sampling import gibbs

__version__ = "0.3.0"

__all__ = [
    "CDCIF",
    "Bernoulli",
    "BoltzmannMachine",
    "ContrastiveDivergence",
    "Curved",
    "Distribution",
    "Estimate",
    "Estimator",
    "ExponentialFamily",
    "Family",
    "Fit",
    "Flat",
    "Gaussian",
    "IterativeProjection",
    "LogLinear",
    "MaximumLikelihood",
    "Minimize",
    "Note",
    "Observations",
    "PersistentContrastiveDivergence",
    "RestrictedBoltzmannMachine",
    "Status",
    "Terms",
    "WithSumTerms",
    "anova",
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
    "power",
    "propositions",
    "report",
    "sweep",
    "tailor",
    "train",
    "verify",
]

# Where those names are, the lowest layer first.
_HOMES = (
    *("lattice", "exact", "models", "geometry", "sampling", "objectives", "learning", "notes"),
    *("estimators", "analysis", "propositions", "experiments"),
)


def __getattr__(name: str) -> object:
    """Import a name when it is first used, since JAX and scikit-learn take seconds."""
    if name == "DensityEstimator":
        return importlib.import_module("cifjax.analysis.density").DensityEstimator
    if name.isidentifier() and importlib.util.find_spec(f"cifjax.{name}"):
        return importlib.import_module(f"cifjax.{name}")
    for home in _HOMES if name in __all__ else ():
        module = importlib.import_module(f"cifjax.{home}")
        if name in module.__all__:
            return globals().setdefault(name, getattr(module, name))
    raise AttributeError(f"module 'cifjax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
