"""Markov chains, for models of any size."""

from cifjax.sampling.chains import fast_key, gibbs, run_chains

__all__ = ["fast_key", "gibbs", "run_chains"]
