"""The `cifjax` command. Exit status: 0 done, 1 a computation failed, 2 bad input."""

import argparse
import io
import re
import sys
from collections.abc import Sequence

import jax

from cifjax import __version__
from cifjax._interrupts import INTERRUPTED
from cifjax.cli import (
    codelength,
    compare,
    decompose,
    fit,
    impute,
    reproduce,
    sample,
    score,
    sweep,
    verify,
)
from cifjax.notes import message_of, worded
from cifjax.notes.dialects import COMMAND_LINE

_COMMANDS = {
    "fit": fit,
    "score": score,
    "sample": sample,
    "impute": impute,
    "decompose": decompose,
    "compare": compare,
    "codelength": codelength,
    "verify": verify,
    "reproduce": reproduce,
    "sweep": sweep,
}


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of every command."""
    parser = argparse.ArgumentParser(
        prog="cifjax", description="Information geometry for binary data.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"cifjax {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, module in _COMMANDS.items():
        command = commands.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        # Before Python 3.14, argparse takes a value such as -9,-99 for an unknown flag.
        command._negative_number_matcher = re.compile(r"-\.?\d")
        module.add_arguments(command)
        command.add_argument("--json", action="store_true", help="print the result as JSON")
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = build_parser().parse_args(argv)
    try:
        status = arguments.run(arguments)
        sys.stdout.flush()
        return status
    except ValueError as error:
        return _fail(error, 2)
    except BrokenPipeError:
        # The reader has gone, as after `| head`.
        return 1
    except (ArithmeticError, MemoryError, OSError, jax.errors.JaxRuntimeError) as error:
        return _fail(error, 1)
    except KeyboardInterrupt:
        return _fail(KeyboardInterrupt("interrupted."), INTERRUPTED)


def _fail(error: BaseException, status: int) -> int:
    message = worded(message_of(error), COMMAND_LINE)
    print(f"error: {message or type(error).__name__}", file=sys.stderr)
    return status
