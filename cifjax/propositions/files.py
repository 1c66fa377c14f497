"""Checks from a user's own Python file."""

import contextlib
import runpy
import sys
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path

import jax

from cifjax.notes.text import printable, quoted
from cifjax.propositions.check import Check


def checks_in(path: Path) -> list[Check]:
    """Run a file, and return its `CHECKS`, or else every `Check` that it names or lists."""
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
    defined = [value for name, value in names.items() if not name.startswith("__")]
    values = [item for value in (defined if listed is None else [listed]) for item in _items(value)]
    checks = {id(value): value for value in values if isinstance(value, Check)}
    if not checks:
        raise ValueError(
            f"{quoted(path)} has no check. Give each a name, as in claim = Check(…), or list them "
            "as CHECKS."
        )
    return list(checks.values())


def _items(value: object) -> Iterable[object]:
    if isinstance(value, dict):
        return value.values()
    return value if isinstance(value, list | tuple) else [value]


@contextlib.contextmanager
def blamed_on(paths: list[Path]) -> Iterator[None]:
    """Turn a fault of the code in these files into a `ValueError` that names its line."""
    try:
        yield
    except Exception as error:
        if not paths or isinstance(error, BrokenPipeError):
            raise
        frames = traceback.extract_tb(error.__traceback__)
        inside = [frame for frame in frames if Path(frame.filename) in paths]
        place = quoted(paths[0])
        if inside:
            place = f"{quoted(inside[-1].filename)}, line {inside[-1].lineno}"
        reason = printable(str(error).partition("\n")[0])
        if isinstance(error, jax.errors.JAXTypeError):
            reason += ". A check runs under jax.jit, so use jax.numpy and no Python if."
        raise ValueError(f"in {place}: {type(error).__name__}: {reason}") from None
