"""The command `cifjax verify`."""

import argparse
import textwrap
from pathlib import Path

import jax
import numpy as np
from jaxtyping import PyTree

from cifjax.cli.output import print_json
from cifjax.notes.text import printable
from cifjax.propositions import Counterexample, Outcome
from cifjax.propositions.files import blamed_on, checks_in
from cifjax.propositions.suite import outcomes

# A larger array is shown by its ends. The JSON has all of it.
_SHOWN_NUMBERS = 64


def run(arguments: argparse.Namespace) -> int:
    results = []
    files = [Path(name) for name in arguments.names if name.lower().endswith(".py")]
    checks = [name for name in arguments.names if Path(name) not in files]
    checks += [check for path in files for check in checks_in(path)]
    found = outcomes(checks, arguments.seed, arguments.search)
    with blamed_on(files):
        for outcome in found:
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
    lines = [outcome.statement, *outcome.details, outcome.note]
    if outcome.counterexample is not None:
        lines += _shown(outcome.counterexample)
    body = "\n".join(printable(line) for text in lines for line in text.splitlines())
    return f"{verdict}  {printable(outcome.name)}: {figures}\n{textwrap.indent(body, ' ' * 6)}"


def _shown(example: Counterexample) -> list[str]:
    def numbers(tree: PyTree) -> str:
        texts = (
            np.array2string(np.asarray(leaf), precision=6, threshold=_SHOWN_NUMBERS, separator=", ")
            for leaf in jax.tree.leaves(tree)
        )
        return "; ".join(texts)

    return [
        f"counterexample, at n = {example.n}: {numbers(example.point)}",
        f"left side: {numbers(example.left)}",
        f"right side: {numbers(example.right)}",
    ]
