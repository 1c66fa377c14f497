"""Split a table's dependence into pairwise, third-order and higher parts."""

import argparse

from cifjax import analysis, plot
from cifjax.cli.output import add_plot_argument, prepare_outputs, save_axes, show
from cifjax.cli.tables import add_table_arguments, table_options, table_source


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_table_arguments(parser)
    parser.add_argument("--order", type=int, help="higher orders share one row")
    parser.add_argument(
        "--bootstrap", metavar="B", type=int, default=0, help="samples of each null"
    )
    parser.add_argument("--seed", type=int, default=0, help="default 0")
    add_plot_argument(parser)


def run(arguments: argparse.Namespace) -> int:
    prepare_outputs(arguments)
    options = table_options(arguments) | {"bootstrap": arguments.bootstrap, "seed": arguments.seed}
    result = analysis.decompose(table_source(arguments), arguments.order, **options)
    if arguments.plot:
        save_axes(arguments.plot, lambda ax: plot.information(result, ax), 6, 4)
    show(arguments, result)
    return 0
