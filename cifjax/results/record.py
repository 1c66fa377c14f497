"""What a fit holds, apart from all that can be asked of it."""

import dataclasses
import functools
import math
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from cifjax._kernel import Keywords
from cifjax.data.dataset import NO_CONVENTIONS, Coding, Conventions, Levels
from cifjax.data.study import Plan
from cifjax.estimators.estimate import Effects
from cifjax.inference import Engine, Quantity, engine_for
from cifjax.inference.engine import EngineName
from cifjax.lattice import Terms
from cifjax.lattice.space import Sets
from cifjax.models.restricted import Machine
from cifjax.objectives import Observations
from cifjax.results.covariates import no_effects
from cifjax.results.lazy import Lazy
from cifjax.results.selection import Selection, select
from cifjax.results.units import Unit

StatusName: TypeAlias = Literal["converged", "boundary", "not-converged"]


class Likelihoods(NamedTuple):
    """All that needs ψ about the training data."""

    psi: Quantity
    train: Quantity
    deviance: float


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Record:
    """The content of a model file. `Fit` describes the fields."""

    model: Machine
    coding: Coding
    rows: int
    method: str
    status: StatusName
    engine: EngineName
    estimate: np.ndarray
    confidence: np.ndarray
    fdr: float
    moment_gap: float
    df: int
    notes: tuple[str, ...]
    test_log_likelihood: Quantity | None
    # Whether θ has gone so far towards the likelihood's limit that impossible rows can be told.
    _at_limit: bool
    _stderr: Lazy[np.ndarray]
    _likelihoods: Lazy[Likelihoods]
    _misses: Lazy[tuple[str, ...]]
    _sets: Sets = ()
    # The sum that the rows were found to have been included for.
    _edge: int = 0
    _conventions: Conventions = NO_CONVENTIONS
    _units: tuple[Unit, ...] = ()
    _effects: Effects | None = None
    _freedom: float = math.inf
    # How many interactions a search set aside in choosing the model's.
    _passed_over: int = 0
    # The method's options, if they are known and a file can hold them.
    _options: Keywords | None = None

    @property
    def plan(self) -> Plan:
        """The study's design, whose fields are `fit`'s options for that."""
        return self._conventions.plan

    @property
    def effects(self) -> Effects:
        """The covariates' effects as arrays `[variables, covariates]`."""
        return no_effects(len(self.variables)) if self._effects is None else self._effects

    @property
    def stderr_df(self) -> float:
        """The degrees of freedom of the terms' t distribution; infinite where it is Gaussian."""
        return self._freedom

    @property
    def terms(self) -> Terms:
        """The terms that the arrays are over: the model's, or with hidden units all up to pairs."""
        terms = self.model.terms
        return terms if isinstance(terms, Terms) else Terms.up_to(terms.n)

    @property
    def stderr(self) -> np.ndarray:
        """Each term's standard error; NaN where there is none."""
        return self._stderr()

    @property
    def sign_confidence(self) -> np.ndarray:
        """The posterior probability that each term has its estimate's sign; NaN without a prior."""
        return self._selection.sign_confidence

    @property
    def selected(self) -> np.ndarray:
        """Whether each term is among the interactions to report, at the error rate `fdr`."""
        return self._selection.selected

    @functools.cached_property
    def _selection(self) -> Selection:
        return self._select(self.estimate, self.stderr, self.confidence)

    def _select(
        self, estimate: np.ndarray, stderr: np.ndarray, confidence: np.ndarray
    ) -> Selection:
        """Return the selection among any numbers for these terms, by the fit's own rule."""
        rule = (self.fdr, self._sets, self._freedom, self._passed_over)
        return select(self.terms, estimate, stderr, confidence, *rule)

    def _engine(self, data: Observations | None = None) -> Engine:
        """Return the model's engine, or raise `ValueError` if there is no estimate."""
        if np.isnan(self.estimate).all() and math.isnan(self.psi.value):
            raise ValueError("this fit found no estimate, so its model answers nothing.")
        return engine_for(self.model, data, self.effects.values)

    @property
    def _reported(self) -> np.ndarray:
        """Which terms a picture stresses: the selected ones, or all if none can be."""
        return self.selected | (self._selection.basis == "none") | (self.terms.order == 1)

    @property
    def one_hot(self) -> tuple[tuple[str, ...], ...]:
        """The sets of variables of which the data never have more than one on."""
        return tuple(tuple(self.variables[i] for i in members) for members in self._sets)

    @property
    def psi(self) -> Quantity:
        """The log-partition function, with its accuracy."""
        return self._likelihoods().psi

    @property
    def log_likelihood(self) -> Quantity:
        """The training data's mean log-likelihood, with its accuracy and its own `notes`."""
        return self._likelihoods().train

    @property
    def mean_log_likelihood(self) -> float:
        """The value of `log_likelihood`."""
        return self.log_likelihood.value

    @property
    def test_mean_log_likelihood(self) -> float | None:
        """The value of `test_log_likelihood`, if there were test data."""
        return None if (test := self.test_log_likelihood) is None else test.value

    @property
    def deviance(self) -> float:
        """G² against the saturated model."""
        return self._likelihoods().deviance

    @property
    def misses(self) -> tuple[str, ...]:
        """Where the model most clearly misses the training data, as notes."""
        return self._misses()

    @property
    def variables(self) -> tuple[str, ...]:
        """The names of the variables."""
        return self.coding.variables

    @property
    def levels(self) -> dict[str, Levels]:
        """Each variable's labels for 0 and 1."""
        return dict(zip(self.variables, self.coding.levels, strict=True))

    @property
    def term_names(self) -> list[tuple[str, ...]]:
        """Each term, as the names of its variables."""
        return [tuple(self.variables[i] for i in term) for term in self.terms]
