"""The public interface. A line of public.txt may gain options, but never goes away."""

import argparse
import difflib
from pathlib import Path

from cifjax.cli.parser import build_parser
from docs import reference

PINNED = Path(__file__).with_name("public.txt")


def interface():
    for path, value in reference.public():
        yield path + reference.signature(value)
        for name, member in reference.members(value):
            yield f"{path}.{name}{reference.signature(member)}"
    (commands,) = (a for a in build_parser()._actions if isinstance(a, argparse._SubParsersAction))
    for command, parser in commands.choices.items():
        for action in parser._actions[1:]:
            flag = " ".join(action.option_strings) or action.metavar or action.dest
            choices = f" {'|'.join(action.choices)}" if action.choices else ""
            default = f" = {action.default}" if action.default or action.default == 0 else ""
            yield f"cifjax {command} {flag}{choices}{default}"


def test_signatures_commands_and_flags_are_as_pinned():
    changes = difflib.ndiff(PINNED.read_text(encoding="utf-8").splitlines(), list(interface()))
    assert [line for line in changes if line[0] in "+-"] == []


def test_the_reference_is_what_the_docstrings_give():
    assert reference.PAGE.read_text(encoding="utf-8") == reference.page(), "run `make reference`"
