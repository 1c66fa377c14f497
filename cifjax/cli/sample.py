"""Draw rows from a saved model, as CSV."""

import argparse
import warnings
from pathlib import Path

from cifjax import analysis
from cifjax.cli.output import note, prepare_outputs, show_rows


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a file from fit --out")
    parser.add_argument("--count", type=int, default=1000, help="how many rows (default 1000)")
    parser.add_argument("--seed", type=int, default=0, help="default 0")
    parser.add_argument("--out", metavar="FILE", type=Path, help="write them here")


def run(arguments: argparse.Namespace) -> int:
    prepare_outputs(arguments)
    model = analysis.load(arguments.model)
    # The notes say what the warning would.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        rows = model.sample(arguments.count, seed=arguments.seed)
    show_rows(arguments, rows)
    note(*(own for own in model.cautions if own not in rows.attrs["notes"]))
    return 0
