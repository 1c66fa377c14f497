"""The command `cifjax what-if`."""

import argparse

from cifjax import analysis
from cifjax.cli.output import prepare_outputs, show_drawn
from cifjax.cli.tables import settings


def run(arguments: argparse.Namespace) -> int:
    prepare_outputs(arguments)
    model = analysis.load(arguments.model)
    show_drawn(arguments, model.what_if(settings(model, arguments.held), seed=arguments.seed))
    return 0
