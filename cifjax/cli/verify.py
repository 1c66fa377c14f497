"""The command `cifjax verify`."""

import argparse
import textwrap

from cifjax.cli.output import print_json
from cifjax.propositions import Outcome
from cifjax.propositions.suite import outcomes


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
