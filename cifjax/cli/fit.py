"""The command `cifjax fit`."""

import argparse
import contextlib
import sys

from cifjax import analysis
from cifjax.analysis.fitting import of_training, read_test, read_training
from cifjax.cli.catalogue import method_options
from cifjax.cli.output import note, prepare_outputs, save_figure, show_fit
from cifjax.cli.tables import table_options, table_source
from cifjax.data.files import STANDARD_OUTPUT, is_same_file
from cifjax.notes import Note, message_of


def run(arguments: argparse.Namespace) -> int:
    prepare_outputs(arguments)
    source = table_source(arguments)
    reading = table_options(arguments)
    options = {
        name: getattr(arguments, name) for name in [*method_options(), "terms", "fdr", "seed"]
    }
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
        from cifjax import plot

        try:
            checks = result.check(dataset)
            note(*checks.notes)
        except ValueError as error:
            checks = None
            note(Note("no-checks", reason=message_of(error)))
        save_figure(arguments.plot, lambda: plot.overview(result, checks))
    return int(result.status == "not-converged")
