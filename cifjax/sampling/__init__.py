"""Markov chains, for models of any size."""

from cifjax.sampling.chains import gibbs, run_chains
from cifjax.sampling.tempering import Annealing, anneal

__all__ = ["Annealing", "anneal", "gibbs", "run_chains"]
