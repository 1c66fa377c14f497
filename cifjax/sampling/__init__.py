"""Markov chains, for models of any size."""

from cifjax.sampling.chains import fast_key, gibbs, run_chains
from cifjax.sampling.tempering import Annealing, anneal

__all__ = ["Annealing", "anneal", "fast_key", "gibbs", "run_chains"]
