"""The command `cifjax decompose`."""

import argparse

from cifjax import analysis
from cifjax.cli.output import prepare_outputs, save_axes, show
from cifjax.cli.tables import table_options, table_source


def run(arguments: argparse.Namespace) -> int:
    prepare_outputs(arguments)
    options = table_options(arguments) | {"bootstrap": arguments.bootstrap, "seed": arguments.seed}
    result = analysis.decompose(table_source(arguments), arguments.order, **options)
    if arguments.plot:
        save_axes(arguments.plot, result.plot, 6, 4)
    show(arguments, result)
    return 0
