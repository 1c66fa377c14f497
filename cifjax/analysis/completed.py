"""A data set as a pseudo-likelihood, with its missing cells drawn from the model."""

import dataclasses
import math

import jax
import numpy as np

from cifjax._kernel import seed_key, to_jax
from cifjax.analysis.sandwich import Table
from cifjax.data import MISSING, Dataset
from cifjax.exact.memory import require_memory
from cifjax.lattice import Terms
from cifjax.learning.pseudo import Pseudo, Triangle
from cifjax.models import LogLinear
from cifjax.sampling.tempering import settle

_ONE_GROUP = 128
_GROUP = 32
_DRAWN_CELLS = 4e6


class Completed:
    """The rows that an approximate fit works on. An incomplete row has several drawn copies.

    `seen` is the share of the weight in which both of a pair were observed, and `noise` is the
    variance that drawing the rest adds to that pair's gradient, as a share of the complete data's.
    """

    def __init__(self, data: Dataset, terms: Terms, seed: int) -> None:
        self.data, self.terms, self._key = data, terms, seed_key(seed)
        gaps = data.incomplete
        each = float(np.clip(_DRAWN_CELLS // max(1, data.n * int(data.counts[gaps].sum())), 2, 32))
        self.copies = np.where(gaps, np.clip(each * data.counts, each, 256), 1).astype(int)
        groups = _groups(data)
        require_memory(
            80 * int(self.copies.sum()) * data.n + 40 * data.n**2 * (groups.shape[1] + 8),
            f"the pseudo-likelihood of {len(data.counts):,} patterns of {data.n:,} variables",
            "Use fewer rows or variables.",
        )
        size, rows = data.effective_size, data.patterns.repeat(self.copies, axis=0)
        self.means = (size * data.means() + 0.5) / (size + 1)
        self._places = np.flatnonzero(gaps.repeat(self.copies))
        self._gaps = rows[self._places] == MISSING
        self.seen = np.ones((data.n, data.n))
        if gaps.any():
            observed = (data.patterns != MISSING) * 1.0
            self.seen = np.minimum((observed.T * data.shares) @ observed, 1)
            rows[self._places] = np.where(
                self._gaps,
                np.random.default_rng(seed).random(self._gaps.shape) < self.means,
                rows[self._places],
            )
        self.noise = (1 - self.seen) / each
        self.free = self.triangle(np.ones(len(terms))) > 0
        frequencies = (data.frequencies / self.copies).repeat(self.copies)
        self.pseudo = Pseudo(*map(to_jax, (rows * 1.0, frequencies, self.means, self.free, groups)))

    @property
    def start(self) -> np.ndarray:
        """The independent model."""
        return np.diag(np.log(self.means / (1 - self.means)))

    @property
    def rounds(self) -> int:
        """How often to draw and refit, for the first draws to be forgotten; 0 without gaps."""
        if not len(self._places):
            return 0
        lost = 1 - np.quantile(self.seen[self.free], 0.1)
        return math.ceil(math.log(0.01) / math.log(np.clip(lost, 0.2, 0.9)))

    @property
    def notes(self) -> tuple[str, ...]:
        """How incomplete rows were used."""
        note = (
            "Missing cells were drawn from the model, several times each. A term's error is "
            "widened by the share of the rows in which its variables were observed."
        )
        return (note,) if len(self._places) else ()

    def table(self) -> Table:
        """Return the rows as they now stand."""
        frequencies, data = np.asarray(self.pseudo.frequencies), self.data
        squares = frequencies * (data.frequencies / np.maximum(data.counts, 1)).repeat(self.copies)
        widening = np.sqrt(self.seen + self.noise) / np.maximum(self.seen, 1e-9)
        return Table(
            np.asarray(self.pseudo.rows, np.uint8), frequencies, squares, self.by_term(widening)
        )

    def redraw(self, phi: Triangle) -> None:
        """Move the missing cells on by a few Gibbs sweeps of the model."""
        if len(self._places):
            self._key, key = jax.random.split(self._key)
            rows = self.pseudo.rows
            moved = settle(key, self.model(phi), rows[self._places], self._gaps, np.ones(3))
            rows = rows.at[self._places].set(moved.astype(rows.dtype))
            self.pseudo = dataclasses.replace(self.pseudo, rows=rows)

    def model(self, phi: Triangle) -> LogLinear:
        """Return the model with these centred parameters."""
        pairs = np.triu(np.asarray(phi), 1)
        biases = np.asarray(phi).diagonal() - (pairs + pairs.T) @ self.means
        return LogLinear(self.terms, self.by_term(pairs + np.diag(biases)) + 0.0)

    def by_term(self, triangle: Triangle | np.ndarray) -> np.ndarray:
        """Return a triangle's entries in term order."""
        return np.asarray(triangle)[self.terms.columns[:, 0], self.terms.columns[:, -1]]

    def triangle(self, values: np.ndarray) -> np.ndarray:
        """Return the inverse of `by_term`, with zeros elsewhere."""
        triangle = np.zeros((self.terms.n,) * 2)
        triangle[self.terms.columns[:, 0], self.terms.columns[:, -1]] = values
        return triangle


def _groups(data: Dataset) -> np.ndarray:
    """Return all variables as one group, or many in groups of those that are most correlated."""
    if data.n <= _ONE_GROUP:
        return np.arange(data.n)[None]
    from scipy.cluster import hierarchy

    centred = np.where(data.patterns == MISSING, 0, data.patterns - data.means())
    covariance = (centred.T * data.shares) @ centred
    spread = np.sqrt(covariance.diagonal()) + 1e-9
    distances = 1 - abs(covariance / spread / spread[:, None])[np.triu_indices(data.n, 1)]
    order = hierarchy.leaves_list(hierarchy.linkage(distances, "average"))
    return np.pad(order, (0, -data.n % _GROUP), constant_values=data.n).reshape(-1, _GROUP)
