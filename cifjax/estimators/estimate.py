"""What an estimator returns."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias, get_args

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from cifjax._kernel import AnyArray, ArrayLike, Condition, as_floats, matmul, namespace
from cifjax._linalg import whitener
from cifjax.exact import Status
from cifjax.exact.newton import is_solved
from cifjax.inference.engine import EngineName
from cifjax.lattice import Terms
from cifjax.models import Family, RestrictedBoltzmannMachine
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


class Effects(NamedTuple):
    """Each covariate's effect on each variable's log-odds, in its own units, as `Estimate` has θ.

    `freedom` is that of the t distribution of each covariate's errors. With moderators, a row for
    each coupling follows, which has its slopes, and zeros for the other covariates. There may then
    be each one's `confidence` and `unshrunk` pair, and the `correlations` of each coupling with its
    own slopes.
    """

    values: Float[np.ndarray, "n k"]
    stderr: Float[np.ndarray, "n k"]
    undetermined: Bool[np.ndarray, "n k"]
    freedom: Float[np.ndarray, " k"]
    confidence: Float[np.ndarray, "n k"] | None = None
    correlations: Float[np.ndarray, "couplings m m"] | None = None
    unshrunk: Float[np.ndarray, "n k 2"] | None = None

    @property
    def _estimates(self) -> np.ndarray:
        """The values, with NaN for those that are undetermined."""
        return np.where(self.undetermined, np.nan, self.values)

    def rows(self, chosen: slice) -> "Effects":
        """Return those of the scores, or those of the couplings."""
        names = ("values", "stderr", "undetermined", "confidence", "unshrunk")
        parts = {name: getattr(self, name) for name in names}
        return self._replace(
            **{name: own[chosen] for name, own in parts.items() if own is not None}
        )


class Estimate(eqx.Module):
    """A fitted θ, and whatever more the estimator knows about each term.

    `status` is a `Status`. `stderr` and `confidence` are NaN where there is none. `kept` is false
    for the terms that the method holds at zero. `undetermined` is true for those that have no
    finite estimate, where θ only stands in for one. A θ with any NaN is no estimate, and
    counts as not converged. If the method `may_miss_moments` of the data, `fit` measures by how
    much. A whole model of any family may stand in place of θ, and the rest is then over its own
    parameters. The other fields serve the built-in methods.
    """

    theta: Float[AnyArray, " d"]
    status: Int[AnyArray, ""]
    stderr: Errors
    confidence: Float[AnyArray, " d"]
    kept: Bool[AnyArray, " d"]
    undetermined: Bool[AnyArray, " d"]
    may_miss_moments: bool = eqx.field(static=True)
    # Orthonormal columns among zero ones, along which θ has gone to the likelihood's limit.
    limits: Float[Array, "d d"] | None
    findings: tuple[Finding, ...]
    # Without one, the engine that answers for the model is named.
    engine: EngineName | None = eqx.field(static=True)
    # With hidden units, this is the model, and θ holds the interactions that it has.
    machine: RestrictedBoltzmannMachine | None
    # With a family of one's own, this is the model, and θ is its vector.
    model: Family | None
    effects: Effects | None
    potential: Float[np.ndarray, " sums"] | None
    # That of a model's parameters. Or that of the couplings in tables, up to factors by which
    # `stderr` was widened.
    covariance: Float[AnyArray, "m m"] | None
    # Where a prior has shrunk θ: what the data alone say of each term, and the error of that.
    unshrunk: Float[AnyArray, "2 d"] | None
    # The degrees of freedom of the errors' t distribution.
    freedom: float = eqx.field(static=True)

    def __init__(
        self,
        theta: ArrayLike | Family,
        status: AnyArray | int = Status.CONVERGED,
        *,
        stderr: Errors | None = None,
        confidence: ArrayLike | None = None,
        kept: ArrayLike | None = None,
        undetermined: ArrayLike | None = None,
        may_miss_moments: bool = False,
        limits: Array | None = None,
        findings: Sequence[Finding] = (),
        engine: EngineName | None = None,
        machine: RestrictedBoltzmannMachine | None = None,
        model: Family | None = None,
        effects: Effects | None = None,
        potential: np.ndarray | None = None,
        covariance: AnyArray | None = None,
        unshrunk: AnyArray | None = None,
        freedom: float = math.inf,
    ) -> None:
        if isinstance(status, bool | np.bool_ | str):
            raise ValueError(f"status must be a Status, such as Status.CONVERGED, not {status!r}.")
        if engine not in (None, *get_args(EngineName)):
            raise ValueError(f"engine must be exact or approximate, but is {engine!r}.")
        self.model = theta if isinstance(theta, Family) else model
        self.theta = theta.vector if isinstance(theta, Family) else as_floats(theta)
        shape = self.theta.shape

        def filled(values: ArrayLike | None, usual: float | bool) -> AnyArray:
            if values is None:
                return np.full(shape, usual)
            return namespace(values).asarray(values, type(usual))

        self.status = namespace(status).asarray(status, np.int32)
        self.stderr = stderr if callable(stderr) else filled(stderr, np.nan)
        self.confidence = filled(confidence, np.nan)
        self.kept = filled(kept, True)
        self.undetermined = filled(undetermined, False)
        self.may_miss_moments = may_miss_moments
        self.limits = limits
        self.findings = tuple(findings)
        self.engine = engine
        self.machine = machine
        self.effects = effects
        self.potential = potential
        self.covariance = covariance
        self.unshrunk = unshrunk
        self.freedom = freedom


def errors_of(estimate: Estimate) -> AnyArray:
    """Return the standard errors, even if they were put off."""
    return estimate.stderr() if callable(estimate.stderr) else estimate.stderr


def joint_tests(estimate: Estimate, terms: Terms) -> Float[AnyArray, " m"] | None:
    """Return, for each coupling in a table, Wald's χ² of all those of its table that have errors.

    Errors that were widened divide it by their mean factor, squared (Rao and Scott 1981).
    """
    if (covariance := estimate.covariance) is None or estimate.model is not None:
        return None
    places = terms.tabled
    stderr = errors_of(estimate)[places]
    known = jnp.isfinite(stderr) & (stderr > 0)
    together = (terms.wholes[places, None] == terms.wholes[None, places]) & known[None, :]
    matrix = jnp.where(together & known[:, None], covariance, jnp.eye(len(places)))
    z = matmul(whitener(matrix), jnp.where(known, estimate.theta[places], 0))
    widening = jnp.where(known, stderr**2 / matrix.diagonal(), 0)
    return matmul(together * 1.0, z**2) * together.sum(axis=1) / matmul(together * 1.0, widening)


def with_findings(estimate: Estimate, *findings: Finding) -> Estimate:
    """Return the estimate with more findings."""
    return dataclasses.replace(estimate, findings=(*estimate.findings, *findings))


def verdict(estimate: Estimate) -> Int[AnyArray, ""]:
    """Return `CONVERGED`, `BOUNDARY` or `NOT_CONVERGED`, by the status and the numbers together."""
    library = namespace(estimate)
    failed = ~is_solved(estimate.status) | ~library.isfinite(estimate.theta).all()
    status = library.where(estimate.undetermined.any(), Status.BOUNDARY, estimate.status)
    return library.where(failed, Status.NOT_CONVERGED, status).astype(np.int32)


def notes_of(estimate: Estimate) -> list[Note]:
    """Return the findings that hold."""
    return [Note(found.kind, **found.fields) for found in estimate.findings if found.holds]
