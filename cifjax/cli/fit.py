"""The command `cifjax fit`."""

import argparse

from cifjax import analysis
from cifjax._kernel import Keywords
from cifjax.analysis.fitting import of_training, read_test, read_training
from cifjax.cli.catalogue import method_options
from cifjax.cli.output import beside_files, note, prepare_outputs, save_figure, show_fit
from cifjax.cli.tables import table_options, table_source
from cifjax.data import Dataset
from cifjax.notes import Note, message_of


def run(arguments: argparse.Namespace) -> int:
    prepare_outputs(arguments)
    source = table_source(arguments)
    reading = table_options(arguments)
    options = model_options(arguments)
    dataset = read_training(source, of_training(source, arguments.test, reading))
    if arguments.test:
        options["test"] = read_test(arguments.test, dataset, reading)
    if arguments.valid:
        options["valid"] = read_test(arguments.valid, dataset, reading, "in-valid-data")
    result = analysis.fit(dataset, **options)
    _write(arguments, result, dataset)
    return int(result.status == "not-converged")


def model_options(arguments: argparse.Namespace) -> Keywords:
    """Return the flags that say what to fit and how, as keywords of `fit`."""
    names = [*method_options(), "method", "order", "tree", "hidden", "pairs", "fdr", "bootstrap"]
    options = {name: getattr(arguments, name, None) for name in [*names, "negligible", "seed"]}
    options["terms"] = arguments.terms_file or arguments.terms
    return {name: value for name, value in options.items() if value is not None}


def _write(arguments: argparse.Namespace, result: analysis.Fit, dataset: Dataset) -> None:
    if arguments.out:
        result.save(arguments.out)
    if arguments.csv:
        result.to_csv(arguments.csv, arguments.scale)
    with beside_files(arguments):
        show_fit(arguments, result)
    if arguments.plot:
        from cifjax import plot

        try:
            checks = result.check(dataset)
            note(*checks.notes)
        except ValueError as error:
            checks = None
            note(Note("no-checks", reason=message_of(error)))
        save_figure(arguments.plot, lambda: plot.overview(result, checks))
