"""Distributions, as Equinox modules."""

from cifjax.models.boltzmann import BoltzmannMachine
from cifjax.models.distribution import Distribution
from cifjax.models.loglinear import LogLinear

__all__ = ["BoltzmannMachine", "Distribution", "LogLinear"]
