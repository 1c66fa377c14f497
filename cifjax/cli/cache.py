"""The command line's cache of compiled programs, kept sound and within a size.

JAX writes an entry in place, and never replaces one that was cut off. Its own limit on the size
reads the whole folder at each write, and fails on entries that were written without it.
"""

import contextlib
import os
import stat
import tempfile
from pathlib import Path

import jax
import platformdirs
import zstandard

MOST_BYTES = 500 * 10**6
_ENTRIES = "*-cache"
# Entries older than this file have been checked.
_STAMP = "checked"
_PRIVATE = 0o700


def keep_compiled_programs() -> None:
    """Turn on the cache, unless the user has set up one of their own, or it cannot be private."""
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    folder = platformdirs.user_cache_path("cifjax")
    try:
        make_private(folder)
    except OSError:
        return
    # Another process may be tidying too, and a cache is never worth an error.
    with contextlib.suppress(OSError):
        tidy(folder, MOST_BYTES)
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def make_private(folder: Path) -> None:
    """Make a folder that only this user can write in, or raise `OSError`. Its entries are code."""
    folder.mkdir(_PRIVATE, parents=True, exist_ok=True)
    if os.name == "posix":
        facts = folder.stat()
        if facts.st_uid != os.getuid():
            raise PermissionError(f"{folder} belongs to another user.")
        folder.chmod(_PRIVATE)
        if facts.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            for entry in folder.glob(_ENTRIES):
                entry.unlink(missing_ok=True)
    tempfile.TemporaryFile(dir=folder).close()


def tidy(folder: Path, most_bytes: int) -> None:
    """Remove the entries that are cut off, and the least recently used beyond `most_bytes`."""
    stamp = folder / _STAMP
    checked = stamp.stat().st_mtime if stamp.exists() else 0
    stamp.touch()
    entries = {path: path.stat() for path in folder.glob(_ENTRIES)}
    room = most_bytes
    for path, facts in sorted(
        entries.items(), key=lambda entry: -max(entry[1].st_atime, entry[1].st_mtime)
    ):
        room -= facts.st_size
        if room < 0 or (facts.st_mtime >= checked and not _is_whole(path)):
            path.unlink(missing_ok=True)


def _is_whole(entry: Path) -> bool:
    # JAX writes each entry as one Zstandard frame wherever that library is installed.
    try:
        return bool(zstandard.decompress(entry.read_bytes()))
    except zstandard.ZstdError:
        return False
