"""What a sweep takes from a user's files: rows of data, or a saved model as the truth."""

import hashlib
import itertools
import os
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from cifjax import exact
from cifjax._kernel import matmul
from cifjax.analysis.result import Fit, load
from cifjax.data import Dataset
from cifjax.lattice.space import within_sets
from cifjax.models import Distribution, LogLinear, RestrictedBoltzmannMachine
from cifjax.models.summed import WithSumTerms


class SavedTruth(NamedTuple):
    """A `model`, the interactions that its fit selected, and those to take as `absent`."""

    model: Distribution | LogLinear | RestrictedBoltzmannMachine
    sought: frozenset[tuple[int, ...]] | None = None
    absent: frozenset[tuple[int, ...]] = frozenset()

    @property
    def order(self) -> int:
        """The order at which to fit its samples, unless the sweep says."""
        return max(2, self.model.terms.order) if isinstance(self.model, LogLinear) else 2

    def truth(self) -> Distribution | LogLinear | RestrictedBoltzmannMachine:
        """Return the model with its absent terms at zero, and each variable's mean as it was."""
        model = self.model
        if not self.absent or not isinstance(model, LogLinear):
            return model
        return _without(model, np.array([term in self.absent for term in model.terms]))

    def fingerprint(self) -> dict[str, str]:
        """Return what a folder knows it by."""
        model = self.model
        numbers = model.table if isinstance(model, Distribution) else model.theta
        shape = model.logarithmic if isinstance(model, Distribution) else model.terms
        text = repr((shape, sorted(self.sought or ())))
        text += repr(sorted(self.absent)) if self.absent else ""
        return _hashed(np.asarray(numbers, "<f8").tobytes() + text.encode())


@jax.jit
def _without(model: LogLinear, absent: Array) -> LogLinear:
    main = np.flatnonzero(model.terms.sizes == 1)
    means = model.eta()[main]
    theta = jnp.where(absent, 0, model.theta)

    def cross_entropy(biases: Array) -> Array:
        return model.log_partition(theta.at[main].set(biases)) - matmul(biases, means)

    solution = exact.minimize(cross_entropy, theta[main], convex=True)
    biases = jnp.where(solution.status == exact.Status.CONVERGED, solution.theta, jnp.nan)
    return model.with_theta(theta.at[main].set(biases))


def saved_truth(source: object) -> SavedTruth:
    """Return the truth in a model file, a `Fit` or a model, or raise `ValueError`."""
    if isinstance(source, str | os.PathLike):
        source = load(source)
    if isinstance(source, WithSumTerms):
        return SavedTruth(Distribution.from_model(source))
    if isinstance(source, Distribution | LogLinear | RestrictedBoltzmannMachine):
        return SavedTruth(source)
    if not isinstance(source, Fit):
        raise ValueError(f"expected a model file, a Fit or a model, not {type(source).__name__}.")
    if source.plan.conditional or isinstance(source.model, WithSumTerms):
        raise ValueError(
            "a fit with covariates, lags or a potential on the sum is no truth to recover. In "
            "Python, give fit.model_at(…) or fit.model."
        )
    if source.status != "converged":
        raise ValueError(
            f"this fit's status is {source.status}, so some of its terms have no value. Fit the "
            "data by the method auto."
        )
    if source._selection.basis == "none":
        return SavedTruth(source.model)
    # A shrunk estimate is never quite zero. Left in the truth, it would make a false pair true.
    terms = source.terms
    absent = (terms.sizes > 1) & ~source.selected & ~within_sets(terms, source._sets)
    sought = frozenset(itertools.compress(terms, source.selected)) or None
    return SavedTruth(source.model, sought, frozenset(itertools.compress(terms, absent)))


def data_fingerprint(data: Dataset) -> dict[str, str]:
    """Return what a folder knows data by."""
    return _hashed(data.patterns.tobytes() + data.counts.astype("<i8").tobytes())


def _hashed(content: bytes) -> dict[str, str]:
    return {"sha256": hashlib.sha256(content).hexdigest()}
