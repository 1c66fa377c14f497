"""What every engine answers about a model. Its methods are called in JAX's 64-bit mode."""

import abc
import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import ClassVar, Literal, NamedTuple, Self, TypeAlias, cast

import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from cifjax._kernel import seed_of, to_jax
from cifjax.inference import annealing
from cifjax.inference.listing import Listing, log_weights, whole_rows
from cifjax.inference.local import log_odds_of
from cifjax.inference.quantity import Quantity
from cifjax.lattice import Terms
from cifjax.lattice.predictor import Predictor, on_theta, shifted, tilt_of
from cifjax.lattice.states import products
from cifjax.models.restricted import Machine
from cifjax.models.summed import WithSumTerms
from cifjax.notes import Note
from cifjax.objectives import Observations
from cifjax.objectives.gaps import Gaps, distinct
from cifjax.objectives.observations import at_even_steps
from cifjax.objectives.sums import evaluated

EngineName: TypeAlias = Literal["exact", "approximate"]

# Draws that stand in for a model: they give a share to within 0.001.
DRAWS = 200_000
# Past this mean variance of the rows' log-sums, their correction for bias is not small.
_MOST_ROW_VARIANCE = 0.1
# Up to so many distinct ψ are each worked out like a model's own.
_FEW_SUMS = 16


class Draws(NamedTuple):
    """Rows from a model, and how many independent ones they are `worth`."""

    rows: np.ndarray
    worth: float
    trusted: bool = True
    notes: tuple[Note, ...] = ()


class Moments(NamedTuple):
    """A model's η for each of some term sets, and the law of its number of `ones`.

    They are as accurate as those of `worth` independent draws, which is infinite if they are exact.
    """

    etas: list[np.ndarray]
    ones: np.ndarray
    worth: float = math.inf
    trusted: bool = True
    notes: tuple[Note, ...] = ()
    draws: int | None = None


class LogSums(NamedTuple):
    """Some log Σ exp(energy), their standard `errors`, and any `doubt`."""

    values: np.ndarray
    errors: np.ndarray
    doubt: str = ""


class Filled(NamedTuple):
    """Rows without gaps, and which of them had too many for an exact answer."""

    rows: np.ndarray
    approximate: np.ndarray


class Placed(NamedTuple):
    """A model where the `rows`' centred covariates are zero, and the `effects` of those.

    The model's own potential has passed to the rows. Any couplings' slopes are below the effects.
    """

    model: Machine
    rows: Observations
    effects: Float[np.ndarray, "n k"]

    @property
    def predictor(self) -> Predictor:
        """How the `parameters` give each row its θ."""
        terms = cast(Terms, self.model.terms)
        return Predictor(terms, self.effects.shape[1], 0, self.rows.moderation)

    @property
    def parameters(self) -> Array:
        """θ, and then the effects and slopes."""
        theta = self.model.theta
        if not self.effects.size:
            return to_jax(theta)
        return to_jax(np.append(theta, self.effects[self.predictor.places >= 0]))

    @property
    def fields(self) -> Float[np.ndarray, "rows some"] | None:
        """What each row's covariates add to the main effects, and to any moderated couplings."""
        if not self.effects.size:
            return None
        return on_theta(self.model.terms.levels, self.rows.covariates @ self.effects.T)

    def log_odds(self) -> Callable[[np.ndarray, np.ndarray | slice], np.ndarray]:
        """Return `log_odds_of` the model, as a function of some scores and their rows' places."""
        terms = self.model.terms
        shared = log_odds_of(self.model)
        width = terms.levels.width
        slopes = {
            column: log_odds_of(
                self.model.with_theta(
                    np.pad(self.effects[width:, column], (len(terms.levels.owners), 0))
                )
            )
            for column in self.rows.moderation.columns
        }

        def at_rows(scores: np.ndarray, places: np.ndarray | slice) -> np.ndarray:
            covariates = self.rows.covariates[places]
            fields = terms.levels.on_indicators(covariates @ self.effects[:width].T)
            moved = (covariates[:, [column]] * slope(scores) for column, slope in slopes.items())
            return sum(moved, shared(scores) + np.asarray(fields))

        return at_rows


