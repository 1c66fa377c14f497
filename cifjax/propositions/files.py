"""Checks from a user's own Python file."""

import contextlib
import runpy
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path

from cifjax.notes.text import printable, quoted
from cifjax.propositions.check import Check


def checks_in(path: Path) -> list[Check]:
    """Run a file, and return its `CHECKS`, or else every `Check` that it gives a name."""
    if not path.is_file():
        raise ValueError(f"there is no file {quoted(path)}.")
    # As when Python runs it, the file may import those beside it.
    sys.path.insert(0, str(path.resolve().parent))
    try:
        with blamed_on([path]), contextlib.redirect_stdout(sys.stderr):
            names = runpy.run_path(str(path))
    finally:
        del sys.path[0]
    listed = names.get("CHECKS")
    values = listed if isinstance(listed, list | tuple) else names.values()
    checks = {id(value): value for value in values if isinstance(value, Check)}
    if not checks:
        raise ValueError(
            f"{quoted(path)} has no check. Give each a name, as in claim = Check(…), or list them "
            "as CHECKS."
        )
    return list(checks.values())


@contextlib.contextmanager
def blamed_on(paths: list[Path]) -> Iterator[None]:
    """Turn a fault of the code in these files into a `ValueError` that names its line."""
    try:
        yield
    except Exception as error:
        if not paths or isinstance(error, BrokenPipeError):
            raise
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if Path(frame.filename) in paths]
        place = quoted(paths[0])
        if own:
            place = f"{quoted(own[-1].filename)}, line {own[-1].lineno}"
        reason = printable(str(error).partition("\n")[0])
        raise ValueError(f"in {place}: {type(error).__name__}: {reason}") from None
