"""The estimators: a file for each method, and their names."""

from cifjax.estimators.estimate import Estimate
from cifjax.estimators.estimator import Estimator
from cifjax.estimators.families import OfFamily
from cifjax.estimators.methods import METHODS
from cifjax.estimators.minimize import Minimize

__all__ = ["METHODS", "Estimate", "Estimator", "Minimize", "OfFamily"]
