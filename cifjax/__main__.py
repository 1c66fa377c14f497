"""The process behind `cifjax` and `python -m cifjax`."""

import contextlib
import io
import sys

from cifjax._interrupts import exit_on_interrupt


def start() -> int:
    """Run the command line, keeping compiled programs for the next time."""
    exit_on_interrupt()
    # These take seconds to import, in which Ctrl-C must work already.
    from cifjax.cli.cache import keep_compiled_programs
    from cifjax.cli.main import main

    # Under PYTHONUNBUFFERED, Python would not notice a write that a full disk cuts short.
    if isinstance(raw := getattr(sys.stdout, "buffer", None), io.RawIOBase):
        buffer = io.BufferedWriter(raw)
        sys.stdout = io.TextIOWrapper(buffer, sys.stdout.encoding, line_buffering=True)
    keep_compiled_programs()
    status = main()
    if status:
        # What could not be written has been reported. Python would try again, and exit with 120.
        with contextlib.suppress(OSError):
            sys.stdout.close()
    return status


if __name__ == "__main__":
    sys.exit(start())
