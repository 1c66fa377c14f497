"""Each row's own θ, as a function of the parameters and of the row's covariates."""

import dataclasses
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cifjax._kernel import AnyArray, matmul, namespace
from cifjax.lattice.layers import Layers
from cifjax.lattice.levels import Levels
from cifjax.lattice.states import energies
from cifjax.lattice.terms import Terms


@dataclasses.dataclass(frozen=True)
class Predictor:
    """Main effects that are linear in `k` covariates. With none, the parameters are θ.

    They are θ, then the covariates' effects score by score, and then `m` sum terms. The main
    effects must lead θ. With hidden units, the terms are their `Layers`.
    """

    terms: Terms
    k: int = 0
    m: int = 0

    def __len__(self) -> int:
        return len(self.terms) + self.levels.width * self.k + self.m

    @property
    def levels(self) -> Levels:
        """The variables' levels."""
        return self.terms.levels

    def split(self, parameters: Array) -> tuple[Float[Array, " d"], Float[Array, "n k"]]:
        """Return θ where the covariates are zero, and their effects."""
        size = len(self.terms)
        effects = parameters[size : len(self) - self.m]
        return parameters[:size], effects.reshape(self.levels.width, self.k)

    def sum_terms(self, parameters: AnyArray) -> Float[AnyArray, " m"]:
        """Return the coefficients of the potential on the sum."""
        return parameters[len(self) - self.m :]

    @property
    def is_sum_term(self) -> np.ndarray:
        """Whether each parameter is one of those."""
        return np.arange(len(self)) >= len(self) - self.m

    def padded(self, by_term: AnyArray, fill: float | bool) -> AnyArray:
        """Return a value for each term, followed by `fill` for each other parameter."""
        if not (others := len(self) - len(self.terms)):
            return by_term
        return namespace(by_term).pad(by_term, (0, others), constant_values=fill)

    def theta(self, parameters: Array, covariates: Float[Array, " k"]) -> Float[Array, " d"]:
        """Return one row's θ."""
        theta, effects = self.split(parameters)
        if not self.k:
            return theta
        field = self.levels.on_indicators(matmul(effects, covariates))
        return theta.at[: len(field)].add(field)

    def energies(self, parameters: Array, x: Array, covariates: Array) -> Float[Array, " rows"]:
        """Return θ·X of each row, under its own θ."""
        theta, effects = self.split(parameters)
        shared = energies(self.terms, theta, x)
        if not self.k:
            return shared
        return shared + (matmul(covariates, effects.T) * self.levels.scores(x)).sum(axis=1)

    def expected_sums(
        self, parameters: Array, table: Float[Array, "rows n_and_k"], weights: Array
    ) -> Float[Array, " parameters"]:
        """Return those of `Layers`, and then of the effects, for rows followed by covariates."""
        x, covariates = jnp.split(table, [self.terms.n], axis=1)
        of_units = cast(Layers, self.terms).expected_sums(self.split(parameters)[0], x, weights)
        # The covariates' mean is zero, so centring the rows removes only noise.
        centred = x - matmul(weights, x)[None, :]
        return jnp.append(of_units, matmul(centred.T * weights[None, :], covariates))

    def in_fields(self, in_theta: Float[AnyArray, "*batch d"]) -> Float[AnyArray, "*batch n"]:
        """Return a gradient in θ as one in the coefficients of the scores."""
        return self.levels.on_scores(in_theta[..., : len(self.levels.owners)])

    def gradients(
        self, in_theta: Float[AnyArray, "rows d"], covariates: Float[AnyArray, "rows k"]
    ) -> Float[AnyArray, "rows parameters"]:
        """Return each row's gradient in its own θ and the sum terms, in the parameters."""
        if not self.k:
            return in_theta
        effects = self.in_fields(in_theta)[:, :, None] * covariates[:, None, :]
        size = len(self.terms)
        parts = [in_theta[:, :size], effects.reshape(len(in_theta), -1), in_theta[:, size:]]
        return namespace(effects).hstack(parts)

    def hessian(
        self,
        of_terms: Float[Array, "d d"],
        crossed: Float[Array, "k d n"],
        of_variables: Float[Array, "rows n n"],
        covariates: Float[Array, "rows k"],
    ) -> Float[Array, "parameters parameters"]:
        """Return the sum of the rows' Hessians in their own θ, in the parameters.

        It needs their sum, their sum `in_fields` times each covariate, and each one's corner.
        """
        n = self.levels.width
        corners = of_variables.reshape(len(covariates), -1)
        effects = jax.lax.map(lambda z: matmul(covariates.T * z[None, :], corners), covariates.T)
        effects = effects.reshape(self.k, self.k, n, n).transpose(2, 0, 3, 1)
        crossed = crossed.transpose(1, 2, 0).reshape(len(of_terms), -1)
        return jnp.block([[of_terms, crossed], [crossed.T, effects.reshape(n * self.k, -1)]])


def shifted(theta: AnyArray, field: Float[AnyArray, " n"]) -> np.ndarray:
    """Return θ with a field added to its main effects."""
    return np.asarray(theta) + np.pad(field, (0, len(theta) - len(field)))
