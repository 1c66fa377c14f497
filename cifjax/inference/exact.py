"""The engine that sums over all states."""

import contextlib
import functools
import math
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from cifjax import limits
from cifjax.exact import TooLargeError, log_partition
from cifjax.exact.layered import visible_table
from cifjax.exact.partition import choose_route, route_type, sample_on_host
from cifjax.exact.tables import normalize
from cifjax.inference.approximate import Approximate
from cifjax.inference.engine import DRAWS, Draws, Engine, Moments
from cifjax.inference.listing import goes_by_pieces, in_pieces, whole_rows
from cifjax.inference.quantity import Quantity
from cifjax.lattice import Terms, state_energies, superset_sums
from cifjax.lattice.layers import Structure
from cifjax.lattice.predictor import Predictor
from cifjax.models.summed import WithSumTerms
from cifjax.objectives import Observations
from cifjax.objectives.gaps import Gaps, distinct
from cifjax.objectives.sums import Tilted, padded

# Up to here a table of all moments is as quick as draws are.
_TABULATED_MOMENTS = 22
# Past so many bits, a sum for each draw at its own covariates would take longer than chains.
_DRAWN_AT_ROWS = 14
# Draws that stand in for a model have at most so many cells.
_MOST_CELLS = 2**26
# A row with its own θ and more gaps is summed sooner by a table than by a list.
_LISTED_GAPS = 10
# Rows with too many gaps to list are summed one by one, if that takes seconds.
_SEPARATE_STATES = 2**33


class Exact(Engine):
    """Exact answers. Where couplings are so extreme that the sum underflows, they are estimates."""

    name = "exact"
    draws_at_rows = 16_384

    def psi(self, seed: int = 0, data: Observations | None = None) -> Quantity:
        with contextlib.suppress(TooLargeError):
            if isinstance(self.model, WithSumTerms):
                return Quantity(float(self.model.psi()))
            # The transform cannot underflow, but needs a table of all states.
            for route in ("auto", "transform"):
                value = float(log_partition(self.model.terms, self.model.theta, route=route))
                if not math.isnan(value):
                    return Quantity(value)
        return Approximate(self.model).psi(seed, data)

    def sample(self, key: PRNGKeyArray, count: int, *, or_fewer: bool = False) -> Draws:
        count = min(count, _MOST_CELLS // self.model.n) if or_fewer else count
        if isinstance(self.model, WithSumTerms):
            return Draws(np.asarray(self.model.sample(key, count), np.uint8), count)
        rows = sample_on_host(key, self.model.terms, self.model.theta, count)
        if np.isnan(rows).any():
            return Approximate(self.model).sample(key, count, or_fewer=or_fewer)
        return Draws(rows.astype(np.uint8), count)

    def exact_sums(self, given: Observations, *, drawing: bool) -> Gaps | None:
        terms = self.model.terms
        if not isinstance(terms, Terms):
            return self._listed(given, limits.COMPLETIONS)
        if goes_by_pieces(terms, given):
            listing = in_pieces(terms, given, matrix=False)
            if listing.cost <= limits.ENTRIES:
                return listing.gaps(terms, given)
        listing = whole_rows(terms, given, limits.COMPLETIONS)
        moderated = bool(given.moderation.columns)
        if not (drawing or moderated) and fits_table(terms, len(listing.listed)):
            few = listing.pieces.gaps.sum(axis=1) <= _LISTED_GAPS
            listed = listing.listed & (few | (not given.conditional))
            return listing._replace(listed=listed).gaps(terms, given, table=True)
        if moderated and given.space.potential is None:
            few = listing.pieces.gaps @ np.log2(terms.levels.counts) <= _LISTED_GAPS
            listing = listing._replace(listed=listing.listed & few)
        states = int(np.count_nonzero(~listing.listed)) << route_type(terms).width(terms)
        if states <= _SEPARATE_STATES and given.space.potential is None:
            return listing.gaps(terms, given)
        return self._listed(given, limits.COMPLETIONS)

    def moments(
        self, key: PRNGKeyArray, sets: Sequence[Terms], given: Observations, count: int = DRAWS
    ) -> Moments:
        model, rows, _ = at = self.at(given)
        firsts, strata = distinct(rows.covariates)
        tabulated = model.n <= _TABULATED_MOMENTS and fits_table(model.terms, len(firsts))
        levels = model.terms.levels
        tabulated &= not given.moderation.columns
        by_rows = not levels.is_binary or given.moderation.columns
        if given.conditional and by_rows and levels.bits > _DRAWN_AT_ROWS:
            return Approximate(self.model, self.data, self.effects).moments(key, sets, given, count)
        if not tabulated or (given.conditional and not isinstance(model.terms, Terms)):
            return super().moments(key, sets, given, count)
        if isinstance(model.terms, Terms):
            choose_route(model.terms, np.dtype(float).itemsize, "transform")
        if rows.conditional:
            sums = Tilted(padded(rows.covariates[firsts]), None, rows.space)
            weights = np.bincount(strata, given.shares, len(sums.covariates))
            tables = _mixed_tables(at.predictor, at.parameters, sums, weights)
        else:
            tables = _tables(model.terms, at.parameters)
        probs, every_eta = jax.device_get(tables)
        ones = np.bincount(np.bitwise_count(np.arange(probs.size)), probs)
        return Moments([every_eta[terms.bitmasks] for terms in sets], ones)


def fits_table(terms: Structure, sums: int) -> bool:
    """Return whether so many sums over a table of all states are in reach."""
    n = terms.n
    return terms.of_bits and n <= limits.TABLE_VARIABLES and sums << n <= limits.TABLE_PRODUCTS


@functools.partial(jax.jit, static_argnums=0)
def _tables(terms: Structure, theta: Array) -> tuple[Array, Array]:
    """Return every state's probability, and every subset's moment."""
    table = (
        state_energies(terms, theta) if isinstance(terms, Terms) else visible_table(terms, theta)
    )
    probs = normalize(table)[1]
    return probs, superset_sums(probs)


@functools.partial(jax.jit, static_argnums=0)
def _mixed_tables(
    predictor: Predictor, parameters: Array, sums: Tilted, weights: Array
) -> tuple[Array, Array]:
    """Return the same for rows that each have their own θ."""
    probs = sums.tilts(predictor, parameters).mixture(weights)
    return probs, superset_sums(probs)
