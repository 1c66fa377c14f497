"""What every estimator hands to `fit`."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import jax
import numpy as np

_Value = TypeVar("_Value")

UNMATCHED = (
    "This method can miss the data's means and pair moments by far, where couplings are strong. "
    "--plot compares them, as does check in Python."
)


class Lazy(Generic[_Value]):
    """A value that is computed, in float64, when it is first called for or pickled."""

    def __init__(self, function: Callable[..., _Value], *arguments: Any) -> None:
        self._work: Callable[[], _Value] | None = functools.partial(function, *arguments)

    @staticmethod
    def of(value: "_Value | Lazy[_Value]") -> "Lazy[_Value]":
        """Return a value that may be known already."""
        return value if isinstance(value, Lazy) else Lazy(lambda: value)

    def __call__(self) -> _Value:
        if (work := self._work) is not None:
            with jax.enable_x64(True):
                self._value, self._work = work(), None
        return self._value

    def __getstate__(self) -> dict[str, Any]:
        return {"_value": self(), "_work": None}


@dataclasses.dataclass(frozen=True, eq=False)
class Estimate:
    """A fitted θ, and what is known about each of its terms."""

    theta: np.ndarray
    stderr: np.ndarray | Lazy[np.ndarray]  # NaN where there is none
    status: str
    free: np.ndarray  # false for the terms that the method holds at zero
    undetermined: np.ndarray  # true for the terms that have no finite estimate
    # Orthonormal columns, along which θ stands in for a limit at infinity.
    limit_directions: np.ndarray | None = None
    notes: tuple[str, ...] = ()
    confidence: np.ndarray | None = None
    engine: str = "exact"

    @classmethod
    def failed(cls, theta: np.ndarray, note: str = "", engine: str = "exact") -> "Estimate":
        """Return the outcome of a solver that stopped at `theta` without converging."""
        free, none = np.ones(len(theta), bool), np.full(len(theta), np.nan)
        note = note or "Newton's method did not converge. Try fewer variables or a lower order."
        return cls(
            np.nan_to_num(theta), none, "not-converged", free, ~free, notes=(note,), engine=engine
        )
