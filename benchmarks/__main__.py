"""Run groups of benchmarks. Each prints a Markdown table, and writes it in build/benchmarks."""

import argparse
import importlib
import os
import platform
import re
import shutil
import sys
from pathlib import Path

import jax
from tabulate import tabulate

from benchmarks.measure import RESULTS, Row

GROUPS = (
    *("peers", "scaling", "engine", "sampling", "sweeps", "large", "estimators", "answers"),
    *("calibration", "agreement", "coordinates", "natural", "coding", "reading", "loss", "wide"),
    *("start", "sparse", "hidden", "density", "designs", "dual", "verbs", "levels"),
    *("families", "questions", "gpu"),
)
_PAGE = Path(__file__).parents[1] / "docs" / "performance.md"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(GROUPS))
    parser.add_argument("--docs", action="store_true", help=f"also rewrite {_PAGE.name}'s tables")
    arguments = parser.parse_args()
    if unknown := set(arguments.groups) - set(GROUPS):
        parser.error(f"there is no group {', '.join(sorted(unknown))}")
    jax.config.update("jax_enable_x64", True)
    RESULTS.mkdir(parents=True, exist_ok=True)
    on_cpu, skipped = jax.default_backend() == "cpu", 0
    for name in arguments.groups or [name for name in GROUPS if not (on_cpu and name == "gpu")]:
        rows = []
        try:
            for row in importlib.import_module(f"benchmarks.{name}").run():
                rows.append(row)
                print(f"{row.work}: {row.measured}", file=sys.stderr)
        except FileNotFoundError as error:
            print(f"Skipping {name}: {error}", file=sys.stderr)
            skipped += 1
            continue
        text = table(name, rows)
        (RESULTS / f"{name}.md").write_text(text, encoding="utf-8")
        print(text, flush=True)
        if arguments.docs and not (on_cpu and name == "gpu"):
            publish(name, rows)
    return int(skipped > 0)


def table(name: str, rows: list[Row]) -> str:
    """Return a group's rows, and the hardware that they come from."""
    verdicts = {True: "yes", False: "**no**", None: ""}
    cells = zip(*(row._replace(met=verdicts[row.met]) for row in rows), strict=True)
    columns = {title: own for title, own in zip(Row._fields, cells, strict=True) if any(own)}
    # Padding would only make the page's lines long.
    grid = re.sub(
        r"-{4,}",
        "---",
        re.sub(" +", " ", tabulate(columns, "keys", "github", disable_numparse=True)),
    )
    devices = f"{jax.device_count()} × {jax.devices()[0].device_kind}, and " * (
        jax.default_backend() != "cpu"
    )
    machine = f"{devices}{os.cpu_count()} cores of {_processor()}"
    versions = f"Python {platform.python_version()}, jax {jax.__version__}"
    return f"{grid}\n\nThe group `{name}`, on {machine}; {versions}.\n"


def publish(name: str, rows: list[Row]) -> None:
    """Put a group's table between its marks in the manual, and its picture beside that."""
    before, _, rest = _PAGE.read_text(encoding="utf-8").partition(start := f"<!-- {name} -->\n")
    after = rest.partition(end := "<!-- end -->")[2]
    # Targets serve whoever runs a benchmark. The manual gives the figures alone.
    text = table(name, [row._replace(target="", met=None) for row in rows])
    _PAGE.write_text(before + start + text + end + after, encoding="utf-8")
    if (picture := RESULTS / f"{name}.png").exists():
        shutil.copy(picture, _PAGE.parent)


def _processor() -> str:
    facts = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", facts.read_text()) if facts.exists() else None
    return found[1] if found else platform.machine()


if __name__ == "__main__":
    sys.exit(main())
