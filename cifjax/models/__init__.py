"""Distributions, as Equinox modules."""

from cifjax.models.boltzmann import BoltzmannMachine
from cifjax.models.distribution import Distribution
from cifjax.models.family import ExponentialFamily
from cifjax.models.loglinear import LogLinear
from cifjax.models.restricted import RestrictedBoltzmannMachine
from cifjax.models.scalar import Bernoulli, Gaussian
from cifjax.models.summed import WithSumTerms

__all__ = [
    "Bernoulli",
    "BoltzmannMachine",
    "Distribution",
    "ExponentialFamily",
    "Gaussian",
    "LogLinear",
    "RestrictedBoltzmannMachine",
    "WithSumTerms",
]
