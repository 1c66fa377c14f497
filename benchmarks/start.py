"""The first answer: whole commands in new processes, against importing JAX and pandas."""

import compileall
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import cifjax
from benchmarks.measure import Row, duration, published

_ROUNDS = 3
_ONCE_FROM_SECONDS = 8
_IMPORTS = ["-c", "import jax, pandas"]
_OWN = ["-m", "cifjax"]
_TEN_ITEMS = "--columns A1,A2,A3,A4,A5,C1,C2,C3,C4,C5 --threshold 3"
_BY_AGE = "bfi by age (10, gaps, a covariate)"
# Each table's file and flags. Four have missing cells.
_TABLES = {
    "Reinis (6 variables, counts)": ("tables/reinis.csv", "--counts Freq"),
    "Rochdale (8, counts)": ("tables/rochdale.csv", "--counts Freq"),
    "the Supreme Court (9)": ("users/SCOTUS_n9_N895_Data.dat", ""),
    "bfi (10, gaps)": ("users/bfi.csv", _TEN_ITEMS),
    _BY_AGE: ("users/bfi.csv", f"{_TEN_ITEMS} --covariates age"),
    "NLTCS (16)": ("density/nltcs.train.data", ""),
    "ability (16, gaps)": ("users/ability.csv", ""),
    "House votes (17, gaps, rows in order)": ("users/house-votes-84.with-header.data", ""),
    "ADHD (18)": ("users/ADHD.csv", "--drop group"),
}
_GROUPED = {
    "bfi (10, gaps)": "gender",
    "Rochdale (8, counts)": "Age",
    "House votes (17, gaps, rows in order)": "Class",
    "ADHD (18)": "group",
}


def run() -> Iterator[Row]:
    # An installed package has its bytecode.
    compileall.compile_dir(Path(cifjax.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory() as folder:
        page = ["--out", str(Path(folder, "report.html"))]
        yield _alone("`cifjax --help`", [*_OWN, "--help"], 0.15)
        yield _alone("a mistyped flag", [*_OWN, "fit", "--metod", "ml"], 0.15, status=2)
        yield _alone("`import cifjax`", ["-c", "import cifjax"], 1)
        fits = {name: _on("fit", name) for name in _TABLES}
        yield _over_tables("`fit`", fits, 2)
        yield _over_tables("`fit` with one cache for all", fits, 1.5, cache=folder)
        for verb, most, rest in [("report", 5, page), ("decompose", 3, []), ("landscape", 3, [])]:
            commands = {name: [*_on(verb, name), *rest] for name in _TABLES}
            if verb == "landscape":
                commands[_BY_AGE] += ["--given", "age=30"]
            yield _over_tables(f"`{verb}`", commands, most)
        groups = {name: _on("compare", name, by) for name, by in _GROUPED.items()}
        yield _over_tables("`compare`", groups, 3)
        whole = [*_on("report", "bfi (10, gaps)", "gender"), "--bootstrap", "200", *page]
        yield _alone("`report --by gender --bootstrap 200` of ten bfi items, cut in two", whole, 20)
        yield _alone("`verify`", [*_OWN, "verify"], 8)


def _on(verb: str, table: str, by: str | None = None) -> list[str]:
    name, flags = _TABLES[table]
    flags = flags if by is None else f"{flags.replace(f'--drop {by}', '')} --by {by}"
    return [*_OWN, verb, str(published(name)), *flags.split()]


def _ratio(arguments: list[str], status: int = 0, cache: str | None = None) -> tuple[float, float]:
    """Return the best time over that of the bare imports, with which it takes turns; and itself."""
    times = []
    for _ in range(_ROUNDS):
        with tempfile.TemporaryDirectory() as empty:
            times.append(
                [_seconds(arguments, status, cache or empty), _seconds(_IMPORTS, 0, empty)]
            )
        if times[0][0] > _ONCE_FROM_SECONDS:
            break
    own, bare = np.min(times, axis=0)
    print(f"{own / bare:.2f}: {' '.join(arguments)}", file=sys.stderr)
    return own / bare, own


def _alone(work: str, arguments: list[str], most: float, status: int = 0) -> Row:
    ratio, seconds = _ratio(arguments, status)
    return Row(
        work,
        f"{ratio:.2f}× ({duration(seconds)})",
        f"≤ {most:g}×",
        ratio <= most,
    )


def _over_tables(
    work: str, commands: dict[str, list[str]], most: float, cache: str | None = None
) -> Row:
    ratios = {name: _ratio(arguments, cache=cache)[0] for name, arguments in commands.items()}
    worst = max(ratios, key=ratios.__getitem__)
    measured = (
        f"{min(ratios.values()):.1f}× at best, {np.median(list(ratios.values())):.1f}× in the "
        f"median, and {ratios[worst]:.1f}× for {worst}"
    )
    return Row(f"{work}, {len(ratios)} tables", measured, f"≤ {most:g}×", ratios[worst] <= most)


def _seconds(arguments: list[str], status: int, cache: str) -> float:
    environment = os.environ | {"XDG_CACHE_HOME": cache}
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True)
    if done.returncode != status:
        raise RuntimeError(done.stderr.decode())
    return time.perf_counter() - start
