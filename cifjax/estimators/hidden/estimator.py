"""The estimator behind `hidden=`."""

import math
from typing import Literal

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from cifjax import limits
from cifjax._kernel import OptionError, TooLargeError, switch
from cifjax.data.design_options import acting_on
from cifjax.estimators.approximate.base import MaybeApproximate
from cifjax.estimators.auto import Auto
from cifjax.estimators.estimate import Effects, Estimate, Finding, with_findings
from cifjax.estimators.estimator import Estimator, MissingCells
from cifjax.estimators.hidden import search
from cifjax.estimators.hidden.training import BATCH, STRIDE, Recipe, Table, trained
from cifjax.estimators.options import count, option
from cifjax.exact import Status
from cifjax.inference.choice import with_completions
from cifjax.lattice import Terms
from cifjax.lattice.predictor import shifted
from cifjax.learning import (
    ContrastiveDivergence,
    MaximumLikelihood,
    PersistentContrastiveDivergence,
    Rule,
)
from cifjax.models import RestrictedBoltzmannMachine
from cifjax.models.boltzmann import model_of
from cifjax.notes import Note, clock
from cifjax.objectives import Observations

# The rule that trains hidden units, for each method that has one.
RULES: dict[str, Rule] = {
    "auto": PersistentContrastiveDivergence(chains=BATCH),
    "pcd": PersistentContrastiveDivergence(chains=BATCH),
    "cd": ContrastiveDivergence(),
    "ml": MaximumLikelihood(),
}
# With fewer rows, those held out can choose nothing.
_LEAST_ROWS = 20
# Where the search starts. It has at most so many units a variable.
_FIRST = Recipe(hidden=64, pairs=False, shrinkage=0.1, steps=16 * STRIDE)
_UNITS_A_VARIABLE = 2
# Under a time limit, the pairwise fit and then the search each take this share of what is left.
_PAIRWISE_SHARE = 0.3
_SEARCH_SHARE = 0.6
# Units are put in order by about so many rows.
_ORDERING_ROWS = 10_000


def check_hidden(name: str, value: object) -> None:
    """Check that a value is "auto" or a number of units."""
    whole = isinstance(value, int | np.integer) and 1 <= value <= limits.HIDDEN_UNITS
    if isinstance(value, bool) or not (whole or value == "auto"):
        wanted = f"auto or a whole number from 1 to {limits.HIDDEN_UNITS:,}"
        raise OptionError(name, f"must be {wanted}, but is {value!r}.")


