"""How many compiled programs are kept."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

import jax

# JAX keeps every program, each with a megabyte or so and dozens of memory maps. Linux allows a
# process 65,530 of those.
MOST_PROGRAMS = 200
_COMPILED = "/jax/core/compile/backend_compile_duration"


class _Programs:
    """How many programs were compiled within `bounded`, since the caches were cleared."""

    count = 0
    counting = ContextVar("counting", default=False)

    @classmethod
    def hear(cls, event: str, duration_secs: float, **details: str | int) -> None:
        cls.count += cls.counting.get() and event == _COMPILED


jax.monitoring.register_event_duration_secs_listener(_Programs.hear)


@contextlib.contextmanager
def bounded() -> Iterator[None]:
    """Start with JAX's caches cleared, if earlier work in such a context has compiled too much."""
    if _Programs.count > MOST_PROGRAMS and not _Programs.counting.get():
        _Programs.count = 0
        jax.clear_caches()
    token = _Programs.counting.set(True)
    try:
        yield
    finally:
        _Programs.counting.reset(token)
