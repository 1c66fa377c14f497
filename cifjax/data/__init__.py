"""Binary data sets, and the one reader that makes them from files, arrays and DataFrames."""

from cifjax.data.dataset import MISSING, Coding, Dataset
from cifjax.data.reader import read

__all__ = ["MISSING", "Coding", "Dataset", "read"]
