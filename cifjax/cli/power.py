"""The command `cifjax power`."""

import argparse

from cifjax import analysis
from cifjax.cli.output import prepare_outputs, show_drawn


def run(arguments: argparse.Namespace) -> int:
    prepare_outputs(arguments)
    model = analysis.load(arguments.model)
    options = {name: getattr(arguments, name) for name in ("rows", "target", "runs", "seed")}
    show_drawn(arguments, analysis.power(model, **options))
    return 0
