"""Binary data sets, and the one reader that makes them from files, arrays and DataFrames."""

from cifjax.data.dataset import MISSING, Coding, Dataset
from cifjax.data.reader import read
from cifjax.data.uai import read_uai, write_uai

__all__ = ["MISSING", "Coding", "Dataset", "read", "read_uai", "write_uai"]
