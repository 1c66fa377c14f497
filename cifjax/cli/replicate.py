"""The command `cifjax replicate`."""

import argparse

from cifjax import analysis
from cifjax.cli.output import prepare_outputs, show_drawn
from cifjax.cli.tables import table_options, table_source


def run(arguments: argparse.Namespace) -> int:
    prepare_outputs(arguments)
    model = analysis.load(arguments.model)
    reading = table_options(arguments)
    show_drawn(arguments, model.replicate(table_source(arguments), seed=arguments.seed, **reading))
    return 0
