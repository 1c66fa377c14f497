"""Observations as a pseudo-likelihood, with their missing cells drawn from the model."""

import dataclasses
import itertools
import math

import equinox as eqx
import jax
import numpy as np

from cifjax._kernel import seed_key, to_jax
from cifjax.data.one_hot import is_full
from cifjax.estimators.approximate import errors, sum_terms
from cifjax.estimators.approximate.adjusting import Columns
from cifjax.estimators.approximate.groups import correlated_groups, pair_products
from cifjax.estimators.estimate import Errors
from cifjax.exact.memory import require_memory
from cifjax.inference.engine import Placed
from cifjax.lattice import Terms
from cifjax.lattice.predictor import Predictor
from cifjax.lattice.space import WALL, OneHot, Sets, Space, total, within_sets
from cifjax.learning.regressions import Curvature, Groups, observed_curvature
from cifjax.models import LogLinear, WithSumTerms
from cifjax.objectives import Centring, Observations
from cifjax.objectives.dependence import Dependence, partialled
from cifjax.objectives.nodewise import Nodewise
from cifjax.objectives.observations import guessed, smoothed, squared_shares
from cifjax.objectives.pseudo import PseudoLikelihood, Triangle, by_term, to_triangle
from cifjax.objectives.sandwich import dependent_errors
from cifjax.objectives.sparse import SparseRows
from cifjax.sampling.tempering import settle

# Each incomplete observation gets as many copies as fill this many cells in all, within bounds.
_DRAWN_CELLS = 4e6
_COPIES = (2, 32)
# A repeated row gets no more than this, or the fewest for each observation if those cells allow.
_MOST_COPIES_OF_A_ROW = 256
# Sweeps of the missing cells in each round. The model has moved only a little since the last.
_SWEEPS = 3
# Where a pair is observed in a share s of the rows, k rounds of EM with momentum (Nesterov 1983)
# leave (1 + k√s)(1 − √s)^k of the start. That share is taken within these bounds, and the rounds go
# on until so little is left.
_SHARES = (0.01, 0.64)
_REMEMBERED = 0.001
_POTENTIAL_ROUNDS = 16
# For chains, each one that a state lacks costs so many nats. More would make every bridge long.
_CHAINS_WALL = 20
# It keeps a constant column, or a pair that is never seen, from dividing by zero.
_TINY = 1e-9
# No row has two on in a one-hot set. By Jeffreys' prior, the expected number of such rows then has
# this mean, and its logarithm has this standard deviation.
_CLASHES = 0.5
CLASH_SPREAD = math.pi / math.sqrt(2)

_clashes = jax.jit(PseudoLikelihood.clashes)
_residuals = jax.jit(PseudoLikelihood.residuals)


