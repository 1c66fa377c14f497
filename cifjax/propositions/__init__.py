"""Closed forms, set against plain automatic differentiation of their definitions."""

from cifjax.propositions import definitions
from cifjax.propositions.check import (
    Check,
    Counterexample,
    Outcome,
    against,
    difference,
    excess,
    matrix_difference,
    simplex,
)
from cifjax.propositions.suite import CHECKS, verify

__all__ = [
    "CHECKS",
    "Check",
    "Counterexample",
    "Outcome",
    "against",
    "definitions",
    "difference",
    "excess",
    "matrix_difference",
    "simplex",
    "verify",
]
