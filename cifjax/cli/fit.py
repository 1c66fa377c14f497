"""The command `cifjax fit`."""

import argparse
import contextlib
import sys

from cifjax import analysis
from cifjax._compiling import hurried
from cifjax.analysis.fitting import of_training, read_test, read_training
from cifjax.cli.catalogue import method_options
from cifjax.cli.output import note, prepare_outputs, save_figure, show_fit
from cifjax.cli.tables import table_options, table_source
from cifjax.data import MISSING, Dataset
from cifjax.data.files import STANDARD_OUTPUT, is_same_file
from cifjax.notes import Note, message_of

# Up to so many variables and completed rows, an exact pairwise fit runs sooner than it compiles.
_FEW_VARIABLES = 18
_FEW_ROWS = 2**15
_DESIGN = ("covariates", "categorical", "cluster", "time", "lag", "sum_at_least")


def run(arguments: argparse.Namespace) -> int:
    prepare_outputs(arguments)
    source = table_source(arguments)
    reading = table_options(arguments)
    terms = arguments.terms_file or arguments.terms
    names = [*method_options(), "tree", "hidden", "pairs", "fdr", "seed"]
    options = {name: getattr(arguments, name) for name in names} | {"terms": terms}
    options = {name: value for name, value in options.items() if value is not None}
    design = {name: getattr(arguments, name) for name in _DESIGN}
    dataset = read_training(source, of_training(source, arguments.test, reading) | design)
    if arguments.test:
        options["test"] = read_test(arguments.test, dataset, reading)
    if arguments.valid:
        options["valid"] = read_test(arguments.valid, dataset, reading, "in-valid-data")
    pairwise = arguments.order <= 2 and not (terms or arguments.tree or arguments.hidden)
    with hurried(pairwise and dataset.study is None and _is_small(dataset)):
        result = analysis.fit(dataset, arguments.method, arguments.order, **options)
        _write(arguments, result, dataset)
    return int(result.status == "not-converged")


def _is_small(dataset: Dataset) -> bool:
    if dataset.n > _FEW_VARIABLES:
        return False
    return (2 ** (dataset.patterns == MISSING).sum(axis=1)).sum() <= _FEW_ROWS


def _write(arguments: argparse.Namespace, result: analysis.Fit, dataset: Dataset) -> None:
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
