"""How much effort the compiler spends on a program, and how many programs are kept."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import TypeVar

import jax
import numpy as np

from cifjax._kernel import Keywords, is_concrete, on_cpu

_Result = TypeVar("_Result")

# XLA's options are no stable interface, so CI tries them on the oldest and the newest JAX.
QUICK: Keywords = {
    "xla_backend_optimization_level": 0,
    "xla_llvm_disable_expensive_passes": True,
    "xla_cpu_parallel_codegen_split_count": 1,
}
if jax.__version_info__ < (0, 11):
    QUICK["xla_cpu_use_fusion_emitters"] = False

_HURRIED = ContextVar("hurried", default=False)
# JAX keeps every program, each with a megabyte or so and dozens of memory maps. Linux allows a
# process 65,530 of those.
MOST_PROGRAMS = 200
_COMPILED = "/jax/core/compile/backend_compile_duration"


@contextlib.contextmanager
def hurried(small: bool) -> Iterator[None]:
    """Have each `program` compiled sooner and run slower, if the work is `small` and on a CPU."""
    token = _HURRIED.set(small and on_cpu())
    try:
        yield
    finally:
        _HURRIED.reset(token)


def program(
    function: Callable[..., _Result], jit: Callable = jax.jit, **options: object
) -> Callable[..., _Result]:
    """Return `jit(function, **options)`, in a form that can be `hurried`."""
    usual = jit(function, **options)
    quick = jit(function, **options, compiler_options=QUICK)

    @functools.wraps(function)
    def call(*arguments: object, **keywords: object) -> _Result:
        chosen = quick if _HURRIED.get() and _is_outermost(arguments, keywords) else usual
        return chosen(*arguments, **keywords)

    return call


def _is_outermost(*arguments: object) -> bool:
    """Return whether a call would be a program of its own. No other takes compiler options."""
    # Within `jit`, even a new constant is traced.
    return all(map(is_concrete, [jax.device_put(np.False_), *jax.tree.leaves(arguments)]))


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
