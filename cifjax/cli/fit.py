"""Fit a log-linear model to a table of binary data."""

import argparse
import contextlib
import sys
from pathlib import Path

from cifjax import analysis, plot
from cifjax.analysis.fitting import of_training, read_test, read_training
from cifjax.cli.output import add_plot_argument, note, prepare_outputs, save_figure, show_fit
from cifjax.cli.tables import add_table_arguments, name_list, table_options, table_source, yes_or_no
from cifjax.data.files import STANDARD_OUTPUT, is_same_file
from cifjax.estimators.options import Option, options_of
from cifjax.notes import Note, message_of
from cifjax.notes.dialects import flag
from cifjax.results.selection import FDR


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_table_arguments(parser)
    parser.add_argument("--method", choices=analysis.METHODS, default="auto", help="default auto")
    parser.add_argument("--order", type=int, default=2, help="largest interaction (default 2)")
    parser.add_argument(
        "--terms", metavar="A:B,C:D", type=name_list, help="only these interactions"
    )
    parser.add_argument(
        "--fdr",
        type=float,
        default=FDR,
        help=f"the expected share of selected terms that are wrong (default {FDR})",
    )
    parser.add_argument("--all", action="store_true", help="print every term, not the selected")
    parser.add_argument(
        "--scale",
        choices=["bits", "spins", "odds"],
        default="bits",
        help="show 0/1 or ±1 parameters, or odds ratios",
    )
    parser.add_argument("--test", metavar="FILE", help="also score the model on this table")
    parser.add_argument("--out", metavar="MODEL", type=Path, help="save the model, as JSON")
    parser.add_argument("--csv", metavar="FILE", type=Path, help="save the table of terms")
    add_plot_argument(parser)
    training = parser.add_argument_group("options of some methods")
    training.add_argument("--seed", type=int, default=0, help="default 0")
    for name, takers in _options().items():
        kind = next(iter(takers)).type
        text = "; ".join(f"{', '.join(methods)}: {own.help}" for own, methods in takers.items())
        parse, metavar = (yes_or_no, "yes|no") if kind is bool else (kind, None)
        training.add_argument(flag(name), type=parse, metavar=metavar, help=text)


def run(arguments: argparse.Namespace) -> int:
    prepare_outputs(arguments)
    source = table_source(arguments)
    reading = table_options(arguments)
    options = {name: getattr(arguments, name) for name in [*_options(), "terms", "fdr", "seed"]}
    options = {name: value for name, value in options.items() if value is not None}
    dataset = read_training(source, of_training(source, arguments.test, reading))
    if arguments.test:
        options["test"] = read_test(arguments.test, dataset, reading)
    result = analysis.fit(dataset, arguments.method, arguments.order, **options)
    if arguments.out:
        result.save(arguments.out)
    if arguments.csv:
        result.to_csv(arguments.csv, arguments.scale)
    files = (path for path in (arguments.out, arguments.csv, arguments.plot) if path)
    # A file that goes to standard output must be all that does.
    taken = any(is_same_file(path, STANDARD_OUTPUT) for path in files)
    with contextlib.redirect_stdout(sys.stderr if taken else sys.stdout):
        show_fit(arguments, result)
    if arguments.plot:
        try:
            checks = result.check(dataset)
            note(*checks.notes)
        except ValueError as error:
            checks = None
            note(Note("no-checks", reason=message_of(error)))
        save_figure(arguments.plot, lambda: plot.overview(result, checks))
    return int(result.status == "not-converged")


def _options() -> dict[str, dict[Option, list[str]]]:
    """Return every registered method's options: each meaning of a name, and who has it."""
    options: dict[str, dict[Option, list[str]]] = {}
    for method, estimator in analysis.METHODS.items():
        for name, own in options_of(estimator).items():
            options.setdefault(name, {}).setdefault(own, []).append(method)
    return options
