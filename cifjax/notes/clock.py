"""A limit on time, which long work looks at between its steps."""

import contextlib
import contextvars
import math
from collections.abc import Iterator
from time import monotonic

_DEADLINE = contextvars.ContextVar("deadline", default=math.inf)


@contextlib.contextmanager
def limited_to(seconds: float | None) -> Iterator[None]:
    """Give the work inside so many seconds, or what is left of an outer limit if that is less."""
    deadline = math.inf if seconds is None else monotonic() + seconds
    token = _DEADLINE.set(min(deadline, _DEADLINE.get()))
    try:
        yield
    finally:
        _DEADLINE.reset(token)


def limited_to_share(share: float) -> contextlib.AbstractContextManager[None]:
    """Give the work inside a share of the time that is left."""
    return limited_to(share * seconds_left())


def seconds_left() -> float:
    """Return the time that is left, which is infinite without a limit."""
    return max(0.0, _DEADLINE.get() - monotonic())


def out_of_time() -> bool:
    """Return whether the limit has passed."""
    return seconds_left() == 0
