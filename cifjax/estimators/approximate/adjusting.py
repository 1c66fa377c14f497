"""Covariates in the pseudo-likelihood: more columns, which are regressed on but never predicted."""

import dataclasses
import itertools
from typing import NamedTuple

import numpy as np

from cifjax.lattice import Terms
from cifjax.objectives import Observations
from cifjax.objectives.design import Role


class Columns(NamedTuple):
    """The `terms` and `data` of the `n` variables and then the covariates, which are centred.

    `origin` is where each column's zero lies. `roles` is a triangle of each term's `Role`.
    """

    terms: Terms
    data: Observations
    n: int
    origin: np.ndarray
    roles: np.ndarray | None

    @classmethod
    def of(cls, terms: Terms, data: Observations) -> "Columns":
        """Return those of any data. Each effect of a covariate is a pair with its variable."""
        n = terms.n
        design = data.design
        if design is None or not design.k:
            return cls(terms, data, n, np.zeros(n), None)
        added = range(n, n + design.k)
        every = Terms(added.stop, [*terms, *zip(added), *itertools.product(range(n), added)])
        padding = ((0, 0), (0, design.k))
        observed = data.observed
        observed = None if observed is None else np.pad(observed, padding, constant_values=True)
        rows = np.hstack([data.rows, design.covariates])
        roles = np.zeros((every.n, every.n), np.int8)
        roles[:n, n:] = design.roles(n)
        wide = dataclasses.replace(data, rows=rows, observed=observed)
        return cls(every, wide, n, np.pad(design.origin, (n, 0)), roles)

    @property
    def places(self) -> np.ndarray:
        """Where among the terms the model's are, and then the covariates' effects."""
        is_effect = self.terms.columns.max(axis=1) >= self.n
        places = np.argsort(is_effect, kind="stable")
        return places[~self.idle[places]]

    @property
    def idle(self) -> np.ndarray:
        """Which terms are the covariates' main effects, which stand for nothing."""
        return self.terms.columns.min(axis=1) >= self.n

    @property
    def adjustments(self) -> np.ndarray | bool:
        """Where in a triangle the effects are that keep a wide prior."""
        return False if self.roles is None else self.roles == Role.ADJUSTMENT
