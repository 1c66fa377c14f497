"""The command `cifjax score`."""

import argparse

from cifjax import analysis
from cifjax.cli.output import note, print_json, print_table, spelled
from cifjax.cli.tables import table_options, table_source
from cifjax.results.display import plain


def run(arguments: argparse.Namespace) -> int:
    model = analysis.load(arguments.model)
    score = model.score(table_source(arguments), **table_options(arguments))
    mean = score.mean_log_likelihood
    if arguments.json:
        document = {
            "mean_log_likelihood": plain(mean),
            "rows": score.rows,
            "notes": spelled(score.notes),
            "log_likelihood_accuracy": score.log_likelihood.accuracy(),
        }
        if arguments.each:
            document["each"] = list(map(plain, score.each))
            document["lines"] = list(map(plain, score.each.index))
        print_json(document)
    elif arguments.each:
        print_table(score.each.rename("log_likelihood_nats").reset_index())
    else:
        print(score.summary(notes=False))
    note(*score.notes)
    return 0
