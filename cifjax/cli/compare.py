"""Test whether two groups differ in their interactions, whatever their base rates."""

import argparse

from cifjax import analysis, plot
from cifjax.cli.output import add_plot_argument, prepare_outputs, save_axes, show
from cifjax.cli.tables import add_table_arguments, table_options, table_source


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_table_arguments(parser)
    parser.add_argument("--by", metavar="COL", required=True, help="the column of the two groups")
    parser.add_argument("--permutations", metavar="B", type=int, default=0, help="such as 199")
    parser.add_argument("--seed", type=int, default=0, help="default 0")
    add_plot_argument(parser)


def run(arguments: argparse.Namespace) -> int:
    prepare_outputs(arguments)
    options = {"permutations": arguments.permutations, "seed": arguments.seed}
    result = analysis.compare(
        table_source(arguments), arguments.by, **options, **table_options(arguments)
    )
    if arguments.plot:
        save_axes(arguments.plot, lambda ax: plot.estimates(result, ax), 8, 7)
    show(arguments, result)
    return 0
