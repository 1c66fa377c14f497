"""Keeping work within the memory: by batches, or by refusing it from shapes alone."""

import contextlib
import functools
import math
import os
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import psutil
from jaxtyping import PyTree

from cifjax._kernel import TooLargeError, on_cpu

_VARIABLE = "CIFJAX_MEMORY_GB"
# An accelerator has so many times the lanes to fill.
_WIDER_ELSEWHERE = 64
# By controller: version 2 of Linux's control groups names none.
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}


def memory_limit() -> float:
    """Return the bytes that one computation may use: what is there, or `CIFJAX_MEMORY_GB`.

    On an accelerator that is the unused part of the pool that JAX may take, which by default
    is three quarters of the device. Results come to the host, so they must fit there too.
    """
    if setting := os.environ.get(_VARIABLE):
        try:
            return float(setting) * 1e9
        except ValueError:
            raise ValueError(f"{_VARIABLE} must be a number, but is {setting!r}.") from None
    chosen = jax.default_device.value
    device = jax.local_devices(backend=chosen)[0] if isinstance(chosen, str | None) else chosen
    statistics = device.memory_stats() or {}
    unused = statistics.get("bytes_limit", math.inf) - statistics.get("bytes_in_use", 0)
    return min(unused, psutil.virtual_memory().total, container_limit())


def at_once(for_caches: int) -> int:
    """Return how much to put in a batch, given what suits a CPU's caches."""
    return for_caches if on_cpu() else for_caches * _WIDER_ELSEWHERE


def in_parts(function: Callable[[PyTree], PyTree], arrays: PyTree, together: int) -> PyTree:
    """Return `jax.vmap(function)(arrays)`, with at most so many rows `together`.

    Unlike those of `jax.lax.map`, the parts are of one size, so that `function` compiles once.
    """
    rows = len(jax.tree.leaves(arrays)[0])
    if rows <= together:
        return jax.vmap(function)(arrays)
    parts = math.ceil(rows / together)
    size = math.ceil(rows / parts)
    chosen = jnp.minimum(jnp.arange(parts * size), rows - 1).reshape(parts, size)
    results = jax.lax.map(jax.vmap(function), jax.tree.map(lambda array: array[chosen], arrays))
    return jax.tree.map(lambda array: array.reshape(parts * size, *array.shape[2:])[:rows], results)


@functools.cache
def container_limit(root: Path = Path("/")) -> float:
    """Return the least limit on memory of this process's control groups, and those above them."""
    limits = [math.inf]
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controller, group = line.split(":", 2)
            if controller in _LIMIT_FILES:
                relative = Path(group.lstrip("/"))
                folders = (
                    root / "sys/fs/cgroup" / controller / up for up in [relative, *relative.parents]
                )
                files = (folder / _LIMIT_FILES[controller] for folder in folders)
                texts = (file.read_text().strip() for file in files if file.exists())
                limits += [int(text) for text in texts if text.isdigit()]
    return min(limits)


def require_memory(needed: int, work: str, advice: str) -> None:
    """Raise `TooLargeError` if `work` needs more bytes than the limit."""
    limit = memory_limit()
    if needed > limit:
        raise TooLargeError(
            f"{work} needs {gigabytes(needed)} of memory, and the limit here is "
            f"{limit / 1e9:.3g} GB. {advice}"
        )


def gigabytes(size: int) -> str:
    """Return a number of bytes, which may be past any float, in words."""
    return f"about {size / 1e9:.3g} GB" if size < 1e18 else "more than 10^9 GB"
