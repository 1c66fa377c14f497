"""What a user calls on data, and the results. Host code: it validates, raises and reports."""

from cifjax.analysis.fitting import fit
from cifjax.analysis.methods import METHODS
from cifjax.analysis.result import Fit
from cifjax.analysis.selection import CodeLengths, codelength
from cifjax.analysis.storage import load

__all__ = ["METHODS", "CodeLengths", "Fit", "codelength", "fit", "load"]
