"""The command `cifjax probability`."""

import argparse
import warnings

from cifjax import analysis
from cifjax.cli.output import note, print_json, spelled
from cifjax.cli.tables import settings
from cifjax.notes import message_of


def run(arguments: argparse.Namespace) -> int:
    model = analysis.load(arguments.model)
    event, given = (settings(model, text) for text in (arguments.event, arguments.given))
    with warnings.catch_warnings(record=True, action="always") as caught:
        chance = model.probability(event, given)
    doubts = (
        message_of(warning.message)
        for warning in caught
        if isinstance(warning.message, RuntimeWarning)
    )
    notes = list(dict.fromkeys([*model.cautions, *doubts]))
    if arguments.json:
        print_json({"probability": chance, "notes": spelled(notes)})
    else:
        print(f"{chance:.6g}")
    note(*notes)
    return 0
