"""The estimators: a file for each method, and the one registry."""

from cifjax.estimators.estimate import Estimate
from cifjax.estimators.estimator import Estimator
from cifjax.estimators.families import OfFamily
from cifjax.estimators.minimize import Minimize
from cifjax.estimators.registry import METHODS

__all__ = ["METHODS", "Estimate", "Estimator", "Minimize", "OfFamily"]
