"""The command `cifjax landscape`."""

import argparse
from pathlib import Path

from cifjax import analysis, plot
from cifjax.cli.fit import model_options
from cifjax.cli.output import prepare_outputs, save_figure, show
from cifjax.cli.tables import settings, table_options, table_source
from cifjax.notes.dialects import flag

_USUAL = {"method": "auto", "order": 2, "tree": False, "seed": 0}


def run(arguments: argparse.Namespace) -> int:
    prepare_outputs(arguments)
    source = table_source(arguments)
    options = table_options(arguments) | model_options(arguments)
    if isinstance(source, str) and ".json" in Path(source.lower()).suffixes[-2:]:
        if given := [name for name, value in options.items() if value != _USUAL.get(name)]:
            raise ValueError(f"a saved model is fitted already, so leave out {flag(given[0])}.")
        fit = analysis.load(source)
    else:
        fit = analysis.fit(source, **options)
    result = fit.landscape(given=settings(fit, arguments.given))
    show(arguments, result)
    if arguments.plot:
        save_figure(arguments.plot, lambda: plot.landscape(result))
    return int(fit.status == "not-converged")
