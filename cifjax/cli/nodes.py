"""The command `cifjax nodes`."""

import argparse

from cifjax import analysis
from cifjax.cli.output import prepare_outputs, show_drawn
from cifjax.cli.tables import communities, table_options, table_source
from cifjax.results.roles import Roles


def run(arguments: argparse.Namespace) -> int:
    prepare_outputs(arguments)
    model = analysis.load(arguments.model)
    given = communities(arguments)
    table = model.nodes(table_source(arguments), communities=given, **table_options(arguments))
    show_drawn(arguments, Roles(table, table.attrs["notes"]))
    return 0
