"""What every estimator hands to `fit`."""

import dataclasses

import numpy as np


@dataclasses.dataclass(frozen=True, eq=False)
class Estimate:
    """A fitted θ, and what is known about each of its terms."""

    theta: np.ndarray
    stderr: np.ndarray  # NaN where there is none
    status: str
    free: np.ndarray  # false for the terms that the method holds at zero
    undetermined: np.ndarray  # true for the terms that have no finite estimate
    # Orthonormal columns, along which θ stands in for a limit at infinity.
    limit_directions: np.ndarray | None = None
    notes: tuple[str, ...] = ()
    confidence: np.ndarray | None = None

    @classmethod
    def failed(cls, theta: np.ndarray, note: str = "") -> "Estimate":
        """Return the outcome of a solver that stopped at `theta` without converging."""
        free, none = np.ones(len(theta), bool), np.full(len(theta), np.nan)
        note = note or "Newton's method did not converge. Try fewer variables or a lower order."
        return cls(np.nan_to_num(theta), none, "not-converged", free, ~free, None, (note,))
