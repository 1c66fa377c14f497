"""The sandwich's middle for dependent rows: their scores are pooled into units that are not.

A unit is a cluster. In a time series it is a slow cosine, whose sums are nearly independent and
have the variance of the mean (Lazarus, Lewis, Stock and Watson 2018). Either way, the squares of
the units' sums give a variance that has about as many degrees of freedom as there are units.
"""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np
from jaxtyping import Float

from cifjax.objectives.design import Design
from cifjax.objectives.observations import Observations, squared_shares

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# A series of T rows gets this many cosines for each T^(2/3), as that paper advises.
_COSINES = 0.4
# It gets fewer if those would pass this share of the frequency at which its most persistent
# column has lost half its power; but never fewer than the first of these, nor more than the second.
_FLAT_SHARE = 0.4
_COSINE_BOUNDS = (3, 100)
_STEADY_COSINES = 16
# A posterior is widened so that it has the t distribution's tail at this chance, near which a
# term's selection is decided.
_DECIDING_TAIL = 0.001
# It keeps a constant column from dividing by zero.
_TINY = 1e-12


class Dependence(NamedTuple):
    """Each row's weight in each unit's sum, and the degrees of `freedom` of those sums' squares.

    A covariate that varies among few clusters has `effect_freedom` that is less, and the sums
    understate its effects' variances by the factors `effect_widening`. A few cosines now and then
    miss a term's variance by far, so half of any caution goes by more, which are `steadier`.
    """

    matrix: "csr_array"
    freedom: float
    effect_freedom: Float[np.ndarray, " k"]
    effect_widening: Float[np.ndarray, " k"]
    steadier: "csr_array | None" = None

    @classmethod
    def of(cls, data: Observations) -> "Dependence | None":
        """Return the units of the data's design, or `None` if the rows are independent."""
        design = data.design
        if design is None or not design.dependent:
            return None
        shares = np.asarray(data.shares)
        # A cluster that was drawn m times counts as m clusters, not as one of m times the size.
        copies = 1 if design.copies is None else np.maximum(design.copies, 1)
        if design.serial:
            present = (shares > 0) | (design.copies is not None)
            count = cosine_count(data)
            rest = (shares / np.sqrt(copies), present, design.k)
            more = _cosines(_STEADY_COSINES, *rest).matrix if count < _STEADY_COSINES else None
            return _cosines(count, *rest)._replace(steadier=more)
        return _clusters(design, shares, copies * np.ones(len(shares)))

    def cautious(self) -> "Dependence":
        """Return units whose variance makes a Gaussian as cautious as the t distribution."""
        from scipy.sparse import vstack
        from scipy.special import ndtri, stdtrit

        widening = float(stdtrit(self.freedom, _DECIDING_TAIL) / ndtri(_DECIDING_TAIL)) ** 2
        if self.steadier is None:
            return self._replace(matrix=self.matrix * math.sqrt(widening))
        half = (widening - 1) / 2
        parts = [self.matrix * math.sqrt(1 + half), self.steadier * math.sqrt(half)]
        return self._replace(matrix=vstack(parts, "csr"))

    def sums(
        self, scores: Iterable[np.ndarray], shares: np.ndarray
    ) -> Float[np.ndarray, "units d"]:
        """Return each unit's sum of the scores, which come in blocks, less their mean."""
        matrix = self.matrix.tocsc()
        sums = mean = np.zeros(())
        start = 0
        for block in scores:
            part = slice(start, start := start + len(block))
            sums = sums + matrix[:, part] @ block
            mean = mean + shares[part] @ block
        return sums - np.outer(matrix.sum(axis=1), mean)

    def among_copies(self, sources: np.ndarray) -> "Dependence":
        """Return the same for copies of the rows at these `sources`, which share their weight."""
        matrix = self.matrix.tocsc()[:, sources].multiply(1 / np.bincount(sources)[sources])
        return self._replace(matrix=matrix.tocsr())

    def inflation(self, values: Float[np.ndarray, "rows m"], data: Observations) -> np.ndarray:
        """Return by what factor dependence grows the variance of each mean, beyond covariates."""
        shares = np.asarray(data.shares)
        values = values - shares @ values
        centred = data.covariates - shares @ data.covariates
        values -= partialled(centred, shares) @ ((centred.T * shares) @ values)
        squares = np.asarray(squared_shares(data))
        pooled = np.square(self.cautious().sums([values], shares)).sum(axis=0)
        independent = np.maximum(squares @ values**2, _TINY * squares.sum())
        return np.maximum(1, pooled / independent)

    def design_effects(
        self, residuals: Float[np.ndarray, "rows n"], shares: np.ndarray, squares: np.ndarray
    ) -> Float[np.ndarray, "n n"]:
        """Return by what factor dependence grows the variance of each mean product of residuals.

        The diagonal is for each residual alone. `squares` weigh the rows if they are independent.
        """

        def weighted(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
            products = (rows.T * weights) @ rows
            np.fill_diagonal(products, weights @ rows)
            return products

        mean = weighted(residuals, shares)
        independent = weighted(residuals**2, squares) - 2 * mean * weighted(residuals, squares)
        independent += mean**2 * squares.sum()
        pooled = np.zeros_like(mean)
        matrix = self.matrix
        for start, stop in zip(matrix.indptr[:-1], matrix.indptr[1:], strict=True):
            weights = matrix.data[start:stop]
            scores = weighted(residuals[matrix.indices[start:stop]], weights)
            pooled += (scores - weights.sum() * mean) ** 2
        return pooled / np.maximum(independent, _TINY * squares.sum())


def cosine_count(data: Observations) -> int:
    """Return how many nearly independent looks at its mean a time series gives."""
    length = len(data.rows)
    # It goes by the rows alone, so that all groups and resamples of a series have the same cosines.
    seen = ~np.asarray(data.gaps)
    centred = seen * (data.rows - np.sum(data.rows * seen, axis=0) / (seen.sum(axis=0) + _TINY))
    lagged = (centred[1:] * centred[:-1]).sum(axis=0) / ((seen[1:] & seen[:-1]).sum(axis=0) + _TINY)
    variances = (centred**2).sum(axis=0) / (seen.sum(axis=0) + _TINY)
    persistence = float(np.clip((lagged / (variances + _TINY)).max(), _TINY, 1))
    flat = _FLAT_SHARE * (1 - persistence) / math.sqrt(persistence) * length / math.pi
    return int(np.clip(min(_COSINES * length ** (2 / 3), flat), *_COSINE_BOUNDS))


def _cosines(count: int, weights: np.ndarray, present: np.ndarray, k: int) -> Dependence:
    """Return the cosines. They count as fewer for a group that is `present` only for a time."""
    from scipy.sparse import csr_array

    times = (np.arange(len(weights)) + 0.5) / len(weights)
    cosines = np.cos(np.pi * np.outer(np.arange(1, count + 1), times))
    matrix = csr_array(cosines * (weights * math.sqrt(2 / count)))
    freedom = count
    if not present.all():
        overlaps = cosines[:, present] @ cosines[:, present].T
        freedom = float(np.trace(overlaps) ** 2 / np.square(overlaps).sum())
    return Dependence(matrix, freedom, np.full(k, float(freedom)), np.ones(k))


def _clusters(design: Design, shares: np.ndarray, copies: np.ndarray) -> Dependence:
    """Return the clusters, each widened by its leverage (Bell and McCaffrey 2002).

    Unequal ones count as fewer (Carter, Schnepel and Steigerwald 2017).
    """
    from scipy.sparse import csr_array

    clusters = cast(np.ndarray, design.clusters)
    members = csr_array((shares / copies, (clusters, np.arange(len(clusters)))))
    sizes = members.sum(axis=1)
    drawn = np.zeros(len(sizes))
    drawn[clusters] = copies
    weights = shares / np.sqrt(copies * np.maximum(1 - sizes[clusters], _TINY))
    matrix = csr_array((weights, (clusters, np.arange(len(clusters)))))
    freedom = max(1, float((drawn @ sizes**2) ** 2 / (drawn @ sizes**4)) - 1)
    leverages = members @ partialled(design.covariates, shares) ** 2
    concentration = (drawn @ leverages**2) / (drawn @ leverages + _TINY) ** 2
    counts = 1 / np.clip(concentration, _TINY, 0.5)
    return Dependence(matrix, freedom, np.minimum(freedom, counts - 1), counts / (counts - 1))


def partialled(covariates: Float[np.ndarray, "rows k"], shares: np.ndarray) -> np.ndarray:
    """Return what is left of each centred covariate after a regression on the others, rescaled."""
    return covariates @ np.linalg.pinv((covariates.T * shares) @ covariates, hermitian=True)
