"""`fit` as a scikit-learn density estimator. Importing this module imports scikit-learn."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.utils.validation import check_is_fitted

from cifjax.analysis.fitting import fit


class DensityEstimator(DensityMixin, BaseEstimator):
    """A log-linear density over binary columns. The parameters are those of `cifjax.fit`.

    `options` holds any that are not listed. After `fit`, `result_` is the whole result. Where the
    training data have no names, later columns are matched by position.
    """

    def __init__(
        self,
        method: str = "auto",
        order: int = 2,
        *,
        penalty: float | None = None,
        cutoff: float | None = None,
        ratio: float | None = None,
        seed: int = 0,
        options: dict[str, Any] | None = None,
    ) -> None:
        self.method, self.order, self.seed, self.options = method, order, seed, options
        self.penalty, self.cutoff, self.ratio = penalty, cutoff, ratio

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the model. `y` is ignored, and `sample_weight` holds sampling weights."""
        listed = {"penalty": self.penalty, "cutoff": self.cutoff, "ratio": self.ratio}
        options = {name: value for name, value in listed.items() if value is not None}
        options |= self.options or {}
        self.result_ = fit(
            X, self.method, self.order, weights=sample_weight, seed=self.seed, **options
        )
        if self.result_.status == "not-converged":
            raise FloatingPointError(" ".join(self.result_.notes))
        self.n_features_in_ = np.shape(X)[1]
        self.names_ = list(map(str, X.columns)) if hasattr(X, "columns") else None
        return self

    def score_samples(self, X: Any) -> np.ndarray:
        """Return each row's log-probability of its observed cells, which is 0 if it has none."""
        check_is_fitted(self)
        names = None
        if self.names_ is None or not hasattr(X, "columns"):
            names = self.names_ or [f"x{i}" for i in range(self.n_features_in_)]
        return self.result_.score(X, names=names).each.fillna(0).to_numpy()

    def score(self, X: Any, y: Any = None) -> Any:
        """Return the mean log-likelihood, in nats a row."""
        return float(self.score_samples(X).mean())

    def sample(self, n_samples: int = 1, random_state: int = 0) -> np.ndarray:
        """Return exact draws, coded 0 and 1."""
        check_is_fitted(self)
        frame = self.result_.sample(n_samples, seed=random_state)
        ones = [frame[name] == on for name, (_, on) in self.result_.levels.items()]
        return np.column_stack(ones).astype(int)
