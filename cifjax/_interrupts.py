"""Ctrl-C for the command line: it ends the process at once, and leaves no draft behind.

`KeyboardInterrupt` will not do. Imports and the garbage collector can swallow it, it is not raised
while XLA compiles, and on its way out Python waits for a compiled loop to finish.
"""

import contextlib
import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator

INTERRUPTED = 130

_last_acts: list[Callable[[], object]] = []


def exit_on_interrupt() -> None:
    """From now on let SIGINT end the process, unless whoever started it has that ignored."""
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        return
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    watcher = threading.Thread(target=_watch, args=(reader,), daemon=True)
    watcher.start()
    signal.set_wakeup_fd(writer.detach(), warn_on_full_buffer=False)
    # The main thread goes no further, so it overwrites nothing meanwhile.
    signal.signal(signal.SIGINT, lambda *_: watcher.join())


@contextlib.contextmanager
def if_interrupted(act: Callable[[], object]) -> Iterator[None]:
    """Have `act` called, from another thread, if the process is ended so within this block."""
    _last_acts.append(act)
    try:
        yield
    finally:
        _last_acts.remove(act)


def say(line: str) -> None:
    """Write to standard error, past its buffer, whose lock the main thread may hold."""
    start = "\r\x1b[K" if os.isatty(2) else ""
    os.write(2, f"{start}{line}\n".encode())


def _watch(signals: socket.socket) -> None:
    while signal.SIGINT not in signals.recv(1):
        pass
    try:
        for act in _last_acts[::-1]:
            act()
        say("error: interrupted.")
    finally:
        os._exit(INTERRUPTED)
