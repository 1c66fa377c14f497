"""The command `cifjax compare`."""

import argparse

from cifjax import analysis
from cifjax.cli.output import prepare_outputs, show_drawn
from cifjax.cli.tables import table_options, table_source


def run(arguments: argparse.Namespace) -> int:
    prepare_outputs(arguments)
    names = ("paired", "between", "order", "terms", "permutations", "engine", "seed")
    options = {name: getattr(arguments, name) for name in names}
    result = analysis.compare(
        table_source(arguments), arguments.by, **options, **table_options(arguments)
    )
    show_drawn(arguments, result)
    return 0
