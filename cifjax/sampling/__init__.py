"""Markov chains, for models of any size."""

from cifjax.sampling.chains import gibbs, run_chains
from cifjax.sampling.tempering import Annealing, anneal, anneal_back

__all__ = ["Annealing", "anneal", "anneal_back", "gibbs", "run_chains"]
