"""The command `cifjax report`."""

import argparse
import dataclasses
import shlex

from cifjax import analysis, plot
from cifjax.cli.fit import model_options
from cifjax.cli.output import beside_files, note, prepare_outputs, print_json, save_figure, spelled
from cifjax.cli.tables import communities, table_options, table_source
from cifjax.notes.dialects import COMMAND_LINE
from cifjax.notes.text import printable
from cifjax.results.rendering import text


def run(arguments: argparse.Namespace) -> int:
    prepare_outputs(arguments)
    options = table_options(arguments) | model_options(arguments)
    names = ("test", "valid", "by", "paired", "between", "power", "replicate")
    options |= {name: getattr(arguments, name) for name in names}
    options["communities"] = communities(arguments)
    found = analysis.report(table_source(arguments), scale=arguments.scale, **options)
    command = shlex.join(["cifjax", *arguments.words])
    found = dataclasses.replace(found, command=command, _dialect=COMMAND_LINE)
    found.save(arguments.out, all=arguments.all)
    fit = found.fit
    if arguments.save_model:
        fit.save(arguments.save_model)
    if arguments.csv:
        fit.to_csv(arguments.csv, arguments.scale)
    if arguments.plot:
        save_figure(arguments.plot, lambda: plot.overview(fit, found.checks))
    notes = found._shown_notes()
    with beside_files(arguments):
        if arguments.json:
            print_json(found.to_dict() | {"notes": spelled(notes)})
        else:
            print(text(*found._view(arguments.all), ()))
    note(*notes, f"The report is in {printable(str(arguments.out))}.")
    return int(fit.status == "not-converged")
