"""How rows differ from independent draws from one population, as numbers."""

import dataclasses
import enum

import equinox as eqx
import numpy as np
from jaxtyping import Float, Int


class Role(enum.IntEnum):
    """What a parameter is. Those of one role share a prior."""

    TERM = 0
    ADJUSTMENT = 1
    OWN_LAG = 2
    OTHER_LAG = 3


class Design(eqx.Module):
    """Each row's covariates and cluster, whether rows are `serial`, and the `least_sum` of a row.

    The covariates are centred and divided by their `scales`, and `origin` is then where the user's
    zero lies. `lagged` is the variable of which a covariate is an earlier value, or −1. In a
    resample, `copies` says how often a row's cluster or block was drawn. All is NumPy's, so a fit
    with a design cannot be traced.
    """

    covariates: Float[np.ndarray, "rows k"]
    origin: Float[np.ndarray, " k"]
    scales: Float[np.ndarray, " k"]
    lagged: Int[np.ndarray, " k"]
    clusters: Int[np.ndarray, " rows"] | None = None
    serial: bool = eqx.field(static=True, default=False)
    least_sum: int = eqx.field(static=True, default=0)
    copies: Float[np.ndarray, " rows"] | None = None

    @property
    def k(self) -> int:
        """The number of covariates, with one for each level but the first of a categorical one."""
        return len(self.scales)

    @property
    def conditional(self) -> bool:
        """Whether the likelihood is conditional on covariates, or on a row's sum."""
        return bool(self.k or self.least_sum)

    @property
    def dependent(self) -> bool:
        """Whether the rows may depend on each other."""
        return self.serial or self.clusters is not None

    def only(self, chosen: np.ndarray) -> "Design":
        """Return that of the chosen rows."""
        rows = {name: getattr(self, name) for name in ("covariates", "clusters", "copies")}
        rows = {name: values[chosen] for name, values in rows.items() if values is not None}
        if "clusters" in rows:
            rows["clusters"] = np.unique(rows["clusters"], return_inverse=True)[1]
        return dataclasses.replace(self, **rows)

    def roles(self, n: int) -> Int[np.ndarray, "n k"]:
        """Return the `Role` of each covariate's effect on each variable."""
        is_self = self.lagged == np.arange(n)[:, None]
        lags = np.where(is_self, Role.OWN_LAG, Role.OTHER_LAG)
        return np.where(self.lagged < 0, Role.ADJUSTMENT, lags)

    def chart(self, n: int, terms: int) -> Float[np.ndarray, "d d"]:
        """Return the matrix that moves the main effects to the `origin`. The effects follow θ."""
        chart = np.eye(terms + n * self.k)
        chart[:n, terms:] = np.kron(np.eye(n), self.origin)
        return chart
