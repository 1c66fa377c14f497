"""Fill in a table's missing cells from a saved model, as CSV."""

import argparse
from pathlib import Path

from cifjax import analysis
from cifjax.cli.output import note, prepare_outputs, show_rows
from cifjax.cli.tables import add_table_arguments, table_options, table_source


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a file from fit --out")
    add_table_arguments(parser, coded=True)
    parser.add_argument("--seed", type=int, help="draw each completion, not the most probable one")
    parser.add_argument("--out", metavar="FILE", type=Path, help="write the table here")


def run(arguments: argparse.Namespace) -> int:
    prepare_outputs(arguments)
    model = analysis.load(arguments.model)
    options = table_options(arguments)
    show_rows(arguments, model.impute(table_source(arguments), seed=arguments.seed, **options))
    note(*model.cautions)
    return 0
