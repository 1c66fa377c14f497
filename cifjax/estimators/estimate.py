"""What an estimator returns."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import equinox as eqx
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from cifjax._kernel import AnyArray, ArrayLike, Condition, as_floats, namespace
from cifjax.exact import Status
from cifjax.notes import Note

# An estimator that cannot be traced may put off dear standard errors until they are wanted.
Errors: TypeAlias = Float[AnyArray, " d"] | Callable[[], np.ndarray]


class Finding(eqx.Module):
    """A note to give if it `holds`. That, and its fields, may still be traced."""

    kind: str = eqx.field(static=True)
    holds: Condition
    fields: dict[str, object]

    def __init__(self, kind: str, holds: Condition = True, /, **fields: object) -> None:
        self.kind = kind
        self.holds = holds
        self.fields = fields


class Estimate(eqx.Module):
    """A fitted θ, and whatever more the estimator knows about each term.

    `status` is a `Status`. `stderr` and `confidence` are NaN where there is none. `kept` is false
    for the terms that the method holds at zero. `undetermined` is true for those that have no
    finite estimate, where θ only stands in for one. A θ that is NaN counts as not converged.
    """

    theta: Float[AnyArray, " d"]
    status: Int[AnyArray, ""]
    stderr: Errors
    confidence: Float[AnyArray, " d"]
    kept: Bool[AnyArray, " d"]
    undetermined: Bool[AnyArray, " d"]
    # Orthonormal columns among zero ones, along which θ has gone to the likelihood's limit.
    limits: Float[Array, "d d"] | None
    findings: tuple[Finding, ...]
    # "exact" or "approximate". If it is empty, the model's own engine is named.
    engine: str = eqx.field(static=True)

    def __init__(
        self,
        theta: ArrayLike,
        status: AnyArray | int = Status.CONVERGED,
        *,
        stderr: Errors | None = None,
        confidence: AnyArray | None = None,
        kept: AnyArray | None = None,
        undetermined: AnyArray | None = None,
        limits: Array | None = None,
        findings: Sequence[Finding] = (),
        engine: str = "",
    ) -> None:
        self.theta = as_floats(theta)
        shape = self.theta.shape
        self.status = namespace(status).asarray(status, np.int32)
        self.stderr = np.full(shape, np.nan) if stderr is None else stderr
        self.confidence = np.full(shape, np.nan) if confidence is None else confidence
        self.kept = np.ones(shape, bool) if kept is None else kept
        self.undetermined = np.zeros(shape, bool) if undetermined is None else undetermined
        self.limits = limits
        self.findings = tuple(findings)
        self.engine = engine


def verdict(estimate: Estimate) -> Int[AnyArray, ""]:
    """Return `CONVERGED`, `BOUNDARY` or `NOT_CONVERGED`, by the status and the numbers together."""
    library = namespace(estimate)
    failed = (estimate.status > Status.BOUNDARY) | ~library.isfinite(estimate.theta).all()
    status = library.where(estimate.undetermined.any(), Status.BOUNDARY, estimate.status)
    return library.where(failed, Status.NOT_CONVERGED, status).astype(np.int32)


def notes_of(estimate: Estimate) -> list[Note]:
    """Return the findings that hold."""
    return [Note(found.kind, **found.fields) for found in estimate.findings if found.holds]
