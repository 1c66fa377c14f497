"""Fit a log-linear model to a table of binary data."""

import argparse
from pathlib import Path

from cifjax import analysis
from cifjax.cli.output import note, print_json
from cifjax.cli.tables import add_table_arguments, table_options, table_source
from cifjax.data.files import require_writable
from cifjax.data.text import quoted

_OPTIONS = {
    "optimizer": (str, "sgd, adam or natural (default adam; for ml natural, as Newton's method)"),
    "steps": (int, "training steps (default 3000)"),
    "learning_rate": (float, "the first step size (default 0.1 for adam; smaller for pcd)"),
    "sweeps": (int, "Gibbs sweeps a step (default 1)"),
    "alpha": (
        float,
        "cif, cd-cif: keep a share 1 - ALPHA/N of the Fisher information (default 35)",
    ),
    "ratio": (float, "cif, cd-cif: keep this share of the Fisher information"),
    "cutoff": (float, "cif, cd-cif: the least Fisher information; wald: the least |z| (1.96)"),
    "penalty": (float, "ridge: the prior precision of an interaction (default 1)"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_table_arguments(parser)
    parser.add_argument("--method", choices=analysis.METHODS, default="auto", help="default auto")
    parser.add_argument("--order", type=int, default=2, help="largest interaction (default 2)")
    parser.add_argument("--test", metavar="FILE", help="also score the model on this table")
    parser.add_argument("--out", metavar="MODEL", type=Path, help="save the model, as JSON")
    parser.add_argument("--csv", metavar="FILE", type=Path, help="save the table of terms")
    training = parser.add_argument_group("options of some methods")
    training.add_argument("--seed", type=int, default=0, help="default 0")
    for name, (kind, text) in _OPTIONS.items():
        training.add_argument(f"--{name.replace('_', '-')}", type=kind, help=text)


def run(arguments: argparse.Namespace) -> int:
    outputs = [path for path in (arguments.out, arguments.csv) if path]
    inputs = [Path(name) for name in (arguments.file, arguments.test, arguments.names) if name]
    for i, path in enumerate(outputs):
        if any(path.resolve() == other.resolve() for other in inputs + outputs[:i]):
            raise ValueError(f"{quoted(path)} is given twice, and would be overwritten.")
        require_writable(path)
    options = {name: getattr(arguments, name) for name in _OPTIONS}
    result = analysis.fit(
        table_source(arguments),
        arguments.method,
        arguments.order,
        test=arguments.test,
        seed=arguments.seed,
        **table_options(arguments),
        **{name: value for name, value in options.items() if value is not None},
    )
    if arguments.out:
        result.save(arguments.out)
    if arguments.csv:
        result.to_csv(arguments.csv)
    if arguments.json:
        print_json(result.to_dict())
    else:
        print(result.summary(notes=False))
    for text in result.notes:
        note(text)
    return int(result.status == "not-converged")
