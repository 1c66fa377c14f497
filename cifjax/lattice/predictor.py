"""Each row's own θ, as a function of the parameters and of the row's covariates."""

import dataclasses
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from cifjax._kernel import AnyArray, matmul, namespace
from cifjax.lattice.layers import Layers, Structure
from cifjax.lattice.levels import Levels
from cifjax.lattice.states import energies, products
from cifjax.lattice.terms import Terms

_TESTED_WAVES = 3


class Moderation(NamedTuple):
    """The `columns` of the covariates that couplings are linear in, and those that are `waves`.

    The waves are the cosines of a curve, from the slowest. Couplings take the first few.
    """

    columns: tuple[int, ...] = ()
    waves: tuple[int, ...] = ()

    @property
    def linear(self) -> list[int]:
        """The columns that are no waves."""
        return [column for column in self.columns if column not in self.waves]

    @property
    def tested(self) -> list[int]:
        """The columns that a test looks at. Each faster cosine would cost it more than it adds."""
        return [column for column in self.columns if column not in self.waves[_TESTED_WAVES:]]


UNMODERATED = Moderation()


@dataclasses.dataclass(frozen=True)
class Predictor:
    """A θ that is linear in `k` covariates. With none, the parameters are θ.

    They are θ, the covariates' effects score by score, the moderators' slopes coupling by coupling,
    and `m` sum terms. Main effects lead θ. With hidden units, the terms are their `Layers`.
    """

    terms: Terms
    k: int = 0
    m: int = 0
    moderation: Moderation = UNMODERATED

    def __len__(self) -> int:
        return self._slopes_start + self.couplings * len(self.moderators) + self.m

    @property
    def moderators(self) -> np.ndarray:
        """The places of the moderators among the covariates."""
        return np.array(self.moderation.columns, np.int32)

    @property
    def couplings(self) -> int:
        """How many couplings have slopes: all or none."""
        return len(self.terms) - self.terms.mains if self.moderation.columns else 0

    @property
    def places(self) -> Int[np.ndarray, "scores_and_couplings k"]:
        """Where each effect is among the parameters, and below those each slope, or else −1."""
        width = self.levels.width
        places = np.full((width + self.couplings, self.k), -1)
        effects, slopes = np.split(np.arange(len(self.terms), len(self) - self.m), [width * self.k])
        places[:width] = effects.reshape(width, self.k)
        places[width:, self.moderators] = slopes.reshape(self.couplings, len(self.moderators))
        return places

    @property
    def joint(self) -> np.ndarray:
        """The places of the parameters whose covariances a fit keeps."""
        if not self.couplings:
            return self.terms.tabled
        return np.r_[self.terms.mains : len(self.terms), self._slopes_start : len(self) - self.m]

    @property
    def _slopes_start(self) -> int:
        return len(self.terms) + self.levels.width * self.k

    @property
    def levels(self) -> Levels:
        """The variables' levels."""
        return self.terms.levels

    def split(self, parameters: Array) -> tuple[Float[Array, " d"], Float[Array, "n k"]]:
        """Return θ where the covariates are zero, and their effects."""
        size = len(self.terms)
        effects = parameters[size : self._slopes_start]
        return parameters[:size], effects.reshape(self.levels.width, self.k)

    def slopes(self, parameters: AnyArray) -> Float[AnyArray, "couplings moderators"]:
        """Return the couplings' slopes."""
        slopes = parameters[self._slopes_start : len(self) - self.m]
        return slopes.reshape(self.couplings, len(self.moderators))

    def fields(self, parameters: AnyArray, covariates: AnyArray) -> Float[AnyArray, "*rows some"]:
        """Return what covariates add to the start of θ: its main effects, or all of it."""
        library = namespace(parameters, covariates)
        product = np.matmul if library is np else matmul
        effects = self.split(cast(Array, parameters))[1]
        fields = self.levels.on_indicators(product(covariates, effects.T))
        if not self.couplings:
            return fields
        moved = product(covariates[..., self.moderators], self.slopes(parameters).T)
        return library.concatenate([fields, moved], axis=-1)

    def totals(self, rows: AnyArray, covariates: AnyArray, weights: AnyArray) -> np.ndarray:
        """Return the weighted sum of the rows' features for the effects and the slopes."""
        weighted = covariates * np.asarray(weights)[:, None]
        totals = [(self.levels.scores(rows).T @ weighted).ravel()]
        if self.couplings:
            features = products(self.terms, np.asarray(rows))[:, self.terms.mains :]
            totals.append((features.T @ weighted[:, self.moderators]).ravel())
        return np.concatenate(totals)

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
        theta = self.split(parameters)[0]
        if not self.k:
            return theta
        field = self.fields(parameters, covariates)
        return theta.at[: len(field)].add(field)

    def energies(self, parameters: Array, x: Array, covariates: Array) -> Float[Array, " rows"]:
        """Return θ·X of each row, under its own θ."""
        theta, effects = self.split(parameters)
        shared = energies(self.terms, theta, x)
        if not self.k:
            return shared
        if self.couplings:
            moved = self.fields(parameters, covariates) * products(self.terms, x)
            return shared + moved.sum(axis=1)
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
        slopes = (
            in_theta[:, size - self.couplings : size, None] * covariates[:, None, self.moderators]
        )
        flat = (part.reshape(len(in_theta), -1) for part in (effects, slopes))
        return namespace(effects).hstack([in_theta[:, :size], *flat, in_theta[:, size:]])

    def of_slopes(
        self, hessians: Float[Array, "rows d d"], covariates: Float[Array, "rows k"]
    ) -> Float[Array, "slopes parameters"]:
        """Return the slopes' rows of the sum of these Hessians, each in its own row's θ."""
        own = hessians[:, len(self.terms) - self.couplings :]
        rows = jax.vmap(self.gradients, (1, None))(own, covariates)
        return matmul(covariates[:, self.moderators].T, rows).reshape(-1, len(self))

    def hessian(
        self,
        of_terms: Float[Array, "d d"],
        crossed: Float[Array, "k d n"],
        of_variables: Float[Array, "rows n n"],
        covariates: Float[Array, "rows k"],
    ) -> Float[Array, "parameters parameters"]:
        """Return the sum of the rows' Hessians in their own θ, in θ and the effects.

        It needs their sum, their sum `in_fields` times each covariate, and each one's corner.
        """
        n = self.levels.width
        corners = of_variables.reshape(len(covariates), -1)
        effects = jax.lax.map(lambda z: matmul(covariates.T * z[None, :], corners), covariates.T)
        effects = effects.reshape(self.k, self.k, n, n).transpose(2, 0, 3, 1)
        crossed = crossed.transpose(1, 2, 0).reshape(len(of_terms), -1)
        return jnp.block([[of_terms, crossed], [crossed.T, effects.reshape(n * self.k, -1)]])


def shifted(theta: AnyArray, field: Float[AnyArray, " n"]) -> np.ndarray:
    """Return θ with a field added to its start."""
    return np.asarray(theta) + np.pad(field, (0, len(theta) - len(field)))


def on_theta(levels: Levels, moves: Float[np.ndarray, "*rows some"]) -> np.ndarray:
    """Return a field, from what is added for each score and then for any couplings."""
    of_scores, of_couplings = np.split(moves, [levels.width], axis=-1)
    return np.concatenate([levels.on_indicators(of_scores), of_couplings], axis=-1)


def tilt_of(terms: Structure, fields: np.ndarray, rows: np.ndarray) -> Float[np.ndarray, " rows"]:
    """Return what each row's field adds to its energy."""
    if moves_couplings(terms, fields):
        return np.asarray(fields * products(cast(Terms, terms), rows)).sum(axis=1)
    return np.asarray(fields * terms.levels.indicators(rows)).sum(axis=1)


def moves_couplings(terms: Structure, fields: AnyArray | None) -> bool:
    """Return whether these fields go on past the main effects."""
    return fields is not None and fields.shape[-1] > len(terms.levels.owners)
