"""The commands that only call a verb or ask a saved model, and show the answer."""

import argparse
import warnings

from cifjax import analysis
from cifjax.cli.output import (
    note,
    prepare_outputs,
    print_json,
    print_table,
    show_drawn,
    show_rows,
    spelled,
)
from cifjax.cli.tables import communities, settings, table_options, table_source
from cifjax.notes import message_of
from cifjax.results.rendering import plain
from cifjax.results.roles import Roles


def score(arguments: argparse.Namespace) -> int:
    model = analysis.load(arguments.model)
    result = model.score(table_source(arguments), **table_options(arguments))
    if arguments.json:
        document = result.to_dict() | {"notes": spelled(result.notes)}
        if arguments.each:
            document["each"] = list(map(plain, result.each))
            document["lines"] = list(map(plain, result.each.index))
        print_json(document)
    elif arguments.each:
        print_table(result.to_frame())
    else:
        print(result.summary(notes=False))
    note(*result.notes)
    return 0


def sample(arguments: argparse.Namespace) -> int:
    prepare_outputs(arguments)
    model = analysis.load(arguments.model)
    given = settings(model, arguments.given)
    # The notes say what the warning would.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        rows = model.sample(arguments.count, seed=arguments.seed, given=given)
    show_rows(arguments, rows)
    return 0


def probability(arguments: argparse.Namespace) -> int:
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


def impute(arguments: argparse.Namespace) -> int:
    prepare_outputs(arguments)
    model = analysis.load(arguments.model)
    options = table_options(arguments)
    options |= {"seed": arguments.seed, "most_probable": arguments.most_probable}
    show_rows(arguments, model.impute(table_source(arguments), **options))
    return 0


def what_if(arguments: argparse.Namespace) -> int:
    prepare_outputs(arguments)
    model = analysis.load(arguments.model)
    show_drawn(arguments, model.what_if(settings(model, arguments.held), seed=arguments.seed))
    return 0


def nodes(arguments: argparse.Namespace) -> int:
    prepare_outputs(arguments)
    model = analysis.load(arguments.model)
    options = {"communities": communities(arguments), "folds": arguments.folds}
    table = model.nodes(table_source(arguments), **options, **table_options(arguments))
    show_drawn(arguments, Roles(table, table.attrs["notes"]))
    return 0


def power(arguments: argparse.Namespace) -> int:
    prepare_outputs(arguments)
    model = analysis.load(arguments.model)
    options = {name: getattr(arguments, name) for name in ("rows", "target", "runs", "seed")}
    show_drawn(arguments, analysis.power(model, **options))
    return 0


def replicate(arguments: argparse.Namespace) -> int:
    prepare_outputs(arguments)
    model = analysis.load(arguments.model)
    reading = table_options(arguments)
    show_drawn(arguments, model.replicate(table_source(arguments), seed=arguments.seed, **reading))
    return 0


def decompose(arguments: argparse.Namespace) -> int:
    prepare_outputs(arguments)
    options = table_options(arguments) | {"bootstrap": arguments.bootstrap, "seed": arguments.seed}
    result = analysis.decompose(table_source(arguments), arguments.order, **options)
    show_drawn(arguments, result, 6, 4)
    return 0


def compare(arguments: argparse.Namespace) -> int:
    prepare_outputs(arguments)
    names = ("paired", "between", "order", "terms", "permutations", "engine", "seed")
    options = {name: getattr(arguments, name) for name in names}
    result = analysis.compare(
        table_source(arguments), arguments.by, **options, **table_options(arguments)
    )
    show_drawn(arguments, result)
    return 0
