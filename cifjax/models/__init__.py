"""Distributions, as Equinox modules."""

from cifjax.models.boltzmann import BoltzmannMachine
from cifjax.models.distribution import Distribution
from cifjax.models.family import ExponentialFamily, Family
from cifjax.models.forms import Curved, Flat
from cifjax.models.loglinear import LogLinear
from cifjax.models.restricted import RestrictedBoltzmannMachine
from cifjax.models.scalar import Bernoulli, Gaussian
from cifjax.models.summed import WithSumTerms

__all__ = [
    "Bernoulli",
    "BoltzmannMachine",
    "Curved",
    "Distribution",
    "ExponentialFamily",
    "Family",
    "Flat",
    "Gaussian",
    "LogLinear",
    "RestrictedBoltzmannMachine",
    "WithSumTerms",
]