@dataclasses.dataclass(frozen=True)
class Engine(abc.ABC):
    """How a model answers sums and draws, each with its accuracy.

    What is `given` are rows: their observed cells, their covariates, and their possible states.
    `effects` are those of the covariates in their own units. Any `data` that the model is meant
    for help chains to find its modes.
    """

    model: Machine
    data: Observations | None = None
    effects: Float[np.ndarray, "n k"] | None = None
    name: ClassVar[EngineName]
    # So many draws, each at its own covariates, take seconds.
    draws_at_rows: ClassVar[int] = 2048

    @abc.abstractmethod
    def psi(self, seed: int = 0, data: Observations | None = None) -> Quantity:
        """Return the model's own ψ. Rows of `data` serve to check an estimate."""

    @abc.abstractmethod
    def sample(self, key: PRNGKeyArray, count: int, *, or_fewer: bool = False) -> Draws:
        """Return `count` rows of the model itself, `or_fewer` if so many would take long."""

    @abc.abstractmethod
    def exact_sums(self, given: Observations, *, drawing: bool) -> Gaps | None:
        """Return the sums over the gaps of those rows for which it has exact ones."""

    def log_sum(self, given: Observations, seed: int = 0) -> LogSums:
        """Return each row's sum over the possible states that agree with it."""
        model, given, effects = at = self.at(given)
        fields = at.fields
        rows = np.asarray(given.rows)
        values = log_weights(model, rows) + given.space.log_weights(rows) * ~given.incomplete
        values += 0 if fields is None else tilt_of(model.terms, fields, rows)
        errors = np.zeros(len(rows))
        left = np.array(given.incomplete)
        if left.any() and (gaps := self.exact_sums(given, drawing=False)) is not None:
            each = (evaluated(sums.log_sums, at.predictor, at.parameters) for sums in gaps.sums)
            sums = np.concatenate(list(each))
            sums -= log_weights(model, np.asarray(gaps.states))
            if fields is not None:
                of_pieces = on_theta(model.terms.levels, np.asarray(gaps.covariates) @ effects.T)
                sums -= tilt_of(model.terms, of_pieces, np.asarray(gaps.states))
            values += gaps.by_row(sums)
            left &= gaps.patterns[:, 0] < 0
        if left.any():
            fields = None if fields is None else fields[left]
            sums, errors[left], _ = annealing.anneal_rows(model, given.only(left), seed, fields)
            # The logarithm of an unbiased estimate is low by about half its variance.
            values[left] = sums + errors[left] ** 2 / 2
        return LogSums(values, errors)

    def draw(self, given: Observations, wanted: np.ndarray, seed: int | None) -> Filled:
        """Return the rows at the `wanted` places, with their gaps drawn by a `seed`.

        Without one, they get their likeliest values.
        """
        model, given, _ = at = self.at(given)
        fields = at.fields
        rows = np.asarray(given.rows, np.uint8)[wanted]
        left = np.asarray(given.incomplete)[wanted]
        if left.any() and (gaps := self.exact_sums(given, drawing=True)) is not None:
            rows |= gaps.drawn(at.predictor, at.parameters, wanted, seed)
            left &= gaps.patterns[wanted, 0] < 0
        if left.any():
            rest = given.only(wanted[left])
            fields = None if fields is None else fields[wanted[left]]
            if seed is None:
                rows[left] = annealing.search_rows(model, rest, fields)
            else:
                rows[left] = annealing.anneal_rows(model, rest, seed, fields).states
        return Filled(rows, left)

    def log_partitions(self, given: Observations, seed: int = 0) -> tuple[LogSums, np.ndarray]:
        """Return the distinct sums over all of a row's possible states, and which each row has."""
        firsts, strata = distinct(self.at(given).rows.covariates)
        blank = _blank(given.only(firsts))
        if len(firsts) > _FEW_SUMS or self.exact_sums(self.at(blank).rows, drawing=False):
            return self.log_sum(blank, seed), strata
        each = [self.at_mean(blank.only(np.array([k]))) for k in range(len(firsts))]
        if (potential := given.space.potential) is None:
            found = [engine.psi(seed) for engine in each]
        else:
            found = [annealing.estimate_psi(e.model, seed, potential=potential) for e in each]
        values, errors = np.array([(psi.value, psi.stderr) for psi in found]).T
        return LogSums(values, errors, max(psi.doubt for psi in found)), strata

    def log_likelihood(
        self, data: Observations, psi: Quantity | None = None, seed: int = 0
    ) -> tuple[np.ndarray, Quantity]:
        """Return each row's log-probability of its observed cells, and their mean.

        The model's `psi`, if it is known, serves rows that are all from the model itself.
        """
        shares = np.asarray(data.shares)
        sums, errors, _ = self.log_sum(data, seed)
        variance = shares @ errors**2
        if data.conditional:
            (each, spreads, doubt), strata = self.log_partitions(data, seed)
            stderr = float(np.linalg.norm(np.bincount(strata, shares) * spreads))
            psi = Quantity(0.0, not stderr, stderr, doubt=doubt)
            sums = sums - each[strata]
            variance += shares @ spreads[strata] ** 2
        psi = self.psi(seed, data) if psi is None else psi
        return sums - psi.value, psi._replace(
            value=float(shares @ sums - psi.value),
            exact=psi.exact and not errors.any(),
            stderr=math.hypot(psi.stderr, np.linalg.norm(shares * errors)),
            doubt=psi.doubt or "some rows' chains disagree" * bool(variance > _MOST_ROW_VARIANCE),
        )

    def probabilities(self, states: np.ndarray, given: Observations, psi: Quantity) -> np.ndarray:
        """Return the mean chance of each of these states, in rows like the `given` ones."""
        at = self.at(given)
        weights = log_weights(at.model, states) + at.rows.space.log_weights(states)
        if not given.conditional:
            return np.exp(weights - psi.value)
        terms = at.model.terms
        on = (
            products(at.predictor.terms, states)
            if at.predictor.couplings
            else terms.levels.indicators(states)
        )
        sums, strata = self.log_partitions(given)
        firsts = np.unique(strata, return_index=True)[1]
        fields = np.zeros((1, on.shape[1])) if at.fields is None else at.fields[firsts]
        each = zip(np.bincount(strata, given.shares), fields, sums.values, strict=True)
        return sum((share * np.exp(weights + on @ h - z) for share, h, z in each), 0 * weights)

    def second_opinion(
        self, psi: Quantity, mean: float, data: Observations, seed: int = 0
    ) -> tuple[Note, ...]:
        """Return a check on the `mean` log-likelihood of `data`, if the engine needs one."""
        return ()

    def moments(
        self, key: PRNGKeyArray, sets: Sequence[Terms], given: Observations, count: int = DRAWS
    ) -> Moments:
        """Return the moments that rows like these should have, by up to `count` draws."""
        if given.conditional:
            places = at_even_steps(given.shares, min(count, self.draws_at_rows))
            draws = Draws(self.draw(_blank(given), places, seed_of(key)).rows, len(places))
        else:
            draws = self.sample(key, count, or_fewer=True)
        rows, worth, trusted, notes = draws
        levels = self.model.terms.levels
        (most,) = levels.sums(np.array([levels.counts]) - 1)
        ones = np.bincount(levels.sums(rows), minlength=most + 1) / len(rows)
        notes += (Note("drawn-moments", draws=len(rows)),)
        etas = [np.asarray(Observations(rows).moments(terms)) for terms in sets]
        return Moments(etas, ones, worth, trusted, notes, len(rows))

    def at_mean(self, given: Observations) -> Self:
        """Return the engine of the model at these rows' mean covariates."""
        at = self.at(given)
        if at.fields is None:
            return self
        theta = shifted(at.model.theta, given.shares @ at.fields)
        return type(self)(self.model.with_theta(theta), self.data)

    def at(self, given: Observations) -> Placed:
        """Return the model at these rows. At the covariates' own origin, sums could underflow."""
        model = self.model
        if isinstance(model, WithSumTerms):
            given = given.under(model.potential)
            model = model.base
        levels = model.terms.levels
        design = given.design
        if design is None or self.effects is None or not self.effects.size:
            couplings = Predictor(cast(Terms, model.terms), moderation=given.moderation).couplings
            return Placed(
                model, given, np.zeros((levels.width + couplings, given.covariates.shape[1]))
            )
        design, effects = design.spelled_out(self.effects)
        theta = shifted(model.theta, on_theta(levels, -effects @ design.origin))
        return Placed(model.with_theta(theta), dataclasses.replace(given, design=design), effects)

    def _listed(self, given: Observations, most_completions: float) -> Gaps | None:
        """Return the sums of the rows with the fewest gaps, which are listed."""
        pieces, listed, _ = whole_rows(self.model.terms, given, most_completions)
        if not listed.any():
            return None
        numbers = np.append(np.where(listed, listed.cumsum() - 1, -1), -1)
        some = type(pieces)(numbers[pieces.patterns], *(values[listed] for values in pieces[1:]))
        return Listing(some, listed[listed], 0.0).gaps(self.model.terms, given)


def _blank(rows: Observations) -> Observations:
    """Return the rows with no cell observed."""
    nothing = np.zeros(rows.rows.shape, bool)
    return dataclasses.replace(rows, rows=nothing.astype(np.uint8), observed=nothing)
