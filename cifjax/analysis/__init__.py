"""What a user calls on data, and the results. Host code: it validates, raises and reports."""

from cifjax.analysis.checks import Checks
from cifjax.analysis.comparison import Comparison, compare
from cifjax.analysis.decomposition import Decomposition, decompose
from cifjax.analysis.fitting import fit
from cifjax.analysis.methods import METHODS
from cifjax.analysis.resampling import Bootstrap, bootstrap
from cifjax.analysis.result import Fit, Score
from cifjax.analysis.selection import CodeLengths, codelength
from cifjax.analysis.storage import load
from cifjax.inference import Quantity

__all__ = [
    "METHODS",
    "Bootstrap",
    "Checks",
    "CodeLengths",
    "Comparison",
    "Decomposition",
    "Fit",
    "Quantity",
    "Score",
    "bootstrap",
    "codelength",
    "compare",
    "decompose",
    "fit",
    "load",
]
