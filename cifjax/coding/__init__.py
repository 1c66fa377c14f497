"""Universal codes, Jeffreys' prior and context tree weighting. Every length is in nats."""

from cifjax.coding.contexts import ctw, markov_mixture, next_probabilities
from cifjax.coding.jeffreys import Integral, fisher_volume, jeffreys_normalizer, log_jeffreys
from cifjax.coding.lengths import CODES, CodeLength, best_precision, code_length, code_lengths
from cifjax.coding.multinomial import Multinomial, nml_complexity
from cifjax.coding.trees import ContextTree, most_probable_tree

__all__ = [
    "CODES",
    "CodeLength",
    "ContextTree",
    "Integral",
    "Multinomial",
    "best_precision",
    "code_length",
    "code_lengths",
    "ctw",
    "fisher_volume",
    "jeffreys_normalizer",
    "log_jeffreys",
    "markov_mixture",
    "most_probable_tree",
    "next_probabilities",
    "nml_complexity",
]
