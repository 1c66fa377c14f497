"""`fit` as a scikit-learn density estimator. Importing this module imports scikit-learn."""

from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.utils.validation import check_is_fitted, check_random_state

from cifjax._kernel import Keywords
from cifjax.analysis.fitting import fit
from cifjax.data.reader import Amounts
from cifjax.data.reading.sources import Table
from cifjax.estimators.registry import Method
from cifjax.results.fit import Score
from cifjax.results.queries import as_value


class DensityEstimator(DensityMixin, BaseEstimator):
    """A log-linear density over binary columns. The parameters are those of `cifjax.fit`.

    `options` holds any that are not listed. After `fit`, `result_` is the whole result. Where the
    training data have no names, later columns are matched by position.
    """

    def __init__(
        self,
        method: Method = "auto",
        order: int = 2,
        *,
        penalty: float | None = None,
        cutoff: float | None = None,
        ratio: float | None = None,
        seed: int = 0,
        options: Keywords | None = None,
    ) -> None:
        self.method = method
        self.order = order
        self.seed = seed
        self.options = options
        self.penalty = penalty
        self.cutoff = cutoff
        self.ratio = ratio

    def fit(self, X: Table, y: object = None, sample_weight: Amounts = None) -> Self:
        """Fit the model. `y` is ignored, and `sample_weight` holds sampling weights."""
        listed = {"penalty": self.penalty, "cutoff": self.cutoff, "ratio": self.ratio}
        options: Keywords = {name: value for name, value in listed.items() if value is not None}
        options = {"weights": sample_weight, "seed": self.seed} | options | (self.options or {})
        if np.ndim(X) != 2:
            raise ValueError("X must be a table, with a row for each observation.")
        self.result_ = fit(X, self.method, self.order, **options)
        if self.result_.status == "not-converged":
            raise FloatingPointError(" ".join(self.result_.notes))
        self.n_features_in_ = np.shape(X)[1]
        self.names_ = options.get("names", list(map(str, getattr(X, "columns", []))) or None)
        self.reading_ = {
            k: options[k] for k in ("counts", "weights") if isinstance(options.get(k), str)
        }
        return self

    def score_samples(self, X: Table) -> np.ndarray:
        """Return each row's log-probability of its observed cells, which is 0 if it has none."""
        return self._score(X, {}).each.fillna(0).to_numpy()

    def score(self, X: Table, y: object = None) -> float:  # pyright: ignore[reportIncompatibleMethodOverride]
        """Return the mean log-likelihood of the observations, in nats a row."""
        check_is_fitted(self)
        return self._score(X, self.reading_).mean_log_likelihood

    def sample(
        self, n_samples: int = 1, random_state: int | np.random.RandomState | None = None
    ) -> np.ndarray:
        """Return draws, in the training data's own values."""
        check_is_fitted(self)
        seed = int(check_random_state(random_state).randint(2**31 - 1))
        return self.result_.sample(n_samples, seed=seed).map(as_value).infer_objects().to_numpy()

    def _score(self, X: Table, reading: Keywords) -> Score:
        check_is_fitted(self)
        names = None
        if self.names_ is None or not hasattr(X, "columns") or "names" in (self.options or {}):
            names = self.names_ or [f"x{i}" for i in range(self.n_features_in_)]
            if np.shape(X)[1:] == (len(self.result_.variables),):
                names = self.result_.variables
        return self.result_.score(X, names=names, **reading)
