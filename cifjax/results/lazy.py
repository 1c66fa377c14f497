"""A dear value that waits until it is wanted."""

from collections.abc import Callable
from typing import Generic, TypeVar

import jax

from cifjax.notes.progress import waiting

_Value = TypeVar("_Value")


class Lazy(Generic[_Value]):
    """What `work` returns, computed in float64 when it is first called for or pickled."""

    def __init__(self, work: Callable[[], _Value]) -> None:
        self._work: Callable[[], _Value] | None = work

    def __call__(self) -> _Value:
        if (work := self._work) is not None:
            with jax.enable_x64(True), waiting("measuring the fit"):
                self._value = work()
            self._work = None
        return self._value

    def __getstate__(self) -> dict[str, object]:
        return {"_value": self(), "_work": None}
