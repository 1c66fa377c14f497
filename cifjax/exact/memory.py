"""Refusing, from shapes alone, work that cannot fit in memory."""

import os

import jax
import psutil

from cifjax._kernel import TooLargeError

_VARIABLE = "CIFJAX_MEMORY_GB"


def memory_limit() -> float:
    """Return the bytes that one computation may use: the device's, or `CIFJAX_MEMORY_GB`."""
    if setting := os.environ.get(_VARIABLE):
        try:
            return float(setting) * 1e9
        except ValueError:
            raise ValueError(f"{_VARIABLE} must be a number, but is {setting!r}.") from None
    statistics = jax.local_devices()[0].memory_stats() or {}
    return statistics.get("bytes_limit", psutil.virtual_memory().total)


def require_memory(needed: int, work: str, advice: str) -> None:
    """Raise `TooLargeError` if `work` needs more bytes than the limit."""
    limit = memory_limit()
    if needed > limit:
        size = f"about {needed / 1e9:.3g} GB" if needed < 1e18 else "more than 10^9 GB"
        raise TooLargeError(
            f"{work} needs {size} of memory, and the limit here is {limit / 1e9:.3g} GB. {advice}"
        )
