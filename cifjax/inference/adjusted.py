"""Sums and completions of rows that each have their own main effects, or a least sum."""

import dataclasses
import functools
import math
from collections.abc import Iterator

import jax
import numpy as np
from jaxtyping import Array

from cifjax._kernel import TooLargeError, to_jax
from cifjax.data import MISSING
from cifjax.exact.tilts import Tilts
from cifjax.inference import annealing
from cifjax.inference.choice import can_tilt, engine_for
from cifjax.inference.engine import Filled
from cifjax.inference.quantity import Quantity
from cifjax.lattice import Terms, all_states, energies
from cifjax.models import LogLinear
from cifjax.notes import Note
from cifjax.notes.progress import progress

# A row with up to so many gaps has its completions listed; with a least sum, up to so many.
_LISTED_GAPS = 10
_TRUNCATED_GAPS = 20
# Completions, and sums over a table, go in batches of one shape.
_STATES_A_BATCH = 2**12
_SUMS_A_BATCH = 256
# Up to so many distinct ψ are each worked out like a model's own.
_FEW_SUMS = 16
# Past this mean variance of the rows' log-sums, their correction for bias is not small.
_MOST_VARIANCE = 0.1


@dataclasses.dataclass(frozen=True)
class Adjusted:
    """A model, each row's `fields` that add to its main effects, and the rows' `least_sum`."""

    model: LogLinear
    fields: np.ndarray
    least_sum: int = 0
    seed: int = 0

    def log_likelihood(
        self, patterns: np.ndarray, shares: np.ndarray
    ) -> tuple[np.ndarray, Quantity]:
        """Return each row's log-probability of its observed cells, and their mean by `shares`."""
        fields, own = np.unique(self.fields, axis=0, return_inverse=True)
        psi, psi_errors, doubt = dataclasses.replace(self, fields=fields)._psi()
        sums, errors = self._log_sums(patterns)
        values = sums - psi[own]
        if np.isnan(values).any():
            return values, Quantity(math.nan)
        stderr = np.linalg.norm(np.append(np.bincount(own, shares) * psi_errors, shares * errors))
        if shares @ (psi_errors[own] ** 2 + errors**2) > _MOST_VARIANCE:
            doubt = "some rows' chains disagree"
        return values, Quantity(float(shares @ values), not stderr, float(stderr), doubt=doubt)

    def fill(self, patterns: np.ndarray, *, drawn: bool) -> Filled:
        """Return each row's likeliest completion, or one that is `drawn`."""
        rows = patterns.copy()
        most = _TRUNCATED_GAPS if self.least_sum else _LISTED_GAPS
        many = (patterns == MISSING).sum(axis=1) > most
        if many.any() and self.least_sum:
            raise TooLargeError(Note("truncated-gaps", most=most))
        rng = np.random.default_rng(self.seed)
        for places, states, values in self._listed(patterns, ~many):
            best = (values + (rng.gumbel(size=values.shape) if drawn else 0)).argmax(axis=1)
            rows[places] = states[np.arange(len(places)), best]
        if many.any():
            rest = (self.model, patterns[many])
            if drawn:
                rows[many] = annealing.anneal_rows(*rest, self.seed, self.fields[many]).states
            else:
                rows[many] = annealing.search_rows(*rest, self.fields[many])
        return Filled(rows, many)

    def _psi(self) -> tuple[np.ndarray, np.ndarray, str]:
        """Return each row's ψ, its error, and any doubt."""
        count = len(self.fields)
        if self.least_sum or count > _FEW_SUMS or can_tilt(self.model.n, count):
            return *self._log_sums(np.full(self.fields.shape, MISSING, np.uint8)), ""
        found = [engine_for(shifted(self.model, own)).psi(self.seed) for own in self.fields]
        values, errors = np.array([(own.value, own.stderr) for own in found]).T
        return values, errors, max(own.doubt for own in found)

    def _log_sums(self, patterns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        from scipy.special import logsumexp

        gaps = (patterns == MISSING).sum(axis=1)
        many = (gaps > _LISTED_GAPS) | (gaps == self.model.n)
        sums = np.empty(len(patterns))
        errors = np.zeros(len(patterns))
        for places, _, values in self._listed(patterns, ~many):
            sums[places] = logsumexp(values, axis=1)
        if not many.any():
            return sums, errors
        if self.least_sum or can_tilt(self.model.n, int(many.sum())):
            sums[many] = self._by_tables(patterns[many], self.fields[many])
        else:
            annealed = annealing.anneal_rows(
                self.model, patterns[many], self.seed, self.fields[many]
            )
            # The logarithm of an unbiased estimate is low by about half its variance.
            sums[many] = annealed[0] + annealed[1] ** 2 / 2
            errors[many] = annealed[1]
        return sums, errors

    def _listed(
        self, patterns: np.ndarray, chosen: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield some of the `chosen` rows' places, their completions, and the energies of those."""
        n = self.model.n
        gaps = patterns == MISSING
        counts = gaps.sum(axis=1)
        for count in np.unique(counts[chosen]).tolist():
            fillings = all_states(count) if count else np.zeros((1, 0), np.int8)
            every = np.flatnonzero(chosen & (counts == count))
            step = max(1, _STATES_A_BATCH >> count)
            for places in np.split(every, range(step, len(every), step)):
                states = patterns[places, None].repeat(len(fillings), axis=1)
                holes = np.broadcast_to(gaps[places, None], states.shape)
                states[holes] = np.tile(fillings.ravel(), len(places))
                values = self._energies(states.reshape(-1, n)).reshape(len(places), -1)
                values = values + np.einsum("rcn,rn->rc", states, self.fields[places])
                yield places, states, np.where(states.sum(axis=2) < self.least_sum, -np.inf, values)

    def _energies(self, states: np.ndarray) -> np.ndarray:
        padded = np.pad(states, ((0, -len(states) % _STATES_A_BATCH), (0, 0)))
        theta = to_jax(self.model.theta)
        batches = padded.reshape(-1, _STATES_A_BATCH, self.model.n)
        parts = [energies(self.model.terms, theta, own.astype(float)) for own in batches]
        return np.concatenate(parts)[: len(states)]

    def _by_tables(self, patterns: np.ndarray, fields: np.ndarray) -> np.ndarray:
        # The fields' mean goes into the table, or a far origin would make every sum underflow.
        usual = fields.mean(axis=0)
        model = shifted(self.model, usual)
        size = min(_SUMS_A_BATCH, len(patterns))
        parts = []
        for start in progress("summing for each row", range(0, len(patterns), size), unit="batch"):
            own = np.arange(start, start + size).clip(max=len(patterns) - 1)
            held = np.stack([patterns[own] == 0, patterns[own] == 1], axis=1)
            rest = (fields[own] - usual, held, self.least_sum)
            parts.append(_log_sums(model.terms, to_jax(model.theta), *rest))
        return np.concatenate(parts)[: len(patterns)]


def shifted(model: LogLinear, field: np.ndarray) -> LogLinear:
    """Return the model with `field` added to its main effects, of which it must have all."""
    theta = np.asarray(model.theta)
    return model.with_theta(theta + np.pad(field, (0, len(theta) - model.n)))


@functools.partial(jax.jit, static_argnums=(0, 4))
def _log_sums(terms: Terms, theta: Array, fields: Array, held: Array, least_sum: int) -> Array:
    return Tilts.of(terms, theta, fields, held, least_sum).log_sums
