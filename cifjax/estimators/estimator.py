"""The one kind of estimator, which `fit`, `bootstrap` and `sweep` all take."""

import abc
import dataclasses
from typing import Literal, NamedTuple, TypeAlias, get_args

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from cifjax._kernel import AnyArray, namespace
from cifjax.estimators.estimate import Estimate, errors_of, joint_tests, verdict
from cifjax.estimators.options import check_options, one_of
from cifjax.lattice import Terms
from cifjax.models import Family
from cifjax.objectives import Observations

MissingCells: TypeAlias = Literal["refused", "masked", "listed"]


class Estimator(eqx.Module):
    """A way from observations to θ. Its fields are its settings, and it needs only `solve`.

    `fit` calls `solve` once. `bootstrap` and `sweep` map it over many samples under `jit`, or loop
    if it is not `traceable`. It runs in JAX's 64-bit mode, unless a sweep asks for float32.
    """

    def __check_init__(self) -> None:
        check_options(self)
        one_of(*get_args(MissingCells))("missing_cells", self.missing_cells)

    @abc.abstractmethod
    def solve(self, key: PRNGKeyArray, terms: Terms, observations: Observations) -> Estimate:
        """Return the estimate, as a pure function of these and the fields."""

    @property
    def traceable(self) -> bool:
        """Whether `solve` works under `jit` and `vmap`. By default it does."""
        return True

    @property
    def missing_cells(self) -> MissingCells:
        """Whether gaps are "refused" (the default), "masked", or also "listed" as completions."""
        return "refused"

    @property
    def designs(self) -> tuple[str, ...]:
        """The options of a study's design that it heeds, such as "cluster"; by default none."""
        return ()

    @property
    def takes_short_series(self) -> bool:
        """Whether it conditions the base rates of short series away; by default it does not."""
        return False

    @property
    def takes_levels(self) -> bool:
        """Whether it fits ordinal and nominal variables; by default it does not."""
        return False

    @property
    def _limitation(self) -> str:
        """Why it takes no more designs, or no missing cells."""
        return "its class does not say that it does"

    @property
    def takes_steps(self) -> bool:
        """Whether it trains for a set time, so that θ is its estimate even short of converging."""
        return False

    @property
    def allowed_seconds(self) -> float | None:
        """The time for `solve`, and for all that `fit` then works out; by default, no limit."""
        return None

    def suited_to(self, terms: Terms, observations: Observations) -> "Estimator":
        """Return the estimator for such data, or raise `ValueError`. A sweep's data are blank."""
        return self

    def wants_rows(self, size: int) -> bool:
        """Return whether it prefers so small a sample row by row. Counts may still come."""
        return False

    def numbers_held(self, terms: Terms, rows: int) -> int:
        """Return about how many floats `solve` holds, beyond the rows and a few Hessians."""
        return 0

    def for_interactions(self) -> "Estimator":
        """Return the estimator for when only its interactions are wanted, which may be quicker."""
        return self

    def for_resamples(self, seed: int, start: np.ndarray) -> "Estimator":
        """Return the estimator for a bootstrap, given its seed and a θ near the resamples'."""
        return self


class Lane(NamedTuple):
    """What a bootstrap or a sweep keeps of one sample's estimate; `stderr` only if it asks.

    With hidden units, `theta` is the machine's.
    """

    theta: AnyArray
    status: AnyArray
    kept: AnyArray
    confidence: AnyArray
    undetermined: AnyArray
    stderr: AnyArray | None
    effects: AnyArray | None = None
    potential: AnyArray | None = None
    joint: AnyArray | None = None
    model: Family | None = None


def solved(estimator: Estimator, key: PRNGKeyArray, terms: Terms, data: Observations) -> Estimate:
    """Return what the estimator solves, checked, with zeros for the terms that it did not keep."""
    estimate = estimator.solve(key, terms, data)
    name = type(estimator).__name__
    if not isinstance(estimate, Estimate):
        raise ValueError(
            f"{name}.solve must return an Estimate, such as Estimate(theta), but gave "
            f"{type(estimate).__name__}."
        )
    if estimate.model is not None:
        return estimate
    for field in ("theta", "stderr", "confidence", "kept", "undetermined"):
        values = getattr(estimate, field)
        if not callable(values) and np.shape(values) != (len(terms),):
            raise ValueError(
                f"{name}.solve must give {field} an entry for each of the {len(terms)} terms, but "
                f"it has the shape {np.shape(values)}."
            )
    theta = namespace(estimate).where(estimate.kept, estimate.theta, 0)
    return dataclasses.replace(estimate, theta=theta)


def lane(
    estimator: Estimator, key: PRNGKeyArray, terms: Terms, data: Observations, errors: bool = False
) -> Lane:
    """Return one sample's lane. Under `jit`, the rest of its estimate is never computed."""
    try:
        estimate = solved(estimator, key, terms, data)
    except jax.errors.JAXTypeError as error:
        error.add_note(f"If {type(estimator).__name__} is not all JAX, give it traceable = False.")
        raise
    stderr = errors_of(estimate) if errors else None
    status = verdict(estimate)
    theta = estimate.theta if estimate.machine is None else estimate.machine.theta
    effects = None if estimate.effects is None else estimate.effects._estimates
    flags = (estimate.kept, estimate.confidence, estimate.undetermined)
    joint = joint_tests(estimate, terms) if errors else None
    return Lane(theta, status, *flags, stderr, effects, estimate.potential, joint, estimate.model)
