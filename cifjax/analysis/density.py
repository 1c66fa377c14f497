"""`fit` as a scikit-learn density estimator. Importing this module imports scikit-learn."""

from typing import TYPE_CHECKING, Self

import numpy as np
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted, check_random_state

from cifjax._kernel import Keywords
from cifjax.analysis.fitting import fit
from cifjax.data.amounts import Amounts
from cifjax.data.reading.frames import Table, as_frame
from cifjax.estimators.methods import Method
from cifjax.results.queries import as_value
from cifjax.results.score import Score

if TYPE_CHECKING:
    import pandas as pd


class DensityEstimator(DensityMixin, BaseEstimator):
    """A log-linear density over binary columns. The parameters are those of `cifjax.fit`.

    `options` holds any that are not listed. After `fit`, `result_` is the whole result. Later
    columns are matched by name, in any order, or by position where the training data have no names.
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

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        tags.input_tags.string = True
        return tags

    def fit(self, X: Table, y: object = None, sample_weight: Amounts = None) -> Self:
        """Fit the model. `y` is ignored.

        As scikit-learn has it, a whole `sample_weight` stands for so many rows. If some are not
        whole, they are all taken for sampling weights, whose scale is irrelevant.
        """
        listed = {"penalty": self.penalty, "cutoff": self.cutoff, "ratio": self.ratio}
        options: Keywords = {name: value for name, value in listed.items() if value is not None}
        options = {"seed": self.seed} | options | (self.options or {})
        table = _table(X)
        options = _amounts(sample_weight, options) | options
        result = fit(table, self.method, self.order, **options)
        if result.status == "not-converged":
            raise FloatingPointError(" ".join(result.notes))
        self.result_ = result
        self.n_features_in_ = np.shape(table)[1]
        columns = list(getattr(table, "columns", []))
        vars(self).pop("feature_names_in_", None)
        if columns and all(isinstance(name, str) for name in columns):
            self.feature_names_in_ = np.array(columns, object)
        self.names_ = options.get("names", list(map(str, columns)) or None)
        self.variables_ = list(result.variables)
        if options.get("columns") is not None:
            header = list(result._rows(table, {"names": options.get("names")}).table.columns)
            self.variables_.sort(key=header.index)
        self.reading_ = {
            k: options[k] for k in ("counts", "weights") if isinstance(options.get(k), str)
        }
        return self

    def score_samples(self, X: Table) -> np.ndarray:
        """Return each row's log-probability of its observed cells, which is 0 if it has none.

        With covariates, lags or a least sum, it is NaN for every row that is left out.
        """
        each = self._score(X, {"counts": None, "weights": None}).each
        return (each if self.result_.plan.conditional else each.fillna(0)).to_numpy()

    def score(self, X: Table, y: object = None, sample_weight: Amounts = None) -> float:  # pyright: ignore[reportIncompatibleMethodOverride]
        """Return the mean log-likelihood of the observations, in nats a row."""
        check_is_fitted(self)
        reading = _amounts(sample_weight, self.reading_) | self.reading_
        return self._score(X, reading).mean_log_likelihood

    def sample(
        self, n_samples: int = 1, random_state: int | np.random.RandomState | None = None
    ) -> np.ndarray:
        """Return draws, in the training data's own values and order of columns."""
        check_is_fitted(self)
        if self.result_.plan.adjusts:
            raise ValueError("with covariates, draw by result_.sample(count, given=…).")
        seed = int(check_random_state(random_state).randint(2**31 - 1))
        draws = self.result_.sample(n_samples, seed=seed)[self.variables_]
        return draws.map(as_value).infer_objects().to_numpy()

    def _score(self, X: Table, reading: Keywords) -> Score:
        check_is_fitted(self)
        table = _table(X)
        names = None
        if self.names_ is None or not hasattr(table, "columns") or "names" in (self.options or {}):
            names = self.names_ or [f"x{i}" for i in range(self.n_features_in_)]
            width = np.shape(table)[1]
            if width == len(self.result_.variables):
                names = self.variables_
            elif width != self.n_features_in_:
                raise ValueError(
                    f"X has {width} features, but {type(self).__name__} is expecting "
                    f"{self.n_features_in_} features as input."
                )
        return self.result_.score(table, names=names, **reading)


def _table(X: Table) -> "pd.DataFrame | np.ndarray":
    """Return a data frame, or an array that has passed scikit-learn's own checks."""
    if (frame := as_frame(X)) is not None:
        return frame
    if isinstance(X, np.ma.MaskedArray):
        return X
    anything: Keywords = {"accept_sparse": True, "dtype": None, "ensure_all_finite": False}
    return check_array(X, **anything)


def _amounts(sample_weight: Amounts, options: Keywords) -> Keywords:
    """Return `sample_weight` as the reader's option."""
    if sample_weight is None or isinstance(sample_weight, str):
        return {"weights": sample_weight}
    numbers = np.asarray(sample_weight, float)
    if not numbers.any():
        raise ValueError("sample_weight must hold at least one number that is not zero.")
    counted = "counts" not in options and (np.round(numbers) == numbers).all()
    aligned = sample_weight if hasattr(sample_weight, "reindex") else numbers
    return {"counts" if counted else "weights": aligned}
