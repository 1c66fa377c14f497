"""Observations as a pseudo-likelihood, with their missing cells drawn from the model."""

import itertools
import math

import equinox as eqx
import jax
import numpy as np

from cifjax._kernel import seed_key, to_jax
from cifjax.exact.memory import require_memory
from cifjax.lattice import Terms
from cifjax.learning.regressions import Curvature, Groups, observed_curvature
from cifjax.models import LogLinear
from cifjax.objectives import Centring, Observations
from cifjax.objectives.observations import smoothed
from cifjax.objectives.pseudo import PseudoLikelihood, Triangle, by_term
from cifjax.sampling.tempering import settle

# Up to here each variable's whole regression is cheap. Beyond, it is solved in groups of this size.
_ONE_GROUP = 128
_GROUP = 32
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
# It keeps a constant column, or a pair that is never seen, from dividing by zero.
_TINY = 1e-9


class Completed:
    """The `objective` that an approximate fit works on. An incomplete row has several drawn copies.

    `seen` is the share of the weight in which both of a pair were observed, and `noise` is the
    variance that drawing the rest adds to that pair's gradient, as a share of the complete data's.
    """

    def __init__(self, terms: Terms, data: Observations, seed: int) -> None:
        self.terms = terms
        self.size = float(data.effective_size)
        self.means = np.asarray(smoothed(data.means(), self.size))
        self.centring = Centring.on(terms, self.means)
        self._key = seed_key(seed)

        n = terms.n
        counts = np.ones(len(data.rows)) if data.counts is None else np.asarray(data.counts)
        gaps = np.asarray(data.incomplete)
        each = float(np.clip(_DRAWN_CELLS // max(1, n * int(counts[gaps].sum())), *_COPIES))
        affordable = np.minimum(_COPIES[0] * counts, _DRAWN_CELLS // max(1, n * int(gaps.sum())))
        most = np.maximum(_MOST_COPIES_OF_A_ROW, affordable)
        copies = np.where(gaps, np.clip(each * counts, each, most), 1).astype(int)
        groups = _groups(data)
        require_memory(
            80 * int(copies.sum()) * n + 40 * n**2 * (groups.shape[1] + 8),
            f"the pseudo-likelihood of {len(counts):,} patterns of {n:,} variables",
            "Use fewer rows or variables.",
        )
        self.groups = Groups(to_jax(groups))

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
            drawn = np.random.default_rng(seed).random(self._gaps.shape) < self.means
            rows[self._places] = np.where(self._gaps, drawn, rows[self._places])
        self.copies = each
        self.drawn_at = self.start
        self._last = self.start
        weights = None if data.weights is None else np.repeat(data.weights, copies)
        filled = Observations(rows, (counts / copies).repeat(copies), weights=weights)
        self.objective = PseudoLikelihood.of(terms, filled, self.means)

    @property
    def has_gaps(self) -> bool:
        """Whether any cell is drawn."""
        return len(self._places) > 0

    @property
    def start(self) -> np.ndarray:
        """The independent model."""
        return np.diag(np.log(self.means / (1 - self.means)))

    @property
    def rounds(self) -> int:
        """How often to draw and refit, for the first draws to be forgotten; 0 without gaps."""
        if not self.has_gaps:
            return 0
        seen = by_term(self.terms, self.seen)
        root = math.sqrt(np.clip(seen.min(where=seen > 0, initial=1), *_SHARES))
        return next(k for k in itertools.count() if (1 + k * root) * (1 - root) ** k <= _REMEMBERED)

    @property
    def widening(self) -> np.ndarray:
        """By what factor each term's error exceeds that of complete rows."""
        return by_term(self.terms, np.sqrt(self.seen + self.noise) / np.maximum(self.seen, _TINY))

    def observed_curvature(self, phi: Triangle) -> Curvature:
        """Return the regressions' information in the observed cells alone. There must be gaps."""
        count = int(self._sources[-1]) + 1
        return observed_curvature(
            self.objective, self.groups, phi, self._observed, self._sources, count
        )

    def redraw_ahead(self, phi: np.ndarray) -> None:
        """Draw the missing cells beyond `phi`, along its last move: the further, the more are."""
        # A pair that is never observed has nowhere to go, and momentum would only make it drift.
        root = np.where(self.seen > 0, np.sqrt(np.maximum(self.seen, _SHARES[0])), 1)
        self.redraw(phi + (1 - root) / (1 + root) * (phi - self._last))
        self._last = phi

    def redraw(self, phi: np.ndarray) -> None:
        """Move the missing cells on by a few Gibbs sweeps of the model."""
        self.drawn_at = phi
        if self.has_gaps:
            self._key, key = jax.random.split(self._key)
            rows = to_jax(self.objective.data.rows)
            moved = settle(key, self.model(phi), rows[self._places], self._gaps, np.ones(_SWEEPS))
            rows = rows.at[self._places].set(moved.astype(rows.dtype))
            self.objective = eqx.tree_at(lambda own: own.data.rows, self.objective, rows)

    def theta(self, phi: Triangle) -> np.ndarray:
        """Return the θ of these centred parameters."""
        return np.asarray(self.centring.to_theta(by_term(self.terms, phi)))

    def model(self, phi: Triangle) -> LogLinear:
        """Return the model with these centred parameters."""
        return LogLinear(self.terms, self.theta(phi))


def _groups(data: Observations) -> np.ndarray:
    """Return all variables as one group, or many in groups of those that are most correlated."""
    n = data.rows.shape[1]
    if n <= _ONE_GROUP:
        return np.arange(n)[None]
    from scipy.cluster import hierarchy

    centred = np.asarray(data.rows - data.means())
    if data.observed is not None:
        centred *= data.observed
    covariance = (centred.T * np.asarray(data.shares)) @ centred
    spread = np.sqrt(covariance.diagonal()) + _TINY
    distances = 1 - abs(covariance / spread / spread[:, None])[np.triu_indices(n, 1)]
    order = hierarchy.leaves_list(hierarchy.linkage(distances, "average"))
    return np.pad(order, (0, -n % _GROUP), constant_values=n).reshape(-1, _GROUP)
