"""Observations, and what is minimised on them."""

from cifjax.lattice.centring import Centring
from cifjax.objectives.likelihood import Likelihood
from cifjax.objectives.objective import Objective, Penalized, Prior, Reparametrized, Restricted
from cifjax.objectives.observations import Observations

__all__ = [
    "Centring",
    "Likelihood",
    "Objective",
    "Observations",
    "Penalized",
    "Prior",
    "Reparametrized",
    "Restricted",
]