class Completed:
    """The `objective` that an approximate fit works on. An incomplete row has several drawn copies.

    `seen` is the share of the weight in which both of a pair were observed, and `noise` is the
    variance that drawing the rest adds to that pair's gradient, as a share of the complete data's.
    The objective lacks the pairs `within` the one-hot `sets`, and the terms that are not `kept`.
    Its `terms` are those of all the `columns`, covariates too. Any free `potential` on the sum is
    fitted in turn with them.
    """

    def __init__(self, terms: Terms, data: Observations, seed: int, sets: Sets = ()) -> None:
        self.size = float(data.effective_size)
        self.dependence = Dependence.of(data)
        self.columns = columns = Columns.of(terms, data)
        self._model_terms = terms
        self._data = data
        self._wall = data.space.potential
        self._basis = data.space_for(terms).basis
        self.potential = None if self._basis is None else np.zeros(terms.n + 1)
        means = np.asarray(smoothed(data.means(), self.size))
        terms, data = columns.terms, columns.data
        self.terms = terms
        self.sets = sets
        self.within = within_sets(terms, sets)
        self.means = np.pad(means, (0, terms.n - columns.n))
        self.kept = _kept(terms, data, sets) & ~columns.idle
        self.centring = Centring.on(terms, self.means - columns.origin)
        self._key = seed_key(seed)

        n = terms.n
        counts = np.ones(len(data.rows)) if data.counts is None else np.asarray(data.counts)
        gaps = np.asarray(data.incomplete)
        each = float(np.clip(_DRAWN_CELLS // max(1, n * int(counts[gaps].sum())), *_COPIES))
        affordable = np.minimum(_COPIES[0] * counts, _DRAWN_CELLS // max(1, n * int(gaps.sum())))
        most = np.maximum(_MOST_COPIES_OF_A_ROW, affordable)
        copies = np.where(gaps, np.clip(each * counts, each, most), 1).astype(int)
        members = correlated_groups(data, sets)
        require_memory(
            80 * int(copies.sum()) * n + 40 * n**2 * (members.shape[1] + 8),
            f"the pseudo-likelihood of {len(counts):,} patterns of {n:,} variables",
            "Use fewer rows or variables.",
        )

        rows = np.repeat(data.rows, copies, axis=0)
        self._places = np.flatnonzero(gaps.repeat(copies))
        self._sources = np.arange(len(copies)).repeat(copies)
        self._observed = np.ones((0, n), bool)
        self.seen = np.ones((n, n))
        self.noise = np.zeros((n, n))
        if data.observed is not None:
            observed = np.asarray(data.observed)
            self._observed = observed[self._sources]
            self.seen = np.minimum((observed.T * np.asarray(data.shares)) @ observed, 1)
            noises = gaps * np.asarray(data.shares) * counts / copies
            self.noise = np.maximum(noises.sum() - (observed.T * noises) @ observed, 0)
            self._gaps = ~self._observed[self._places]
            # No row may start with two of a set on, or short of the least sum.
            chances = np.ones(n) if np.any(self._wall) else self.means
            chances = chances * ~np.isin(np.arange(n), list(itertools.chain(*sets)))
            rows = guessed(Observations(rows, observed=self._observed), chances, seed)
        self.copies = each
        self.drawn_at = self.start
        self._last = self.start
        weights = None if data.weights is None else np.repeat(data.weights, copies)
        filled = Observations(rows, (counts / copies).repeat(copies), weights=weights)
        # Drawn cells change from round to round, and with them the shape of a sparse matrix.
        adjusted = columns.roles is not None
        sparse = None if self.has_gaps or adjusted else SparseRows.of(rows, self.means)
        predicted = columns.n if adjusted else None
        self.objective = PseudoLikelihood.of(
            terms, filled, self.means, sets, sparse, self.kept, predicted, self._wall
        )
        pairs = None if sparse is None else pair_products(rows, self.means, members)
        self.groups = Groups(to_jax(members), pairs)

    @property
    def has_gaps(self) -> bool:
        """Whether any cell is drawn."""
        return len(self._places) > 0

    @property
    def start(self) -> np.ndarray:
        """The model of independent variables and sets."""
        off = 1 - self.means
        for members in map(list, self.sets):
            off[members] = max(1 - self.means[members].sum(), 1 / (self.size + 1))
        return np.diag(np.log(np.where(self.means > 0, self.means / off, 1)))

    @property
    def rounds(self) -> int:
        """How often to refit, for the first draws and the first potential to be forgotten."""
        least = 0 if self.potential is None else _POTENTIAL_ROUNDS
        if not self.has_gaps:
            return least
        seen = by_term(self.terms, self.seen)
        root = math.sqrt(np.clip(seen.min(where=seen > 0, initial=1), *_SHARES))
        return next(
            k for k in itertools.count(least) if (1 + k * root) * (1 - root) ** k <= _REMEMBERED
        )

    def errors(self, theta: np.ndarray, penalty: float) -> Errors:
        """Return the errors of the model's terms and the effects, as the rows now stand."""
        places = self.columns.places
        n = self.columns.n
        filled = jax.device_get(self.objective.data)
        terms = self._model_terms
        k = self.terms.n - n
        cells = (filled.rows - self.columns.origin).astype(float if k else np.uint8)
        filled = dataclasses.replace(filled, rows=cells)
        seen = np.maximum(by_term(self.terms, self.seen), _TINY)[places]
        widening = np.sqrt(seen + by_term(self.terms, self.noise)[places]) / seen
        space = Space(potential=total(self._wall, self.potential))

        def by(dependence: Dependence | None) -> np.ndarray:
            columns = np.vstack([filled.rows.T, np.ones(len(filled.rows))])
            loss = Nodewise(terms, np.ascontiguousarray(columns), filled.shares, space, k, 0.0)
            return errors.standard_errors(loss, filled, theta[places], penalty, dependence)

        if self.dependence is None:
            return lambda: widening * by(None)
        # A row's copies pool into its observed score.
        pooled = by(self.dependence.among_copies(self._sources)) / seen
        interactions = np.asarray(Predictor(terms, k).padded(terms.sizes > 1, False))
        return dependent_errors(pooled, widening * by(None), interactions, self._data)

    def inflation(self, phi: np.ndarray) -> np.ndarray | float:
        """Return by what factor dependence grows each term's variance, and at least 1.

        A pair's score, less what the other terms explain, is the product of its two residuals.
        """
        if self.dependence is None:
            return 1.0
        data = self.columns.data
        shares = np.asarray(data.shares)
        residuals = np.asarray(_residuals(self.objective, phi))
        if self.has_gaps:
            copies = np.bincount(self._sources)
            sums = np.add.reduceat(residuals * self._observed, copies.cumsum() - copies)
            residuals = sums / copies[:, None]
        n = self.columns.n
        residuals = np.hstack([residuals[:, :n], partialled(np.asarray(data.rows)[:, n:], shares)])
        effects = self.dependence.cautious().design_effects(
            residuals, shares, np.asarray(squared_shares(data))
        )
        return np.maximum(1, effects)

    def observed_curvature(self, phi: Triangle) -> Curvature:
        """Return the regressions' information in the observed cells alone. There must be gaps."""
        count = int(self._sources[-1]) + 1
        return observed_curvature(
            self.objective, self.groups, phi, self._observed, self._sources, count
        )

    def redraw_ahead(self, phi: np.ndarray) -> None:
        """Refit any potential, and draw the gaps beyond `phi`: the further, the more there are."""
        # A pair that is never observed has nowhere to go, and momentum would only make it drift.
        root = np.where(self.seen > 0, np.sqrt(np.maximum(self.seen, _SHARES[0])), 1)
        self.drawn_at = phi + (1 - root) / (1 + root) * (phi - self._last)
        if self.has_gaps:
            self.redraw(self.whole(self.drawn_at))
        if self._basis is not None and self.potential is not None:
            self.under(sum_terms.newton_step(self.objective, phi, self._basis, self.potential))
        self._last = phi

    def under(self, potential: np.ndarray) -> None:
        """Take this as the free potential."""
        self.potential = potential
        self.objective = dataclasses.replace(self.objective, potential=total(self._wall, potential))

    def settle_rare_sums(self, phi: np.ndarray) -> None:
        """Give each rare sum the mass of its rows, if the potential is free."""
        if self.potential is not None:
            n = self.columns.n
            filled = jax.device_get(self.objective.data)
            design = self._data.only(self._sources).design
            rows = dataclasses.replace(filled, rows=filled.rows[:, :n], design=design)
            at = Placed(self._by_terms(phi), rows, phi[:n, n:])
            self.under(sum_terms.with_rare_sums(at, self.potential))

    def sums(self) -> np.ndarray:
        """Return the completed rows' shares of each number of ones."""
        data = self.objective.data
        ones = np.asarray(data.rows).sum(axis=1).astype(int)
        return np.bincount(ones, data.shares, self.terms.n + 1)

    def redraw(self, phi: np.ndarray) -> None:
        """Move the missing cells on by a few Gibbs sweeps of the model."""
        if self.has_gaps:
            self._key, key = jax.random.split(self._key)
            rows = to_jax(self.objective.data.rows)
            given = rows[self._places]
            one_hot = self.objective.one_hot
            n = self.columns.n
            fields = None
            if self.columns.roles is not None:
                fields = np.asarray(given)[:, n:] @ phi[:n, n:].T
                one_hot = OneHot.of(n, self.sets)
            rest = (
                self._gaps[:, :n],
                np.ones(_SWEEPS),
                Space(one_hot, self.objective.potential),
                fields,
            )
            moved = settle(key, self._by_terms(phi), given[:, :n], *rest)
            rows = rows.at[self._places, :n].set(moved.astype(rows.dtype))
            self.objective = eqx.tree_at(
                lambda objective: objective.data.rows, self.objective, rows
            )

    def whole(self, phi: np.ndarray) -> np.ndarray:
        """Return the objective's parameters with those of the sets' own pairs, which it lacks.

        Those get the coupling under which half a row in all would have two of a set on.
        """
        if not self.sets:
            return phi
        clashes = np.asarray(_clashes(self.objective, phi))
        inner = np.zeros_like(phi)
        for members, count in zip(self.sets, clashes, strict=True):
            inner[np.ix_(members, members)] = -math.log1p(count / _CLASHES)
        inner *= to_triangle(self.terms, self.within)
        # They are not centred, so that they leave the rows with at most one on as they are.
        return phi + inner + np.diag((inner + inner.T) @ self.means)

    def moments(self) -> np.ndarray:
        """Return the completed rows' η."""
        data = self.objective.data
        table = np.asarray(data.rows)
        return by_term(self.terms, (table.T * np.asarray(data.shares)) @ table)

    def theta(self, phi: Triangle) -> np.ndarray:
        """Return the θ of these centred parameters."""
        return np.asarray(self.centring.to_theta(by_term(self.terms, phi)))

    def model(self, phi: Triangle) -> LogLinear | WithSumTerms:
        """Return the rows' model with these centred parameters, at the means of any covariates."""
        if self._wall is None:
            return self._by_terms(phi)
        potential = total(self._wall * (_CHAINS_WALL / WALL), self.potential)
        return WithSumTerms(self._by_terms(phi), np.asarray(potential))

    def _by_terms(self, phi: Triangle) -> LogLinear:
        n = self.columns.n
        model_terms = self._model_terms
        centring = (
            self.centring if model_terms is self.terms else Centring.on(model_terms, self.means[:n])
        )
        return LogLinear(model_terms, centring.to_theta(by_term(model_terms, phi[:n, :n])))


def _kept(terms: Terms, data: Observations, sets: Sets) -> np.ndarray:
    """Return all terms but the outside pairs of a column that only mirrors a rarer one.

    Either of the two could carry each of their interactions, so neither would ever be selected.
    """
    means = np.asarray(data.means())
    mirrors = [members for members in sets if len(members) == 2 and is_full(data, members)]
    commoner = [max(members, key=lambda column: means[column]) for members in mirrors]
    held = np.isin(terms.columns, commoner).any(axis=1) & (terms.sizes > 1)
    return ~held | within_sets(terms, sets)
