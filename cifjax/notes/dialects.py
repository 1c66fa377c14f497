"""How an option is spelled to those who use Python, the command line, or a sweep file."""

import csv
import io
import json
import shlex
from collections.abc import Callable
from typing import NamedTuple

from cifjax.notes.text import printable


class Dialect(NamedTuple):
    """The spelling of an option's `name`, of one that `takes` a value, and of a `setting`."""

    name: Callable[[str], str]
    takes: Callable[[str], str]
    setting: Callable[[str, object], str]


def flag(option: str) -> str:
    """Return the flag for a keyword."""
    return f"--{option.replace('_', '-')}"


def _flag_with(option: str, value: object) -> str:
    if value is True:
        return flag(option)
    if isinstance(value, list):
        line = io.StringIO()
        csv.writer(line, lineterminator="").writerow(value)
        value = line.getvalue()
    return f"{flag(option)} {shlex.quote(printable('no' if value is False else str(value)))}"


def _literal(value: object) -> str:
    """Return a value as both Python and TOML write it, truth values aside."""
    return printable(json.dumps(value, ensure_ascii=False))


def _keyword_with(option: str, value: object) -> str:
    return f"{option}={value if isinstance(value, bool) else _literal(value)}"


PYTHON = Dialect(str, "{}=".format, _keyword_with)
COMMAND_LINE = Dialect(flag, flag, _flag_with)
# For the reader's options alone.
SWEEP_FILE = Dialect(
    str,
    "{} under [reading]".format,
    lambda option, value: f"{option} = {_literal(value)} under [reading]",
)
