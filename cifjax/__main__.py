"""The process behind `cifjax` and `python -m cifjax`."""

import contextlib
import gc
import io
import os
import sys

from cifjax._interrupts import exit_on_interrupt
from cifjax.cli.main import load, parse, run

# New objects between collections. At Python's own 700, the collector keeps looking through what
# imports and tracing make, nearly all of which stays.
_OBJECTS_A_COLLECTION = 200_000


def start() -> int:
    """Run the command line, keeping compiled programs for the next time."""
    exit_on_interrupt()
    # Under PYTHONUNBUFFERED, Python would not notice a write that a full disk cuts short.
    if isinstance(raw := getattr(sys.stdout, "buffer", None), io.RawIOBase):
        buffer = io.BufferedWriter(raw)
        sys.stdout = io.TextIOWrapper(buffer, sys.stdout.encoding, line_buffering=True)
    # JAX would take three quarters of a GPU's memory at once, whatever the work.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # On our small matrices, OpenBLAS's threads gain little. Where other work shares the cores, they
    # spin in wait for each other, and a report takes ten times as long. XLA has threads of its own.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    arguments = parse()
    gc.disable()
    from cifjax.cli.cache import keep_compiled_programs

    keep_compiled_programs()
    load(arguments)
    gc.freeze()
    gc.set_threshold(_OBJECTS_A_COLLECTION)
    gc.enable()
    status = run(arguments)
    if status:
        # What could not be written has been reported. Python would try again, and exit with 120.
        with contextlib.suppress(OSError):
            sys.stdout.close()
    # Python collects several times more on its way out.
    gc.freeze()
    return status


if __name__ == "__main__":
    sys.exit(start())
