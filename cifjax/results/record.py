"""What a fit holds, apart from all that can be asked of it."""

import dataclasses
import functools
import math
from collections.abc import Collection
from typing import Literal, NamedTuple, TypeAlias

import jax
import numpy as np

from cifjax._kernel import Keywords
from cifjax.data.dataset import NO_CONVENTIONS, Coding, Conventions, Labels
from cifjax.data.study import Plan
from cifjax.estimators.estimate import Effects
from cifjax.inference import Engine, Quantity, engine_for
from cifjax.inference.engine import EngineName
from cifjax.inference.listing import log_weights
from cifjax.lattice import Terms, all_states
from cifjax.lattice.space import Sets
from cifjax.models.restricted import Machine
from cifjax.notes import Note
from cifjax.objectives import Observations
from cifjax.results import absence
from cifjax.results.covariates import no_effects
from cifjax.results.lazy import Lazy
from cifjax.results.selection import Selection, select, selected_slopes
from cifjax.results.units import Unit
from cifjax.results.usual import Usual

StatusName: TypeAlias = Literal["converged", "boundary", "not-converged"]

# Cochran's (1954) rule for χ²: every cell expects a row, and at most this share expect under five.
_USUAL_CELL = 5
_SMALL_CELLS = 0.2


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
    # Wald's χ² of each table of couplings, once for each of those.
    _joint: np.ndarray | None = None
    # The method's options, if they are known and a file can hold them.
    _options: Keywords | None = None
    negligible: float = absence.NEGLIGIBLE
    # Where a prior has shrunk the estimate, what the data alone say, and its error.
    _unshrunk: np.ndarray | None = None
    # A file from before version 7 has none.
    _usual: Lazy[Usual] | None = None
    moderation_p_value: float = math.nan

    @property
    def plan(self) -> Plan:
        """The study's design, whose fields are `fit`'s options for that."""
        return self._conventions.plan

    @property
    def effects(self) -> Effects:
        """The covariates' effects as arrays `[variables, covariates]`."""
        return self._all_effects.rows(slice(self.terms.levels.width))

    @property
    def _slopes(self) -> Effects:
        """Their effects on each coupling, if there are moderators."""
        return self._all_effects.rows(slice(self.terms.levels.width, None))

    @property
    def _all_effects(self) -> Effects:
        return no_effects(self.terms.levels.width) if self._effects is None else self._effects

    @property
    def verdicts(self) -> np.ndarray:
        """Each interaction's: "present", "negligible" or "undecided". A main effect has `None`."""
        return self._verdicts(self.selected)

    def _verdicts(self, selected: np.ndarray) -> np.ndarray:
        terms = self.terms
        bounds = self.negligible
        if self._usual is not None and not terms.levels.is_binary:
            with np.errstate(divide="ignore"):
                bounds = bounds / absence.steps(terms, self._usual().spreads(terms.levels))
        moved = absence.within(terms, selected)
        if self.plan.moderation.columns:
            moved[terms.mains :] |= self._moderated.any(axis=1)
        return absence.verdicts(terms, self._evidence, bounds, selected, moved, self.fdr)

    @functools.cached_property
    def _moderated(self) -> np.ndarray:
        """Which of the `_slopes` are selected."""
        return selected_slopes(self.terms, self.plan.moderation, self._slopes, self.fdr)

    @property
    def _evidence(self) -> absence.Evidence:
        """What the data say of each term with no prior of its own; NaN if that is not known."""
        if self._unshrunk is not None:
            estimate, stderr = self._unshrunk
            return absence.Evidence(estimate, np.maximum(stderr, self.stderr), self._freedom)
        penalty = (self._options or {}).get("penalty", self.method in ("ridge", "pseudo"))
        shrunk = penalty or np.isfinite(self.confidence).any()
        return absence.Evidence(
            self.estimate, self.stderr * (np.nan if shrunk else 1), self._freedom
        )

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
        return self._select(self.estimate, self.stderr, self.confidence, self._joint)

    def _select(
        self,
        estimate: np.ndarray,
        stderr: np.ndarray,
        confidence: np.ndarray,
        joint: np.ndarray | None = None,
    ) -> Selection:
        """Return the selection among any numbers for these terms, by the fit's own rule."""
        rule = (self.fdr, self._sets, self._freedom, self._passed_over)
        return select(self.terms, estimate, stderr, confidence, *rule, joint)

    def _of_kinds(self, kinds: Collection[str]) -> tuple[Note, ...]:
        return tuple(note for note in self.notes if isinstance(note, Note) and note.kind in kinds)

    def _engine(self, data: Observations | None = None) -> Engine:
        """Return the model's engine, or raise `ValueError` if there is no estimate."""
        if np.isnan(self.estimate).all() and math.isnan(self.psi.value):
            raise ValueError("this fit found no estimate, so its model answers nothing.")
        return engine_for(self.model, data, self._all_effects.values)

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
    def deviance_p_value(self) -> float:
        """The chance of so large a deviance if the model is right; NaN unless χ² can be trusted."""
        from scipy.special import chdtrc

        if not (0 < self.df < self.rows and self._is_maximum) or math.isnan(self.deviance):
            return math.nan
        with jax.enable_x64(True):
            log_probs = log_weights(self.model, all_states(self.terms.levels)) - self.psi.value
        expected = self.rows * np.exp(log_probs)
        trusted = expected.min() >= 1 and np.mean(expected < _USUAL_CELL) <= _SMALL_CELLS
        return float(chdtrc(self.df, self.deviance)) if trusted else math.nan

    @property
    def aic(self) -> float:
        """Akaike's criterion, −2 log L + 2k; NaN but for `ml` of equal and independent rows."""
        return self._criterion(2)

    @property
    def bic(self) -> float:
        """Schwarz's criterion, −2 log L + k log N; NaN where `aic` is."""
        return self._criterion(math.log(self.rows))

    @property
    def _is_maximum(self) -> bool:
        """Whether this is the likelihood's maximum, over terms that the data did not choose."""
        by_newton = (self._options or {}).get("optimizer", "natural") == "natural"
        chosen = self._units or self._passed_over
        return self.method == "ml" and by_newton and not chosen and self.status != "not-converged"

    def _criterion(self, price: float) -> float:
        plan = self.plan
        dependent = plan.cluster or (plan.time and not plan.lag)
        if dependent or self._of_kinds(["weights"]) or not self._is_maximum:
            return math.nan
        parameters = self.terms.levels.states - 1 - self.df + self.effects.values.size
        parameters += len(self._slopes.values) * len(plan.moderation.columns)
        return price * parameters - 2 * self.rows * self.mean_log_likelihood

    @property
    def misses(self) -> tuple[str, ...]:
        """Where the model most clearly misses the training data, as notes."""
        return self._misses()

    @property
    def variables(self) -> tuple[str, ...]:
        """The names of the variables."""
        return self.coding.variables

    @property
    def levels(self) -> dict[str, Labels]:
        """Each variable's labels, from that of 0."""
        return dict(zip(self.variables, self.coding.levels, strict=True))

    @property
    def descriptions(self) -> dict[str, str]:
        """The question or label of each variable whose file gave one."""
        return dict(self._conventions.descriptions)

    @property
    def kinds(self) -> dict[str, str]:
        """Whether each variable was read as "binary", "ordinal" or "nominal"."""
        return self.coding.kinds

    @property
    def term_names(self) -> list[tuple[str, ...]]:
        """Each term, as the names of its variables, once for each of its parameters."""
        return [tuple(self.variables[i] for i in term) for term in self.terms]
