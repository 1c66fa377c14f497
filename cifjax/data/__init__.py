"""Binary data sets, and the one reader that makes them from files, arrays and DataFrames."""

from cifjax.data.dataset import Dataset
from cifjax.data.reader import read, read_like

__all__ = ["Dataset", "read", "read_like"]
