"""The groups' own estimates, side by side: each pair's test, and that of global strength."""

import math
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np
from jaxtyping import Float

from cifjax.data import Coding
from cifjax.estimators.estimate import Estimate
from cifjax.lattice import Terms
from cifjax.results import rendering, tables
from cifjax.results.scales import interval_errors
from cifjax.results.selection import by_holm

if TYPE_CHECKING:
    import pandas as pd

# It keeps a difference with no error from making its pair's matrix singular.
_LEAST_VARIANCE = 1e-14
# Strength's noise is measured in as many draws as fill so many cells, within bounds.
_CELLS = 2e7
_DRAWS = (400, 4000)
_LEVEL = 0.95


class Apart(NamedTuple):
    """Each group's `estimates` of the couplings, and those of each table's own `spreads`.

    What is `compared` is each group's own, or each arm's change.
    """

    terms: Terms
    estimates: Float[np.ndarray, "couplings groups"]
    covariances: Float[np.ndarray, "couplings groups groups"]
    spreads: list[np.ndarray]
    compared: Float[np.ndarray, "labels groups"]
    freedom: float

    @classmethod
    def of(
        cls,
        terms: Terms,
        fits: list[Estimate],
        covariances: np.ndarray | None,
        compared: np.ndarray,
        freedom: float,
    ) -> "Apart":
        """Return those of these fits. Without `covariances`, they are independent."""
        if covariances is None:
            variances = np.transpose([np.asarray(fit.stderr)[terms.mains :] ** 2 for fit in fits])
            covariances = variances[:, :, None] * np.eye(len(fits))
        estimates = np.transpose([np.where(fit.undetermined, np.nan, fit.theta) for fit in fits])
        spreads = [np.asarray(fit.covariance) for fit in fits]
        return cls(terms, estimates[terms.mains :], covariances, spreads, compared, freedom)

    @property
    def contrasts(self) -> Float[np.ndarray, "differences groups"]:
        """What is zero under the null hypothesis."""
        return np.diff(self.compared, axis=0)

    def pairs(self, coding: Coding) -> "pd.DataFrame":
        """Return each pair's difference, its interval and its test."""
        terms = self.terms
        n = terms.mains
        columns = self._differences()
        p_values = columns["p_value"] = cast(np.ndarray, columns["p_value"])
        wholes = terms.wholes[n:] - terms.n
        for whole in np.unique(wholes[terms.tabled - n]):
            own = np.flatnonzero(wholes == whole)
            p_values[own] = self._table_test(own[np.isfinite(p_values[own])])
        columns["adjusted_p_value"] = by_holm(p_values[np.diff(wholes, prepend=-1) > 0])[wholes]
        return rendering.frame_of(coding, terms).iloc[n:].assign(**cast(dict, columns))

    def strength(self, root: np.ndarray | None, seed: int) -> tuple[np.ndarray, float]:
        """Return each label's sum of |coupling| over the pairs, and the p-value of equality.

        Noise adds to that sum, and more in a smaller group. So it is set against draws that keep
        what the groups share, with the estimates' own errors, and correlations of this `root`.
        """
        from scipy.special import fdtrc

        terms = self.terms
        known = np.isfinite(self.estimates.sum(axis=1) + self.covariances.sum(axis=(1, 2)))
        estimates = np.where(known[:, None], self.estimates, 0)
        covariances = np.where(known[:, None, None], self.covariances, 0)

        def sums(values: np.ndarray) -> np.ndarray:
            values = np.insert(values.swapaxes(-1, -2), [0] * terms.mains, 0, axis=-1)
            if len(terms.tabled):
                values = np.apply_along_axis(lambda own: tables.one_a_term(terms, own), -1, values)
            return abs(values) @ (terms.sizes == 2)

        contrasts = self.contrasts
        spreads = contrasts @ covariances @ contrasts.T + _LEAST_VARIANCE * np.eye(len(contrasts))
        gains = covariances @ contrasts.T
        shared = (
            estimates - (gains @ np.linalg.solve(spreads, contrasts @ estimates[..., None]))[..., 0]
        )
        count = _DRAWS[0] if len(terms.tabled) else int(np.clip(_CELLS / estimates.size, *_DRAWS))
        shape = (len(estimates) if root is None else root.shape[1], len(contrasts) * count)
        noise = np.random.default_rng(seed).normal(size=shape)
        noise = (noise if root is None else root @ noise).reshape(len(estimates), -1, count)
        moves = gains @ np.linalg.inv(np.linalg.cholesky(spreads)).mT @ noise
        drawn = sums(shared + np.moveaxis(moves, -1, 0)) @ contrasts.T
        off = contrasts @ sums(estimates) - drawn.mean(axis=0)
        statistic = off @ np.linalg.lstsq(np.atleast_2d(np.cov(drawn.T)), off)[0]
        freedom = min(self.freedom, count - len(off))
        p_value = fdtrc(len(off), freedom, statistic / len(off) * (1 - len(off) / count))
        return self.compared @ sums(estimates), float(p_value) if known.any() else math.nan

    def _differences(self) -> dict[str, object]:
        """Return the columns of each coupling's Wald test."""
        from scipy.special import chdtri, fdtri

        contrasts = self.contrasts
        count = len(contrasts)
        unknown = np.isnan(self.estimates)
        lost = np.isnan(self.estimates.sum(axis=1))
        known = np.nan_to_num(self.estimates)
        covariances = np.where(lost[:, None, None], np.eye(known.shape[1]), self.covariances)
        differences = known @ contrasts.T
        spreads = contrasts @ covariances @ contrasts.T + _LEAST_VARIANCE * np.eye(count)
        wald = (differences * np.linalg.solve(spreads, differences[:, :, None])[:, :, 0]).sum(1)
        values = np.where(unknown @ abs(self.compared.T), np.nan, known @ self.compared.T)
        shown: dict[str, object]
        if count == 1:
            shown = {"first": values[:, 0], "second": values[:, 1]}
            contrast = contrasts.repeat(len(known), axis=0)
            errors = interval_errors(self.freedom)
        else:
            shown = {"estimates": list(map(tuple, values.tolist()))}
            highest, lowest = (pick(np.nan_to_num(values), 1) for pick in (np.argmax, np.argmin))
            contrast = self.compared[highest] - self.compared[lowest]
            # Scheffé's (1953) interval holds although the data chose the two groups.
            errors = math.sqrt(
                chdtri(count, 1 - _LEVEL)
                if math.isinf(self.freedom)
                else count * fdtri(count, self.freedom, _LEVEL)
            )
        variances = np.einsum("pg,pgh,ph->p", contrast, covariances, contrast)
        difference = np.where(lost, np.nan, (contrast * known).sum(axis=1))
        stderr = np.where(lost, np.nan, np.sqrt(np.maximum(variances, 0)))
        return shown | {
            "difference": difference,
            "stderr": stderr,
            "low": difference - errors * stderr,
            "high": difference + errors * stderr,
            "p_value": np.where(lost, np.nan, self._tail(wald, count)),
        }

    def _table_test(self, own: np.ndarray) -> float:
        """Return the p-value of these couplings of one table being equal in all groups.

        The groups' `spreads` are scaled to give the differences the variances that each coupling's
        `covariances` between the groups do (Rao and Scott 1981).
        """
        from scipy import linalg

        if not len(own):
            return math.nan
        places = np.searchsorted(self.terms.tabled, own + self.terms.mains)
        spreads = [spread[np.ix_(places, places)] for spread in self.spreads]
        between = self.contrasts
        contrasts = np.kron(between, np.eye(len(own)))
        differences = contrasts @ self.estimates[own].T.ravel()
        spread = contrasts @ np.asarray(linalg.block_diag(*spreads)) @ contrasts.T
        variances = np.einsum("cg,pgh,ch->cp", between, self.covariances[own], between).ravel()
        wald = differences @ np.linalg.lstsq(spread, differences)[0]
        return float(self._tail(wald / np.mean(variances / spread.diagonal()), len(differences)))

    def _tail(self, wald: np.ndarray, df: int) -> np.ndarray:
        from scipy.special import chdtrc, fdtrc

        return chdtrc(df, wald) if math.isinf(self.freedom) else fdtrc(df, self.freedom, wald / df)
