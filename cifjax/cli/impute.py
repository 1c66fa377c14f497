"""The command `cifjax impute`."""

import argparse

from cifjax import analysis
from cifjax.cli.output import note, prepare_outputs, show_rows
from cifjax.cli.tables import table_options, table_source


def run(arguments: argparse.Namespace) -> int:
    prepare_outputs(arguments)
    model = analysis.load(arguments.model)
    options = table_options(arguments)
    show_rows(arguments, model.impute(table_source(arguments), seed=arguments.seed, **options))
    note(*model.cautions)
    return 0
