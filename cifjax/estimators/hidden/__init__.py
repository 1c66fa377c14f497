"""Fitting a machine with hidden units: one training, the search among many, and the estimator."""
