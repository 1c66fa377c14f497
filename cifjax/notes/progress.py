"""Progress bars on standard error, for work that turns out to be long."""

import contextlib
import threading
import time
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeVar

from cifjax._compiling import bounded

if TYPE_CHECKING:
    from tqdm import tqdm

_Item = TypeVar("_Item")

# Work that ends sooner needs no bar.
_PATIENCE_SECONDS = 5
_BEAT_SECONDS = 1
# What is being waited for, from the outermost call to the innermost.
_TITLES: ContextVar[list[str] | None] = ContextVar("titles", default=None)


def progress(title: str, items: Iterable[_Item] = (), **options: object) -> "tqdm[_Item]":
    """Return a tqdm bar that appears after a few seconds. `TQDM_DISABLE=1` turns all bars off."""
    from tqdm import tqdm

    settings: dict = {"leave": False, "delay": _PATIENCE_SECONDS} | options
    return tqdm(items, title, **settings)


def extend(bar: "tqdm", units: int, seconds: float) -> None:
    """Add work that will take so long in one piece, and show the time left if that is long."""
    bar.total = bar.n + units
    if seconds > _PATIENCE_SECONDS:
        bar.refresh()


@contextlib.contextmanager
def waiting(title: str) -> Iterator[None]:
    """Show the title and the time so far, if the work within is long. It is a decorator too.

    A thread does that, so a compiled program needs no call back to the host. Nested contexts
    share one line, which shows the innermost title. The outermost keeps the programs `bounded`.
    """
    with contextlib.ExitStack() as stack:
        titles = _TITLES.get()
        if titles is None:
            titles = [title]
            stack.enter_context(bounded())
            stack.callback(_TITLES.reset, _TITLES.set(titles))
            done = threading.Event()
            clock = threading.Thread(target=_beat, args=(titles, done), daemon=True)
            clock.start()
            stack.callback(clock.join)
            stack.callback(done.set)
        titles.append(title)
        stack.callback(titles.pop)
        yield


def _beat(titles: list[str], done: threading.Event) -> None:
    started = time.monotonic()
    if done.wait(_PATIENCE_SECONDS):
        return
    with progress("", bar_format="{desc}", delay=0) as bar:
        while not done.is_set():
            elapsed = bar.format_interval(time.monotonic() - started)
            bar.set_description_str(f"{titles[-1]}: {elapsed}")
            done.wait(_BEAT_SECONDS)
