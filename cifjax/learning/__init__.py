"""The training loop and its rules."""

from cifjax.learning.confident import auto
from cifjax.learning.loop import Training, train
from cifjax.learning.masks import cif_mask
from cifjax.learning.natural import natural_gradient, scale_by_inverse_metric
from cifjax.learning.penalized import Posterior, ridge, wald_mask
from cifjax.learning.projection import IterativeProjection
from cifjax.learning.rules import (
    CDCIF,
    ContrastiveDivergence,
    MaximumLikelihood,
    PersistentContrastiveDivergence,
    Rule,
)

__all__ = [
    "CDCIF",
    "ContrastiveDivergence",
    "IterativeProjection",
    "MaximumLikelihood",
    "PersistentContrastiveDivergence",
    "Posterior",
    "Rule",
    "Training",
    "auto",
    "cif_mask",
    "natural_gradient",
    "ridge",
    "scale_by_inverse_metric",
    "train",
    "wald_mask",
]
