"""Fit a log-linear model to a table of binary data."""

import argparse
import csv

from cifjax import analysis, datasets
from cifjax.cli.output import note, print_json

_OPTIONS = {
    "steps": (int, "training steps (default 3000)"),
    "learning_rate": (float, "Adam's first step size (default 0.1; smaller for pcd)"),
    "sweeps": (int, "Gibbs sweeps a step (default 1)"),
    "alpha": (float, "cd-cif: keep a share 1 - ALPHA/N of the Fisher information (default 35)"),
    "ratio": (float, "cd-cif: keep this share of the Fisher information"),
    "threshold": (float, "cd-cif: keep interactions with more Fisher information than this"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("file", nargs="?", metavar="FILE", help="a table, a row an observation")
    source.add_argument("--example", choices=datasets.EXAMPLES, help="use a bundled table")
    parser.add_argument("--method", choices=analysis.METHODS, default="ml", help="default ml")
    parser.add_argument("--order", type=int, default=2, help="largest interaction (default 2)")
    parser.add_argument("--counts", metavar="COL", help="the column of frequencies")
    parser.add_argument("--columns", metavar="A,B", type=_names, help="use only these columns")
    parser.add_argument("--drop", metavar="A,B", type=_names, help="leave these columns out")
    parser.add_argument("--test", metavar="FILE", help="also score the model on this table")
    training = parser.add_argument_group("for cd, pcd and cd-cif")
    training.add_argument("--seed", type=int, default=0, help="default 0")
    for name, (kind, text) in _OPTIONS.items():
        training.add_argument(f"--{name.replace('_', '-')}", type=kind, help=text)


def run(arguments: argparse.Namespace) -> int:
    options = {name: getattr(arguments, name) for name in _OPTIONS}
    result = analysis.fit(
        datasets.EXAMPLES[arguments.example]() if arguments.example else arguments.file,
        arguments.method,
        arguments.order,
        counts=arguments.counts,
        columns=arguments.columns,
        drop=arguments.drop,
        test=arguments.test,
        seed=arguments.seed,
        **{name: value for name, value in options.items() if value is not None},
    )
    if arguments.json:
        print_json(result.to_dict())
    else:
        print(result.summary(notes=False))
    for text in result.notes:
        note(text)
    return int(result.status == "not-converged")


def _names(text: str) -> list[str]:
    """Return comma-separated names; one that holds a comma goes in double quotes."""
    return [name for row in csv.reader(text.splitlines(), skipinitialspace=True) for name in row]