class Hidden(MaybeApproximate):
    """A machine with hidden units, trained by a `rule`. What is left open, held-out rows choose.

    Those are `valid`, or else a share of the data, which then join the last training.
    """

    rule: Rule = RULES["auto"]
    valid: Observations | None = None
    hidden: int | Literal["auto"] = option(
        default="auto", type=str, check=check_hidden, help="so many hidden units, or auto"
    )
    pairs: bool | None = option(
        default=None, type=bool, check=switch, help="also couple the variables directly"
    )
    steps: int | None = option(default=None, type=int, check=count, help="steps of training")

    @property
    def traceable(self) -> bool:
        return False

    @property
    def missing_cells(self) -> MissingCells:
        return "masked"

    @property
    def designs(self) -> tuple[str, ...]:
        by_chains = isinstance(self.rule, ContrastiveDivergence | PersistentContrastiveDivergence)
        return acting_on("errors", "predictor") if by_chains else acting_on("errors")

    @property
    def _limitation(self) -> str:
        return (
            "a least sum would tie together the variables that the units leave independent, and "
            "only chains can follow each row's covariates"
        )

    def suited_to(self, terms: Terms, observations: Observations) -> Estimator:
        if terms != Terms.up_to(terms.n):
            raise ValueError(Note("hidden-and-terms"))
        if self.valid is None and observations.size < _LEAST_ROWS:
            raise ValueError(Note("few-rows-for-hidden", least=_LEAST_ROWS))
        listed = terms.n if self.pairs or self.hidden == "auto" else min(terms.n, self.hidden)
        if isinstance(self.rule, MaximumLikelihood) and listed > limits.LISTED_UNITS:
            raise TooLargeError(Note("too-many-listed", most=limits.LISTED_UNITS))
        return self

    def solve(self, key: PRNGKeyArray, terms: Terms, observations: Observations) -> Estimate:
        with self.on_the_clock():
            return self._solve(key, terms, observations)

    def _solve(self, key: PRNGKeyArray, terms: Terms, data: Observations) -> Estimate:
        seed = self.seed_for(key)
        training, held = search.split(data, seed) if self.valid is None else (data, self.valid)
        pairwise = None
        if self.hidden == "auto" and self.pairs is not False:
            with clock.limited_to_share(_PAIRWISE_SHARE):
                pairwise = _pairwise(key, terms, training)
        with clock.limited_to_share(_SEARCH_SHARE):
            best, trials = self._searched(key, training, held, seed)
        facts = {
            "rows": round(float(held.size)),
            "trials": trials,
            "score": best.verdict.mean.value,
        }
        if pairwise is not None and np.isfinite(pairwise.theta).all():
            effects = None if pairwise.effects is None else pairwise.effects.values
            rival = search.judged(model_of(terms, np.asarray(pairwise.theta)), held, seed, effects)
            if not search.clearly_beats(best, rival, held):
                final = pairwise if training is data else _pairwise(key, terms, data)
                finding = Finding("no-hidden-units", pairwise=rival.mean.value, **facts)
                return with_findings(final, finding)
        table = Table.of(data, seed)
        retrains = training is not data and best.recipe.seconds(terms.n) <= clock.seconds_left()
        machine, values = best.machine, best.effects
        if retrains:
            machine, values = _at_origin(*trained(key, table, best.recipe, self.rule), data)
        machine = _in_order(machine, table.rows[:, : terms.n])
        effects = None
        if values is not None:
            unknown = np.full(values.shape, np.nan)
            effects = Effects(values, unknown, np.isnan(values), np.full(values.shape[1], np.inf))
        unjudged = not np.isfinite(best.score)
        findings = [
            Finding("hidden-units"),
            Finding("hidden-recipe", not unjudged, **best.recipe._asdict(), **facts),
            Finding("unjudged-hidden", unjudged),
            Finding("hurried-hidden", clock.out_of_time()),
        ]
        status = Status.NOT_CONVERGED if unjudged else Status.CONVERGED
        theta = np.asarray(machine.interactions(terms))
        engine = "exact" if isinstance(self.rule, MaximumLikelihood) else "approximate"
        return Estimate(
            theta, status, findings=findings, engine=engine, machine=machine, effects=effects
        )

    def _searched(
        self, key: PRNGKeyArray, training: Observations, held: Observations, seed: int
    ) -> tuple[search.Trial, int]:
        """Return the best trial, and how many there were."""
        table = Table.of(training, seed)
        n = len(table.means)

        def attempt(recipe: Recipe) -> search.Trial:
            machine, effects = _at_origin(*trained(key, table, recipe, self.rule), training)
            return search.Trial(
                recipe, machine, search.judged(machine, held, seed, effects), effects
            )

        chooses = self.hidden == "auto"
        free = {"hidden": chooses, "pairs": chooses and self.pairs is None, "steps": not self.steps}
        first = _FIRST._replace(
            hidden=min(_FIRST.hidden, _UNITS_A_VARIABLE * n) if chooses else int(self.hidden),
            pairs=bool(self.pairs),
            steps=STRIDE * math.ceil((self.steps or _FIRST.steps) / STRIDE),
        )
        trials = search.Search(attempt, n, retrained=self.valid is None)
        return trials.run(first, {name for name in free if free[name]}), len(trials.trials)


def _pairwise(key: PRNGKeyArray, terms: Terms, observations: Observations) -> Estimate:
    estimator = Auto().suited_to(terms, observations)
    if estimator.missing_cells == "listed":
        observations = with_completions(terms, observations)
    return jax.block_until_ready(estimator.solve(key, terms, observations))


def _at_origin(
    machine: RestrictedBoltzmannMachine, effects: np.ndarray, data: Observations
) -> tuple[RestrictedBoltzmannMachine, np.ndarray | None]:
    """Return the machine at the covariates' origin, and their effects in their own units."""
    if data.design is None:
        return machine, None
    theta = shifted(machine.theta, effects @ data.design.origin)
    return machine.with_theta(theta), effects / data.design.scales


def _in_order(machine: RestrictedBoltzmannMachine, rows: np.ndarray) -> RestrictedBoltzmannMachine:
    """Return the same distribution, with each unit mostly off, and the most varying first."""
    chances = np.asarray(machine.hidden(rows[:: 1 + len(rows) // _ORDERING_ROWS]))
    flipped = chances.mean(axis=0) > 0.5
    order = np.argsort(-chances.var(axis=0), kind="stable")
    signs = np.where(flipped, -1, 1)
    visible = machine.visible_biases + machine.weights[:, flipped].sum(axis=1)
    weights = (machine.weights * signs)[:, order]
    hidden = (machine.hidden_biases * signs)[order]
    return RestrictedBoltzmannMachine(weights, visible, hidden, machine.pairs)
