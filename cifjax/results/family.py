"""The results of `fit` and `bootstrap` for a family of one's own."""

import dataclasses
import math
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn, Unpack, cast

import equinox as eqx
import jax
import numpy as np

from cifjax._kernel import ArrayLike, Json
from cifjax.data import Coding, Dataset, read
from cifjax.data.dataset import Conventions
from cifjax.data.options import Reading, Source
from cifjax.estimators.estimate import Estimate, errors_of, notes_of, verdict
from cifjax.exact import Status
from cifjax.inference import Quantity, engine_for
from cifjax.models import LogLinear
from cifjax.models.family import Family, parameters_of, terms_of
from cifjax.notes import Note
from cifjax.notes.text import counted
from cifjax.objectives.pulled import terms_to_fit
from cifjax.results import covariates, queries, rendering
from cifjax.results.bootstrap import percentiles
from cifjax.results.drawing import intervals
from cifjax.results.lazy import Lazy
from cifjax.results.result import Result
from cifjax.results.selection import FDR

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

# A quantity is not identified if this share of its gradient lies along a flat direction.
_FLAT_SHARE = 1e-5


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class FamilyFit(Result):
    """A fitted `model` of a family. Arrays are NumPy float64, in the order of its `vector`.

    `stderr` is NaN for a parameter that the data do not identify, as for one that can be rotated
    away. `errors_of` gives those of whatever is identified. `status` is as for any fit: on the
    boundary, `estimate` is NaN for the parameters that have run off. A fit that is not convex ends
    at a local minimum, which may depend on where it starts.
    """

    model: Family
    coding: Coding
    rows: int
    method: str
    status: str
    engine: str
    estimate: np.ndarray
    stderr: np.ndarray
    stderr_df: float
    notes: tuple[str, ...]
    _estimate: Estimate
    _conventions: Conventions
    _likelihood: Lazy[Quantity]
    _free: int | None
    test_log_likelihood: Quantity | None = None
    bootstrap: "FamilyBootstrap | None" = None

    _shown = ("method", "status", "rows")

    @property
    def variables(self) -> tuple[str, ...]:
        """The names of the variables, in the model's order."""
        return self.coding.variables

    @property
    def names(self) -> list[str]:
        """Each parameter's place in the pytree."""
        leaves = jax.tree.leaves_with_path(
            eqx.filter(parameters_of(self.model), eqx.is_inexact_array)
        )
        return [
            (jax.tree_util.keystr(path, simple=True, separator=".") or "theta")
            + (str(list(index)) if index else "")
            for path, leaf in leaves
            for index in np.ndindex(leaf.shape)
        ]

    @property
    def log_likelihood(self) -> Quantity:
        """The training data's mean log-likelihood, with its accuracy."""
        return self._likelihood()

    @property
    def mean_log_likelihood(self) -> float:
        """The value of `log_likelihood`, in nats a row."""
        return self.log_likelihood.value

    @property
    def aic(self) -> float:
        """Akaike's criterion, by the identified parameters; NaN but for `ml` of plain rows."""
        return self._criterion(2)

    @property
    def bic(self) -> float:
        """Schwarz's criterion; NaN where `aic` is."""
        return self._criterion(math.log(self.rows))

    def errors_of(self, function: Callable[[Family], ArrayLike]) -> np.ndarray:
        """Return the standard errors of a JAX function of the model, such as its `theta`.

        They are by the delta method, and NaN for an entry that the data do not identify.
        """
        found = self._estimate
        with jax.enable_x64(True):
            slopes = jax.jacfwd(lambda at: jax.numpy.asarray(function(self.model.with_vector(at))))(
                found.theta
            )
        slopes = np.asarray(slopes)
        if found.covariance is None or found.limits is None or self.status == "not-converged":
            return np.full(slopes.shape[:-1], np.nan)
        flat = np.linalg.norm(slopes @ found.limits, axis=-1) > _FLAT_SHARE * np.linalg.norm(
            slopes, axis=-1
        )
        return np.where(
            flat, np.nan, np.sqrt(abs((slopes @ found.covariance * slopes).sum(axis=-1)))
        )

    def covariates(self) -> "pd.DataFrame":
        """Return each covariate's effect on each variable, which adds to the model's own θ."""
        effects = self._estimate.effects or covariates.no_effects(self.coding.scales.width)
        return covariates.table(
            self.coding.score_names, self._conventions.plan, effects, FDR, "bits"
        )

    def score(self, data: Source, **reading: Unpack[Reading]) -> Quantity:
        """Return the mean log-likelihood of more data, matched by name and coded alike."""
        rows = read(data, like=self.coding, conventions=self._conventions, **reading)
        return _log_likelihood(self._estimate, rows, 0)

    def sample(self, count: int, *, seed: int = 0) -> "pd.DataFrame":
        """Return `count` rows of the model itself, in the variables' own labels."""
        with jax.enable_x64(True):
            model = LogLinear(terms_of(self.model), np.asarray(self.model.theta))
        return queries.draw(model, self.coding, count, seed, (), {})

    def save(self, path: str | os.PathLike[str]) -> NoReturn:
        """Raise `ValueError`, since a model file never holds code. Equinox saves `model`."""
        raise ValueError(Note("family-not-saved"))

    def to_frame(self) -> "pd.DataFrame":
        """Return a row for each parameter, with its estimate and error."""
        import pandas as pd

        columns = {"estimate": self.estimate, "stderr": self.stderr}
        if self.bootstrap is not None:
            columns |= dict(
                zip(("bootstrap_low", "bootstrap_high"), self.bootstrap.interval, strict=True)
            )
        return pd.DataFrame(columns, pd.Index(self.names, name="parameter"))

    def to_dict(self) -> Json:
        """Return plain data for strict JSON."""
        names = (
            "variables",
            "rows",
            "method",
            "engine",
            "status",
            "mean_log_likelihood",
            "aic",
            "bic",
            "notes",
        )
        tables = {"parameters": self.to_frame().reset_index(), "covariates": self.covariates()}
        return self._plain(*names) | {name: rendering.records(own) for name, own in tables.items()}

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the clearest parameters, with their intervals."""
        return intervals.estimates(self, ax)

    def _intervals(self) -> tuple["pd.DataFrame", str]:
        frame = self.to_frame().assign(reported=True)
        frame["variables"] = [(name,) for name in self.names]
        return intervals.by_errors(frame, self.stderr_df)

    def _criterion(self, price: float) -> float:
        if self._free is None or self.status == "not-converged":
            return math.nan
        return price * self._free - 2 * self.rows * self.mean_log_likelihood

    def _view(self) -> rendering.View:
        likelihood = self.log_likelihood
        facts = [
            ("method", f"{self.method}, in the parameters of a {type(self.model).__name__}"),
            ("status", self.status),
            ("data", f"{counted(self.rows, 'row')} of {counted(len(self.variables), 'variable')}"),
            *(("design", phrase) for phrase in self._conventions.plan.phrases()),
            ("log-likelihood", f"{likelihood.value:.6f} nats a row ({likelihood.label})"),
        ]
        return facts, super()._view()[1]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class FamilyBootstrap(Result):
    """A family's `fit`, and its `estimates[resamples, parameters]`.

    An entry is NaN where a resample's fit failed or does not identify it. `degenerate` counts the
    resamples whose fit did not converge. `interval_of` serves functions of the model.
    """

    fit: FamilyFit
    estimates: np.ndarray
    level: float
    degenerate: int
    notes: tuple[str, ...]
    _vectors: np.ndarray

    _shown = ("fit", "level")

    @property
    def interval(self) -> tuple[np.ndarray, np.ndarray]:
        """The percentile interval. An unknown entry counts against both ends."""
        return percentiles(self.estimates, self.level)

    def interval_of(self, function: Callable[[Family], ArrayLike]) -> tuple[np.ndarray, np.ndarray]:
        """Return that of a JAX function of the model, which the data should identify."""
        with jax.enable_x64(True):
            values = jax.vmap(lambda at: function(self.fit.model.with_vector(at)))(self._vectors)
        return percentiles(np.asarray(values), self.level)

    def to_frame(self) -> "pd.DataFrame":
        """Return a row for each parameter, with its estimate and interval."""
        low, high = self.interval
        return self.fit.to_frame()[["estimate"]].assign(low=low, high=high)


def assemble_family(
    data: Dataset, test: Dataset | None, method: str, estimate: Estimate, seed: int
) -> FamilyFit:
    """Return the result of an estimate that has a model. Call it in 64-bit mode."""
    estimate = jax.device_get(estimate)
    free = None
    independent = data.weights is None and not (data.plan.cluster or data.plan.time)
    if method == "ml" and independent and estimate.limits is not None:
        effects = 0 if estimate.effects is None else estimate.effects.values.size
        free = len(estimate.theta) + effects - int(estimate.limits.any(axis=0).sum())
    return FamilyFit(
        model=cast(Family, estimate.model),
        coding=data.coding,
        rows=data.size,
        method=method,
        status=Status(int(verdict(estimate))).label,
        engine=estimate.engine or "approximate",
        estimate=np.where(estimate.undetermined, np.nan, estimate.theta),
        stderr=np.asarray(errors_of(estimate)),
        stderr_df=estimate.freedom,
        notes=(*data.notes, *notes_of(estimate)),
        _estimate=estimate,
        _conventions=data.conventions,
        _likelihood=Lazy(lambda: _log_likelihood(estimate, data, seed)),
        _free=free,
        test_log_likelihood=None if test is None else _log_likelihood(estimate, test, seed),
    )


def _log_likelihood(estimate: Estimate, data: Dataset, seed: int) -> Quantity:
    model = cast(Family, estimate.model)
    effects = estimate.effects
    with jax.enable_x64(True):
        terms, places = terms_to_fit(model.structure, effects is not None)
        theta = np.bincount(places, model.theta, len(terms))
        rows = data.observations()
        engine = engine_for(
            LogLinear(terms, theta), rows, None if effects is None else effects.values
        )
        return engine.log_likelihood(rows, None, seed)[1]
