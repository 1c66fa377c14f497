"""How rows differ from independent draws from one population, as numbers."""

import dataclasses
import enum

import equinox as eqx
import numpy as np
from jaxtyping import Float, Int

from cifjax.lattice.predictor import UNMODERATED, Moderation, Predictor


class Role(enum.IntEnum):
    """What a parameter is. Those of one role share a prior."""

    TERM = 0
    ADJUSTMENT = 1
    OWN_LAG = 2
    OTHER_LAG = 3
    SLOPE = 4
    WAVE = 5


class Design(eqx.Module):
    """Each row's covariates and cluster, whether rows are `serial`, and a `potential` on the sum.

    The covariates are centred and divided by their `scales`, and `origin` is then where the user's
    zero lies. `lagged` is the variable of which a covariate is an earlier value, or −1. In a
    resample, `copies` says how often a row's cluster or block was drawn. All is NumPy's, so a fit
    with a design cannot be traced. With the `sum_shares` of the rows, the potential is fitted.

    Rows may be the `members` of so many short `series`, each with base rates of its own; one more
    number stands for any new series. With lags, `times` are the rows' places in those. The
    `moderation` says which covariates the couplings depend on.
    """

    covariates: Float[np.ndarray, "rows k"]
    origin: Float[np.ndarray, " k"]
    scales: Float[np.ndarray, " k"]
    lagged: Int[np.ndarray, " k"]
    clusters: Int[np.ndarray, " rows"] | None = None
    serial: bool = eqx.field(static=True, default=False)
    potential: Float[np.ndarray, " sums"] | None = None
    sum_shares: Float[np.ndarray, " sums"] | None = None
    copies: Float[np.ndarray, " rows"] | None = None
    members: Int[np.ndarray, " rows"] | None = None
    series: int = eqx.field(static=True, default=0)
    times: Int[np.ndarray, " rows"] | None = None
    moderation: Moderation = eqx.field(static=True, default=UNMODERATED)

    @classmethod
    def plain(cls, rows: int) -> "Design":
        """Return that of so many independent rows."""
        return cls(np.zeros((rows, 0)), np.zeros(0), np.zeros(0), np.zeros(0, int))

    @property
    def k(self) -> int:
        """The number of covariates, with one for each level but the first of a categorical one."""
        return len(self.scales)

    @property
    def conditional(self) -> bool:
        """Whether the likelihood is conditional on covariates, or on a row's sum."""
        return bool(self.k or self.series) or self.potential is not None

    @property
    def dependent(self) -> bool:
        """Whether the rows may depend on each other."""
        return self.serial or self.clusters is not None

    @property
    def own_series(self) -> Int[np.ndarray, " rows"]:
        """Each row's series, with the new ones told apart."""
        return np.zeros(len(self.covariates), int) if self.clusters is None else self.clusters

    def only(self, chosen: np.ndarray) -> "Design":
        """Return that of the chosen rows."""
        names = ("covariates", "clusters", "copies", "members", "times")
        rows = {name: getattr(self, name) for name in names}
        rows = {name: values[chosen] for name, values in rows.items() if values is not None}
        if "clusters" in rows:
            rows["clusters"] = np.unique(rows["clusters"], return_inverse=True)[1]
        return dataclasses.replace(self, **rows)

    def spelled_out(self, effects: Float[np.ndarray, "n k"]) -> tuple["Design", np.ndarray]:
        """Return the design, and what these effects in their own units are in its units.

        The effects of short series come first. Each row gets its own as n more covariates.
        """
        if self.members is None:
            return self, effects * self.scales
        n = len(effects)
        rates = np.pad(effects[:, : self.series - 1].T, ((1, 0), (0, 0)))
        mean = rates.mean(axis=0)
        design = dataclasses.replace(
            self,
            covariates=np.hstack([self.covariates, np.vstack([rates, mean])[self.members] - mean]),
            origin=np.append(self.origin, -mean),
            scales=np.append(self.scales, np.ones(n)),
            lagged=np.append(self.lagged, np.full(n, -1)),
            members=None,
            series=0,
        )
        return design, np.hstack([effects[:, self.series - 1 :] * self.scales, np.eye(n)])

    def roles(self, n: int) -> Int[np.ndarray, "n k"]:
        """Return the `Role` of each covariate's effect on each variable."""
        is_self = self.lagged == np.arange(n)[:, None]
        # Short series say so little of a variable's own lag that shrinking it would be a bias.
        own = Role.ADJUSTMENT if self.series else Role.OWN_LAG
        lags = np.where(is_self, own, Role.OTHER_LAG)
        roles = np.where(self.lagged < 0, Role.ADJUSTMENT, lags)
        roles[:, list(self.moderation.waves)] = Role.WAVE
        return roles

    def chart(self, predictor: Predictor) -> Float[np.ndarray, "d d"]:
        """Return the matrix that moves θ to the `origin`."""
        chart = np.eye(len(predictor))
        in_theta = np.eye(len(predictor.terms), len(predictor.terms) + predictor.m)
        origins = np.tile(self.origin, (len(in_theta), 1))
        chart[: len(in_theta)] = predictor.gradients(in_theta, origins)
        return chart
