"""The `cifjax` command. Exit status: 0 done, 1 a computation failed, 2 bad input."""

import argparse
import functools
import importlib
import io
import sys
import warnings
from collections.abc import Callable, Sequence

from cifjax._interrupts import INTERRUPTED
from cifjax.cli.parser import build_parser

# The other commands are functions in `verbs`.
_OWN_MODULES = ("fit", "report", "landscape", "codelength", "verify", "reproduce", "sweep")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    return run(parse(argv))


def parse(argv: Sequence[str] | None = None) -> argparse.Namespace:
    """Return the arguments, or exit with help or a mistake, before anything heavy is imported."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    words = list(sys.argv[1:] if argv is None else argv)
    return build_parser().parse_args(words, argparse.Namespace(words=words))


def load(arguments: argparse.Namespace) -> Callable[[argparse.Namespace], int]:
    """Import the command that the arguments name."""
    if arguments.command in _OWN_MODULES:
        return importlib.import_module(f"cifjax.cli.{arguments.command}").run
    return getattr(importlib.import_module("cifjax.cli.verbs"), arguments.command.replace("-", "_"))


def run(arguments: argparse.Namespace) -> int:
    """Run that command, and turn its errors into a message and an exit status."""
    from jax.errors import JaxRuntimeError

    from cifjax._interpreter import interpreting

    try:
        with warnings.catch_warnings(), interpreting():
            warnings.showwarning = functools.partial(_show, warnings.showwarning)
            status = load(arguments)(arguments)
        sys.stdout.flush()
        return status
    except ValueError as error:
        return _fail(error, 2)
    except BrokenPipeError:
        # The reader has gone, as after `| head`.
        return 1
    except (ArithmeticError, MemoryError, OSError, JaxRuntimeError) as error:
        return _fail(error, 1)
    except KeyboardInterrupt:
        return _fail(KeyboardInterrupt("interrupted."), INTERRUPTED)


def _show(usual: Callable[..., None], warning: Warning, *details: object) -> None:
    """Print a warning of ours as a note, at once."""
    from cifjax.cli.output import note
    from cifjax.notes import Note, message_of

    if isinstance(message := message_of(warning), Note):
        note(message)
    else:
        usual(warning, *details)


def _fail(error: BaseException, status: int) -> int:
    from cifjax.notes import message_of, worded
    from cifjax.notes.dialects import COMMAND_LINE

    message = worded(message_of(error), COMMAND_LINE)
    print(f"error: {message or type(error).__name__}", file=sys.stderr)
    return status
