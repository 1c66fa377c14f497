"""Check the propositions against automatic differentiation."""

import argparse
import textwrap

from cifjax.cli.output import print_json
from cifjax.propositions import Outcome
from cifjax.propositions.suite import outcomes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="CHECK", help="run only these (default all)")
    parser.add_argument("--seed", type=int, default=0, help="for the random points (default 0)")


def run(arguments: argparse.Namespace) -> int:
    results = []
    for outcome in outcomes(arguments.names, arguments.seed):
        results.append(outcome)
        if not arguments.json:
            print(_text(outcome), end="\n\n", flush=True)
    passed = sum(outcome.passed for outcome in results)
    if arguments.json:
        print_json({"checks": [outcome.to_dict() for outcome in results]})
    else:
        print(f"{passed} of {len(results)} checks passed.")
    return int(passed < len(results))


def _text(outcome: Outcome) -> str:
    verdict = "pass" if outcome.passed else "FAIL"
    figures = f"worst error {outcome.error:.2g}, tolerance {outcome.tolerance:g}"
    body = "\n".join(filter(None, [outcome.statement, *outcome.details, outcome.note]))
    return f"{verdict}  {outcome.name}: {figures}\n{textwrap.indent(body, ' ' * 6)}"
