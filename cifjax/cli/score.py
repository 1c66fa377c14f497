"""The command `cifjax score`."""

import argparse

from cifjax import analysis
from cifjax.cli.output import note, print_json, print_table, spelled
from cifjax.cli.tables import table_options, table_source
from cifjax.results.rendering import plain


def run(arguments: argparse.Namespace) -> int:
    model = analysis.load(arguments.model)
    score = model.score(table_source(arguments), **table_options(arguments))
    if arguments.json:
        document = score.to_dict() | {"notes": spelled(score.notes)}
        if arguments.each:
            document["each"] = list(map(plain, score.each))
            document["lines"] = list(map(plain, score.each.index))
        print_json(document)
    elif arguments.each:
        print_table(score.to_frame())
    else:
        print(score.summary(notes=False))
    note(*score.notes)
    return 0
