"""The command `cifjax sample`."""

import argparse
import warnings

from cifjax import analysis
from cifjax.cli.output import prepare_outputs, show_rows
from cifjax.cli.tables import settings


def run(arguments: argparse.Namespace) -> int:
    prepare_outputs(arguments)
    model = analysis.load(arguments.model)
    given = settings(model, arguments.given)
    # The notes say what the warning would.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        rows = model.sample(arguments.count, seed=arguments.seed, given=given)
    show_rows(arguments, rows)
    return 0
