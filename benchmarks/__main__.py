"""Run the benchmarks, and print a Markdown table."""

import argparse
import os
import platform
import sys

import jax
from tabulate import tabulate
from tqdm import tqdm

from benchmarks import answers, coding, coordinates, engine, estimators, natural, reading, sampling

GROUPS = {
    "engine": engine,
    "sampling": sampling,
    "coordinates": coordinates,
    "natural": natural,
    "coding": coding,
    "answers": answers,
    "reading": reading,
    "estimators": estimators,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(GROUPS))
    names = parser.parse_args().groups or list(GROUPS)
    if unknown := set(names) - set(GROUPS):
        parser.error(f"there is no group {', '.join(sorted(unknown))}")
    jax.config.update("jax_enable_x64", True)
    rows = []
    for name in tqdm(names, unit="group"):
        try:
            rows += GROUPS[name].run()
        except FileNotFoundError as error:
            tqdm.write(f"Skipping {name}: {error}", file=sys.stderr)
    print(
        f"{jax.devices()[0].device_kind}, {platform.machine()}, {os.cpu_count()} cores; "
        f"Python {platform.python_version()}, jax {jax.__version__}\n"
    )
    cells = [(*row[:-1], "yes" if row.met else "no") for row in rows]
    print(tabulate(cells, ["work", "measured", "target", "met"], "github"))


if __name__ == "__main__":
    main()
