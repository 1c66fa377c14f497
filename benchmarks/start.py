"""The first answer: whole commands in new processes, against importing JAX and pandas."""

import compileall
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cifjax
from benchmarks.measure import Row, duration, published

_ROUNDS = 5
_IMPORTS = ["-c", "import jax, pandas"]


class _Command(NamedTuple):
    """Python's arguments, their target, and whether they find the cache that the last one left."""

    work: str
    arguments: list[str]
    most: float | None
    warm: bool = False
    status: int = 0


def run() -> Iterator[Row]:
    # An installed package has its bytecode.
    compileall.compile_dir(Path(cifjax.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory() as folder:
        commands = [_Command("", _IMPORTS, None), *_commands(Path(folder))]
        best = [math.inf] * len(commands)
        cache = ""
        for _ in range(_ROUNDS):
            for place, command in enumerate(commands):
                cache = cache if command.warm else tempfile.mkdtemp(dir=folder)
                best[place] = min(best[place], _seconds(command, cache))
    for command, seconds in zip(commands[1:], best[1:], strict=True):
        ratio = seconds / best[0]
        measured = f"{ratio:.2f}× ({duration(seconds)} against {duration(best[0])})"
        if command.most is None:
            yield Row(command.work, measured, "", None)
        else:
            yield Row(command.work, measured, f"≤ {command.most:g}×", ratio <= command.most)


def _commands(folder: Path) -> Iterator[_Command]:
    own = ["-m", "cifjax"]
    yield _Command("`cifjax --help`", [*own, "--help"], 0.15)
    yield _Command("`cifjax --version`", [*own, "--version"], 0.15)
    yield _Command("a mistyped flag", [*own, "fit", "--metod", "ml"], 0.15, status=2)
    yield _Command("`import cifjax`", ["-c", "import cifjax"], 1)
    files = {
        "the Supreme Court": ("users/SCOTUS_n9_N895_Data.dat", []),
        "ADHD": ("users/ADHD.csv", ["--drop", "group"]),
    }
    for title, (name, flags) in files.items():
        path = published(name)
        other = folder / path.name
        other.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:300]))
        fit = [*own, "fit", *flags]
        yield _Command(f"`cifjax fit` of {title}, empty cache", [*fit, "--", str(path)], 2)
        yield _Command("the same, warm cache", [*fit, "--", str(path)], 1.4, warm=True)
        yield _Command("then on its first 300 lines", [*fit, "--", str(other)], 1.4, warm=True)
    yield _Command("`cifjax verify`, empty cache", [*own, "verify"], None)


def _seconds(command: _Command, cache: str) -> float:
    environment = os.environ | {"XDG_CACHE_HOME": cache}
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, *command.arguments], env=environment, capture_output=True
    )
    if done.returncode != command.status:
        raise RuntimeError(done.stderr.decode())
    return time.perf_counter() - start
