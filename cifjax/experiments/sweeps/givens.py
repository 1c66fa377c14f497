"""What a sweep takes from a user's files: rows of data, or a saved model as the truth."""

import hashlib
import os
from typing import NamedTuple

import numpy as np

from cifjax.data import Dataset
from cifjax.models import Distribution, LogLinear, RestrictedBoltzmannMachine
from cifjax.results.fit import Fit, load


class SavedTruth(NamedTuple):
    """A `model`, and the interactions that its fit selected, if it selected any."""

    model: Distribution | LogLinear | RestrictedBoltzmannMachine
    sought: frozenset[tuple[int, ...]] | None = None

    @property
    def order(self) -> int:
        """The order at which to fit its samples, unless the sweep says."""
        return max(2, self.model.terms.order) if isinstance(self.model, LogLinear) else 2

    def fingerprint(self) -> dict[str, str]:
        """Return what a folder knows it by."""
        model = self.model
        numbers = model.table if isinstance(model, Distribution) else model.theta
        shape = model.logarithmic if isinstance(model, Distribution) else model.terms
        text = repr((shape, sorted(self.sought or ())))
        return _hashed(np.asarray(numbers, "<f8").tobytes() + text.encode())


def saved_truth(source: object) -> SavedTruth:
    """Return the truth in a model file, a `Fit` or a model, or raise `ValueError`."""
    if isinstance(source, str | os.PathLike):
        source = load(source)
    if isinstance(source, Distribution | LogLinear | RestrictedBoltzmannMachine):
        return SavedTruth(source)
    if not isinstance(source, Fit):
        raise ValueError(f"expected a model file, a Fit or a model, not {type(source).__name__}.")
    if source.plan.conditional:
        raise ValueError(
            "a fit with covariates, lags or a least sum is not one distribution of rows. In "
            "Python, give fit.model_at(…) or fit.model."
        )
    if source.status != "converged":
        raise ValueError(
            f"this fit's status is {source.status}, so some of its terms have no value. Fit the "
            "data by the method auto."
        )
    selected = frozenset(source.terms.where(source.selected)) if source.selected.any() else None
    return SavedTruth(source.model, selected)


def data_fingerprint(data: Dataset) -> dict[str, str]:
    """Return what a folder knows data by."""
    return _hashed(data.patterns.tobytes() + data.counts.astype("<i8").tobytes())


def _hashed(content: bytes) -> dict[str, str]:
    return {"sha256": hashlib.sha256(content).hexdigest()}
