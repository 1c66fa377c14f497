"""Pairwise fits with nothing of size 2^n, built on the pseudo-likelihood. None can be traced."""
