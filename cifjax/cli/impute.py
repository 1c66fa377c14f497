"""The command `cifjax impute`."""

import argparse

from cifjax import analysis
from cifjax.cli.output import prepare_outputs, show_rows
from cifjax.cli.tables import table_options, table_source


def run(arguments: argparse.Namespace) -> int:
    prepare_outputs(arguments)
    model = analysis.load(arguments.model)
    options = table_options(arguments)
    options |= {"seed": arguments.seed, "most_probable": arguments.most_probable}
    show_rows(arguments, model.impute(table_source(arguments), **options))
    return 0
